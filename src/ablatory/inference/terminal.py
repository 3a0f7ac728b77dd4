"""Samples, shown in a terminal as they are written."""

import sys
from contextlib import suppress
from typing import Any

from ablatory.console import printable, say, warn
from ablatory.errors import InputError
from ablatory.inference.language_model import LanguageModel


def warn_if_cropped(model: LanguageModel, prompt: str) -> None:
    length, context = len(model.tokenizer.encode(prompt)), model.model.config.context
    if length > context:
        warn(f"The prompt has {length:,} tokens, and the model reads only the last {context:,}.")


def show_samples(model: LanguageModel, prompt: str, **options: Any) -> None:
    """Stream the first sample after its prompt, and then print the others."""
    unshown = [prompt]  # held back until the options are known to be good

    def show(index: int, text: str) -> None:
        if index == 0:
            print(printable("".join([*unshown, text])), end="", flush=True)
            unshown.clear()

    samples = model.sample(prompt, on_text=show, **options)
    show(0, "\n")
    for number, sample in enumerate(samples[1:], 2):
        print(f"\n--- sample {number} ---\n{printable(prompt + sample.text)}")


def converse(model: LanguageModel, **options: Any) -> None:
    """Continue each line that is typed, until the end of input."""
    trial: dict[str, Any] = options | {"tokens": min(options["tokens"], 0)}
    model.sample(**trial)  # refuses bad options now, and not at every prompt
    say("Type a prompt and press Enter. Ctrl-C stops a sample, and Ctrl-D leaves.")
    with suppress(ImportError):
        import readline  # noqa: F401 (gives `input` editing and history)
    while True:
        try:
            prompt = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        try:
            warn_if_cropped(model, prompt)
            show_samples(model, prompt, **options)
        except InputError as error:
            warn(str(error))
        except KeyboardInterrupt:
            print()
