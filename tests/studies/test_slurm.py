"""Against a real cluster: `.ci/with-slurm .venv/bin/pytest tests/studies/test_slurm.py`."""

import json
import os
import subprocess
import sys
import time

import pytest

import ablatory
from ablatory.errors import InputError
from ablatory.runs.folder import RunFolder
from ablatory.studies.slurm import _sbatch_options

needs_slurm = pytest.mark.skipif("ABLATORY_TEST_SLURM" not in os.environ, reason="no test cluster")
SETTINGS = ["base=debug", "variants={a: {}, b: {model.ffn: gated}}", "seeds=2", "tune=none"]
SETTINGS += ["train.steps=400", "train.batch=4", "model.dropout=0.1", "system.threads=1"]


def start(dataset, out):
    command = ["study", "ffn-quick", "--data", dataset.path, "--out", out, *SETTINGS]
    command += ["--executor", "slurm", "slurm.time=20", "slurm.requeue=true", "--json"]
    process = subprocess.Popen([sys.executable, "-m", "ablatory", *command], stdout=-1, stderr=-1)
    while not any(len(RunFolder(run).metrics()) > 5 for run in out.glob("runs/a-seed-42-*")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    queue = ["squeue", "--noheader", "--array", "--states=running", "--format=%i"]
    # The array's first task trains that run. Others may not be listening for signals yet.
    running = subprocess.check_output(queue, text=True).split()
    return process, next(job for job in running if job.endswith("_0"))


@needs_slurm
@pytest.mark.parametrize(
    "event",
    [
        "scontrol requeue {0}",
        "scancel --signal=USR2 {0}.0",
        "scancel --signal=TERM {0}.0; sleep 3; scancel --signal=USR2 {0}.0",  # with a grace time
    ],
)
def test_preempted_or_timed_out_jobs_resume_and_equal_a_local_study(small_dataset, tmp_path, event):
    process, job = start(small_dataset, tmp_path / "slurm")
    # scancel can report an error for a step that obeyed it at once. The resume below is the proof.
    subprocess.run(["sh", "-c", event.format(job)], check=False)
    output, errors = process.communicate(timeout=400)
    assert process.returncode == 0, errors
    assert any(RunFolder(run).summary()["resumed_at"] for run in tmp_path.glob("slurm/runs/*"))
    local = ablatory.study("ffn-quick", data=small_dataset, out=tmp_path / "l", overrides=SETTINGS)
    for there, here in zip(json.loads(output)["variants"], local["variants"], strict=True):
        assert (there["name"], there["val_loss"]) == (here["name"], here["val_loss"])


@needs_slurm
def test_tuning_and_stages_go_as_they_do_here(small_dataset, tmp_path):
    settings = [*SETTINGS[:2], "max_seeds=4", "train.steps=4", "system.threads=1", "group=8"]
    settings += ["train.eval_tokens=512"]
    there, here = (
        ablatory.study(
            "ffn-quick", data=small_dataset, out=tmp_path / name, overrides=settings, executor=name
        )["variants"]
        for name in ("slurm", "local")
    )
    assert [each["tuning"] for each in there] == [each["tuning"] for each in here]
    assert [len(each["seeds"]) for each in there] == [4, 4]


@needs_slurm
def test_a_cancelled_job_ends_the_study_with_a_message(small_dataset, tmp_path):
    process, job = start(small_dataset, tmp_path / "slurm")
    subprocess.run(["scancel", job], check=True)
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 1 and b"was cancelled" in errors and b"Traceback" not in errors


def test_without_slurm_the_message_says_so(cli, small_dataset, tmp_path):
    arguments = ["--data", small_dataset.path, "--out", tmp_path / "out", "--executor", "slurm"]
    assert "sbatch" in cli("study", "ffn", *arguments, env={"PATH": ""}, status=2).stderr
    assert not (tmp_path / "out").exists()


def test_options_as_sbatch_takes_them():
    typed = {"exclusive": "true", "requeue": "false", "cpus-per-task": "4"}
    assert _sbatch_options(typed) == {"exclusive": True, "cpus_per_task": "4"}
    with pytest.raises(InputError, match="job_name"):  # jobs are cancelled by their name
        _sbatch_options({"job-name": "mine"})
    with pytest.raises(InputError, match="login node"):
        _sbatch_options({"clusters": "other"})
