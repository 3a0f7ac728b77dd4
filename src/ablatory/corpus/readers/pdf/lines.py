"""A page as lines of text, each with its place and its type size."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice

import pypdfium2
import pypdfium2.raw as pdfium

from ablatory.corpus.cleaning.hyphens import BREAK
from ablatory.corpus.readers.pdf.glyphs import GAP, Glyphs, open_glyphs, upright
from ablatory.corpus.readers.pdf.scripts import SHAPED, is_right_to_left, is_vertical, shaped_lines

RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_RAISE = str.maketrans("0123456789-−–+", RAISED + "⁻⁻⁻⁺")
LOWER = str.maketrans(RAISED, "0123456789")
_FRAGMENT = re.compile(f"[^ \t\r\n{GAP}{BREAK}][^\n{BREAK}]*{BREAK}?")
_SMALL_LETTERS = re.compile(r"[a-z]{2}")
_ALPHANUMERIC = re.compile(r"[^\W_]{2}")
_NUMBER_END = re.compile(r"[0-9](?<! [0-9])(?![0-9])")
_EXPONENT = re.compile(r"[-−–+]?[0-9]{1,3}\b")
_LAST_NUMBER = re.compile(f" ([0-9{RAISED}]{{1,3}})$")
_PROBE = re.compile(r"\S.{0,200}", re.DOTALL)
_BLANK = f" \t\r\xa0{GAP}"
_SAMPLE = 400
_DIGIT = re.compile("[0-9]")
# Fonts from TeX without a Unicode map give their ligatures as these control codes.
_TEX_LIGATURES = dict(
    zip("\x0b\x0c\r\x0e\x0f\x1b\x1c\x1d\x1e\x1f", ["ff", "fi", "fl", "ffi", "ffl"] * 2, strict=True)
)
_TEX_CODE = f"[{''.join(_TEX_LIGATURES)}]"
_TEX_LIGATURE = re.compile(f"{_TEX_CODE}(?=[a-z]{{2}}|[tx])|(?<=[a-z]){_TEX_CODE}")
_CONTROL = re.compile("[\x00-\x1f]")


# By the height of a font's boxes: its size, and how far its baseline is above their bottom.
_Fonts = dict[int, tuple[float, float]]


@dataclass(slots=True)
class Line:
    text: str
    left: float
    right: float
    y: float  # of the baseline, growing upwards
    size: float
    page: int
    pitch: float  # the width of every character if they all have the same, else 0

    @property
    def width(self) -> float:
        return self.right - self.left


def same_size(one: Line, other: Line) -> bool:
    return abs(one.size - other.size) <= 0.06 * one.size


@dataclass
class Page:
    lines: list[Line]
    sample: str  # the start of its text
    unmapped: bool  # most of it is in fonts that do not say which characters they show
    pictured: bool  # it has little text, and an image
    vertical: bool


def read_pages(document: pypdfium2.PdfDocument) -> list[Page]:
    fonts: _Fonts = {}
    pages = []
    for number in range(len(document)):
        with open_glyphs(document, number) as glyphs:
            vertical = is_vertical(glyphs)
            lines = [] if vertical else _lines(glyphs, number, fonts)
            text = glyphs.text[:_SAMPLE].replace(GAP, "").replace(BREAK, "-").strip()
            probes = [word.start() for word in islice(_PROBE.finditer(glyphs.text), 3)]
            unmapped = bool(probes) and all(map(glyphs.unmapped, probes))
        pictured = len(lines) < 4 and any(document[number].get_objects([pdfium.FPDF_PAGEOBJ_IMAGE]))
        pages.append(Page(lines, text, unmapped, pictured, vertical))
    return pages


def _lines(glyphs: Glyphs, page: int, fonts: _Fonts) -> list[Line]:
    by_turn: defaultdict[int, list[Line]] = defaultdict(list)
    for line, turn in _pieces(glyphs, page, fonts):
        lines = by_turn[turn]
        near = lines and abs(lines[-1].y - line.y) < 0.7 * lines[-1].size + 0.1 * line.size
        if line.text and not (near and _absorb(lines[-1], line)):
            lines.append(line)
    if len(by_turn) < 2:
        return next(iter(by_turn.values()), [])
    # What runs across the page's own direction is a stamp in the margin or an axis label.
    return max(by_turn.values(), key=lambda lines: sum(len(one.text) for one in lines))


def _pieces(glyphs: Glyphs, page: int, fonts: _Fonts) -> Iterator[tuple[Line, int]]:
    """A right-to-left page is mirrored, so that on every page lines start at `left`."""
    any_shaped = bool(SHAPED.search(glyphs.unusual))
    mirrored = any_shaped and is_right_to_left(glyphs.text)

    def kind(fragment: re.Match[str]) -> tuple[float, int] | None:
        shaped = SHAPED.search(fragment[0])
        return glyphs.size_and_turn(fragment.start() + shaped.start()) if shaped else None

    everything = _FRAGMENT.finditer(glyphs.text)
    for shaped, group in groupby(everything, kind) if any_shaped else [(None, everything)]:
        fragments = list(group)
        if shaped:
            (size, turn), start, end = shaped, fragments[0].start(), fragments[-1].end()
            rows = shaped_lines(glyphs, start, end, size or 1, turn, mirrored)
            found = [(Line(*row, size or 1, page, 0), turn) for row in rows]
        else:
            texts = ((fragment[0].rstrip(_BLANK), fragment.start()) for fragment in fragments)
            found = [_measure(text, start, glyphs, page, fonts) for text, start in texts if text]
        for line, _ in found if mirrored else []:
            line.left, line.right = -line.right, -line.left
        yield from found


def _measure(text: str, start: int, glyphs: Glyphs, page: int, fonts: _Fonts) -> tuple[Line, int]:
    """Mostly asks about only the line's two ends, which is what makes this reader fast."""
    first, last = glyphs.box(start), glyphs.box(start + len(text) - 1)
    left, right, bottom, top = first
    one_font = bottom == last[2] and top == last[3]
    height = int(100 * (top - bottom) + 0.3)
    if one_font and last[0] >= left and (font := fonts.get(height)):
        size, y, turn = font[0], bottom + font[1], 0
    else:
        size, y, turn = _type_of(text, start, glyphs)
        size = size if size > 0.5 else round(top - bottom, 1) or 1
        if turn:
            first, last = upright(first, turn), upright(last, turn)
        elif one_font and size == glyphs.size_and_turn(start)[0]:
            fonts[height] = size, y - bottom
    pitch = (last[1] - first[0]) / len(text)
    narrow = pitch < 0.75 * size  # Chinese is evenly spaced too, but is not code
    if abs(right - left - pitch) > 0.06 * pitch or not (
        narrow and _evenly_spaced(text, start, pitch, glyphs)
    ):
        pitch = 0
    if not turn and _DIGIT.search(text):
        text = _raise_superscripts(text, start, y + 0.2 * size, glyphs)
        if last[1] < first[1] and (mark := _LAST_NUMBER.search(text)):  # set last, shown first
            first, last = last, glyphs.box(start + max(mark.start() - 1, 0))
            text = mark[1].translate(_RAISE) + text[: mark.start()]
    if text[:2] == "! ":  # what the usual bullet of a dingbat font reads as
        text = "•" + text[1:]
    if not text.isprintable() and _CONTROL.search(text):
        text = _CONTROL.sub(_without_control, _TEX_LIGATURE.sub(_ligature, text)).strip()
    if last[0] < first[0]:  # set from its end
        first, last = last, first
    return Line(text, first[0], last[1], y, size, page, pitch), turn


def _type_of(text: str, start: int, glyphs: Glyphs) -> tuple[float, float, int]:
    """Size, baseline and turn by the words inside; the ends may be marks or a drop capital."""
    middle = len(text) // 2
    word = _SMALL_LETTERS.search(text, middle) or _SMALL_LETTERS.search(text)
    word = word or _ALPHANUMERIC.search(text, middle)
    probe = start + (word.start() if word else 0)
    size, turn = glyphs.size_and_turn(probe)
    if len(text) > 40:  # the middle word may be code, or in small capitals
        others = (_ALPHANUMERIC.search(text, at) for at in (middle // 3, middle * 5 // 3))
        sizes = [size, *(glyphs.size_and_turn(start + one.start())[0] for one in others if one)]
        size = sorted(sizes)[len(sizes) // 2]
    x, y = glyphs.origin(probe)
    return size, (y, -x, -y, x)[turn], turn


def _evenly_spaced(text: str, start: int, pitch: float, glyphs: Glyphs) -> bool:
    first = glyphs.origin(start)[0]
    return all(
        abs(glyphs.origin(start + index)[0] - first - index * pitch) < 0.02 * index * pitch
        for index in range(1, min(len(text), 8))
        if text[index] != " "
    )


def _ligature(match: re.Match[str]) -> str:
    return _TEX_LIGATURES[match[0]]


def _without_control(match: re.Match[str]) -> str:
    return " " if match[0] == "\t" else ""


def _raise_superscripts(text: str, start: int, above: float, glyphs: Glyphs) -> str:
    """An exponent may follow other digits, as in 10⁶, so each number is followed from its end."""
    for number in _NUMBER_END.finditer(text):
        first = last = number.end()
        while first and text[first - 1] in "0123456789-−–+":
            if glyphs.origin(start + first - 1)[1] <= above:
                break
            first -= 1
        if _EXPONENT.fullmatch(text, first, last) and text[first - 1 : first] != " ":
            written = text[first:last].translate(_RAISE)
            if not written.strip("⁰") and glyphs.unmapped(start + first):
                written = "′" * len(written)  # TeX's symbol font has the prime where "0" would be
            text = text[:first] + written + text[last:]
    return text


def _absorb(line: Line, piece: Line) -> bool:
    """Add `piece` to `line` if PDFium only split them at a superscript, index or fraction."""
    size, rise = max(line.size, piece.size), piece.y - line.y
    if len(line.text) == 1 and line.text.isupper() and line.size > 1.8 * piece.size:
        if not (0 <= rise < line.size and abs(piece.left - line.right) < piece.size):
            return False
        line.text, line.y, line.size = line.text + piece.text, piece.y, piece.size  # drop capital
        line.right = piece.right
        return True
    if (
        0.2 * size < rise < 0.6 * size
        and piece.text.isdecimal()
        and line.left < piece.left < line.right - size
    ):
        return True  # a footnote mark in mid-line, set after the line
    if abs(rise) > 0.6 * size or piece.left < max(line.left, line.right - 3 * size) - 1:
        return False
    gap, text = piece.left - line.right, piece.text
    if gap < -0.25 * size and rise < 0 and text[0].isalnum() and line.text[-1].isalnum():
        numerator = len(line.text.rstrip(RAISED))
        line.text = line.text[:numerator] + line.text[numerator:].translate(LOWER) + "/"
    elif gap > 0.15 * size:
        line.text += " "
    elif rise > 0.2 * size and _EXPONENT.fullmatch(text):
        text = text.translate(_RAISE)
    if len(text) > len(line.text) and piece.size >= 0.9 * line.size:
        if rise < -0.2 * size and line.text.strip().isdecimal():
            line.text = line.text.translate(_RAISE)
        line.y, line.size = piece.y, piece.size
    line.text += text
    line.right, line.pitch = max(line.right, piece.right), 0
    return True


def even_sample(pages: list[Page]) -> list[Page]:
    """Enough pages to measure a layout on. The step is odd, to take left and right pages."""
    return pages[:: len(pages) // 40 | 1]


def body_size(pages: list[Page]) -> float:
    """The size in which most of the text is set."""
    sizes: Counter[float] = Counter()
    for page in even_sample(pages):
        for line in page.lines:
            sizes[line.size] += len(line.text)
    return sizes.most_common(1)[0][0] if sizes else 1
