"""The formats that can be read, and which of them a file has."""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from ablatory.corpus.cleaning import Style
from ablatory.corpus.readers.base import Reading, UnreadableError
from ablatory.corpus.readers.text import COMPRESSED, open_bytes


@dataclass(frozen=True)
class Format:
    name: str
    extensions: str
    reader: str  # "module.function" in `readers`, imported only when such a file turns up
    style: Style
    rank: int  # of two copies, the lower keeps more of the author's structure
    records: bool = False  # each part that the reader yields is a document of its own
    streamed: bool = True  # of any size, and so shared among processes if large
    native: bool = False  # parsed by compiled code, which could crash or hang

    def read(self, reading: Reading) -> Iterator[str]:
        module, function = self.reader.split(".")
        yield from getattr(import_module(f"ablatory.corpus.readers.{module}"), function)(reading)


_CODE = (
    "py pyi c h cc cpp cxx hpp cu cs java kt scala go rs swift m js mjs jsx ts tsx vue rb php pl "
    "lua r jl hs ml ex exs erl clj lisp el scm dart zig f90 asm sh bash zsh ps1 bat sql css scss "
    "tex toml yaml yml cmake"
)
TEXT = Format("text", "txt text", "text.read", "wrapped", 2)
FORMATS = (
    TEXT,
    Format("Markdown", "md markdown mdx rst", "text.read", "wrapped", 1),
    Format("code", _CODE, "text.read", "verbatim", 1),
    Format(
        "subtitles",
        "srt vtt sbv ass ssa",
        "transcripts.read_subtitles",
        "flowing",
        2,
        streamed=False,
    ),
    Format("notebook", "ipynb", "transcripts.read_notebook", "verbatim", 1, streamed=False),
    Format("EPUB", "epub", "epub.read", "flowing", 0, streamed=False, native=True),
    Format("DOCX", "docx", "docx.read", "flowing", 1, streamed=False, native=True),
    Format("HTML", "html htm xhtml", "html.read", "flowing", 1, streamed=False, native=True),
    Format("PDF", "pdf", "pdf.read", "flowing", 4, streamed=False, native=True),
    Format("JSONL", "jsonl ndjson json", "records.read_jsonl", "record", 3, records=True),
    Format("CSV", "csv tsv", "records.read_csv", "record", 3, records=True),
    Format("Parquet", "parquet", "records.read_parquet", "record", 3, records=True, native=True),
)
_BY_EXTENSION = {f".{end}": format for format in FORMATS for end in format.extensions.split()}
_OPENINGS = {
    ".jsonl": re.compile(rb'\s*\[?\s*\{\s*"[^"\n]*"\s*:'),
    ".html": re.compile(rb"(?i)\s*<(?:!doctype html|html)"),
    ".pdf": re.compile(rb"%PDF-"),
}


def format_of(path: Path, named: bool = False) -> Format | None:
    """By its extension. A file that has none, or that was `named`, also by how it starts."""
    compressed = path.suffix.lower() in COMPRESSED
    extension = (path.with_suffix("") if compressed else path).suffix.lower()
    format = _BY_EXTENSION.get(extension)
    if not format and (named or not extension) and os.path.isfile(path):  # noqa: PTH113
        with suppress(OSError, UnreadableError), open_bytes(path) as file:
            opening = file.read(256).removeprefix(codecs.BOM_UTF8)
            known = (end for end, pattern in _OPENINGS.items() if pattern.match(opening))
            format = _BY_EXTENSION.get(next(known, ""))
    if format and compressed and format.native:
        return None
    return format or (TEXT if named else None)
