"""EPUB: the chapters in the order of the spine."""

import posixpath
from collections.abc import Iterator
from urllib.parse import unquote

from ablatory.corpus.readers.archive import Archive, open_archive
from ablatory.corpus.readers.base import Reading, UnreadableError, broken
from ablatory.corpus.readers.html import tree_to_text
from ablatory.corpus.readers.markup import parse

_ENCRYPTION = "META-INF/encryption.xml"


def read(reading: Reading) -> Iterator[str]:
    with open_archive(reading.path, "EPUB") as archive:
        names = _spine(archive)
        if _encrypted(archive).intersection(names):
            raise UnreadableError("locked with DRM. Use a DRM-free copy.")
        chapters = []
        for name in names:
            if name in archive:
                chapters.append(tree_to_text(parse(archive.read(name), reading)[0], reading))
            else:
                reading.lose(f"file that the book lists but lacks, {name[-60:]}")
    yield "\n\n".join(filter(None, chapters))


def _spine(archive: Archive) -> list[str]:
    root = archive.xml("META-INF/container.xml").find(".//{*}rootfile")
    if root is None:
        raise broken("EPUB", "it names no package file")
    location = root.get("full-path", "")
    package = archive.xml(location)
    files = {
        item.get("id"): posixpath.join(posixpath.dirname(location), _file_of(item.get("href", "")))
        for item in package.iterfind(".//{*}item")
        if "image" not in item.get("media-type", "")
    }
    order = dict.fromkeys(entry.get("idref") for entry in package.iterfind(".//{*}itemref"))
    return [posixpath.normpath(files[key]) for key in order if key in files]


def _file_of(link: str) -> str:
    return unquote(link.partition("#")[0])


def _encrypted(archive: Archive) -> set[str]:
    """Fonts are often listed here too, which does not lock the book."""
    if _ENCRYPTION not in archive:
        return set()
    references = archive.xml(_ENCRYPTION).iterfind(".//{*}CipherReference")
    return {unquote(reference.get("URI", "")) for reference in references}
