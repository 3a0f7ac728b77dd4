"""PDF: glyphs become lines, page furniture goes, and the lines become paragraphs again."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import closing

import pypdfium2
import pypdfium2.raw as pdfium

from ablatory.corpus.cleaning.characters import unusual_characters
from ablatory.corpus.cleaning.hyphens import BREAK, resolve_hyphens
from ablatory.corpus.readers.base import Reading, UnreadableError, broken
from ablatory.corpus.readers.pdf.furniture import remove_furniture
from ablatory.corpus.readers.pdf.lines import Page, read_pages
from ablatory.corpus.readers.pdf.paragraphs import join_paragraphs

_OCR = "Run OCR on it, for example with: ocrmypdf --force-ocr in.pdf out.pdf"
_OTHER_EDITION = "Use an EPUB or text edition, or run OCR on it."
# Fonts share one glyph between a letter and a radical or a joined form, and may name the wrong one.
_GLYPH_FORMS = re.compile("[\u2e80-\u2fd5\ufb1d-\ufdfb\ufe70-\ufefc]")
_RADICALS = dict(  # those that Unicode does not normalise
    zip(
        "⺠⻁⻄⻅⻆⻉⻋⻑⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻫⻬⻭⻮⻯⻰⻲",
        "民虎西见角贝车長长门青韦页风飞食马骨鬼鱼鸟卤麦黄斉齐歯齿竜龙亀",
        strict=True,
    )
)
_FEW_LETTERS = 40  # a page of a scan may still carry a stamp or a label
_NOT_PRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]+")
_SYMBOLS = re.compile("[!-/:-@[-`{-~]+")


def read(reading: Reading) -> Iterator[str]:
    pages = _pages(reading)
    junk = [page for page in pages if _is_junk(page)]
    scans = [page for page in pages if page.pictured and len(page.sample) < _FEW_LETTERS]
    vertical = sum(page.vertical for page in pages)
    if vertical > sum(bool(page.lines) for page in pages):
        raise UnreadableError(f"its text is set vertically, which is not read. {_OTHER_EDITION}")
    reading.lose("pages that are set vertically", vertical)
    if len(junk) > sum(bool(page.lines) for page in pages) / 2:
        raise UnreadableError(f"its font has no Unicode map, so the text is junk. {_OCR}")
    for page in junk:
        page.lines.clear()
    reading.lose("pages that need OCR, as their font gives junk", len(junk))
    if len(scans) > len(pages) / 10:  # fewer are a cover and plates
        reading.lose("pages that need OCR, as they are only images", len(scans))
    if reading.options.clean:
        reading.removed["running heads and page numbers"] += remove_furniture(pages)
        text = resolve_hyphens(join_paragraphs(pages, reading.removed))
    else:
        text = "\n\n".join("\n".join(line.text for line in page.lines) for page in pages)
        text = text.replace(BREAK, "-")
    if not text.strip() and not scans:
        raise UnreadableError(
            "no text that can be read: it is blank, drawn as outlines, or set letter by letter, as "
            f"vertical text often is, in a font that the file lacks. {_OTHER_EDITION}"
        )
    if not text.strip() or (scans and len(text) < _FEW_LETTERS * len(scans) / 2):
        raise UnreadableError(f"no text, only images: probably a scan. {_OCR}")
    has_forms = _GLYPH_FORMS.search(unusual_characters(text))
    yield _GLYPH_FORMS.sub(_usual_form, text) if has_forms else text


def _usual_form(glyph: re.Match[str]) -> str:
    return _RADICALS.get(glyph[0]) or unicodedata.normalize("NFKC", glyph[0])


def _pages(reading: Reading) -> list[Page]:
    with reading.path.open("rb") as file:
        if b"%PDF" not in file.read(1024):
            raise UnreadableError("not a PDF, despite its name. Download or export it again.")
        # PDFium would read what it can of half a file, and say nothing.
        file.seek(max(reading.path.stat().st_size - 2**16, 0))
        if b"%%EOF" not in file.read().rstrip(b"\0")[-4096:]:
            raise broken("PDF", "its end is missing")
    try:
        with closing(_open(reading)) as document:
            return read_pages(document)
    except pypdfium2.PdfiumError as error:
        raise broken("PDF", error) from None


def _open(reading: Reading) -> pypdfium2.PdfDocument:
    given = reading.options.password
    # A file that only restricts printing opens with no password, and refuses another file's.
    for password in dict.fromkeys([None, given]):
        try:
            return pypdfium2.PdfDocument(reading.path, password=password)
        except pypdfium2.PdfiumError as error:
            if error.err_code == pdfium.FPDF_ERR_SECURITY:
                raise UnreadableError("locked with DRM. Use a DRM-free copy.") from None
            if error.err_code != pdfium.FPDF_ERR_PASSWORD:
                raise
    which = "another password than the one given" if given else "a password"
    raise UnreadableError(f"locked with {which}. Give it to `ablatory prepare` with --password.")


def _is_junk(page: Page) -> bool:
    """Whether it shows glyph numbers as characters. Some unmapped fonts read well all the same."""
    visible = "".join(page.sample.replace(".", "").split())
    if sum(map(len, _NOT_PRINTABLE.findall(visible))) > 0.15 * len(visible):
        return True
    letters = "".join(filter(str.isalpha, visible)).lower()
    latin = letters.encode("ascii", "ignore")
    vowels = len(latin) - len(latin.translate(None, b"aeiouy"))
    if len(latin) > max(0.9 * len(letters), 20 if page.unmapped else 100):
        return vowels < (0.27 if page.unmapped else 0.21) * len(latin)
    symbols = sum(map(len, _SYMBOLS.findall(visible)))
    return len(visible) > 3 and symbols > (0.4 if page.unmapped else 0.6) * len(visible)
