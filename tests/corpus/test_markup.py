"""Web pages, books in HTML, EPUB and DOCX."""

import zipfile

import pytest

from ablatory.corpus.discover import find_sources
from ablatory.corpus.documents import read_documents
from ablatory.corpus.readers.base import UnreadableError
from ablatory.data.specimens import library_paragraphs

PROSE = [text for text in library_paragraphs() if text.isascii() and not set(text) & set("<>&")]
MENU = "".join(f'<li><a href="/{n}">News from district {n}</a></li>' for n in range(30))


def paragraphs(texts):
    return "".join(f"<p>{text}</p>" for text in texts)


@pytest.fixture
def page(tmp_path, read):
    def text_of(markup, encoding="utf-8"):
        (tmp_path / "a.html").write_bytes(markup.encode(encoding))
        return read(tmp_path / "a.html")[0]

    return text_of


@pytest.mark.parametrize("wrapper", ["has-sidebar", "post tag-cookies", "social-history"])
def test_a_web_page_loses_the_site_and_keeps_its_structure(page, wrapper):
    text = page(
        f"""<html><head><title>Site</title><style>p {{}}</style></head><body>
        <header>Our Blog</header><nav><ul>{MENU}</ul></nav>
        <div class="cookie-bar">We use cookies</div>
        <div class="{wrapper}"><h1>On <i>wool</i></h1>{paragraphs(PROSE[:6])}
        <p>Prices
           fell<sup><a href="#n1">1</a></sup> &amp; <a href="/x">rose</a> again<span
           class="pagenum">[12]</span>.<script>alert(1)</script>
        <p>A line<br>of verse</p><ul><li>tin<li><p>salt</p></ul><ol start=3><li>three</ol>
        <pre>if x:\n    y</pre><p hidden>secret</p>
        <table><tr><th>Good<th>Price<tr><td><p>tin</p><td>3</table>
        <p><a href="/1">Previous</a> | <a href="/2">Next</a></p></div>
        <div id="comments">{paragraphs(PROSE[6:8])}</div><footer>Copyright</footer></body></html>"""
    )
    assert text == "\n\n".join(["On wool", *PROSE[:6]]) + (
        "\n\nPrices fell & rose again.\n\nA line\nof verse\n\n- tin\n- salt\n\n3. three\n\n"
        "if x:\n    y\n\nGood | Price\ntin | 3\n"
    )


def test_a_book_keeps_all_its_text_whatever_its_parts_are_called(page):
    parts = ["header", "div class=sidebar", "aside", "article", "div class=comments", "footer"]
    body = "".join(
        f"<{part}><p>“No.”</p>{paragraphs(PROSE[5 * n : 5 * n + 5])}</{part.split()[0]}>"
        for n, part in enumerate(parts)
    )
    text = page(f"<nav><a href='#one'>One</a></nav>{body}</body></html><p>The end.</p>")
    assert [line for line in text.split("\n") if line and line != "“No.”"] == [
        *PROSE[:30],
        "The end.",
    ]
    assert text.count("“No.”") == 6


@pytest.mark.parametrize(
    ("declaration", "encoding", "text"),
    [
        ('<meta charset="windows-1251">', "cp1251", "Ветер стих к вечеру."),
        ("<meta content='text/html; charset=KOI8-R' http-equiv=x>", "koi8-r", "Ветер стих."),
        ("<meta charset=gb2312>", "gbk", "朱镕基走过了小桥。"),
        ("<meta charset=Shift_JIS>", "cp932", "①橋を渡った。"),
        ("<meta charset=iso-2022-jp>", "iso2022_jp", "橋を渡った。" + "a" * 200),
        ('<?xml version="1.0" encoding="ISO-8859-2"?>', "iso8859-2", "Źdźbło żyta."),
        ("<meta charset=iso-8859-1>", "cp1252", "“Café” – 5 €"),
        ("<meta charset=iso-8859-1>", "utf-8", "Saved again: Ветер"),
        ("<meta charset=utf-8>", "utf-16", "Saved again: Ветер"),
        ("<meta charset=nonsense>", "utf-8", "Grüße"),
    ],
)
def test_a_declared_encoding_is_read_as_a_browser_reads_it(page, declaration, encoding, text):
    assert page(f"{declaration}<p>{text}</p>", encoding) == text + "\n"


def test_an_undeclared_code_page_is_not_kept_as_mojibake(page):
    with pytest.raises(UnreadableError, match="--encoding"):
        page("<div class='quite a lot of markup'><p>Ветер стих к вечеру.</p></div>" * 50, "cp1251")


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("10<sup>6</sup> 10<sup>&minus;3</sup> 10<sup>2.5</sup>", "10⁶ 10⁻³ 10^(2.5)"),
        ("2<sup><i>k</i>+1</sup> H<sub>2</sub>O x<sub>i</sub>", "2^(k+1) H₂O x_i"),
        ("the 2<sup>nd</sup> M<sup>me</sup> Tin<sup>®</sup>", "the 2nd Mme Tin®"),
        (
            "<a href='#a'>10<sup>6</sup></a> sheep<a href='#n'><sup>1</sup></a> or so",
            "10⁶ sheep or so",
        ),
        ("10<span style='vertical-align: super'>9</span>", "10⁹"),
        ("1<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math> cups", "1 1/2 cups"),
        ("<math><msqrt><msup><mi>x</mi><mn>2</mn></msup><mo>+</mo></msqrt></math>", "√(x²+)"),
    ],
)
def test_numbers_keep_their_value(page, markup, text):
    assert page(f"<p>{markup}</p>") == text + "\n"


def test_the_scripts_of_a_saved_page_are_not_read(tmp_path):
    (tmp_path / "a_files").mkdir()
    (tmp_path / "a_files" / "tracker.js").write_text("var a = 1")
    (tmp_path / "a.html").write_text("<p>Wool</p>")
    assert list(read_documents(tmp_path, clean=True)) == [("a.html", "Wool\n")]


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


def book(*names):
    items = "".join(
        f'<item id="{n}" href="{name}"/><itemref idref="{n}"/>' for n, name in enumerate(names)
    )
    return {
        "META-INF/container.xml": '<c><rootfile full-path="p.opf"/></c>',
        "p.opf": f"<p>{items}</p>",
    }


def test_an_epub_survives_a_missing_file_and_names_that_are_stored_otherwise(tmp_path, capsys):
    members = book("cover.xhtml", "é.xhtml", "Two.xhtml#top")
    members |= {"é.xhtml".encode().decode("cp437"): "<p>One</p>", "two.XHTML": "<p>Two</p>"}
    path = zipped(tmp_path / "a.epub", members)
    assert list(read_documents(path, clean=True)) == [("a.epub", "One\n\nTwo\n")]
    assert "cover.xhtml" in capsys.readouterr().err


def test_an_epub_may_use_all_of_xhtml(tmp_path, read):
    chapter = (
        '<x:html xmlns:x="http://www.w3.org/1999/xhtml"><x:style>p {}</x:style><x:script/>'
        "<x:p>One&nbsp;<x:i/>two</x:p><x:pre><![CDATA[a < b &\n  c]]></x:pre></x:html>"
    )
    path = zipped(tmp_path / "a.epub", book("a.xhtml") | {"a.xhtml": chapter})
    assert read(path) == ["One two\n\na < b &\n  c\n"]


def test_an_epub_that_is_a_folder_is_one_book(tmp_path):
    members = book("z.xhtml", "a.xhtml") | {
        "z.xhtml": "<p>One",
        "a.xhtml": "<p>Two",
        "a.css": "p {}",
    }
    with zipfile.ZipFile(zipped(tmp_path / "zip", members)) as file:
        file.extractall(tmp_path / "books" / "a.epub")
    assert [source.name for source in find_sources(tmp_path / "books" / "a.epub")] == ["a.epub"]
    assert list(read_documents(tmp_path / "books", clean=True)) == [("a.epub", "One\n\nTwo\n")]


def run(text, settings=""):
    return f"<r><rPr>{settings}</rPr><t>{text}</t></r>"


UP = '<vertAlign val="superscript"/>'


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (
            f"<p>{run(10)}{run(2, UP)}{run('.5', UP)}{run(' or 2')}{run(8, UP)}</p>",
            "10^(2.5) or 2⁸",
        ),
        (
            f"<p>{run(3)}<oMath><f><num>{run(1)}</num><den>{run('x+1')}</den></f></oMath></p>",
            "3 1/(x+1)",
        ),
        (f"<p><sSup><e><d><e>{run('a+b')}</e></d></e><sup>{run(2)}</sup></sSup></p>", "(a+b)²"),
        (f"<p>{run('a')}{run('b', '<vanish/>')}" + run("c", '<vanish val="0"/>') + "</p>", "ac"),
        (f"<p>{run('a')}" + run("b", '<rStyle val="Secret"/>') + "</p>", "a"),
        (f'<p><pPr><pStyle val="Secret"/></pPr>{run("a")}</p><p>{run("b")}</p>', "b"),
        (f"<p><pPr><rPr><del/></rPr></pPr>{run('one ')}</p><p>{run('line')}</p>", "one line"),
        (
            f"<tbl><tr><tc><p>{run('a')}</p></tc><sdt><tc><p>{run('b')}</p></tc></sdt></tr></tbl>",
            "a | b",
        ),
        (
            '<p><r><Choice><symEx char="1F411"/></Choice><Fallback><t>🐑</t></Fallback></r></p>',
            "🐑",
        ),
        (f'<p><pPr><numPr><numId val="0"/></numPr></pPr>{run("No item")}</p>', "No item"),
        ('<altChunk id="k"/>', "Merged in"),
    ],
)
def test_a_word_document_gives_what_word_shows(tmp_path, read, body, text):
    members = {
        "word/document.xml": f"<document><body>{body}</body></document>",
        "word/styles.xml": '<s><style styleId="Secret"><rPr><vanish/></rPr></style></s>',
        "word/_rels/document.xml.rels": '<l><link Id="k" Target="/word/more.htm"/></l>',
        "word/more.htm": "<p>Merged in</p>",
    }
    assert read(zipped(tmp_path / "a.docx", members)) == [text + "\n"]
