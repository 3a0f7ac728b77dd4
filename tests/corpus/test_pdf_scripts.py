"""PDFs in other scripts, printed by a real browser or written glyph by glyph."""

import shutil
import subprocess

import pytest
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfgen.canvas import Canvas

from ablatory.corpus.readers.base import UnreadableError


def write_glyphs(path, glyphs, shown):
    """A page whose font maps the letters A, B, C... to `glyphs`, each 6 points wide."""
    pairs = " ".join(f"<{65 + n:X}> <{g.encode('utf-16-be').hex()}>" for n, g in enumerate(glyphs))
    streams = [f"BT /F 10 Tf 90 740 Td {shown} ET", f"begincmap 1 beginbfchar {pairs} endbfchar"]
    streams[1] = streams[1].replace("1 begin", f"{len(glyphs)} begin") + " endcmap"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/Resources<</Font<</F 4 0 R>>>>/Contents 5 0 R>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Courier/ToUnicode 6 0 R>>",
        *(f"<</Length {len(stream)}>>stream\n{stream}\nendstream" for stream in streams),
    ]
    body = "".join(f"{number} 0 obj {text} endobj\n" for number, text in enumerate(objects, 1))
    path.write_text(f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF\n")
    return path


@pytest.mark.parametrize(
    ("glyphs", "shown", "text"),
    [
        ("שלום21", "[(DCBA) -400 (EF) -400 (BA)]TJ", "של 21 שלום"),
        ("שלום", "30 0 Td (BA)Tj -30 0 Td (DCBA)Tj", "של שלום"),
        (["خ", "لا", "ل"], "(CBA)Tj", "خلال"),
        (["ﺧ", "ﻼ", "ل"], "(CBA)Tj", "خلال"),
        ("िकसान", "(ABCDE)Tj", "किसान"),
        ("⼈⻢上", "(ABC)Tj", "人马上"),
        ("\U00020bb7野", "(AB)Tj", "\U00020bb7野"),
    ],
    ids=["line", "words", "ligature", "joined-forms", "vowel-first", "radicals", "rare"],
)
def test_glyphs_as_drawn_become_letters_as_read(tmp_path, read, glyphs, shown, text):
    assert read(write_glyphs(tmp_path / "a.pdf", glyphs, shown)) == [text + "\n"]


PRINTED = {
    "he": "בשנת 1948, הסוחרים (שחיכו בגשם) מכרו את הצמר ל New York Times במחיר של 3.5 שקלים.",
    "ar": "انتظر التجار خلال الليل (في المطر) ثم باعوا 125 كيسًا من الصوف إلى الأولاد في السوق.",
    "hi": "व्यापारियों ने बारिश में रुके रहने के बाद ऊन का दाम तय किया और घर लौट गए।",
    "en": "The hall holds 10<sup>6</sup> bales, and each is weighed to 10<sup>-3</sup> pounds.",
}


@pytest.mark.parametrize("language", PRINTED)
def test_what_a_browser_prints_reads_as_it_was_written(tmp_path, read, language):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    fonts = shutil.which("fc-list") and subprocess.check_output(["fc-list", f":lang={language}"])
    if not (browser and fonts):
        pytest.skip("needs Chromium, and a font for the script")
    text = " ".join([PRINTED[language]] * 4)
    (tmp_path / "a.html").write_text(f"<meta charset=utf-8><p dir=auto>{text}</p>", "utf-8")
    options = ["--headless", "--no-sandbox", "--disable-background-networking"]
    options += [f"--user-data-dir={tmp_path}/profile", "--no-pdf-header-footer"]
    command = [browser, *options, f"--print-to-pdf={tmp_path}/a.pdf", tmp_path / "a.html"]
    subprocess.run(command, check=True, capture_output=True, timeout=60)
    written = text.replace("<sup>6</sup>", "⁶").replace("<sup>-3</sup>", "⁻³")
    assert read(tmp_path / "a.pdf")[0].split() == written.split()


def test_vertical_text_is_skipped_with_its_cause(tmp_path, read):
    pdfmetrics.registerFont(UnicodeCIDFont("HeiseiMin-W3", isVertical=True))
    canvas = Canvas(str(tmp_path / "a.pdf"))
    canvas.setFont("HeiseiMin-W3", 12)
    for column in range(4):
        canvas.drawString(
            400 - 20 * column, 700, "商人たちは雨の中で羊毛の値段が決まるのを待っていた"
        )
    canvas.save()
    with pytest.raises(UnreadableError, match="vertically"):
        read(tmp_path / "a.pdf")


def test_a_page_that_is_stored_upside_down(tmp_path, read):
    lines = ["The market opened late that morning, and the traders who", "had waited went home."]
    canvas = Canvas(str(tmp_path / "a.pdf"))
    canvas.setPageRotation(180)
    canvas.rotate(180)
    for number, line in enumerate(lines):
        canvas.drawString(-500, -100 - 14 * number, line)
    canvas.save()
    assert read(tmp_path / "a.pdf") == [" ".join(lines) + "\n"]
