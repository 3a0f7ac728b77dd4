"""Records as people export them, and other files that are not plain prose."""

import bz2
import csv
import gzip
import json
import lzma

import pyarrow
import pyarrow.parquet
import pytest

from ablatory.corpus.documents import read_documents
from ablatory.corpus.readers.base import UnreadableError
from ablatory.errors import InputError

CHAT = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}]
SAID = "user: Why?\nassistant: Because.\n"


@pytest.mark.parametrize(
    ("record", "text"),
    [
        ({"id": 1, "messages": CHAT}, SAID),
        (CHAT, SAID),
        ({"conversations": [{"from": "human", "value": "Why?"}]}, "human: Why?\n"),
        (
            {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]},
            "user: Hi\n",
        ),
        ({"output": "Four.", "input": "", "instruction": "Add."}, "Add.\nFour.\n"),
        ({"prompt": "Two and two?", "completion": 4}, "Two and two?\n4\n"),
        ({"text": "Only this.", "prompt": "No", "response": "No"}, "Only this.\n"),
        ({"text": ["One.", "Two."]}, "One.\nTwo.\n"),
        ({"text": "  As\xa0typed. "}, "  As typed.\n"),
        ("A plain string.", "A plain string.\n"),
    ],
)
def test_chats_instructions_and_strings(tmp_path, read, record, text):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(record)}\n" * 2)
    (tmp_path / "a.json").write_text(json.dumps([record] * 2, indent=1))
    names = ["a.jsonl", "a.json"]
    if isinstance(record, dict):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record] * 2), tmp_path / "a.parquet")
        names.append("a.parquet")
    assert [read(tmp_path / name) for name in names] == [[text] * 2] * len(names)


def test_records_may_stand_in_a_wrapper(tmp_path, read):
    (tmp_path / "a.json").write_text('{"version": 1, "data": [{"text": "A"}, {"text": "B"}]}')
    assert read(tmp_path / "a.json") == ["A\n", "B\n"]


@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "b,id,a\nB,1,A\n"), ("a.jsonl", '{"b": "B", "a": "A"}')]
)
def test_several_fields_are_read_in_the_order_given(tmp_path, read, name, content):
    (tmp_path / name).write_text(content)
    assert read(tmp_path / name, text_fields=("a", "b")) == ["A\nB\n"]
    with pytest.raises(UnreadableError, match="named 'c'"):
        read(tmp_path / name, text_fields=("a", "c"))


def test_the_command_takes_several_fields(cli, tmp_path):
    rows = "".join(f"Ask {n}?,{n},Say {n}.\n" for n in range(40))
    (tmp_path / "a.csv").write_text("q,id,a\n" + rows)
    fields = ["--text-field", "q", "--text-field", "a"]
    cli("prepare", tmp_path / "a.csv", "--out", tmp_path / "out", "--tokenizer", "char", *fields)
    assert "Ask 7?\\nSay 7." in (tmp_path / "out" / "corpus.jsonl").read_text()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("extension", PACKERS)
def test_compressed_records_whole_and_cut_short(tmp_path, read, extension):
    path, texts = tmp_path / f"a.jsonl.{extension}", [f"Köln {n}\n" for n in range(300)]
    packed = PACKERS[extension]("".join(json.dumps({"text": t}) + "\n" for t in texts).encode())
    path.write_bytes(packed * 2)
    assert read(path) == texts * 2
    path.write_bytes(packed[:-20])
    with pytest.raises(UnreadableError, match="truncated"):
        read(path)


def test_records_without_an_extension_are_known_by_their_start(tmp_path):
    (tmp_path / "wiki_00").write_text('{"id": 1, "text": "K\\u00f6ln"}\n')
    for given in (tmp_path, tmp_path / "wiki_00"):
        assert list(read_documents(given, clean=True)) == [("wiki_00", "Köln\n")]


SPEECHES = [['"Wait, he said.', "Plain.", 'And go."'], ['"Wait," he said.', "Plain."], ['"Wait.']]
SPEECHES.append(['"Wait."', 'He said "no" twice.'])


@pytest.mark.parametrize("texts", SPEECHES)
@pytest.mark.parametrize("row", ["{n}\t{text}\tkind", "{text}\t{n}", "{n}\t{text}"])
def test_a_quotation_mark_in_an_unquoted_tsv_is_only_text(tmp_path, read, texts, row):
    lines = [row.format(n=n, text=text) for n, text in enumerate(["text", *texts])]
    (tmp_path / "a.tsv").write_text("\n".join(lines))
    assert read(tmp_path / "a.tsv") == [text + "\n" for text in texts]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_quoted_tsv_keeps_its_tabs_and_line_breaks(tmp_path, read, quoting):
    texts = ['"Wait," he said.', "if x:\n\ty", "a\tb"]
    with (tmp_path / "a.tsv").open("w", newline="") as file:
        csv.writer(file, "excel-tab", quoting=quoting).writerows(enumerate(["text", *texts]))
    assert read(tmp_path / "a.tsv") == [text + "\n" for text in texts]


def test_one_column_may_start_with_speech(tmp_path, read):
    (tmp_path / "a.csv").write_text('text\n"Wait," he said, twice.\n')
    assert read(tmp_path / "a.csv") == ['"Wait," he said, twice.\n']


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.srt", "1\r\n00:00:01,000 --> 00:00:02,000\r\n<i>Who</i> is there?\r\n\r\n"
         "2\r\n00:00:03,000 --> 00:00:04,000\r\n{\\an8}42\r\n"),
        ("a.vtt", "WEBVTT\n\nNOTE draft\n\n00:01.000 --> 00:02.000 line:0\n<v Ann>Who is there?\n\n"
         "00:02.000 --> 00:03.000\nWho is there?\n<00:02.500>42\n"),
        ("a.srt", "1\n0:00:01,0 --> 0:00:02,0\nWho is there?\n2\n0:00:03,0 --> 0:00:04,0\n42"),
        ("a.ass", "[Events]\nDialogue: 0,0:00:01.00,0:00:02.00,A,,0,0,0,,Who is there?\\N42\n"),
    ],
)  # fmt: skip
def test_subtitles_lose_their_times(tmp_path, read, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read(tmp_path / name) == ["Who is there?\n42\n"]


def test_a_notebook_gives_its_cells_without_their_outputs(tmp_path, read):
    cells = [{"source": ["# Wool\n", "Prices"]}, {"source": "if x:\n    y", "outputs": ["9"]}]
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": cells}))
    assert read(tmp_path / "a.ipynb") == ["# Wool\nPrices\n\nif x:\n    y\n"]


@pytest.mark.parametrize("before", ["Plain text.\n", "Grüße aus Köln.\n"])
@pytest.mark.parametrize("lines", [3, 100_000])
def test_a_stray_byte_is_named_with_its_place(tmp_path, before, lines):
    (tmp_path / "a.txt").write_bytes(before.encode() * lines + b"at the caf\x81 door\n")
    with pytest.raises(InputError, match=f"0x81 in line {lines + 1:,}, after 'at the caf'"):
        list(read_documents(tmp_path / "a.txt", clean=True))
