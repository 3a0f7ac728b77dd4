"""Which device a model runs on."""

import os
from functools import cache

import torch

from ablatory.config.schema import RunConfig
from ablatory.console import warn
from ablatory.errors import AblatoryError, InputError
from ablatory.runtime.device_check import Load, fault_of


def find_device(wanted: str) -> torch.device:
    """`auto` is the first there is of CUDA, MPS and the CPU, whether or not it works."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda", *gpus] if torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if wanted != "auto" and wanted not in present:
        raise InputError(
            f"PyTorch finds no {wanted} device here. Choose one of: auto, {', '.join(present)}."
        )
    return torch.device(present[0] if wanted == "auto" else wanted)


def pick_device(wanted: str, load: Load, every_gpu: bool = False) -> torch.device:
    """`auto` takes an accelerator only if it agrees with the CPU. A named one is not checked."""
    device = find_device(wanted)
    if wanted != "auto" or device.type == "cpu":
        return device
    used = [device]
    if every_gpu and device.type == "cuda":
        used = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    for each in used:
        if fault := fault_of(each, load):
            _fall_back(
                f"The GPU failed a trial step on {each}, with torch {torch.__version__} and a "
                f"vocabulary of {load.vocabulary:,}: {fault}."
            )
            return torch.device("cpu")
    return device


def device_for(config: RunConfig, every_gpu: bool = False) -> torch.device:
    load = Load(config.model.vocab_size or 1, config.system.dtype, config.tokens_per_step)
    return pick_device(config.system.device, load, every_gpu)


@cache  # so that it is said once
def _fall_back(cause: str) -> None:
    remedy = "Another build of PyTorch may work; see docs/troubleshooting.md."
    # Processes must not differ in their device, and a job must not hold a GPU that it leaves idle.
    if os.environ.get("WORLD_SIZE", "1") != "1" or "SLURM_JOB_ID" in os.environ:
        raise AblatoryError(f"{cause} {remedy} To do without the GPU, set the device to cpu.")
    warn(f"{cause} Using the CPU instead. {remedy}")
