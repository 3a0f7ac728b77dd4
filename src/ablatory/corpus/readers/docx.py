"""Word documents: paragraphs and tables in order, then the notes, with changes accepted."""

import email
import io
import posixpath
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import IO

from lxml.etree import _Element as Element

from ablatory.corpus.readers import notation
from ablatory.corpus.readers.archive import Archive, open_archive
from ablatory.corpus.readers.base import Reading, UnreadableError
from ablatory.corpus.readers.html import tree_to_text
from ablatory.corpus.readers.markup import parse

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_NOTES = ("word/footnotes.xml", "word/endnotes.xml")
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Deleted text, the second copy of a drawing, and settings, whose tab stops are not tabs.
_NOT_SHOWN = {"del", "moveFrom", "Fallback", "pPr", "rPr", "rt"}
_OFF = ("0", "false", "off")
_SHIFTS = {"superscript": notation.raised, "subscript": notation.lowered}


def read(reading: Reading) -> Iterator[str]:
    with reading.path.open("rb") as file:
        if file.read(4) == _COMPOUND_FILE:
            raise UnreadableError(
                "locked with a password, or in the old .doc format. Save it as a plain .docx."
            )
    yield _text(reading.path, reading)


def _text(source: Path | IO[bytes], reading: Reading) -> str:
    with open_archive(source, "DOCX") as archive:
        blocks = [
            block for block in _Document(archive, reading, source is reading.path) if block.strip()
        ]
    pieces = []
    for before, block in zip(["", *blocks], blocks, strict=False):
        pieces += ["\n" if before[:2] == block[:2] == "- " else "\n\n", block]
    return notation.finished("".join(pieces[1:]))


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def _attribute(element: Element, name: str) -> str:
    return next((str(v) for k, v in element.items() if str(k).rpartition("}")[2] == name), "")


def _setting(element: Element, path: str) -> str | None:
    """The value at a path such as "pPr/pStyle", which is "" for a switch that is simply on."""
    found = element.find("{*}" + path.replace("/", "/{*}"))
    return None if found is None else _attribute(found, "val")


def _run_settings(element: Element) -> dict[str, str]:
    return {
        _name(setting): _attribute(setting, "val")
        for settings in element.iterchildren("{*}rPr")
        for setting in settings.iterchildren("{*}rStyle", "{*}vertAlign", "{*}vanish")
    }


class _Document:
    def __init__(self, archive: Archive, reading: Reading, outermost: bool) -> None:
        self._archive, self._reading, self._outermost = archive, reading, outermost
        main = [
            link for link in self._links("") if link.get("Type", "").endswith("/officeDocument")
        ]
        self._body = main[0].get("Target", "").lstrip("/") if main else "word/document.xml"
        styles = archive.xml("word/styles.xml") if "word/styles.xml" in archive else []
        self._styles = {_attribute(style, "styleId"): _run_settings(style) for style in styles}
        self._paragraph_look: dict[str, str] = {}
        self._unfinished = ""  # a paragraph whose break was deleted

    def __iter__(self) -> Iterator[str]:
        for name in [self._body, *filter(self._archive.__contains__, _NOTES)]:
            yield from self._blocks(self._archive.xml(name))
        yield self._unfinished

    def _links(self, part: str) -> list[Element]:
        folder, name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{name}.rels")
        return list(self._archive.xml(listing)) if listing in self._archive else []

    def _blocks(self, parent: Element) -> Iterator[str]:
        for element in parent:
            name = _name(element)
            if name == "p":
                boxes: list[Element] = []
                self._paragraph_look = self._styles.get(_setting(element, "pPr/pStyle") or "", {})
                text, self._unfinished = self._unfinished + self._inline(element, boxes), ""
                if _setting(element, "pPr/rPr/del") is not None:
                    self._unfinished = text
                else:
                    yield f"- {text}" if text and _is_list_item(element) else text
                for box in boxes:  # after the paragraph, so that they interrupt no sentence
                    yield from self._blocks(box)
            elif name == "tbl":
                yield "\n".join(self._blocks(element))
            elif name == "tr":
                if any(cells := list(self._blocks(element))):
                    yield " | ".join(cells)
            elif name == "tc":
                yield " ".join(self._blocks(element)).strip()
            elif name == "altChunk":
                yield self._embedded(_attribute(element, "id"))
            elif name not in _NOT_SHOWN:
                yield from self._blocks(element)

    def _embedded(self, key: str) -> str:
        """A file that Word merges into the text when it opens the document."""
        links = {link.get("Id"): link.get("Target", "") for link in self._links(self._body)}
        name = posixpath.join(posixpath.dirname(self._body), links.get(key, "")).lstrip("/")
        data, encoding = self._archive.read(name) if name in self._archive else b"", None
        if data.startswith(b"PK") and self._outermost:
            return _text(io.BytesIO(data), self._reading)
        if not data or data.startswith((b"{\\rtf", b"PK")):
            self._reading.lose("embedded files that only Word can merge")
            return ""
        if name.endswith((".mht", ".mhtml")):
            parts = email.message_from_bytes(data).walk()
            page = next(part for part in parts if part.get_content_maintype() == "text")
            data, encoding = bytes(page.get_payload(decode=True)), page.get_content_charset()
        markup = b"<plaintext>" + data if name.endswith(".txt") else data
        return tree_to_text(parse(markup, self._reading, encoding)[0], self._reading)

    def _inline(self, parent: Element, boxes: list[Element]) -> str:
        """Word may split one exponent over several runs, so like runs are joined first."""
        pieces = []
        for (shift, hidden), runs in groupby(parent, self._look):
            text = "" if hidden else "".join([self._run(run, boxes) for run in runs])
            pieces.append(_SHIFTS[shift](text) if shift in _SHIFTS and len(text) < 30 else text)
        return "".join(pieces)

    def _look(self, run: Element) -> tuple[str, bool]:
        """Its shift, and whether it is hidden: by itself, by its style or by its paragraph's."""
        if _name(run) != "r":
            return "", False
        own = _run_settings(run)
        look = self._paragraph_look | self._styles.get(own.get("rStyle", ""), {}) | own
        return look.get("vertAlign", ""), look.get("vanish", "off") not in _OFF

    def _run(self, element: Element, boxes: list[Element]) -> str:
        name = _name(element)
        if name == "t":
            return element.text or ""
        if name == "r":
            return "".join([self._run(child, boxes) for child in element])
        if name in _NOT_SHOWN:
            return ""
        return _CHARACTERS.get(name) or self._construct(element, boxes)

    def _construct(self, element: Element, boxes: list[Element]) -> str:
        """Mostly the parts of an equation."""

        def parts(name: str) -> list[str]:
            return [self._inline(one, boxes) for one in element.iterfind(f"{{*}}{name}")] or [""]

        def sign(path: str, default: str) -> str:
            return default if (value := _setting(element, path)) is None else value

        match _name(element):
            case "symEx":  # an emoji
                return chr(int(_attribute(element, "char"), 16))
            case "txbxContent":
                boxes.append(element)
                return ""
            case "f":
                return notation.fraction(parts("num")[0], parts("den")[0])
            case "rad":
                return notation.root(parts("e")[0], parts("deg")[0])
            case "sup":
                return notation.raised(self._inline(element, boxes), formula=True)
            case "sub" | "lim":
                return notation.lowered(self._inline(element, boxes))
            case "nary":
                return sign("naryPr/chr", "∫") + self._inline(element, boxes)
            case "d":
                inner = sign("dPr/sepChr", "|").join(parts("e"))
                return sign("dPr/begChr", "(") + inner + sign("dPr/endChr", ")")
            case "m":
                return "; ".join(self._run(row, boxes) for row in element.iterfind("{*}mr"))
            case "mr" | "eqArr":
                return ", ".join(parts("e"))
        return self._inline(element, boxes)


def _is_list_item(paragraph: Element) -> bool:
    style = _setting(paragraph, "pPr/pStyle") or ""
    if (number := _setting(paragraph, "pPr/numPr/numId")) is not None:
        return number != "0" and not style.startswith("Heading")
    return style.startswith(("ListBullet", "ListNumber"))
