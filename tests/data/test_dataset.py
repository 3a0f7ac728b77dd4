import json
import os
import pickle
import shutil

import numpy as np
import pytest

from ablatory.data.dataset import Dataset
from ablatory.data.prepare import prepare, resolve_data
from ablatory.data.specimens import WRITERS, library_paragraphs
from ablatory.errors import InputError


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    WRITERS["txt"](library_paragraphs()[:60], folder / "a.txt")
    return prepare(folder / "a.txt", folder / "out", vocab_size=300).path


def edited(**changes):
    return lambda data: json.dumps(json.loads(data) | changes).encode()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("train.bin", lambda data: data[:-2], "tokens, and dataset.json says"),
        ("val.bin", lambda data: data[:-1], "not a list of uint16"),
        ("val.bin", lambda data: b"\xff\xff" + data[2:], "id 65535"),
        ("train.bin", lambda data: data[2:] + data[:2], "changed after"),
        ("tokenizer.json", lambda data: data[:100], "not a valid tokenizer"),
        ("dataset.json", lambda data: data[:100], "damaged"),
        ("dataset.json", edited(format_version=99), "Upgrade"),
        ("dataset.json", edited(dtype="object"), "dtype"),
        ("dataset.json", edited(documents=[3]), "documents"),
        ("dataset.json", edited(overlap={}), "overlap.found"),
        ("dataset.json", edited(val_tokens=1), "val_span"),
        ("dataset.json", lambda data: data.replace(b"status", b"state"), "documents.0.status"),
        ("dataset.json", edited(incomplete=True), "interrupted"),
    ],
)
def test_a_changed_file_is_named(prepared, tmp_path, name, change, message):
    copy = shutil.copytree(prepared, tmp_path / "copy")
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        resolve_data(copy, tmp_path / "cache")


def nanogpt_folder(folder, meta):
    np.array([0, 1, 2, 1], np.uint16).tofile(folder / "train.bin")
    np.array([2, 0], np.uint16).tofile(folder / "val.bin")
    (folder / "meta.pkl").write_bytes(pickle.dumps(meta))
    return folder


def test_a_nanogpt_folder(tmp_path):
    meta = {"vocab_size": 3, "itos": dict(enumerate("\nba"))}
    dataset = resolve_data(nanogpt_folder(tmp_path, meta), tmp_path / "cache")
    assert dataset.tokenizer.decode(dataset.train) == "\nbab"
    assert (dataset.vocab_size, dataset.val_documents, dataset.val.flags.writeable) == (
        3,
        [],
        False,
    )
    assert Dataset.open(nanogpt_folder(tmp_path, {"vocab_size": 3})).tokenizer is None
    with pytest.raises(InputError, match="id 2"):
        Dataset.open(nanogpt_folder(tmp_path, {"vocab_size": 2}))


def test_meta_pkl_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="only plain data"):
        Dataset.open(nanogpt_folder(tmp_path, {"itos": MakesAFolder()}))
    assert not (tmp_path / "ran").exists()
