"""Zipped XML, as EPUB and DOCX are, opened within limits and without resolving entities."""

import io
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from lxml import etree

from ablatory.corpus.readers.base import MAX_UNPACKED_BYTES, UnreadableError, broken, too_large

_ENCRYPTED = 0x1


class Archive:
    """Finds a member whatever the letter case of its name, and however its accents are stored."""

    def __init__(self, members: dict[str, tuple[int, Callable[[], IO[bytes]]]]) -> None:
        self._members = {_folded(name): member for name, member in members.items()} | members
        self._unpacked = 0

    def __contains__(self, name: str) -> bool:
        return _folded(name) in self._members

    def read(self, name: str) -> bytes:
        size, open_member = self._members.get(name) or self._members[_folded(name)]
        self._unpacked += size
        if self._unpacked > MAX_UNPACKED_BYTES:
            raise too_large("its unpacked text")
        with open_member() as stream:
            return stream.read(size)  # the bound holds even if the size was a lie

    def xml(self, name: str) -> etree._Element:
        parser = etree.XMLParser(resolve_entities=False, no_network=True, load_dtd=False)
        return etree.fromstring(self.read(name).lstrip(), parser)


def _folded(name: str) -> str:
    with suppress(UnicodeError):  # many programs zip UTF-8 names without saying so
        name = name.encode("cp437").decode()
    return unicodedata.normalize("NFC", name).replace("\\", "/").casefold()


@contextmanager
def open_archive(source: Path | IO[bytes], kind: str) -> Iterator[Archive]:
    """`source` may also be the folder that unzipping would give, as Apple Books keeps it."""
    try:
        if isinstance(source, Path) and source.is_dir():
            files = {file.relative_to(source).as_posix(): file for file in source.rglob("*")}
            yield Archive(
                {
                    name: (file.stat().st_size, partial(io.FileIO, file))
                    for name, file in files.items()
                    if file.is_file() and file.resolve().is_relative_to(source.resolve())
                }
            )
            return
        with zipfile.ZipFile(source) as zipped:
            members = zipped.infolist()
            if any(one.flag_bits & _ENCRYPTED for one in members):
                raise UnreadableError("locked with a password. Save a copy without one.")
            yield Archive(
                {one.filename: (one.file_size, partial(zipped.open, one)) for one in members}
            )
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, etree.XMLSyntaxError) as error:
        if "Excessive depth" in str(error):
            raise UnreadableError(
                "its XML is nested deeper than the limit of 256. Save it as text."
            ) from None
        raise broken(kind, error) from None
