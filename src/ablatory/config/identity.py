"""What makes two runs the same run."""

import hashlib
import json
import re
from collections.abc import Mapping

from ablatory.config.code import Code, read_code
from ablatory.config.loading import Settings
from ablatory.config.schema import IDEA_KEYS, ModelConfig, RunConfig

# These change speed, memory or reporting. They change the weights by rounding at most.
_INCIDENTAL = (
    "data.",  # the dataset's fingerprint stands for these
    "system.",
    "train.micro_batch",
    "train.eval_every",
    "train.checkpoint_every",
    "train.log_",
    "train.tensorboard",
)


# Keys that version 0.1 lacked. At these values they stay out of an ID, so that it does not change.
LATER_KEYS = {
    "model.block": "pre",
    "model.output": "linear",
    "model.module": "gpt",
    **{f"model.{key}": ModelConfig.model_fields[key].default for key in IDEA_KEYS},
    "model.scaling": "standard",
    "model.base_width": 128,
    "train.scored_from": 0,
    "optim.embedding_weight_decay": None,
    "optim.average": 0.0,
    "train.loss": "cross_entropy",
    "train.held_out_part": "all",
}


def code_digests(named: Mapping[str, re.Match[str]]) -> tuple[str, ...]:
    return tuple(read_code(match["file"]).digest for match in named.values() if match["file"])


def defining_settings(config: RunConfig, neighbours: bool = True) -> Settings:
    """The settings of a resolved configuration that decide the result."""
    settings = {k: v for k, v in config.settings().items() if not k.startswith(_INCIDENTAL)}
    settings["system.dtype"] = config.system.dtype
    settings["train.seed"] = config.seed
    del settings["train.seed_offset"]
    for key, match in config.user_code.items():
        if match["file"]:
            code = read_code(match["file"])
            code = code if neighbours else Code(code.main, {code.main: code.files[code.main]})
            settings[key] = f"{match['name']} in code {code.digest}"
    if config.train.patience:
        settings["train.eval_every"] = config.train.eval_every
    if config.optim.name != "muon":
        del settings["optim.muon_lr_scale"], settings["optim.muon_momentum"]
    # A study may set an option for all variants, of which only some have code to take it.
    takers = {"model" if key.startswith("model.") else "optim" for key in config.user_code}
    idle = tuple(f"{section}.options." for section in {"model", "optim"} - takers)
    return {
        key: value
        for key, value in settings.items()
        if not key.startswith(idle) and (key, value) not in LATER_KEYS.items()
    }


def run_id(config: RunConfig, data_fingerprint: str) -> str:
    described = json.dumps([defining_settings(config), data_fingerprint], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:12]
