"""Plain text, streamed: the reader for text, Markdown and code, and the base of the others."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from ablatory.corpus.readers.base import (
    MAX_UNPACKED_BYTES,
    MB,
    Reading,
    UnreadableError,
    broken,
    check_expansion,
    too_large,
)
from ablatory.files import guess_encoding

PART_CHARACTERS = 8 * MB  # so that nearly every book is cleaned in one piece
_CHARACTER_START = re.compile(rb"(?:..)*?(?=[^\x80-\xbf\xdc-\xdf][^\xdc-\xdf])", re.DOTALL)
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_NOT_READ = {"{\\rtf": "RTF", "%!PS": "PostScript"}  # which would pass for plain text
_ASCII = bytes(range(128))
_OTHER_ALPHABET = re.compile(rb"[\x80-\xff]{4,}")  # Western words have an accent or two
_OTHER_ENCODING = "give its encoding with --encoding, such as cp1251, shift_jis or utf-16-le."


def read(reading: Reading) -> Iterator[str]:
    with open_text(reading, translate_newlines=reading.options.clean) as stream:
        rest = ""
        while len(text := rest + stream.read(PART_CHARACTERS - len(rest))) == PART_CHARACTERS:
            cut = _last_break(text)
            yield text[:cut]
            rest = text[cut:]
        yield text


def read_whole(reading: Reading) -> str:
    with open_text(reading) as stream:
        if len(text := stream.read(MAX_UNPACKED_BYTES)) == MAX_UNPACKED_BYTES:
            raise too_large("its text")
    return text


def _last_break(text: str) -> int:
    for mark in ("\n\n", "\n", " "):
        if (found := text.rfind(mark, len(text) // 2)) >= 0:
            return found + len(mark)
    return len(text)


@contextmanager
def open_text(reading: Reading, translate_newlines: bool = True) -> Iterator[TextIO]:
    """Open a file, compressed or not, as text without its byte-order mark."""
    path = reading.path
    encoding = reading.encoding or reading.options.encoding
    reading.encoding = encoding = encoding or detect_encoding(_telling_sample(path))
    with open_bytes(path) as file:
        opening = file.peek(2**14)[: 2**14]
        require_text(opening, encoding)
        try:
            newline = None if translate_newlines else ""
            with io.TextIOWrapper(file, encoding, newline=newline) as stream:
                if opening[:4].decode(encoding, "replace").startswith("\ufeff"):
                    stream.read(1)
                yield stream
        except UnicodeError:
            raise UnreadableError(
                f"{_first_fault(path, encoding)} is not valid {encoding}. Mend the file there and "
                f"save it as UTF-8, or {_OTHER_ENCODING}"
            ) from None


def detect_encoding(sample: bytes, declared: str | None = None) -> str:
    """UTF-8 if that is mostly valid, whatever the file declares: editors keep stale labels."""
    text, unusual = sample.decode(errors="ignore"), len(sample.translate(None, _ASCII))
    strays, valid = len(sample) - len(text.encode()), len(text) - (len(sample) - unusual)
    escapes = declared and declared.startswith("iso2022")  # whose bytes are all ASCII
    if strays < max(valid, 1) and not escapes:
        return "utf-8"
    if declared:
        return declared
    guessed = guess_encoding(sample)
    if guessed == "cp1252" and sum(map(len, _OTHER_ALPHABET.findall(sample))) > unusual / 3:
        guessed = None
    return guessed or "utf-8"  # which then says where it fails


def require_text(opening: bytes, encoding: str) -> None:
    text = opening.decode(encoding, "replace")
    for start, name in _NOT_READ.items():
        if text.lstrip("\ufeff \r\n").startswith(start):
            raise UnreadableError(f"{name}, which is not read. Save it as DOCX, PDF or text.")
    if len(_NOT_TEXT.findall(text)) > max(len(text) // 20, 8):
        raise UnreadableError(
            f"binary data. Give the file its real extension, or {_OTHER_ENCODING}"
        )


def _telling_sample(path: Path) -> bytes:
    """The first block that is not plain ASCII, which all the encodings would read alike."""
    with open_bytes(path) as file:
        while (block := file.read(MB)) and block.isascii():
            pass
        rest_of_character = _CHARACTER_START.match(following := file.read(256 if block else 0))
        return block + (rest_of_character[0] if rest_of_character else following)


def _first_fault(path: Path, encoding: str) -> str:
    decoder, lines = codecs.getincrementaldecoder(encoding)(), 1
    with open_bytes(path) as file:
        try:
            while block := file.read(MB):
                lines += decoder.decode(block).count("\n")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(error.encoding, "replace")
            lines += before.count("\n")
            words = before.rpartition("\n")[2][-30:]
            place = f"in line {lines:,}" + (f", after {words!r}," if words else "")
            return f"the byte 0x{error.object[error.start]:02X} {place}"
        except UnicodeError:  # such as UTF-16 without its byte-order mark
            pass
    return "its start"


def _open_zstd(file: BinaryIO) -> Any:
    import pyarrow

    return pyarrow.CompressedInputStream(file, "zstd")


_UNPACKERS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
    ".zstd": _open_zstd,
}
COMPRESSED = tuple(_UNPACKERS)


class _Unpacked(io.RawIOBase):
    def __init__(self, stream: BinaryIO, path: Path) -> None:
        self._stream, self._path, self._size = stream, path, 0

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        check_expansion(self._size, self._path)
        try:
            data = self._stream.read(len(buffer))
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise broken(f"{self._path.suffix} file", error) from None
        buffer[: len(data)] = data
        self._size += len(data)
        return len(data)

    def readable(self) -> bool:
        return True


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    with path.open("rb", 2**16) as file:
        unpack = _UNPACKERS.get(path.suffix.lower())
        yield io.BufferedReader(_Unpacked(unpack(file), path), 2**16) if unpack else file  # type: ignore[misc]
