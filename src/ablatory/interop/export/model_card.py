"""An export's README. It is meant to be published, so it names no path and no document."""

import re
from typing import Any

import yaml

from ablatory import __version__
from ablatory.config.identity import LATER_KEYS
from ablatory.console import printable
from ablatory.interop.sources import SHORT_NAMES
from ablatory.interop.stored import StoredModel

_TOKENIZERS = {"bpe": "byte-level BPE", "char": "characters", "other": "see tokenizer.json"}
_RESULTS = {
    "val_loss": "Held-out loss, when last evaluated",
    "val_bits_per_byte": "Held-out bits per byte, when last evaluated",
}
_USAGE = """\
from transformers import AutoModelForCausalLM, AutoTokenizer

path = "."  # this folder, or its name on the hub
tokenizer = AutoTokenizer.from_pretrained(path{trust})
model = AutoModelForCausalLM.from_pretrained(path{trust})
inputs = tokenizer("The", return_tensors="pt")
output = model.generate(**inputs, max_length={length}, do_sample=True)
print(tokenizer.decode(output[0]))"""


def model_card(model: StoredModel, parameters: int, architecture: str, own_code: bool) -> str:
    context = model.config.context
    header: dict[str, Any] = {
        "library_name": "transformers",
        "pipeline_tag": "text-generation",
        "tags": ["ablatory"],
    }
    if base := _public_base(model):
        header["base_model"] = base
    trust = ", trust_remote_code=True" if own_code else ""
    loading = (
        "No stock class of `transformers` has this architecture, so its code is in this folder."
        if own_code
        else f"It loads as the stock `{architecture}`."
    )
    sections = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {_plain(model.name)}",
        f"A language model with {parameters:,} parameters, exported by ablatory {__version__}. "
        + loading,
        f"## Use\n\n```python\n{_USAGE.format(trust=trust, length=min(context, 64))}\n```",
        f"## Architecture\n\n{_table(_architecture(model))}",
        *([f"## Training\n\n{_table(_training(model))}"] if model.run else []),
        "## Limits\n\nThis is a base model: it continues text, and does not follow instructions. "
        f"It reads {context:,} tokens at a time. It can repeat passages of its training text, "
        "and that text's errors and biases.",
    ]
    return "\n\n".join(sections) + "\n"


def _public_base(model: StoredModel) -> str | None:
    """Any other starting point may be a local path."""
    start = model.run.train.init_from if model.run else model.name
    return start if start in SHORT_NAMES.values() else SHORT_NAMES.get(start or "")


def _architecture(model: StoredModel) -> dict[str, Any]:
    config = model.config
    rows = (
        config.model_dump(exclude={"init", "options"})
        | config.options
        | {"ffn_hidden": config.hidden}
    )
    rows |= {part: f"{match['name']} (custom)" for part, match in config.custom_parts.items()}
    rows = {
        key: value
        for key, value in rows.items()
        if (f"model.{key}", value) not in LATER_KEYS.items()
    }
    if config.positions != "rope":
        del rows["rope_base"]
    return rows | {"tokenizer": _TOKENIZERS[model.require_tokenizer().kind]}


def _training(model: StoredModel) -> dict[str, Any]:
    run, step = model.run, model.state.get("step")
    assert run
    start = "another model" if run.train.init_from else "random weights"
    rows: dict[str, Any] = {"Started from": _public_base(model) or start}
    if isinstance(step, int):
        rows["Step"] = f"{step:,} of {run.steps:,}"
        rows["Tokens seen"] = f"{step * run.tokens_per_step:,}"
    match model.state:
        case {"progress": {"evaluation": dict(results)}}:
            note = " (on a sample)" if results.get("val_sampled") else ""
            for key, label in _RESULTS.items():
                if isinstance(results.get(key), float):
                    rows[label] = f"{results[key]:.4f}{note}"
    return rows | {
        "Batch": f"{run.train.batch:,} sequences",
        "Optimizer": run.optim.name.rpartition(":")[2],
        "Peak learning rate": f"{run.optim.lr:g}",
        "Schedule": run.optim.schedule.rpartition(":")[2],
        "Seed": run.seed,
    }


def _table(rows: dict[str, Any]) -> str:
    lines = [f"| {key} | {_plain(str(value))} |" for key, value in rows.items()]
    return "\n".join(["| Setting | Value |", "|---|---|", *lines])


def _plain(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"[\\`*_\[\]<>|&#~$:@]", r"\\\g<0>", " ".join(printable(text).split()))
