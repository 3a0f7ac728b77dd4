"""ablatory prepare"""

import re
from typing import Annotated

import typer

from ablatory.cli.common import Encoding, JsonFlag, Out, Password, TextField, print_json
from ablatory.errors import InputError


def prepare(
    docs: Annotated[list[str], typer.Argument(help="Files, folders or glob patterns.")],
    out: Out,
    tokenizer: Annotated[
        str, typer.Option(help="bpe, char, gpt2, or the path of a tokenizer.json.")
    ] = "bpe",
    vocab_size: Annotated[int, typer.Option(help="Ids in a trained BPE tokenizer.")] = 4096,
    val_fraction: Annotated[float, typer.Option(help="The share of text to hold out.")] = 0.1,
    split: Annotated[
        str, typer.Option(help="Hold out blocks of each document, whole documents, or the tail.")
    ] = "blocks",
    raw: Annotated[bool, typer.Option("--raw", help="Skip cleaning and de-duplication.")] = False,
    password: Password = None,
    encoding: Encoding = None,
    text_field: TextField = None,
    json: JsonFlag = False,
) -> None:
    """Turn documents into a clean dataset and its tokenizer."""
    from ablatory.data import prepare as preparation
    from ablatory.data.summary import print_summary

    for word in docs:
        if setting := re.fullmatch(r"data\.(tokenizer|vocab_size|val_fraction|split)=(.+)", word):
            option = f"--{setting[1].replace('_', '-')} {setting[2]}"
            raise InputError(f"`prepare` takes options, not KEY=VALUE. Write {word} as {option}.")
    dataset = preparation.prepare(
        docs,
        out,
        tokenizer=tokenizer,
        vocab_size=vocab_size,
        val_fraction=val_fraction,
        split=split,
        raw=raw,
        password=password,
        encoding=encoding,
        text_field=text_field,
    )
    if json:
        print_json(dataset.info)
    else:
        print_summary(dataset)
