"""Whether an accelerator computes what the CPU does, found by taking one step on both.

Known faults depend on sizes: some of Apple's GPUs get a product wrong once it sums over 32,768
terms. So the model is small, but its vocabulary and the tokens in its pass are the run's own.
"""

import math
import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

import ablatory
from ablatory.config.schema import ModelConfig, SystemConfig
from ablatory.errors import InputError
from ablatory.files import cache_file, read_json, write_json
from ablatory.model.build import build_model
from ablatory.runtime import hardware
from ablatory.runtime.system import accelerate, autocast

WINDOWS, CONTEXT = 3, 43  # odd, since kernels go wrong at the edges of their tiles
MOST_TOKENS = 2**17
TOLERANCE = {"float32": 0.01, "float16": 0.05, "bfloat16": 0.15}  # float32 may be TF32
_GPT2 = ModelConfig(layers=1, heads=2, width=64, context=CONTEXT)
MODELS = (_GPT2, _GPT2.replace(ffn="gated", activation="silu", norm="rms", positions="rope"))
_DRIVER = Path("/proc/driver/nvidia/version")


class Load(NamedTuple):
    """What is asked of a device."""

    vocabulary: int
    dtype: str = "auto"
    tokens: int = 1  # in one pass


def fault_of(device: torch.device, load: Load) -> str:
    """What goes wrong on `device`, or nothing. A comparison is made once per kind of machine."""
    try:
        dtype = hardware.fastest_dtype(device) if load.dtype == "auto" else load.dtype
        tokens = min(2 ** math.ceil(math.log2(load.tokens)), MOST_TOKENS)
        return _remembered(device, Load(load.vocabulary, dtype, tokens))
    except (RuntimeError, TypeError) as error:  # never stored, as the device may only be busy
        return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__


@cache
def _remembered(device: torch.device, load: Load) -> str:
    software = [ablatory.__version__, torch.__version__, torch.version.cuda, platform.platform()]
    switches = sorted(item for item in os.environ.items() if item[0].startswith("PYTORCH_"))
    driver = _DRIVER.read_text() if _DRIVER.exists() else ""
    file = cache_file("devices", [hardware.describe(device), software, switches, driver, load])
    with suppress(OSError, InputError, KeyError):
        return str(read_json(file)["fault"])
    try:
        fault = _disagreement(device, load)
    finally:
        hardware.release_memory()
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_json(file, {"fault": fault})
    return fault


def _disagreement(device: torch.device, load: Load) -> str:
    # The device takes copies of the CPU's batch, so a large pass costs the CPU nothing.
    copies = math.ceil(load.tokens / (WINDOWS * CONTEXT))
    for model in MODELS:
        model = model.replace(vocab_size=max(2, load.vocabulary))
        expected = take_step(model, torch.device("cpu"), "float32", 1)
        for name, found in take_step(model, device, load.dtype, copies).items():
            error = float((found - expected[name]).norm() / expected[name].norm())
            if not error <= TOLERANCE[load.dtype]:
                amount = f"by {error:.0%}" if error < 10 else "entirely"
                return f"{name} differed from the CPU's {amount}"
    return ""


@torch.inference_mode(False)
@torch.enable_grad()
def take_step(
    config: ModelConfig, device: torch.device, dtype: str, copies: int
) -> dict[str, Tensor]:
    """What generation, scoring and training compute, for one of the `copies` of a batch."""
    system = SystemConfig(attention="fused", compile=False).replace(device=device.type, dtype=dtype)
    model, noise = build_model(config, seed=0), torch.Generator().manual_seed(0)
    for parameter in model.parameters():  # a new model's logits are too flat to show a fault
        parameter.detach().add_(torch.randn(parameter.shape, generator=noise), alpha=0.1)
    batch = torch.randint(config.vocab_size or 1, (WINDOWS, CONTEXT + 1), generator=noise)
    accelerate(model.to(device), system)
    batch = batch.repeat(copies, 1).to(device)
    inputs, targets = batch[:, :-1], batch[:, 1:]
    if device.type != "cpu":  # a kernel that reads past its input would find only zeros at first
        torch.full((2**26,), 1000.0, device=device)
    with autocast(system):
        with torch.no_grad():
            results = {"the logits": model.next_logits(inputs[:WINDOWS])}
            scores = model.token_losses(inputs, targets)[-WINDOWS:]
        loss = model(inputs, targets)
    results |= {"the scores": scores - scores.mean(), "the loss": loss / copies}
    (loss / copies**0.5).backward()  # within float16's range at both ends
    for name, parameter in model.named_parameters():
        assert parameter.grad is not None
        results[f"the gradient of {name}"] = parameter.grad / copies**0.5
    return {name: value.detach().float().cpu() for name, value in results.items()}
