"""JSONL, CSV and Parquet: every record is a document of its own."""

import csv
import json
from collections.abc import Iterator
from itertools import islice, tee
from typing import Any, TextIO

from ablatory.corpus.readers.base import (
    MAX_UNPACKED_BYTES,
    Reading,
    UnreadableError,
    broken,
    check_expansion,
    too_large,
)
from ablatory.corpus.readers.fields import is_message, no_field, text_fields, texts_of
from ablatory.corpus.readers.text import open_text

_DELIMITERS = "\t,;|"
_ROWS_ABOVE_HEADER = 20


def read_jsonl(reading: Reading) -> Iterator[str]:
    return texts_of(jsonl_records(reading), reading)


def read_csv(reading: Reading) -> Iterator[str]:
    return texts_of(csv_records(reading), reading)


def read_parquet(reading: Reading) -> Iterator[str]:
    try:
        yield from texts_of(parquet_records(reading), reading)
    except UnicodeError as error:  # in a column of bytes
        raise broken("Parquet file", error) from None


def jsonl_records(reading: Reading) -> Iterator[Any]:
    with open_text(reading) as stream:
        for value in _values(stream, reading):
            yield from _records(value, reading.options.text_fields)


def _records(value: Any, wanted: tuple[str, ...]) -> list[Any]:
    """A list holds many records, also as in {"data": [...]}, unless it is one chat."""
    if isinstance(value, dict) and not text_fields(tuple(value), wanted, partly=True):
        lists = [one for one in value.values() if isinstance(one, list) and one]
        value = lists[0] if len(lists) == 1 and isinstance(lists[0][0], dict) else value
    return value if isinstance(value, list) and not (value and is_message(value[0])) else [value]


def _values(stream: TextIO, reading: Reading) -> Iterator[Any]:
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
        yield value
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
        yield value


def _skip_space(text: str, position: int) -> int:
    while position < len(text) and text[position].isspace():
        position += 1
    return position


def csv_records(reading: Reading) -> Iterator[Any]:
    csv.field_size_limit(MAX_UNPACKED_BYTES)
    with open_text(reading) as stream:
        opening = list(islice(_lines(stream), _ROWS_ABOVE_HEADER))
    start, delimiter, header = _find_header(opening, reading.options.text_fields)
    # Tabs and single columns are often written with no quoting, and then a quote is only text.
    may_be_plain = delimiter == "\t" or len(header) == 1
    quoted = not may_be_plain or _is_quoted(reading, start, delimiter, len(header))
    yield from _rows(reading, start, delimiter, header, quoted)


def _rows(
    reading: Reading, start: int, delimiter: str, header: list[str], quoted: bool
) -> Iterator[dict[str, str]]:
    with open_text(reading) as stream:
        rows = csv.reader(
            islice(_lines(stream), start, None),
            delimiter=delimiter,
            skipinitialspace=len(header) > 1,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            strict=True,
        )
        try:
            for row in rows:
                if len(header) == 1:
                    row = [delimiter.join(row)]
                if any(row[len(header) :]):
                    raise UnreadableError(
                        f"line {start + rows.line_num} has more cells than the header. "
                        f"Put quotes around text that contains {delimiter!r}."
                    )
                if not quoted and len(row) < len(header) and '"' in "".join(row):
                    raise csv.Error("a quotation mark, and too few cells")
                if any(row) and row != header:
                    yield dict(zip(header, row, strict=False))
        except csv.Error as error:
            raise broken("CSV file", f"line {start + rows.line_num}: {error}") from None


def _is_quoted(reading: Reading, start: int, delimiter: str, columns: int) -> bool:
    """Whether quoting parses, and the file shows more signs of it than of quotes that are text."""
    quoting = plain = 0
    with open_text(reading) as stream:
        lines, copy = tee(islice(_lines(stream), start, None))
        rows, taken = csv.reader(lines, delimiter=delimiter, strict=True), 0
        try:
            for row in rows:
                written, taken = list(islice(copy, rows.line_num - taken)), rows.line_num
                if len(written) > 1:
                    whole = (line.count(delimiter) == columns - 1 > 0 for line in written)
                    merges_rows = all(whole) and not any(line[0] == delimiter for line in written)
                    quoting, plain = quoting + (not merges_rows), plain + merges_rows
                elif delimiter in (cells := "".join(row)):
                    quoting += 1
                elif '"' in cells:
                    doubled = written[0].count('""') >= cells.count('"')
                    quoting, plain = quoting + doubled, plain + (not doubled)
        except csv.Error:
            return False
    return quoting >= plain


def _find_header(lines: list[str], wanted: tuple[str, ...]) -> tuple[int, str, list[str]]:
    """The first line that names the columns, under the delimiter that finds most of them."""
    first: list[str] = []
    for number, line in enumerate(lines, 1):
        split = {
            delimiter: next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            for delimiter in _DELIMITERS
        }
        for delimiter, cells in sorted(split.items(), key=lambda pair: -len(pair[1])):
            if text_fields(tuple(cells), wanted):
                return number, delimiter if len(cells) > 1 else ",", cells
            first = first or cells
    raise no_field(wanted, first)


def parquet_records(reading: Reading) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    def records(table: Any, columns: tuple[str, ...]) -> Iterator[Any]:
        unpacked = 0
        for batch in table.iter_batches(256, columns=columns, use_threads=False):
            check_expansion(unpacked := unpacked + batch.nbytes, reading.path)
            yield from batch.to_pylist()

    try:
        with reading.path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            names, wanted = tuple(table.schema_arrow.names), reading.options.text_fields
            if not (columns := text_fields(names, wanted)):
                raise no_field(wanted, names)
            yield from records(table, columns)
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise broken("Parquet file", error) from None


def _lines(stream: TextIO) -> Iterator[str]:
    while line := stream.readline(MAX_UNPACKED_BYTES):
        if len(line) == MAX_UNPACKED_BYTES:
            raise too_large("one line")
        yield line
