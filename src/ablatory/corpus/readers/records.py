"""JSONL, CSV and Parquet: every record's text field is a document of its own."""

import csv
import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, TextIO

from ablatory.corpus.readers.base import (
    MAX_UNPACKED_BYTES,
    Reading,
    UnreadableError,
    broken,
    check_expansion,
    too_large,
)
from ablatory.corpus.readers.text import open_text

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 20


def read_jsonl(reading: Reading) -> Iterator[str]:
    wanted, names, found = reading.options.text_field, dict[str, None](), False
    with open_text(reading) as stream:
        for record in _json_records(stream, reading):
            fields = record if isinstance(record, dict) else {}
            text = fields[wanted] if wanted in fields else fields.get(_match(wanted, fields))
            if isinstance(text, str):
                found = True
                yield text
                continue
            reading.removed["records without text"] += 1
            if len(names) < 100:
                names.update(dict.fromkeys(fields))
    if not found and reading.removed["records without text"]:
        raise _no_field(wanted, names)


def _json_records(stream: TextIO, reading: Reading) -> Iterator[Any]:
    """One value per line, or else the whole file as one array, as many tools export it."""
    lines = enumerate(_lines(stream), 1)
    any_valid, first_error = False, None
    for number, line in lines:
        if not (line := line.strip("\ufeff\x1a \t\n")):
            continue
        try:
            value = json.loads(line.removesuffix(","), strict=False)
        except (ValueError, RecursionError):
            opens = line[0] == "[" or line[-1] in "[{"
            if opens and not any_valid and first_error is None:
                yield from _indented_json(line + stream.read(MAX_UNPACKED_BYTES))
                return
            first_error = first_error or number
            reading.lose(f"lines that are not JSON, the first at line {first_error}")
            continue
        any_valid = True
        yield from value if isinstance(value, list) else [value]
    if first_error and not any_valid:
        raise broken("JSONL file", f"line {first_error} is not JSON, nor is any other")


def _indented_json(text: str) -> Iterator[Any]:
    if len(text) > MAX_UNPACKED_BYTES:
        raise too_large("JSON that is not one record per line")
    decoder, position = json.JSONDecoder(strict=False), 0
    while (position := _skip_space(text, position)) < len(text):
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise broken("JSON file", error) from None
        yield from value if isinstance(value, list) else [value]


def _skip_space(text: str, position: int) -> int:
    while position < len(text) and text[position].isspace():
        position += 1
    return position


def read_csv(reading: Reading) -> Iterator[str]:
    csv.field_size_limit(MAX_UNPACKED_BYTES)
    with open_text(reading) as stream:
        lines = _lines(stream)
        opening = list(islice(lines, _ROWS_ABOVE_HEADER))
        above, delimiter, header, column = _find_header(opening, reading.options.text_field)
        rows = csv.reader(
            chain(opening[above + 1 :], lines),
            delimiter=delimiter,
            skipinitialspace=len(header) > 1,
            strict=True,
        )
        try:
            for row in rows:
                if len(header) == 1:  # one column is often written without any quoting
                    row = [delimiter.join(row)]
                if any(row[len(header) :]):
                    raise UnreadableError(
                        f"line {above + 1 + rows.line_num} has more cells than the header. "
                        f"Put quotes around text that contains {delimiter!r}."
                    )
                if column < len(row) and row != header:
                    yield row[column]
        except csv.Error as error:
            raise broken("CSV file", f"line {above + 1 + rows.line_num}: {error}") from None


def _find_header(lines: list[str], wanted: str) -> tuple[int, str, list[str], int]:
    """The first line that names the column, under whichever delimiter makes it do so."""
    first: list[str] = []
    for index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if (name := _match(wanted, cells)) is not None:
                return index, delimiter, cells, cells.index(name)
            if index == 0 and len(cells) > len(first):
                first = cells
    raise _no_field(wanted, first)


def read_parquet(reading: Reading) -> Iterator[str]:
    import pyarrow
    import pyarrow.parquet

    wanted, unpacked = reading.options.text_field, 0
    try:
        with reading.path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            if (name := _match(wanted, table.schema_arrow.names)) is None:
                raise _no_field(wanted, table.schema_arrow.names)
            for batch in table.iter_batches(256, columns=[name], use_threads=False):
                check_expansion(unpacked := unpacked + batch.nbytes, reading.path)
                for text in batch.column(0).to_pylist():
                    if text is None:
                        reading.removed["records without text"] += 1
                    elif isinstance(text, str | bytes):
                        yield text if isinstance(text, str) else text.decode()
                    else:
                        raise _no_field(wanted, table.schema_arrow.names)
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise broken("Parquet file", error) from None


def _lines(stream: TextIO) -> Iterator[str]:
    while line := stream.readline(MAX_UNPACKED_BYTES):
        if len(line) == MAX_UNPACKED_BYTES:
            raise too_large("one line")
        yield line


def _match(wanted: str, names: Iterable[str]) -> str | None:
    """The field as the file spells it: "Text" and " text " are "text"."""
    alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    return wanted if wanted in alike else next(iter(alike), None)


def _no_field(wanted: str, names: Iterable[str]) -> UnreadableError:
    found = ", ".join(name.strip()[:40] for name in islice(names, 12)) or "none"
    return UnreadableError(
        f"no text in a field named {wanted!r} (its fields: {found}). "
        "Name the right one with --text-field."
    )
