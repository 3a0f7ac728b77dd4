import json
import os
import random
import re
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from ablatory.bench import preparation
from ablatory.corpus.text import Text
from ablatory.data import encoding, vocabulary
from ablatory.data.dataset import Dataset
from ablatory.data.prepare import prepare
from ablatory.data.specimens import WRITERS, library_paragraphs
from ablatory.data.tokenizer import END_OF_TEXT, Tokenizer
from ablatory.errors import InputError

WORDS = sorted(set(re.findall("[a-z]+", " ".join(library_paragraphs()))))


def story(seed, paragraphs=60, words=70):
    generator = random.Random(seed)
    return [
        f"{' '.join(generator.choices(WORDS, k=words)).capitalize()}." for _ in range(paragraphs)
    ]


@pytest.fixture
def docs(tmp_path):
    """Call it with file names and their paragraphs to fill a folder."""

    def write(files):
        for name, paragraphs in files.items():
            path = tmp_path / "docs" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix == ".md":
                path.write_text("\n\n".join(paragraphs), "utf-8")
            else:
                WRITERS[path.suffix[1:]](paragraphs, path)
        return tmp_path / "docs"

    return write


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def rows(dataset):
    with (dataset.path / "corpus.jsonl").open(encoding="utf-8") as file:
        return list(map(json.loads, file))


def text_of(dataset, **wanted):
    return "".join(row["text"] for row in rows(dataset) if wanted.items() <= row.items())


def statuses(dataset):
    return {document["source"]: document["status"] for document in dataset.info["documents"]}


def shared_passages(dataset, length=50):
    train, val = (dataset.tokenizer.decode(ids).split() for ids in (dataset.train, dataset.val))
    held_out = {" ".join(val[at : at + length]) for at in range(len(val) - length + 1)}
    return sum(" ".join(train[at : at + length]) in held_out for at in range(len(train)))


def test_the_files_agree_and_every_book_gives_held_out_blocks(docs, out):
    books = {"a.md": story(1, 400), "sub folder/é.md": [*story(2), f"It said {END_OF_TEXT} there."]}
    dataset = prepare(docs(books), out, vocab_size=400)
    tokenizer = dataset.tokenizer
    for name, paragraphs in books.items():
        assert text_of(dataset, source=name) == "\n\n".join(paragraphs) + "\n"
    for split, ids in (("train", dataset.train), ("val", dataset.val)):
        assert (ids == tokenizer.eot_id).sum() == 1
        assert tokenizer.decode(ids[ids != tokenizer.eot_id]) == text_of(dataset, split=split)
        assert tokenizer.token_bytes()[ids].sum() == dataset.info[f"{split}_bytes"]
    assert [source for source, *_ in dataset.val_documents] == list(books)
    for source, start, end in dataset.val_documents:
        held_out = tokenizer.decode(dataset.val[start:end]).removesuffix(END_OF_TEXT)
        assert held_out == text_of(dataset, source=source, split="val")
        assert len(held_out) / len(text_of(dataset, source=source)) == pytest.approx(0.1, abs=0.03)
    assert sum(row["split"] == "val" for row in rows(dataset)) > 3


def test_the_tokenizer_never_sees_held_out_text(docs, out):
    tail = " ".join(f"QZQZQZ{number}" for number in range(200))
    dataset = prepare(docs({"a.md": [*story(1), tail]}), out, split="tail", vocab_size=2000)
    assert "QZ" in text_of(dataset, split="val")
    assert not any("QZ" in token for token in dataset.tokenizer.backend.get_vocab())


@pytest.mark.parametrize("split", ["blocks", "documents", "tail"])
def test_names_places_and_order_do_not_change_the_dataset(docs, tmp_path, split):
    folder = docs({f"{name}.md": story(name) for name in "abc"})
    first = prepare(folder, tmp_path / "1", tokenizer="char", split=split)
    moved = [
        (folder / f"{old}.md").rename(tmp_path / f"{new}.md") for old, new in ("bz", "ay", "cx")
    ]
    assert (
        prepare(moved, tmp_path / "2", tokenizer="char", split=split).fingerprint
        == first.fingerprint
    )


def test_adding_a_book_leaves_the_split_of_the_others(docs, out):
    before = text_of(prepare(docs({"a.md": story(1)}), out, tokenizer="char"), split="val")
    after = prepare(docs({"b.md": story(2, 90)}), out, tokenizer="char")
    assert text_of(after, split="val", source="a.md") == before


def test_documents_and_small_records_are_held_out_whole(docs, tmp_path):
    records = story(1, 200)
    for split in ("documents", "blocks"):
        dataset = prepare(
            docs({"a.jsonl": records}), tmp_path / split, tokenizer="char", split=split
        )
        assert [row["text"].strip() for row in rows(dataset)] == records
        assert 18 <= sum(row["split"] == "val" for row in rows(dataset)) <= 22


def test_the_cleanest_copy_of_a_book_is_kept(docs, out):
    book, generator = story(1), random.Random(0)
    misread = [re.sub(r"\w+", lambda m: m[0] + "1" * (generator.random() < 0.02), p) for p in book]
    copies = {"a.pdf": book, "b.epub": book, "c.txt": misread, "d.md": story(2), "e.md": story(2)}
    dataset = prepare(docs(copies), out, tokenizer="char")
    assert [name for name, status in statuses(dataset).items() if status == "kept"] == [
        "b.epub",
        "d.md",
    ]
    assert dataset.info["documents"][0]["reason"] == "duplicate of b.epub"


def test_a_reprinted_chapter_goes_and_the_rest_of_the_anthology_stays(docs, out):
    book, own, [notice] = story(1, 90), story(2, 12), story(3, 1, 30)
    speeches = [f"HAMLET.\n{line}\n\n{notice}" for line in story(4, 8, 9)]
    dataset = prepare(
        docs(
            {"book.md": book, "anthology.md": own[:6] + book[20:60] + own[6:], "play.md": speeches}
        ),
        out,
        tokenizer="char",
    )
    text = text_of(dataset)
    assert {text.count(paragraph) for paragraph in [*book, *own, notice, *story(4, 8, 9)]} == {1}
    assert text_of(dataset, source="anthology.md").split() == " ".join(own).split()
    assert text.count("HAMLET.") == 8


def test_overlap_is_removed_by_default_and_only_reported_when_raw(docs, tmp_path):
    quotation = story(9, 1, 32)[0]
    folder = docs({"a.md": [f"{text} {quotation} {text[::-1]}" for text in story(1, 60, 40)]})
    raw = prepare(folder, tmp_path / "raw", tokenizer="char", raw=True)
    assert raw.info["overlap"]["remaining"] > 0.1
    assert shared_passages(raw, 31) > 0
    dataset = prepare(folder, tmp_path / "clean", tokenizer="char")
    assert dataset.info["overlap"]["found"] > 0.1
    assert shared_passages(dataset, 31) == 0


def test_four_real_editions_yield_one_book_without_a_leak(shared_data, out):
    dataset = prepare(shared_data / "editions", out, tokenizer="char")
    assert sorted(statuses(dataset).values()) == ["duplicate"] * 3 + ["kept"]
    assert "Gutenberg" not in text_of(dataset)
    assert shared_passages(dataset) == 0


def test_raw_characters_split_as_in_nanogpt(tmp_path, out):
    text = "\n".join(story(1)).replace("e ", "é  ")
    (tmp_path / "input.txt").write_text(text, "utf-8", newline="")
    dataset = prepare(tmp_path / "input.txt", out, tokenizer="char", split="tail", raw=True)
    alphabet = sorted(set(text))
    ids, cut = [alphabet.index(character) for character in text], int(len(text) * 0.9)
    assert dataset.vocab_size == len(alphabet)
    assert (dataset.train.tolist(), dataset.val.tolist()) == (ids[:cut], ids[cut:])


def test_ids_above_65535_do_not_wrap(docs, out):
    filler = map(chr, range(0x20000, 0x20000 + 70_000))
    tokenizer = Tokenizer.from_characters([*filler, "\n", *map(chr, range(32, 127))])
    dataset = prepare(docs({"a.md": story(1)}), out, tokenizer=tokenizer)
    assert dataset.train.dtype == np.uint32
    assert tokenizer.decode(dataset.train) == text_of(dataset, split="train")


def test_windows_and_workers_change_no_token(docs, tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "_WINDOW_BYTES", 1000)
    monkeypatch.setattr(encoding, "WORKERS_FROM_BYTES", 0)
    dataset = prepare(docs({"a.md": story(1)}), tmp_path / "out", vocab_size=500)
    assert dataset.train.tolist() == dataset.tokenizer.encode(text_of(dataset, split="train"))


def test_finished_work_is_reused_and_stale_work_never(docs, out):
    folder = docs({"a.md": story(1)})
    first = prepare(folder, out, tokenizer="char")
    written = (out / "train.bin").stat().st_mtime_ns
    assert prepare(folder, out, tokenizer="char").fingerprint == first.fingerprint
    assert (out / "train.bin").stat().st_mtime_ns == written
    times = (folder / "a.md").stat()
    (folder / "a.md").write_bytes((folder / "a.md").read_bytes().replace(b"a", b"o"))
    os.utime(folder / "a.md", ns=(times.st_atime_ns, times.st_mtime_ns))
    edited = prepare(folder, out, tokenizer="char").fingerprint
    other = prepare(folder, out, tokenizer="char", val_fraction=0.2).fingerprint
    assert len({first.fingerprint, edited, other}) == 3


def test_a_failed_run_keeps_the_dataset_that_was_there(docs, out):
    folder = docs({"a.md": story(1)})
    first = prepare(folder, out, tokenizer="char").fingerprint
    with pytest.raises(InputError, match="lacks"):
        prepare(folder, out, tokenizer=Tokenizer.from_characters("ab"))
    assert Dataset.open(out).fingerprint == first


def test_outputs_and_clutter_among_the_documents_are_not_read(docs):
    folder = docs(
        {"a.md": story(1), ".git/b.md": story(2), "~$c.md": story(3), "run/d.md": story(4)}
    )
    for name in ("run/run.json", "run/config.yaml", ".DS_Store"):
        (folder / name).write_text("{}")
    (folder / "loop").symlink_to(folder)
    for pattern, name in ((folder, "one"), (folder, "two"), (f"{folder}/*", "two")):
        assert list(statuses(prepare(pattern, folder / name, tokenizer="char"))) == ["a.md"]


@pytest.mark.parametrize("name", ["thesis.txt", "dataset.json"])
def test_a_folder_that_holds_something_else_is_untouched(docs, out, name):
    out.mkdir()
    (out / name).write_text('{"mine": 1}')
    with pytest.raises(InputError, match="left as it is"):
        prepare(docs({"a.md": story(1)}), out)
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [(name, '{"mine": 1}')]


@pytest.mark.parametrize(
    ("paragraphs", "options", "message"),
    [
        (["a"], {}, "Too little text"),
        ([" "], {}, "No document has usable text"),
        (story(1), {"val_fraction": float("nan")}, "--val-fraction"),
        (story(1), {"vocab_size": 100}, "--vocab-size"),
        (story(1), {"split": "random"}, "--split"),
        (story(1), {"split": "documents"}, "at least two"),
        (story(1), {"tokenizer": "bep"}, "--tokenizer"),
        (story(1), {"encoding": "zip"}, "--encoding"),
        (story(1), {"encoding": "undefined"}, "--encoding"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(docs, out, paragraphs, options, message):
    with pytest.raises(InputError, match=message):
        prepare(docs({"a.md": paragraphs}), out, **options)
    assert not out.exists()


def test_the_command_reports_each_file_in_any_locale(cli, docs, tmp_path):
    folder = docs({"Köln [b].md": [*story(1), "Grüße"], "b.html": story(2)})
    (folder / "empty\x1b[2J.pdf").touch()
    (folder / "photo.jpg").write_bytes(b"\xff")
    shown = cli("prepare", folder, "--out", tmp_path / "1", "--vocab-size", 300)
    assert re.search(r"Köln \[b\]\.md +Markdown, utf-8 +kept", shown.stdout)
    assert "empty. Download" in shown.stderr
    assert "\x1b" not in shown.stdout + shown.stderr
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = ("prepare", folder, "--out", tmp_path / "2", "--vocab-size", 300)
    assert (
        json.loads(cli(*arguments, "--json", env=plain).stdout) == Dataset.open(tmp_path / "1").info
    )
    cli(*arguments, env=plain)
    cli("prepare", folder / "*.pdf", "--out", tmp_path / "3", status=2)


def script(folder, body):
    (folder / "script.py").write_text(
        f"import sys\nfrom ablatory.data.prepare import prepare\n{body}"
    )
    return [sys.executable, str(folder / "script.py")]


def test_a_script_needs_no_main_guard_and_no_torch(docs, tmp_path):
    folder = docs({"a.pdf": story(1)})
    (folder / "hashlib.py").write_text("raise SystemExit('a document was run')")
    body = "print(prepare('a.pdf', '../out', tokenizer='char').vocab_size, 'torch' in sys.modules)"
    printed = subprocess.check_output(script(tmp_path, body), cwd=folder, text=True)
    assert re.fullmatch(r"\d+ False\n", printed)


def test_a_killed_run_leaves_no_dataset_and_can_be_run_again(docs, tmp_path, out):
    folder = docs({"a.md": story(1, 1500)})
    process = subprocess.Popen(script(tmp_path, "prepare('docs', 'out')"), cwd=tmp_path)
    while not any(out.glob(".work*/text")) and process.poll() is None:
        time.sleep(0.002)
    process.kill()
    process.wait()
    assert not Dataset.is_dataset(out)
    prepare(folder, out, tokenizer="char")
    assert not any(out.glob(".work*"))


@pytest.mark.slow
def test_memory_stays_flat_on_four_times_the_text_in_one_line(tmp_path):
    peaks = []
    for parts in (4, 16):
        with (tmp_path / "a.txt").open("w") as file:
            file.writelines(story(part, 1, 600_000)[0] for part in range(parts))
        process = psutil.Popen(script(tmp_path, "prepare('a.txt', 'out')"), cwd=tmp_path)
        peaks.append(0)
        while process.poll() is None:
            peaks[-1] = max(peaks[-1], process.memory_info().rss)
            time.sleep(0.02)
        assert process.returncode == 0
    assert peaks[1] < 1.5 * peaks[0]


def test_the_benchmark_times_each_format_and_both_baselines(docs, monkeypatch):
    monkeypatch.setattr(preparation, "REPEATS", 1)
    found = preparation.run([docs({"a.pdf": story(1), "b.txt": story(2)})])
    assert [(row["work"], row["subject"], bool(row["baseline_seconds"])) for row in found] == [
        ("prepare", "PDF", False),
        ("prepare", "text", False),
        ("read and clean", "PDF", True),
        ("encode", "BPE", True),
    ]


PROMPT = " ".join(story(7, 3, 20))


@pytest.mark.parametrize("between", ["\n", " "])
@pytest.mark.parametrize("count", [2, 60])
def test_distinct_records_behind_one_prompt_are_all_kept(docs, out, between, count):
    asked = [
        f"User: What is {n} times {n}?{between}Assistant: It is {n * n}." for n in range(count)
    ]
    records = [f"{PROMPT}{between}{question}" for question in asked]
    folder = docs({"a.jsonl": records * 2, "b.md": story(1)})
    dataset = prepare(folder, out, tokenizer="char")
    found = [row for row in rows(dataset) if row["source"] == "a.jsonl"]
    assert [text_of(dataset).count(question) for question in asked] == [1] * count
    assert {row["text"].strip() for row in found if row["split"] == "train"} <= set(records)
    assert shared_passages(dataset, 31) == 0


def test_records_are_kept_beside_their_prompt_and_dropped_beside_their_book(docs, out):
    asked = [f"{PROMPT}\nWhat is {n} times {n}?" for n in range(20)]
    files = {"prompt.md": [PROMPT], "asked.jsonl": asked, "book.md": story(1), "b.jsonl": story(1)}
    dataset = prepare(docs(files), out, tokenizer="char")
    assert text_of(dataset).count("What is") == 20
    assert statuses(dataset)["b.jsonl"] == "duplicate"


def test_a_record_with_a_small_edit_is_still_a_duplicate(docs, out):
    records = [" ".join(story(seed, 4)) for seed in range(20)]
    edited = records[3][:500] + "x" + records[3][500:]
    dataset = prepare(docs({"a.jsonl": [*records, edited]}), out, tokenizer="char")
    assert dataset.info["documents"][0]["removed"] == {"duplicate records": 1}


@pytest.mark.parametrize(
    "keep", [lambda data: data[:-1], lambda data: data[: data.index(b"\n") + 1]]
)
def test_a_corpus_that_was_cut_short_is_rebuilt(docs, out, keep):
    folder, corpus = docs({"a.md": story(1)}), out / "corpus.jsonl"
    prepare(folder, out, tokenizer="char")
    corpus.write_bytes(keep(whole := corpus.read_bytes()))
    prepare(folder, out, tokenizer="char")
    assert corpus.read_bytes() == whole


def test_a_dataset_of_the_first_version_is_kept_until_its_documents_change(tmp_path, out, capsys):
    """That version skipped subtitles, and gave these files this recipe."""
    (folder := tmp_path / "docs").mkdir()
    (folder / "a.txt").write_bytes(b"".join(b"Line %d.\n" % n for n in range(99)))
    old = prepare(folder, out, tokenizer="char").info
    (folder / "b.srt").write_bytes(b"1\n00:00:01,000 --> 00:00:02,000\nWho is there?\n")
    skipped = {"source": "b.srt", "status": "skipped", "format": None, "val_span": None}
    old["documents"].append(old["documents"][0] | skipped)
    del old["ablatory"]
    (out / "dataset.json").write_text(json.dumps(old | {"recipe": "523f80da5debfe62"}))
    assert prepare(folder, out, tokenizer="char").fingerprint == old["fingerprint"]
    assert "prepared by ablatory 0.1.0" in capsys.readouterr().err
    (folder / "a.txt").write_text("\n\n".join(story(1)))
    assert statuses(prepare(folder, out, tokenizer="char")) == {"a.txt": "kept", "b.srt": "kept"}


def test_vowel_signs_stay_with_their_letters(docs, out, monkeypatch):
    monkeypatch.setattr(encoding, "_WINDOW_BYTES", 1000)
    words = re.split(" ", "व्यापारियों ने बारिश में ऊन का दाम तय किया")
    generator = random.Random(0)
    book = [" ".join(generator.choices(words, k=40)) + "।" for _ in range(40)]
    dataset = prepare(docs({"a.md": book}), out, vocab_size=400)
    assert [len(dataset.tokenizer.encode(f" {word}")) for word in words] == [1] * len(words)
    assert dataset.train.tolist() == dataset.tokenizer.encode(text_of(dataset, split="train"))


def test_the_tokenizer_learns_from_a_bounded_amount_of_text_without_spaces(tmp_path):
    letters = np.random.default_rng(0).integers(97, 123, 10 * 2**20, np.uint8)
    letters.tofile(tmp_path / "text")
    sample = vocabulary._even_sample(Text.of_file(tmp_path / "text"), 4096)
    assert sum(map(len, sample)) == pytest.approx(2**20, rel=0.1)


@pytest.mark.parametrize("name", ["a.rtf", "a.doc", "a.txt", "a.html"])
def test_rtf_is_refused_by_name_and_never_trained_on(tmp_path, out, name):
    body = "\\par\n".join(story(1))
    (tmp_path / name).write_text(f"{{\\rtf1\\ansi{{\\fonttbl\\f0 Helvetica;}}\\f0 {body}}}")
    (tmp_path / "b.txt").write_text("\n\n".join(story(2)))
    dataset = prepare([tmp_path / name, tmp_path / "b.txt"], out, tokenizer="char")
    assert statuses(dataset) == {name: "skipped", "b.txt": "kept"}
    assert dataset.info["documents"][0]["reason"].startswith("RTF")
