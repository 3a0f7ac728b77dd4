"""A full disk or a damaged record gets a message that names the file, and its advice works."""

import errno
import re
from contextlib import contextmanager

import pytest
import torch

import ablatory
from ablatory.errors import AblatoryError, InputError
from ablatory.files import atomic, write_text
from ablatory.runs.folder import RunFolder
from ablatory.training import single

SHORT = ["train.steps=4", "system.device=cpu"]


def truncate(path):
    path.write_bytes(path.read_bytes()[:100])


def weights_files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("model.safetensors")}


@contextmanager
def no_room_beyond(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_failed_write_names_the_file_and_not_its_scratch(tmp_path):
    with pytest.raises(OSError) as error, no_room_beyond(10), atomic(tmp_path / "out") as scratch:
        scratch.mkdir()
        write_text(scratch / "file", "x" * 99)
    assert (error.value.errno, error.value.filename) == (errno.EFBIG, str(tmp_path / "out"))
    assert not any(tmp_path.iterdir())
    with pytest.raises(OSError, match=r"metrics\.jsonl"), no_room_beyond(10):
        RunFolder(tmp_path).append_metrics([{"step": 1, "loss": 4.0}])


def test_documents_prepared_without_room_name_their_folder(documents, tmp_path):
    with pytest.raises(OSError, match=re.escape(str(tmp_path))), no_room_beyond(1000):
        ablatory.prepare(documents, tmp_path / "data", vocab_size=300)


def test_trials_without_room_say_so_and_leave_nothing(small_dataset, tmp_path):
    with pytest.raises(OSError, match=r"lr-find\.svg"), no_room_beyond(0):
        ablatory.lr_find("debug", data="never read", out=tmp_path)
    with pytest.raises(AblatoryError, match=r"trace\.json"), no_room_beyond(50_000):
        ablatory.profile("debug", data=small_dataset, out=tmp_path, overrides=SHORT)
    assert not any(tmp_path.iterdir())


def test_a_run_continues_once_its_damaged_summary_is_deleted(
    small_dataset, documents, final_weights, tmp_path
):
    def train(name, steps, data=small_dataset):
        settings = [*SHORT, "optim.schedule=constant", f"train.steps={steps}"]
        return ablatory.train("debug", data=data, out=tmp_path / name, overrides=settings)

    train("run", 4)
    train("whole", 4)
    truncate(tmp_path / "run" / "run.json")
    with pytest.raises(InputError, match="delete that one file"):
        train("run", 4)
    (tmp_path / "run" / "run.json").unlink()
    other = ablatory.prepare(documents, tmp_path / "other", vocab_size=300)
    with pytest.raises(InputError, match="other data"):
        train("run", 4, other)
    summary = train("run", 6)
    assert (summary["resumed_at"], summary["steps_raised"]) == ([4], [{"from": 4, "to": 6}])
    assert summary["val_loss"] == train("whole", 6)["val_loss"]
    torch.testing.assert_close(*(final_weights(tmp_path / name) for name in ("run", "whole")))


@pytest.mark.parametrize("name", ["study.json", "runs/*/run.json", "runs/*/metrics.jsonl"])
def test_a_study_trains_nothing_again_once_a_damaged_record_is_deleted(
    small_dataset, tmp_path, name
):
    def losses():
        results = ablatory.study(
            "ffn-quick",
            data=small_dataset,
            out=tmp_path,
            overrides=[*SHORT, "tune=none", "seeds=2", "variants={only: {}}", "workers=1"],
        )
        return results["variants"][0]["val_loss"]

    before, trained = losses(), weights_files(tmp_path)
    file = next(tmp_path.glob(name))
    file.write_text('{"step\n')
    with pytest.raises(InputError, match=f"{re.escape(str(file))}.*delete that one file"):
        losses()
    file.unlink()
    assert (losses(), weights_files(tmp_path)) == (before, trained)


def test_an_interrupted_run_says_how_to_continue(small_dataset, tmp_path, monkeypatch, capsys):
    from ablatory.cli.train import train

    def interrupted(**arguments):
        finished(**arguments)
        raise KeyboardInterrupt

    finished = single.train
    monkeypatch.setattr(single, "train", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train([str(small_dataset.path)], tmp_path, ["debug", *SHORT])
    assert "same command again" in capsys.readouterr().err
