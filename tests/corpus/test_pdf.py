import json
import re
from io import BytesIO
from itertools import cycle

import pytest
from PIL import Image
from reportlab import platypus
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfgen.canvas import Canvas

from ablatory.corpus.readers.base import UnreadableError
from ablatory.data.specimens import library_paragraphs

PARAGRAPHS = [text for text in library_paragraphs() if re.fullmatch(r"[A-Za-z ,.;()]{100,}", text)]
BODY = ParagraphStyle("body", fontName="Times-Roman", fontSize=11, leading=14, firstLineIndent=14)


def typeset(path, story, columns=1, decorate=lambda canvas, page: None):
    width = 360 / columns
    frames = [platypus.Frame(30 + n * (width + 10), 90, width, 330) for n in range(columns)]
    template = platypus.PageTemplate(
        frames=frames, onPageEnd=lambda canvas, document: decorate(canvas, document.page)
    )
    platypus.BaseDocTemplate(str(path), pagesize=(440, 480), pageTemplates=[template]).build(story)
    return path


def paragraphs(texts, **style):
    return [platypus.Paragraph(text, BODY.clone("one", **style)) for text in texts]


def furnish(canvas, page):
    canvas.setFont("Times-Roman", 9)
    head = (
        "The Price of Wool" if page % 2 else ["Spring", "Summer", "Autumn", "Winter"][page // 4 % 4]
    )
    canvas.drawString(36, 450, head)
    canvas.drawString(
        36, 70, f"{page} See the note on sheep in volume {'ABCDEFG'[page % 7] * page}."
    )
    canvas.drawCentredString(220, 30, f"- {page + 6} -")


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize(
    "style",
    [{"alignment": 4}, {"alignment": 0}, {"firstLineIndent": 0, "spaceAfter": 8}],
    ids=["justified", "ragged", "spaced"],
)
def test_paragraphs_survive_pages_columns_heads_and_footnotes(tmp_path, read, columns, style):
    path = typeset(tmp_path / "a.pdf", paragraphs(PARAGRAPHS, **style), columns, furnish)
    [text] = read(path)
    lines = [line for line in text.split("\n") if line]
    notes = [
        line for line in lines if re.fullmatch(r"\d+ See the note on sheep in volume \w+\.", line)
    ]
    body = [line for line in lines if line not in notes]
    assert len(notes) > 3
    assert " ".join(body) == " ".join(PARAGRAPHS)
    assert len(set(body) & set(PARAGRAPHS)) > 0.93 * len(PARAGRAPHS)


def test_a_head_that_differs_on_every_page_goes(tmp_path, read):
    def name_the_section(canvas, page):
        canvas.drawString(36, 450, f"Section on {'xyz'[page % 3] * page}")

    [text] = read(typeset(tmp_path / "a.pdf", paragraphs(PARAGRAPHS), 1, name_the_section))
    assert text.split() == " ".join(PARAGRAPHS).split()


def test_verse_lists_and_code_keep_their_lines(tmp_path, read):
    verse = "The curfew tolls the knell of parting day,\nThe lowing herd wind slowly o'er the lea,"
    code = "def total(prices):\n    for price in prices:\n        yield price"
    story = [
        *paragraphs(PARAGRAPHS[:2]),
        *paragraphs([verse.replace("\n", "<br/>")], firstLineIndent=0, spaceBefore=9, spaceAfter=9),
        *paragraphs(["1. wool and tin;", "2. salt"], firstLineIndent=0),
        platypus.Preformatted(code, BODY.clone("code", fontName="Courier", spaceBefore=9)),
    ]
    [text] = read(typeset(tmp_path / "a.pdf", story))
    assert text.endswith(f"\n\n{verse}\n\n1. wool and tin;\n2. salt\n\n{code}\n")


def test_headings_and_speakers_at_the_top_of_pages_stay(tmp_path, read):
    story = []
    for number, text in enumerate(PARAGRAPHS[:8], 1):
        opening = f"Chapter {number}" if number % 2 else "HAMLET."
        size = 16 if number % 2 else 11
        story += paragraphs([opening], fontSize=size, leading=size + 3, spaceAfter=number % 2 * 20)
        story += [*paragraphs([text]), platypus.PageBreak()]
    [text] = read(typeset(tmp_path / "a.pdf", story))
    assert (text.count("Chapter "), text.count("HAMLET.")) == (4, 4)


def test_pages_of_one_similar_line_are_not_all_furniture(tmp_path, read):
    lines = [f"This is what slide {number} has to say." for number in range(5)]
    story = [part for line in paragraphs(lines) for part in (line, platypus.PageBreak())]
    assert read(typeset(tmp_path / "a.pdf", story)) == ["\n\n".join(lines) + "\n"]


def test_footnote_marks_go_and_exponents_stay(tmp_path, read):
    story = paragraphs(["The area is r<super>2</super> times pi,<super>1</super> or so they say."])
    assert read(typeset(tmp_path / "a.pdf", story)) == [
        "The area is r² times pi, or so they say.\n"
    ]


def test_chinese_is_rejoined_without_spaces(tmp_path, read):
    pdfmetrics.registerFont(UnicodeCIDFont("STSong-Light"))
    words = cycle("学而时习之不亦说乎有朋自远方来人知愠君子温故新可以为师矣")
    texts = ["".join(next(words) for _ in range(150 + 37 * n)) + "。" for n in range(8)]
    story = paragraphs(texts, fontName="STSong-Light", wordWrap="CJK", firstLineIndent=22)
    assert read(typeset(tmp_path / "a.pdf", story)) == ["\n\n".join(texts) + "\n"]


def test_accents_set_as_separate_glyphs(tmp_path, read):
    canvas = Canvas(str(tmp_path / "a.pdf"))
    canvas.drawString(50, 700, "Herr Muller met Rene, and typed `ls`.")
    canvas.drawString(51.3 + canvas.stringWidth("Herr M"), 700, "¨")
    canvas.drawString(51.3 + canvas.stringWidth("Herr Muller met Ren"), 700, "´")
    canvas.save()
    assert read(tmp_path / "a.pdf") == ["Herr Müller met René, and typed `ls`.\n"]


def test_a_page_turned_sideways_is_read_but_a_stamp_in_the_margin_is_not(tmp_path, read):
    canvas = Canvas(str(tmp_path / "a.pdf"))
    canvas.drawString(200, 400, "Draft copy")
    canvas.rotate(90)
    canvas.drawString(50, -100, "The market opened late that morning, and the traders who")
    canvas.drawString(50, -114, "had waited in the rain were in no mood to bargain.")
    canvas.save()
    [text] = read(tmp_path / "a.pdf")
    assert text.startswith("The market")
    assert text.endswith("traders who had waited in the rain were in no mood to bargain.\n")


def test_a_scan_with_a_stamp_points_to_ocr(tmp_path, read):
    image = BytesIO()
    Image.new("L", (40, 40)).save(image, "PNG")
    canvas = Canvas(str(tmp_path / "a.pdf"))
    for _ in range(3):
        canvas.drawImage(ImageReader(image), 0, 0, 500, 700)
        canvas.drawString(50, 20, "Scanned with an app")
        canvas.showPage()
    canvas.save()
    with pytest.raises(UnreadableError, match=r"scan.*OCR"):
        read(tmp_path / "a.pdf")


def test_the_checks_on_real_pdfs_hold(shared_data, read):
    checks = json.loads((shared_data / "pdf-checks.json").read_text("utf-8"))
    for name, check in checks.items():
        text = " ".join(read(shared_data / name)[0].split())
        assert [phrase for phrase in check["contains"] if phrase not in text] == [], name
        for phrase, most in check["at_most"].items():
            assert text.count(phrase) <= most, (name, phrase)


def test_a_real_pdf_has_the_paragraphs_of_the_html_edition(shared_data, read):
    html, pdf = (
        {re.sub(r"\W", "", line) for line in read(shared_data / "editions" / name)[0].split("\n")}
        for name in ("austen-pride.htm", "austen-pride.pdf")
    )
    assert len(html & pdf) > 0.95 * len(html)


def test_awkward_real_pdfs(shared_data, read):
    folder = shared_data / "awkward"
    for name, reason in [
        ("images-only", "scan"),
        ("unmapped-font", "font"),
        ("password", "--password"),
    ]:
        with pytest.raises(UnreadableError, match=reason):
            read(folder / f"{name}.pdf")
    with pytest.raises(UnreadableError, match="another password"):
        read(folder / "password.pdf", password="wrong")
    assert "Lorem ipsum dolor" in read(folder / "password.pdf", password="openpassword")[0]
    assert "than ugly.\nExplicit is" in read(folder / "google-doc.pdf", password="unneeded")[0]
    assert "fermentum faucibus, egestas vel, odio.\n" in read(folder / "two-columns.pdf")[0]
