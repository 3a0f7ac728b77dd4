"""HTML as a reader sees it: the article of a web page, or all of a book."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from lxml import etree
from lxml.html import HtmlElement

from ablatory.corpus.readers import notation
from ablatory.corpus.readers.base import MAX_UNPACKED_BYTES, Reading, too_large
from ablatory.corpus.readers.markup import parse


def _tags(names: str) -> frozenset[str]:
    return frozenset(names.split())


_INVISIBLE = _tags(
    "title script style template noscript svg iframe select button textarea rt rp annotation"
)
_LINES = _tags("li tr dt dd")
_HEADINGS = _tags("h1 h2 h3 h4 h5 h6")
_BLOCKS = (
    _LINES
    | _HEADINGS
    | _tags(
        "address article aside blockquote body caption center details div dl fieldset figcaption "
        "figure footer form header hr main nav ol p pre section summary table ul"
    )
)
_CONTAINERS = _tags("article aside body div footer form header main nav section")
_NOT_LETTERS = re.compile(r"[\W\d_]+")
_TELLING = 40  # letters, which are unlikely to stand twice on a page
_NOTES = re.compile(r"footnote|sidenote|marginnote")
_VERSE_LINE = re.compile(r"(?<![\w-])(line|verse|i\d)(?![\w-])")
_HIDDEN = re.compile(r"display\s*:\s*none")
_SPACE = re.compile(r"[ \t\r\n\f]+")
_WRAP_IN_CJK = re.compile(r"(?<=[\u3000-\u9fff\uff00-\uffef])\n[ \t]*(?=[\u3000-\u9fff])")
_ELSEWHERE = "a[@href][not(contains(@href, '#'))]"  # a link to another page
_SITE_PARTS = (
    f"//nav[not(.//a[contains(@href, '#')])] | //header//{_ELSEWHERE} | //footer//{_ELSEWHERE}"
    f" | //aside//{_ELSEWHERE}"
)
_BOOK_CHARACTERS = 100_000
_LONGEST_ARTICLE = 300_000


@dataclass(frozen=True)
class _Place:
    """What the open elements say about the text inside them."""

    tag: str = ""
    invisible: bool = False
    preformatted: bool = False
    link: bool = False
    heading: bool = False
    note: bool = False
    cell: bool = False
    parent: int = 0  # numbers the enclosing list, table or stanza
    container: int = 0  # numbers the enclosing part of the page
    lines: int = 0  # the `parent` whose blocks are lines of one paragraph


@dataclass
class _Block:
    text: str
    place: _Place


def read(reading: Reading) -> Iterator[str]:
    if reading.path.stat().st_size > MAX_UNPACKED_BYTES:
        raise too_large("its markup")
    tree, reading.encoding = parse(reading.path.read_bytes(), reading, reading.options.encoding)
    blocks = _blocks(tree, reading)
    if reading.options.clean and _is_web_page(tree, sum(len(block.text) for block in blocks)):
        article = _article(tree, blocks)
        reading.removed["navigation blocks"] += max(len(blocks) - len(article), 0)
        blocks = article
    yield _joined(blocks)


def _is_web_page(tree: HtmlElement, characters: int) -> bool:
    """A site shows in its links to other pages, of which a book has few for its length."""
    linked = sum(len(link.text_content().strip()) for link in tree.xpath(f"//{_ELSEWHERE}"))
    if characters > _BOOK_CHARACTERS:
        return linked > 0.05 * characters and characters - linked < _LONGEST_ARTICLE
    return linked > 0.02 * characters or bool(tree.xpath(_SITE_PARTS))


def _article(tree: HtmlElement, blocks: list[_Block]) -> list[_Block]:
    """trafilatura says which blocks they are. Its own text loses headings, lists and indents."""
    import trafilatura

    text = trafilatura.extract(tree, include_comments=False) or ""
    chosen = _letters(text)
    keys = [_letters(block.text) for block in blocks]
    found = [key[:_TELLING] in chosen or key[-_TELLING:] in chosen for key in keys]
    sure = [index for index, key in enumerate(keys) if found[index] and len(key) >= _TELLING]
    homes = {blocks[index].place.container for index in sure}

    def belongs(index: int) -> bool:
        place = blocks[index].place
        if found[index] and (place.heading or not sure or sure[0] <= index <= sure[-1]):
            return True
        laid_out = place.heading or place.lines or place.preformatted
        return place.container in homes and bool(found[index] or laid_out)

    kept = list(filter(belongs, range(len(blocks))))
    if sum(len(keys[index]) for index in kept) < len(chosen) / 2:  # a script would have shown it
        return [_Block(line, _Place()) for line in text.split("\n")]
    return [blocks[index] for index in kept] or blocks


def _letters(text: str) -> str:
    return _NOT_LETTERS.sub("", unicodedata.normalize("NFC", text))


def tree_to_text(tree: HtmlElement, reading: Reading) -> str:
    return _joined(_blocks(tree, reading))


def _blocks(tree: HtmlElement, reading: Reading) -> list[_Block]:
    collector = _Collector(reading.options.clean)
    for event, element in etree.iterwalk(tree, ("start", "end")):
        if event == "start":
            collector.start(element.tag, element.attrib)
        else:
            collector.end()
        if text := element.text if event == "start" else element.tail:
            collector.data(text)
    collector.end_block()
    return collector.blocks


def _joined(blocks: list[_Block]) -> str:
    pieces = []
    for before, block in zip([None, *blocks], blocks, strict=False):
        same_list = before and before.place.lines and before.place.lines == block.place.lines
        pieces += ["\n" if same_list else "\n\n", block.text]
    return notation.finished("".join(pieces[1:]))


class _Collector:
    """Makes paragraphs of the elements and texts that it is given in order, without recursion."""

    def __init__(self, clean: bool) -> None:
        self.blocks: list[_Block] = []
        self._clean = clean
        self._open = [_Place()]
        self._elements = 0
        self._item_numbers: dict[int, int] = {}
        self._prefix = ""
        self._pieces: list[str] = []
        self._notes: list[str] = []
        self._linked = 0
        self._first: _Place | None = None

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        outer = self._open[-1]
        self._elements += 1
        if tag == "br":
            self._pieces.append("" if outer.invisible else "\n")
        elif tag in ("td", "th") and self._first:
            self._pieces.append(" | ")
        elif tag in _BLOCKS:
            self._end_block_within(outer)
        if tag == "ol":
            first = attributes.get("start", "1")[:9]
            self._item_numbers[self._elements] = int(first) if first.isdecimal() else 1
        elif tag == "li" and outer.parent in self._item_numbers:
            self._prefix = f"{self._item_numbers[outer.parent]}. "
            self._item_numbers[outer.parent] += 1
        elif tag == "li":
            self._prefix = "- "
        self._open.append(self._enter(outer, tag, attributes))

    def _enter(self, outer: _Place, tag: str, attributes: Mapping[str, str]) -> _Place:
        names = role = ""
        hidden = False
        if attributes:
            role = attributes.get("role", "")
            names = (
                f"{attributes.get('class', '')} {attributes.get('epub:type', '')} {role}".lower()
            )
            hidden = "hidden" in attributes or bool(_HIDDEN.search(attributes.get("style", "")))
        navigation = self._clean and (tag == "nav" or role == "navigation")
        is_line = tag in _LINES or (tag in ("div", "p") and _VERSE_LINE.search(names))
        return _Place(
            tag=tag,
            invisible=outer.invisible or hidden or navigation or tag in _INVISIBLE,
            preformatted=outer.preformatted or tag == "pre",
            link=outer.link or (tag == "a" and "href" in attributes),
            heading=outer.heading or tag in _HEADINGS,
            note=tag not in _BLOCKS and (outer.note or bool(_NOTES.search(names))),
            cell=tag in ("td", "th") or (outer.cell and tag not in ("table", "tr", "li")),
            parent=self._elements if tag in _BLOCKS else outer.parent,
            container=self._elements if tag in _CONTAINERS else outer.container,
            lines=(outer.lines or outer.parent) if is_line else outer.lines,
        )

    def data(self, text: str) -> None:
        place = self._open[-1]
        if place.invisible or (place.link and text in ("#", "¶") and self._clean):
            return
        if not place.preformatted:
            text = _SPACE.sub(" ", text if text.isascii() else _WRAP_IN_CJK.sub("", text))
        if place.note and self._first and self._clean:
            self._notes.append(text)
            return
        self._pieces.append(text)
        if text.strip():
            self._first = self._first or place
            self._linked += len(text.strip()) if place.link else 0

    def end(self) -> None:
        closed = self._open.pop()
        if closed.tag in _BLOCKS:
            self._end_block_within(self._open[-1])
        if closed.tag == "li":
            self._prefix = ""

    def _end_block_within(self, place: _Place) -> None:
        """Short paragraphs in a cell stay in their row; long ones mean a table used for layout."""
        short = place.cell and len(self._pieces) < 200 and sum(map(len, self._pieces)) < 200
        if short and not (self._first and (self._first.heading or self._first.preformatted)):
            self._pieces.append(" ")
        else:
            self.end_block()

    def end_block(self) -> None:
        if place := self._first:
            text = "".join(self._pieces)
            if place.preformatted:
                text = text.strip("\n").rstrip()
            else:
                lines = (_SPACE.sub(" ", line).strip(" ") for line in text.split("\n"))
                text = "\n".join(lines).strip("\n").removesuffix(" |")
            only_links = self._linked > 0.8 * (len(text) - 3 * text.count(" | "))
            if not (self._clean and only_links) or place.heading or place.preformatted:
                self.blocks.append(_Block(self._prefix + text, place))
            self._prefix = ""
            if len(note := "".join(self._notes).strip()) > 5:  # shorter is only the note's mark
                self.blocks.append(_Block(note, replace(place, lines=0)))
        self._pieces, self._notes, self._linked, self._first = [], [], 0, None
