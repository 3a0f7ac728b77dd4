"""Plain text, streamed: the reader for text, Markdown and code, and the base of the others."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, TextIO, cast

from ablatory.corpus.readers.base import MB, Reading, UnreadableError, broken, check_expansion
from ablatory.files import guess_encoding

PART_CHARACTERS = 8 * MB  # so that nearly every book is cleaned in one piece
_CHARACTER_START = re.compile(rb"(?:..)*?(?=[^\x80-\xbf\xdc-\xdf][^\xdc-\xdf])", re.DOTALL)
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_NOT_READABLE = (
    "binary data, or text that is not UTF-8, UTF-16 or Windows-1252. Give the file its real "
    "extension, or its encoding with --encoding, such as cp1251, shift_jis or utf-16-le."
)


def read(reading: Reading) -> Iterator[str]:
    with open_text(reading, translate_newlines=reading.options.clean) as stream:
        rest = ""
        while len(text := rest + stream.read(PART_CHARACTERS - len(rest))) == PART_CHARACTERS:
            cut = _last_break(text)
            yield text[:cut]
            rest = text[cut:]
        yield text


def _last_break(text: str) -> int:
    for mark in ("\n\n", "\n", " "):
        if (found := text.rfind(mark, len(text) // 2)) >= 0:
            return found + len(mark)
    return len(text)


@contextmanager
def open_text(reading: Reading, translate_newlines: bool = True) -> Iterator[TextIO]:
    """Open a file, gzipped or not, as text without its byte-order mark."""
    try:
        with _open_bytes(reading) as file:
            reading.encoding = reading.options.encoding or detect_encoding(_telling_sample(file))
            file.seek(0)
            newline = None if translate_newlines else ""
            with io.TextIOWrapper(file, reading.encoding, newline=newline) as stream:
                opening = stream.read(8192)
                if len(_NOT_TEXT.findall(opening)) > max(len(opening) // 20, 8):
                    raise UnreadableError(_NOT_READABLE)
                stream.seek(0)
                if opening.startswith("\ufeff"):
                    stream.read(1)
                yield stream
    except UnicodeError:
        raise UnreadableError(
            f"not valid {reading.encoding} throughout. Save it as UTF-8, or give --encoding."
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise broken("gzip file", error) from None


def detect_encoding(sample: bytes) -> str:
    if not (encoding := guess_encoding(sample)):
        raise UnreadableError(_NOT_READABLE)
    return encoding


def _telling_sample(file: BinaryIO) -> bytes:
    """The first block that is not plain ASCII, which all the encodings would read alike."""
    first = block = file.read(MB)
    while block and block.isascii():
        block = file.read(MB)
    if not block:
        return first
    rest_of_character = _CHARACTER_START.match(following := file.read(256))
    return block + (rest_of_character[0] if rest_of_character else following)


class _BoundedGzip(io.RawIOBase):
    def __init__(self, reading: Reading) -> None:
        self._path = reading.path
        self._file = gzip.GzipFile(reading.path)

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        check_expansion(self._file.tell(), self._path)
        return self._file.readinto(buffer)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()


def _open_bytes(reading: Reading) -> BinaryIO:
    if reading.path.suffix.lower() == ".gz":
        return cast(BinaryIO, io.BufferedReader(_BoundedGzip(reading), MB))
    return reading.path.open("rb")
