"""Lines in Hebrew, Arabic and the scripts of India, rebuilt from where their glyphs stand.

A PDF stores glyphs as they are drawn. For these scripts that is not the order in which they are
read, and PDFium's guesses at the order and at the spaces vary with the program that made the file.
"""

import re
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice, pairwise
from operator import attrgetter
from unicodedata import bidirectional, category

from ablatory.corpus.cleaning.hyphens import BREAK
from ablatory.corpus.readers.pdf.glyphs import GAP, Box, Glyphs, Point, upright

_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
SHAPED = re.compile("[\u0590-\u0dff\ufb1d-\ufdff\ufe70-\ufefc]")
_SQUARE_PAIR = re.compile(r"([\u3040-\u30ff\u4e00-\u9fff])\s*([\u3040-\u30ff\u4e00-\u9fff])")
_SPACE_WIDTH = 0.16  # of the type size
_DIRECTIONS = {"R": "R", "AL": "R", "L": "L", "EN": "N", "AN": "N", "CS": ",", "ET": "%"}
_LEFT_TO_RIGHT_RUN = re.compile(r"L(?:[^R]*[LN])?|%?N(?:,?N)*%?")
_RIGHT_TO_LEFT_RUN = re.compile(r"R(?:[^L]*R)?")
_BACKWARD_BRACKET = re.compile(r"(?<!\S)[)\]](?=\w)|(?<=\S)[(\[](?!\w)")
_MIRRORED = str.maketrans("()[]", ")(][")
_LIGATURE_IN_ORDER = re.compile("ل[اآأإ]|ا?لله")
# Vowel signs that are drawn before the consonants that they follow.
_SIGNS_BEFORE = "िিেৈਿિେெேைെേൈ"
_DRAWN_EARLY = re.compile(f"{GAP}(.)(\\w[़়]?(?:[्্੍્୍്]\\w)*)")
_BELOW_OR_ABOVE = {sign for sign in map(chr, range(0x900, 0xE00)) if category(sign) == "Mn"}
_LEFT, _RIGHT = attrgetter("left"), attrgetter("right")


@dataclass(slots=True)
class _Glyph:
    text: str
    left: float
    right: float
    x: float  # of its origin
    y: float


def is_right_to_left(text: str) -> bool:
    return len(_RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text)) / 2


def is_vertical(glyphs: Glyphs) -> bool:
    """Whether its Chinese or Japanese characters follow each other downwards."""
    if not _SQUARE_PAIR.search(glyphs.unusual):
        return False
    pairs = list(islice(_SQUARE_PAIR.finditer(glyphs.text), 0, 400, 10))
    downwards = 0
    for pair in pairs:
        turn = glyphs.size_and_turn(pair.start(1))[1]
        one, other = (upright(glyphs.box(pair.start(side)), turn) for side in (1, 2))
        downwards += abs(one[0] - other[0]) < abs(one[2] - other[2])
    return downwards > max(len(pairs) / 2, 1)


def shaped_lines(
    glyphs: Glyphs, start: int, end: int, size: float, turn: int, right_to_left: bool
) -> Iterator[tuple[str, float, float, float]]:
    """The text, left end, right end and baseline of each line among these characters."""
    rows: list[list[_Glyph]] = []
    loose = [_placed("", box, origin, turn) for box, origin in glyphs.silent]
    for glyph in _glyphs(glyphs, start, end, turn):
        if _is_loose(glyph.text):
            loose.append(glyph)
            continue
        for row in rows[-2:]:
            if abs(row[0].y - glyph.y) < size / 2:
                row.append(glyph)
                break
        else:
            rows.append([glyph])
    extents = [(min(map(_LEFT, row)), max(map(_RIGHT, row)), row[0].y) for row in rows]
    letters = [sorted(row, key=_LEFT) for row in rows]

    @cache
    def rows_near(height: float) -> list[int]:
        near = sorted((abs(y - height), index) for index, (_, _, y) in enumerate(extents))
        return [index for distance, index in near if distance < size]

    for glyph in loose:
        for index in rows_near(glyph.y):
            if extents[index][0] - size / 2 < glyph.left < extents[index][1]:
                if glyph.text == " ":
                    rows[index].append(glyph)
                else:
                    _attach(glyph, letters[index])
                break
    for row, extent in zip(rows, extents, strict=True):
        yield _read(_spaced(row, size), right_to_left), *extent


def _attach(part: _Glyph, letters: list[_Glyph]) -> None:
    """To the nearest of a row's letters, which are given from left to right."""
    middle = (part.left + part.right) / 2
    place = bisect(letters, middle, key=_LEFT)
    around = letters[max(place - 3, 0) : place + 1]
    letter = min(around, key=lambda glyph: max(glyph.left - middle, middle - glyph.right))
    letter.text += part.text
    if not part.text:
        letter.left, letter.right = min(letter.left, part.left), max(letter.right, part.right)


def _placed(text: str, box: Box, origin: Point, turn: int) -> _Glyph:
    x, y = origin
    if turn:
        box, (x, _, y, _) = upright(box, turn), upright((x, x, y, y), turn)
    return _Glyph(text, box[0], box[1], x, y)


def _is_floating(text: str) -> bool:
    """A point or a vowel mark of Hebrew or Arabic, which may be drawn long before its letter."""
    return category(text[0]) == category(text[-1]) == "Mn" and text < "\u0900"


@lru_cache(maxsize=4096)
def _is_loose(text: str) -> bool:
    return not text.strip() or _is_floating(text)


def _glyphs(glyphs: Glyphs, start: int, end: int, turn: int) -> list[_Glyph]:
    """Characters that share an origin are one glyph, such as a ligature or a syllable."""
    groups: list[list[_Glyph]] = []
    at: dict[Point, list[_Glyph]] = {}
    for index, character in enumerate(glyphs.text[start:end].replace(BREAK, "-"), start):
        origin = glyphs.origin(index)
        part = _placed(character, glyphs.box(index), origin, turn)
        if character <= " ":
            if character == " " and part.right - part.left >= 0.1:  # the rest are PDFium's guesses
                groups.append([part])
        elif origin in at:
            at[origin].append(part)
        elif character in _BELOW_OR_ABOVE and groups and groups[-1][-1].text != " ":
            groups[-1].append(part)
        else:
            groups.append(at.setdefault(origin, [part]))
    for parts in groups:
        first = parts[0]
        if len(parts) > 1:
            first.text = _spelling(parts)
            first.left, first.right = min(map(_LEFT, parts)), max(map(_RIGHT, parts))
        if first.x < first.left:  # the box of some glyphs holds only their ink
            first.left = first.x
    return [parts[0] for parts in groups]


def _spelling(parts: list[_Glyph]) -> str:
    text = "".join(part.text for part in parts)
    if not _RIGHT_TO_LEFT.search(text):
        return text
    if all(min(a.right, b.right) < max(a.left, b.left) + 0.1 for a, b in pairwise(parts)):
        text = "".join(part.text for part in sorted(parts, key=lambda part: -part.left))
    elif not _LIGATURE_IN_ORDER.fullmatch(text):
        text = text[::-1]  # PDFium turns a ligature's letters round with the rest of the word
    return "".join(sorted(text, key=_is_floating))


def _spaced(row: list[_Glyph], size: float) -> list[str]:
    """From left to right, with a space at each gap."""
    row.sort(key=lambda glyph: glyph.left + glyph.right)
    shown, reached = [" "], row[0].left
    for glyph in row:
        if shown[-1] != " " and (glyph.text == " " or glyph.left - reached > _SPACE_WIDTH * size):
            shown.append(" ")
        if text := glyph.text.strip():
            shown.append(GAP + text if text[0] in _SIGNS_BEFORE else text)
        if glyph.right > reached:
            reached = glyph.right
    return shown


@lru_cache(maxsize=4096)
def _direction(glyph: str) -> str:
    return _DIRECTIONS.get(bidirectional(glyph[0]), " ")


def _read(shown: list[str], right_to_left: bool) -> str:
    text = "".join(shown)
    if not _RIGHT_TO_LEFT.search(text):
        return _DRAWN_EARLY.sub(r"\2\1", text).replace(GAP, "").strip()
    kinds = "".join(map(_direction, shown))
    whole = right_to_left or is_right_to_left(text)
    spans = (
        [(0, len(shown))] if whole else [run.span() for run in _RIGHT_TO_LEFT_RUN.finditer(kinds)]
    )
    for start, end in spans:
        # Numbers and Latin words are turned round twice, and so stay as they are shown.
        inner = [run.span() for run in _LEFT_TO_RIGHT_RUN.finditer(kinds, start, end)]
        for first, last in [*inner, (start, end)]:
            shown[first:last] = shown[first:last][::-1]
    text = "".join(shown).replace(GAP, "").strip()
    return _BACKWARD_BRACKET.sub(lambda bracket: bracket[0].translate(_MIRRORED), text)
