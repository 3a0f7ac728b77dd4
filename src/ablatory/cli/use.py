"""ablatory sample, eval and export"""

import math
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ablatory.cli.common import Encoding, JsonFlag, Password, TextField, print_json
from ablatory.errors import InputError
from ablatory.files import user_path

MOST_ROWS = 40

Model = Annotated[
    str,
    typer.Argument(
        help="A run folder, a gpt2* name, a Hugging Face GPT-2 folder or hub name, "
        "or a nanoGPT .pt file."
    ),
]
Checkpoint = Annotated[Literal["best", "latest"], typer.Option(help="Which of a run's to use.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
Dtype = Annotated[str, typer.Option(help="float32, bfloat16 or float16.")]
GivenTokenizer = Annotated[
    str | None,
    typer.Option(help="For a model without one: a tokenizer.json, a nanoGPT meta.pkl, or gpt2."),
]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run the Python modules that are stored with a run.")
]


def sample(
    model: Model,
    prompt: Annotated[str, typer.Option(help="The text to continue.")] = "",
    prompt_file: Annotated[
        Path | None, typer.Option(help="Read the prompt from a file; - is standard input.")
    ] = None,
    tokens: Annotated[int, typer.Option(help="The most tokens to generate.")] = 200,
    temperature: Annotated[float, typer.Option(help="0 is greedy.")] = 0.8,
    top_k: Annotated[int | None, typer.Option(help="Keep only the K likeliest tokens.")] = None,
    top_p: Annotated[
        float, typer.Option(help="Keep only the likeliest tokens that add up to P.")
    ] = 1.0,
    seed: Annotated[int | None, typer.Option(help="Repeats a sample. Unset: random.")] = None,
    samples: Annotated[int, typer.Option(help="How many continuations, in one batch.")] = 1,
    stop: Annotated[bool, typer.Option(help="Stop at the end-of-text token.")] = True,
    stride: Annotated[
        int | None,
        typer.Option(help="Tokens by which a full window moves on. Unset: a quarter of it."),
    ] = None,
    interactive: Annotated[
        bool, typer.Option("--interactive", "-i", help="Continue each line that you type.")
    ] = False,
    checkpoint: Checkpoint = "best",
    device: Device = "auto",
    dtype: Dtype = "float32",
    tokenizer: GivenTokenizer = None,
    trust_code: TrustCode = False,
    json: JsonFlag = False,
) -> None:
    """Continue a prompt with a trained model."""
    if bool(prompt) + bool(prompt_file) + interactive > 1:
        raise InputError("Give only one of --prompt, --prompt-file and --interactive.")
    if interactive and json:
        raise InputError("--json prints one result, so it cannot go with --interactive.")
    if prompt_file:
        prompt = _read_prompt(prompt_file)

    from ablatory.console import say
    from ablatory.inference import terminal
    from ablatory.inference.language_model import load
    from ablatory.inference.samples import choose_seed, describe

    loaded = load(
        model,
        checkpoint=checkpoint,
        device=device,
        dtype=dtype,
        tokenizer=tokenizer,
        trust_code=trust_code,
    )
    options: dict[str, Any] = {
        "tokens": tokens,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "samples": samples,
        "stop": stop,
        "stride": stride,
    }
    if interactive:
        terminal.converse(loaded, seed=seed, **options)
        return
    terminal.warn_if_cropped(loaded, prompt)
    chosen = choose_seed(seed)
    if json:
        print_json(describe(loaded.sample(prompt, seed=chosen, **options), chosen))
        return
    terminal.show_samples(loaded, prompt, seed=chosen, **options)
    if seed is None and temperature:
        say(f"To repeat this, add --seed {chosen}", style="dim")


def _read_prompt(file: Path) -> str:
    try:
        data = sys.stdin.buffer.read() if str(file) == "-" else user_path(file).read_bytes()
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {file} ({error.strerror}). Check --prompt-file.") from None
    except UnicodeDecodeError:
        raise InputError("The prompt is not UTF-8 text. Save it as UTF-8.") from None


def evaluate(
    model: Model,
    data: Annotated[list[str], typer.Argument(help="A dataset, or files, folders or patterns.")],
    task: Annotated[
        str | None, typer.Option(help="text, pairs or choices. Unset: as the records' fields say.")
    ] = None,
    records: Annotated[bool, typer.Option("--records", help="Also score each record.")] = False,
    stride: Annotated[
        int | None,
        typer.Option(help="Slide the window by this many tokens. Unset: the whole context."),
    ] = None,
    split: Annotated[str, typer.Option(help="Of a dataset: val or train.")] = "val",
    retokenize: Annotated[
        bool,
        typer.Option("--retokenize", help="Score a dataset's text with the model's own tokenizer."),
    ] = False,
    clean: Annotated[
        bool, typer.Option("--clean", help="Clean documents first, as prepare does.")
    ] = False,
    password: Password = None,
    encoding: Encoding = None,
    text_field: TextField = None,
    checkpoint: Checkpoint = "best",
    device: Device = "auto",
    dtype: Dtype = "float32",
    tokenizer: GivenTokenizer = None,
    trust_code: TrustCode = False,
    json: JsonFlag = False,
) -> None:
    """Score a model. It gives the loss on a dataset or on documents, or the accuracy on a task."""
    from ablatory.evaluation import stored

    result = stored.evaluate(
        model,
        data,
        task=task,
        records=records,
        stride=stride,
        split=split,
        retokenize=retokenize,
        clean=clean,
        checkpoint=checkpoint,
        device=device,
        dtype=dtype,
        tokenizer=tokenizer,
        trust_code=trust_code,
        password=password,
        encoding=encoding,
        text_field=text_field,
    )
    if json:
        print_json(result)
    elif "task" in result:
        _print_marks(result)
    else:
        _print_scores(result)


def _print_marks(result: dict[str, Any]) -> None:
    from ablatory.console import print_table

    if "records" in result:
        rows = (
            [
                f"{each['source']}:{each['record']}",
                {1: "right", 0: "wrong"}.get(each["correct"], "tied"),
                str(each["answer"]),
                " ".join(f"{value:.4f}" for value in each["log_likelihoods"]),
            ]
            for each in result["records"]
        )
        print_table(["Record", "Result", "Answer", "Log-likelihood of each choice"], rows)
        print()
    files = result["documents"] * (len(result["documents"]) > 1)
    totals = (
        [each.get("source", "Total"), f"{each['items']:,}"]
        + [f"{each[key]:.4f}" for key in ("accuracy", "loss")]
        for each in [*files, result]
    )
    print_table(["File", "items", "accuracy", "loss"], totals)


def _print_scores(result: dict[str, Any]) -> None:
    from ablatory.console import print_table, say

    def row(name: str, score: dict[str, Any]) -> list[str]:
        figures = (
            format(score[key], style) if math.isfinite(score[key]) else "-"
            for key, style in (("loss", ".4f"), ("perplexity", ",.2f"), ("bits_per_byte", ".4f"))
        )
        return [name, f"{score['tokens']:,}", *figures]

    documents = result["documents"]
    total = f"Total ({result['split']} split)" if result["split"] else "Total"
    rows = [row(document["source"], document) for document in documents[:MOST_ROWS]]
    rows[:0] = [
        row(f"{each['source']}:{each['record']}", each) for each in result.get("records", [])
    ]
    print_table(
        ["Document", "Tokens", "Loss", "Perplexity", "Bits/byte"], [*rows, row(total, result)]
    )
    if len(documents) > MOST_ROWS:
        say(f"The total covers {len(documents):,} documents. --json lists them all.")


def export(
    model: Model,
    out: Annotated[Path, typer.Option(help="The folder (hf) or the file (gguf) to write.")],
    format: Annotated[
        str | None, typer.Option(help="hf or gguf. Unset: gguf if --out ends in .gguf, else hf.")
    ] = None,
    dtype: Annotated[str, typer.Option(help="f32 or f16; bf16 for hf; q8_0 for gguf.")] = "f32",
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier export that differs.")
    ] = False,
    checkpoint: Checkpoint = "best",
    tokenizer: GivenTokenizer = None,
    trust_code: TrustCode = False,
    json: JsonFlag = False,
) -> None:
    """Write a model for Hugging Face transformers, or for llama.cpp."""
    from ablatory.console import printable
    from ablatory.interop import export as exporting

    result = exporting.export(
        model,
        out,
        format=format,
        dtype=dtype,
        checkpoint=checkpoint,
        tokenizer=tokenizer,
        trust_code=trust_code,
        overwrite=overwrite,
    )
    if json:
        print_json(result)
        return
    if result["format"] == "gguf":
        tokens = min(result["context"] // 2, 200)
        use = f"llama-completion -m {shlex.quote(str(out))} -p The -n {tokens}"
        use += f"\nKeep the prompt and -n within the model's {result['context']:,} tokens."
    else:
        trust = ", trust_remote_code=True" if result["own_code"] else ""
        use = f"transformers.AutoModelForCausalLM.from_pretrained({str(out)!r}{trust})"
    facts = f"{result['architecture']}, {result['dtype']}, {result['bytes'] / 1e6:,.1f} MB"
    print(printable(f"Wrote {out} ({facts}). Use it with:\n  {use}"))
