"""A page's characters with their places, and the accents that TeX sets as glyphs of their own."""

import ctypes
import math
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import pypdfium2
import pypdfium2.raw as pdfium

from ablatory.corpus.cleaning.characters import unusual_characters
from ablatory.corpus.cleaning.hyphens import BREAK

GAP = "\0"  # stands in for a removed character, so that the others keep their indexes
Box = tuple[float, float, float, float]  # left, right, bottom, top
Point = tuple[float, float]

_COMBINING = dict(
    zip(
        "`´ˆ˜¯˘˙¨˚˝ˇ¸˛^~",
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328\u0302\u0303",
        strict=True,
    )
)
_ACCENT = re.compile(f"[{re.escape(''.join(_COMBINING))}]")
_ACCENT_REACH = 120  # PDFium may report an accent at the end of its line
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")


def _joined(pair: re.Match[str]) -> str:
    """PDFium counts a character beyond U+FFFF, such as an emoji, as its two halves in UTF-16."""
    return pair[0].encode("utf-16-le", "surrogatepass").decode("utf-16-le") + GAP


def upright(box: Box, turn: int) -> Box:
    left, right, bottom, top = box
    for _ in range(turn):
        left, right, bottom, top = bottom, top, -right, -left
    return left, right, bottom, top


class Glyphs:
    """Indexes into `text` are PDFium's own. The buffers are reused: this is the hot path."""

    def __init__(self, page: pdfium.FPDF_PAGE, text_page: pdfium.FPDF_TEXTPAGE) -> None:
        self._drawing, self._page = page, text_page
        self._rectangle = pdfium.FS_RECTF()
        self._matrix = pdfium.FS_MATRIX()
        self._x, self._y = ctypes.c_double(), ctypes.c_double()
        count = max(pdfium.FPDFText_CountChars(text_page), 0)
        buffer = (ctypes.c_ushort * (2 * count + 1))()
        written = pdfium.FPDFText_GetText(text_page, 0, count, buffer) if count else 1
        self.text = bytes(buffer)[: 2 * max(written - 1, 0)].decode("utf-16-le", "replace")
        if len(self.text) != count:  # it leaves some characters out, which shifts the rest
            points = (pdfium.FPDFText_GetUnicode(self._page, index) for index in range(count))
            self.text = "".join(chr(min(point, 0x10FFFF)) for point in points)
            self.text = _SURROGATE_PAIR.sub(_joined, self.text.replace("\x02", BREAK))
        if any(accent in self.text for accent in _COMBINING):
            self._attach_accents()
        self.unusual = unusual_characters(self.text)

    def box(self, index: int) -> Box:
        """The room that a character takes up in its line."""
        box = self._rectangle
        pdfium.FPDFText_GetLooseCharBox(self._page, index, box)
        return box.left, box.right, box.bottom, box.top

    def origin(self, index: int) -> tuple[float, float]:
        pdfium.FPDFText_GetCharOrigin(self._page, index, self._x, self._y)
        return self._x.value, self._y.value

    def size_and_turn(self, index: int) -> tuple[float, int]:
        """The size in points, and the quarter turns to the left at which it is written."""
        matrix = self._matrix
        pdfium.FPDFText_GetMatrix(self._page, index, matrix)
        size = pdfium.FPDFText_GetFontSize(self._page, index) * math.hypot(matrix.c, matrix.d)
        turn = round(math.atan2(matrix.b * size, matrix.a * size) * 2 / math.pi) % 4 if size else 0
        return round(abs(size), 1), turn

    @cached_property
    def silent(self) -> list[tuple[Box, Point]]:
        """The ink and origin of glyphs with no character, such as the later parts of a syllable."""
        # The bytes of a pointer are its address.
        speaking = {
            bytes(pdfium.FPDFText_GetTextObject(self._page, index))
            for index in range(len(self.text))
        }
        found, sides, matrix = [], [ctypes.c_float() for _ in range(4)], self._matrix
        for index in range(pdfium.FPDFPage_CountObjects(self._drawing)):
            drawn = pdfium.FPDFPage_GetObject(self._drawing, index)
            if (
                bytes(drawn) in speaking
                or pdfium.FPDFPageObj_GetType(drawn) != pdfium.FPDF_PAGEOBJ_TEXT
            ):
                continue
            pdfium.FPDFPageObj_GetBounds(drawn, *sides)
            left, bottom, right, top = (side.value for side in sides)
            if right - left > 0.1 and pdfium.FPDFPageObj_GetMatrix(drawn, matrix):
                found.append(((left, right, bottom, top), (matrix.e, matrix.f)))
        return found

    def unmapped(self, index: int) -> bool:
        return bool(pdfium.FPDFText_HasUnicodeMapError(self._page, index) == 1)

    def _attach_accents(self) -> None:
        characters = list(self.text)
        for match in _ACCENT.finditer(self.text):
            index = match.start()
            base = self._letter_under(index, 2 if match[0] in "^~" else _ACCENT_REACH)
            if base is None:
                continue
            letter = characters[base].replace("ı", "i")
            accented = unicodedata.normalize("NFC", letter + _COMBINING[match[0]])
            characters[base] = accented if len(accented) == 1 else letter
            characters[index] = GAP
            self._close_up(characters, index)
        self.text = "".join(characters)

    def _letter_under(self, accent: int, reach: int) -> int | None:
        left, right, bottom, top = self.box(accent)
        middle, baseline = (left + right) / 2, self.origin(accent)[1]
        for index in (accent + 1, accent + 2, *range(accent - 1, accent - reach, -1)):
            character = self.text[index : index + 1] if index >= 0 else ""
            if character.isalpha() and character not in _COMBINING:
                start, end, *_ = self.box(index)
                if start < middle < end and abs(self.origin(index)[1] - baseline) < (
                    0.6 * max(top - bottom, end - start)
                ):
                    return index
        return None

    def _close_up(self, characters: list[str], index: int) -> None:
        """Take out the spaces that PDFium put around an accent in the middle of a word."""
        before = after = index
        while before >= 0 and characters[before] in (" ", GAP):
            before -= 1
        while after < len(characters) and characters[after] in (" ", GAP):
            after += 1
        if before >= 0 and after < len(characters) and characters[after] != "\r":
            gap = self.box(after)[0] - self.box(before)[1]
            if gap < 0.12 * self.size_and_turn(before)[0]:
                characters[before + 1 : after] = GAP * (after - before - 1)


@contextmanager
def open_glyphs(document: pypdfium2.PdfDocument, number: int) -> Iterator[Glyphs]:
    """Through the raw interface, as pypdfium2's objects cost a tenth as much as the parsing."""
    page = pdfium.FPDF_LoadPage(document.raw, number)
    if not page:
        raise pypdfium2.PdfiumError(f"page {number + 1} cannot be loaded")
    text_page = pdfium.FPDFText_LoadPage(page)
    try:
        yield Glyphs(page, text_page)
    finally:
        pdfium.FPDFText_ClosePage(text_page)
        pdfium.FPDF_ClosePage(page)
