"""Real processes: signals, kills, torchrun."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
import torch

import ablatory
from ablatory.runs.folder import RunFolder

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")
ALONE = [sys.executable, "-m", "ablatory"]
CPU = ["system.device=cpu", "system.threads=1"]


def start(launcher, dataset, out, *overrides):
    command = [*launcher, "train", "debug", "--data", dataset.path, "--out", out, *CPU, *overrides]
    return subprocess.Popen([*map(str, command), "--json"], stdout=-1, stderr=-1, text=True)


def finish(process, status=0):
    output, errors = process.communicate(timeout=200)
    assert process.returncode == status, errors
    return json.loads(output) if output else None


def wait_for_step(process, run, step):
    deadline = time.monotonic() + 120
    while len(RunFolder(run).metrics()) < step:
        assert process.poll() is None and time.monotonic() < deadline, process.communicate()
        time.sleep(0.005)


def torchrun(*options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    loopback = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return [sys.executable, "-m", "torch.distributed.run", *loopback, *options, "-m", "ablatory"]


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(small_dataset, tmp_path, number):
    process = start(ALONE, small_dataset, tmp_path, "train.steps=1e6", "train.eval_every=1e6")
    wait_for_step(process, tmp_path, 5)
    process.send_signal(number)
    finish(process, 130)
    run = RunFolder(tmp_path)
    assert run.summary()["status"] == "interrupted"
    assert (tmp_path / "checkpoints" / f"step-{len(run.metrics()):06d}").is_dir()


def test_it_runs_with_no_compiler(cli, small_dataset, tmp_path):
    from ablatory.runtime.auto import COMPILE_ABOVE_CPU_FLOPS

    bare = {"PATH": "", "CXX": "none", "CUDA_VISIBLE_DEVICES": ""}
    arguments = ["debug", "--data", small_dataset.path]
    assert "Held-out loss" in cli("train", *arguments, "--out", tmp_path / "a", env=bare).stdout
    long = f"train.steps={int(COMPILE_ABOVE_CPU_FLOPS / 1e6)}"
    result = cli("profile", *arguments, long, "--out", tmp_path / "t.json", env=bare)
    assert "not compiled" in result.stderr
    forced = cli("check", *arguments, "system.compile=true", env=bare, status=2)
    assert "needs a C++ compiler" in forced.stderr


@pytest.mark.slow
def test_twenty_kills_change_nothing(small_dataset, tmp_path, final_weights):
    settings = ["model.dropout=0.1", "train.steps=330", "train.checkpoint_every=2"]
    finish(start(ALONE, small_dataset, tmp_path / "calm", *settings))
    generator, run = random.Random(0), tmp_path / "killed"
    for _ in range(20):
        reached = len(RunFolder(run).metrics())
        process = start(ALONE, small_dataset, run, *settings)
        wait_for_step(process, run, reached + generator.randint(1, 9))
        time.sleep(generator.uniform(0, 0.03))  # most of this time goes on saving
        process.kill()
        finish(process, -signal.SIGKILL)
    assert len(finish(start(ALONE, small_dataset, run, *settings))["resumed_at"]) >= 18
    torch.testing.assert_close(final_weights(run), final_weights(tmp_path / "calm"), atol=0, rtol=0)
    assert [row["step"] for row in RunFolder(run).metrics()] == list(range(1, 331))


# Neither the batch nor the held-out windows divide evenly between two processes.
UNEVEN = ["system.dtype=float32", "train.batch=7", "train.micro_batch=2", "train.eval_tokens=992"]


def alone(dataset, out, *overrides):
    return ablatory.train("debug", data=dataset, out=out, overrides=[*CPU, *overrides])


@pytest.mark.parametrize(
    "settings",
    [
        ["system.parallel=ddp"],
        ["system.parallel=fsdp", "model.tie_embeddings=true"],
        pytest.param(
            ["system.parallel=fsdp", "optim.name=muon", "system.activation_checkpointing=true"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_two_processes_equal_one(small_dataset, tmp_path, final_weights, settings):
    settings = [*UNEVEN, *settings, "optim.decay_steps=15", "model.bias=false"]
    one = alone(small_dataset, tmp_path / "one", *settings, "train.steps=15")
    # The process count changes twice along the way.
    alone(small_dataset, tmp_path / "two", *settings, "train.steps=3")
    launcher = torchrun("--nproc-per-node=2")
    two = finish(start(launcher, small_dataset, tmp_path / "two", *settings, "train.steps=12"))
    share = 0.5 if "system.parallel=fsdp" in settings else 1
    assert two["params_per_process"] == share * two["params"]
    assert two["tokens_per_process"] == 12 * 4 * 32
    expected = alone(small_dataset, tmp_path / "twelve", *settings, "train.steps=12")
    assert two["val_loss"] == pytest.approx(expected["val_loss"], abs=1e-5)
    last = alone(small_dataset, tmp_path / "two", *settings, "train.steps=15")
    assert last["val_loss"] == pytest.approx(one["val_loss"], abs=1e-5)
    weights = final_weights(tmp_path / "two"), final_weights(tmp_path / "one")
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_resume_is_bitwise_on_three_processes(small_dataset, tmp_path, final_weights):
    settings = ["system.dtype=float32", "optim.decay_steps=6", "model.width=256"]
    for out, steps in [("straight", 6), ("resumed", 3), ("resumed", 6)]:
        launcher = torchrun("--nproc-per-node=3")
        finish(start(launcher, small_dataset, tmp_path / out, *settings, f"train.steps={steps}"))
    weights = final_weights(tmp_path / "straight"), final_weights(tmp_path / "resumed")
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.slow
def test_two_nodes_on_loopback(small_dataset, documents, tmp_path):
    *first, module, name = torchrun("--nnodes=2", "--nproc-per-node=1")
    nodes = [
        start([*first, f"--node-rank={n}", module, name], small_dataset, tmp_path / "two", *UNEVEN)
        for n in (0, 1)
    ]
    two, silent = map(finish, nodes)
    one = alone(small_dataset, tmp_path / "one", *UNEVEN)
    assert two["val_loss"] == pytest.approx(one["val_loss"], abs=1e-4) and silent is None


@pytest.mark.slow
def test_a_dead_process_fails_the_run_without_a_hang(small_dataset, tmp_path):
    process = start(torchrun("--nproc-per-node=2"), small_dataset, tmp_path, "train.steps=1e6")
    wait_for_step(process, tmp_path, 3)
    psutil.Process(process.pid).children()[-1].kill()
    finish(process, 1)


@pytest.mark.slow
def test_a_compiled_run_loads_eagerly(small_dataset, tmp_path, final_weights):
    decay = "optim.decay_steps=6"  # or the longer run would go back to its midway checkpoint
    alone(small_dataset, tmp_path / "compiled", "system.compile=true", "train.steps=4", decay)
    alone(small_dataset, tmp_path / "eager", "train.steps=4", decay)
    assert final_weights(tmp_path / "compiled").keys() == final_weights(tmp_path / "eager").keys()
    resumed = alone(
        small_dataset, tmp_path / "compiled", "system.compile=false", "train.steps=6", decay
    )
    assert resumed["resumed_at"] == [4]


def test_a_network_that_gloo_cannot_use_is_named(cli, small_dataset, tmp_path):
    # With a store of its own, as torchrun keeps, the first process need not wait for a second.
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True)
    port = str(store.port)
    world = {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    world |= {"TORCHELASTIC_USE_AGENT_STORE": "True", "GLOO_SOCKET_IFNAME": "absent0"}
    arguments = ["debug", "--data", small_dataset.path, "--out", tmp_path, *CPU]
    assert "Set GLOO_SOCKET_IFNAME" in cli("train", *arguments, env=world, status=1).stderr
