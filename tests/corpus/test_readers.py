import gzip
import json
import random
import time
import zipfile

import docx
import pytest

from ablatory.corpus.readers import text as text_reader
from ablatory.corpus.readers.base import MB, UnreadableError
from ablatory.data.specimens import WRITERS, library_paragraphs

PARAGRAPHS = [text for text in library_paragraphs() if text.isascii() and "-" not in text][:120]
GERMAN = "„Grüße aus Köln“, sagte er – für 5 € gab es süßen Kaffee.\n\nDann ging er heim.\n"


@pytest.mark.parametrize("extension", WRITERS)
def test_every_format_gives_back_the_paragraphs(tmp_path, read, extension):
    path = tmp_path / f"Mein Büchlein.{extension.upper()}"
    WRITERS[extension](PARAGRAPHS, path)
    text = "".join(read(path))
    assert text.split() == " ".join(PARAGRAPHS).split()
    assert len(set(text.split("\n")) & set(PARAGRAPHS)) > 0.85 * len(PARAGRAPHS)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_how_text_was_saved_does_not_matter(tmp_path, read, encoding, newline):
    (tmp_path / "a.txt").write_text(GERMAN, encoding, newline=newline)
    assert read(tmp_path / "a.txt") == [GERMAN]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_long_file_whose_first_accent_comes_late(tmp_path, read, encoding, monkeypatch):
    monkeypatch.setattr(text_reader, "PART_CHARACTERS", MB // 2)
    text = "plain = 'text'\n" * 80_001 + GERMAN * 15_000
    (tmp_path / "a.py").write_text(text, encoding)
    parts = read(tmp_path / "a.py")
    assert len(parts) > 2
    assert "".join(parts) == text


def test_another_code_page_needs_its_name(tmp_path, read):
    text = "Все счастливые семьи похожи друг на друга, каждая несчастлива по-своему.\n"
    (tmp_path / "a.txt").write_text(text, "cp1251")
    with pytest.raises(UnreadableError, match="--encoding"):
        read(tmp_path / "a.txt")
    assert read(tmp_path / "a.txt", encoding="cp1251") == [text]


def write_epub(path, chapters, package_prefix="", extra=None):
    items = "".join(f'<item id="{name}" href="t%20x/{name}.xhtml"/>' for name in sorted(chapters))
    spine = "".join(f'<itemref idref="{name}"/>' for name in chapters)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("META-INF/container.xml", '<c><rootfile full-path="O/p.opf"/></c>')
        book.writestr("O/p.opf", f"{package_prefix}<p><m>{items}</m><s>{spine}</s></p>")
        for name in sorted(chapters):
            book.writestr(f"O/t x/{name}.xhtml", chapters[name])
        for name, content in (extra or {}).items():
            book.writestr(name, content)
    return path


def test_an_epub_is_read_in_spine_order(tmp_path, read):
    chapters = {"z": "<head><title/></head><p>First</p>", "a": "<p>Second</p>"}
    assert read(write_epub(tmp_path / "a.epub", chapters)) == ["First\n\nSecond\n"]


def test_an_epub_with_drm_says_so(tmp_path, read):
    listing = {"META-INF/encryption.xml": '<e><CipherReference URI="O/t%20x/a.xhtml"/></e>'}
    with pytest.raises(UnreadableError, match="DRM"):
        read(write_epub(tmp_path / "a.epub", {"a": "x"}, extra=listing))


def test_a_word_document_keeps_tables_in_place(tmp_path, read):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Running head"
    document.add_heading("Prices")
    table = document.add_table(2, 2)
    for index, text in enumerate(["Good", "Price", "tin", "3"]):
        table.cell(*divmod(index, 2)).text = text
    for text in ("wool", "salt"):
        document.add_paragraph(text, "List Bullet")
    document.save(tmp_path / "a.docx")
    assert read(tmp_path / "a.docx") == ["Prices\n\nGood | Price\ntin | 3\n\n- wool\n- salt\n"]


def test_no_parser_resolves_an_external_entity(tmp_path, read):
    (tmp_path / "private").write_text("PRIVATE")
    doctype = f'<!DOCTYPE d [<!ENTITY x SYSTEM "{(tmp_path / "private").as_uri()}">]>'
    (tmp_path / "a.xhtml").write_text(f"{doctype}<p>public &x;</p>")
    write_epub(tmp_path / "a.epub", {"a": f"{doctype}<p>public &x;</p>"}, doctype)
    with zipfile.ZipFile(tmp_path / "a.docx", "w") as file:
        file.writestr("word/document.xml", f"{doctype}<d><p><t>public &x;</t></p></d>")
    for name in ("a.xhtml", "a.epub", "a.docx"):
        [text] = read(tmp_path / name)
        assert "public" in text
        assert "PRIVATE" not in text


def test_input_past_a_limit_is_refused_quickly(tmp_path, read):
    write_epub(tmp_path / "large.epub", {"a": bytes(129 * MB)})
    (tmp_path / "deep.html").write_text("<div>" * 100_000 + "text")
    with zipfile.ZipFile(tmp_path / "deep.docx", "w") as file:
        file.writestr("word/document.xml", "<a>" * 5000 + "</a>" * 5000)
    (tmp_path / "large.jsonl.gz").write_bytes(gzip.compress(b"a" * MB) * 2000)
    for path in tmp_path.iterdir():
        start = time.process_time()
        with pytest.raises(UnreadableError, match="limit"):
            read(path)
        assert time.process_time() - start < 3


@pytest.mark.parametrize("extension", ["pdf", "epub", "docx", "parquet"])
def test_a_truncated_file_says_so(tmp_path, read, extension):
    path = tmp_path / f"a.{extension}"
    WRITERS[extension](PARAGRAPHS, path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    with pytest.raises(UnreadableError, match="truncated"):
        read(path)


@pytest.mark.parametrize(
    "data", [random.Random(0).randbytes(5000), bytes(5000)], ids=["noise", "nul"]
)
def test_binary_data_with_a_text_extension(tmp_path, read, data):
    (tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(UnreadableError, match="binary"):
        read(tmp_path / "a.txt")


RECORDS = [{"id": 1, "body": "one, two"}, {"id": 2, "body": 'say "3"\nfour'}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "\n\n".join(map(json.dumps, RECORDS))),
        ("a.jsonl.gz", "\r\n".join(map(json.dumps, RECORDS))),
        ("a.json", json.dumps(RECORDS)),
        ("a.json", json.dumps(RECORDS, indent=2)),
        ("a.csv", 'id,body\n1,"one, two"\n2,"say ""3""\nfour"\n'),
        ("a.csv", '\ufeffsep=;\r\nExport\r\n\r\nid; Body \r\n1;one, two\r\n2;"say ""3""\r\nfour"'),
        ("a.tsv", 'body\tid\none, two\t1\n"say ""3""\nfour"\t2\n'),
    ],
)
def test_records_as_people_export_them(tmp_path, read, name, content):
    path = tmp_path / name
    path.write_bytes(gzip.compress(content.encode()) if name.endswith("gz") else content.encode())
    assert read(path, text_fields=("body",)) == ["one, two\n", 'say "3"\nfour\n']
    with pytest.raises(UnreadableError, match=r"'text'.*--text-field"):
        read(path)


def test_an_unquoted_comma_is_not_taken_for_the_end_of_the_text(tmp_path, read):
    (tmp_path / "a.csv").write_text("id,text\n1,fine\n2,cut, short\n")
    with pytest.raises(UnreadableError, match="line 3"):
        read(tmp_path / "a.csv")


def test_one_unquoted_column_keeps_its_commas_as_they_were(tmp_path, read):
    (tmp_path / "a.csv").write_text("text\nIt cost 1,000 pounds, or more\n")
    assert read(tmp_path / "a.csv") == ["It cost 1,000 pounds, or more\n"]


def test_utf8_with_symbols_is_not_taken_for_windows_1252(tmp_path):
    text = "variants:\n  lr×2: {optim.lr: 2e-3}\n  β₂: {}\n"
    assert text_reader.detect_encoding(text.encode()) == "utf-8"
