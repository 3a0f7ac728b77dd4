"""`auto` on a stand-in GPU: the CPU, made to take an accelerator's code paths and given faults."""

import json
from contextlib import ExitStack, contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import ablatory
from ablatory.config.loading import to_config
from ablatory.runs.folder import RunFolder
from ablatory.runtime import device_check, devices
from ablatory.runtime.device_check import Load
from ablatory.runtime.devices import device_for, pick_device
from ablatory.runtime.parallel import World
from ablatory.studies.survey import choose_layout

aten = torch.ops.aten
LIMIT = 32_768


def wrong_columns(operation, arguments, keywords):
    result = operation(*arguments, **keywords)
    if operation.overloadpacket is aten.mm:
        result[:, LIMIT:] = 0
    return result


def long_sums(operation, arguments, keywords):
    """A sum of over 32,768 terms takes in one more, from the memory beyond. Only gradients err."""
    result = operation(*arguments, **keywords)
    is_long = operation.overloadpacket is aten.mm and arguments[0].shape[1] > LIMIT
    return result.add_(1000) if is_long else result


def unwritten_slice(operation, arguments, keywords):
    if operation is aten.mm.out and keywords["out"]._is_view():
        return keywords["out"]
    return operation(*arguments, **keywords)


def no_kernel(operation, arguments, keywords):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device\n...")


class NotTheCPU(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function != torch.Tensor.is_cpu.__get__ and function(*args, **kwargs or {})


class StandIn(TorchDispatchMode):
    fault, only_on, steps = None, None, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return self.fault(operation, args, kwargs or {})


def new_process():
    device_check._remembered.cache_clear()
    devices._fall_back.cache_clear()


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    stand_in, real_step = StandIn(), device_check.take_step

    def take_step(config, device, *others):
        with ExitStack() as stack:
            if device.type != "cpu":
                stand_in.steps += 1
                stack.enter_context(NotTheCPU())
                if stand_in.fault and stand_in.only_on in (None, str(device)):
                    stack.enter_context(stand_in)
            return real_step(config, torch.device("cpu"), *others)

    monkeypatch.setattr(device_check, "take_step", take_step)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setenv("ABLATORY_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    new_process()
    yield stand_in
    new_process()


def picked(vocabulary=300, dtype="auto", tokens=1):
    return pick_device("auto", Load(vocabulary, dtype, tokens)).type


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_sound_gpu_is_used_in_every_precision(gpu, capsys, dtype):
    assert picked(dtype=dtype, tokens=300) == "mps"
    assert gpu.steps and not capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "load", "cause"),
    [
        (wrong_columns, {"vocabulary": 50_257}, "the logits differed"),
        (long_sums, {"vocabulary": 50_257}, "the gradient of"),
        (long_sums, {"tokens": 40_000}, "the gradient of"),
        (unwritten_slice, {}, "differed from the CPU's"),
        (no_kernel, {}, "no kernel image is available for execution on the device. Using"),
    ],
)
def test_a_faulty_gpu_gives_way_to_the_cpu_and_says_why_once(gpu, capsys, fault, load, cause):
    gpu.fault = fault
    assert picked(**load) == picked(**load) == "cpu"
    assert capsys.readouterr().err.count(cause) == 1
    if load:  # smaller work does not meet the fault
        assert picked() == "mps"


def test_the_outcome_is_remembered_for_the_build(gpu, monkeypatch, capsys, tmp_path):
    gpu.fault = unwritten_slice
    assert picked() == "cpu"
    gpu.fault, gpu.steps, said = None, 0, capsys.readouterr().err
    new_process()
    assert picked() == "cpu" and not gpu.steps and capsys.readouterr().err == said
    monkeypatch.setattr(torch, "__version__", "9.0")
    new_process()
    assert picked() == "mps"
    for file in (tmp_path / "cache" / "devices").iterdir():
        file.write_text("{")
    new_process()
    assert picked() == "mps"


def test_an_error_is_not_held_against_a_gpu_that_was_only_busy(gpu):
    gpu.fault = no_kernel
    assert picked() == "cpu"
    gpu.fault = None
    assert picked() == "mps"


def test_the_cpu_and_a_named_device_are_not_checked(gpu, monkeypatch, tmp_path):
    gpu.fault = no_kernel
    assert pick_device("mps", Load(300)).type == "mps"
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert picked() == "cpu"
    assert not gpu.steps and not (tmp_path / "cache").exists()


def test_every_command_keeps_off_a_faulty_gpu(gpu, small_dataset, tmp_path):
    gpu.fault, run = unwritten_slice, tmp_path / "run"
    for steps in (2, 3):  # sized for its device, begun and continued
        ablatory.train(data=small_dataset, out=run, overrides={"train.steps": steps})
    assert RunFolder(run).config().system.device == "cpu"
    assert ablatory.load(run).model.device.type == "cpu"
    assert ablatory.evaluate(run, small_dataset)["loss"] > 0
    study = {"base": "debug", "variants": {"a": {}, "b": {"model.activation": "relu"}}}
    overrides = ["train.steps=2", "tune=none", "seeds=2", "workers=1"]
    ablatory.study(study, data=small_dataset, out=tmp_path / "study", overrides=overrides)
    assert json.loads((tmp_path / "study" / "study.json").read_text())["system"]["device"] == "cpu"


def sized(vocabulary):
    settings = {"model.vocab_size": vocabulary, "train.steps": 1, "train.batch": 2}
    return to_config(settings | {"system.kernels": "plain", "system.dtype": "float32"})


def test_variants_share_a_device_though_only_one_meets_the_fault(gpu):
    gpu.fault = wrong_columns
    assert device_for(sized(300)).type == "mps"
    assert choose_layout([sized(300), sized(40_000)], None, 1, 1).system.device == "cpu"


def test_a_study_checks_every_gpu(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: f"kind {device.index or 0}")
    gpu.fault, gpu.only_on = no_kernel, "cuda:1"
    assert device_for(sized(300)).type == "cuda"
    assert choose_layout([sized(300)], None, 1, 1).system.device == "cpu"


@pytest.mark.parametrize("variable", ["WORLD_SIZE", "SLURM_JOB_ID"])
def test_a_job_stops_instead_of_moving_to_the_cpu(gpu, monkeypatch, variable):
    gpu.fault = no_kernel
    monkeypatch.setenv(variable, "2")
    with pytest.raises(ablatory.AblatoryError, match=r"no kernel image.*set the device to cpu"):
        picked()


def test_each_process_checks_its_own_gpu(gpu, monkeypatch, resolved, small_dataset, tmp_path):
    planned = resolved()

    class Second(World):
        def from_main(self, compute):
            return planned.replace(system=planned.system.replace(device="mps")), small_dataset.path

    joined = contextmanager(lambda device: (yield Second(rank=1, size=2)))
    monkeypatch.setattr("ablatory.training.single.joined_world", joined)
    monkeypatch.setenv("WORLD_SIZE", "2")
    gpu.fault = no_kernel
    with pytest.raises(ablatory.AblatoryError, match="no kernel image"):
        ablatory.train("debug", data=small_dataset, out=tmp_path / "run")
