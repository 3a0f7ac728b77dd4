"""What this machine has, and how to get the most from it."""

import ctypes
import math
import os
import platform
import shutil
import sys
import sysconfig
import time
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import psutil
import torch

from ablatory.model.kernels import products
from ablatory.model.kernels.choice import Kernel

INSTRUCTION_LIMITS = (
    "ATEN_CPU_CAPABILITY",
    "ONEDNN_MAX_CPU_ISA",
    "DNNL_MAX_CPU_ISA",
    "MKL_ENABLE_INSTRUCTIONS",
    "MKL_CBWR",
)
_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4


def has_fast_bfloat16(device: torch.device) -> bool:
    """Without instructions for it, bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    on_arm = platform.machine().lower() in ("aarch64", "arm64")
    native = on_arm or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return native and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def fastest_dtype(device: torch.device) -> str:
    if has_fast_bfloat16(device):
        return "bfloat16"
    return "float16" if device.type == "cuda" else "float32"


def instructions() -> str:
    """The widest vector instructions that PyTorch uses on this CPU, and any limit set on them."""
    used = torch.backends.cpu.get_cpu_capability()
    used += " with bfloat16" if has_fast_bfloat16(torch.device("cpu")) else " without bfloat16"
    limits = [f"{name}={os.environ[name]}" for name in INSTRUCTION_LIMITS if name in os.environ]
    return f"{used} ({' '.join(limits)})" if limits else used


def cpu_identity() -> list[object]:
    """What tells this kind of processor from another that shares its home folder."""
    return [platform.machine(), sorted(torch.cpu.get_capabilities().items()), instructions()]


def can_compile(device: torch.device) -> bool:
    if not (Path(sysconfig.get_path("include")) / "Python.h").exists():
        return False
    if device.type == "cuda":
        has_tools = find_spec("triton") and any(map(shutil.which, ("gcc", "clang")))
        return bool(has_tools) and torch.cuda.get_device_capability(device)[0] >= 7
    default = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    return device.type == "cpu" and bool(shutil.which(os.environ.get("CXX", default)))


def _container_limit(name: str) -> float:
    """A container sees all of its host's cores and memory, and may use only this much."""
    try:
        limit, period, *_ = [*Path("/sys/fs/cgroup", name).read_text().split(), "1"]
        return int(limit) / int(period)
    except (OSError, ValueError):
        return math.inf


@cache
def usable_cores() -> int:
    """PyTorch's own default, which heeds OMP_NUM_THREADS, within what the process is allowed."""
    affinity = getattr(os, "sched_getaffinity", None)
    allowed = min(len(affinity(0)) if affinity else math.inf, _container_limit("cpu.max"))
    return max(1, int(min(torch.get_num_threads(), allowed)))


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return int(min(psutil.virtual_memory().total, _container_limit("memory.max")))


def memory_in_use(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    return psutil.Process().memory_info().rss


def release_memory() -> None:
    """Hand a GPU's cached memory back, for other processes to use."""
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def is_out_of_memory(error: BaseException) -> bool:
    phrases = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


@cache
def keep_freed_memory() -> None:
    """glibc returns large tensors to the kernel, which must then zero them again every step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_MXFAST, 0)  # or each large tensor starts by merging all freed small ones


@cache
def peak_flops(device: torch.device, dtype: torch.dtype, repeats: int = 4) -> float:
    """The measured rate of a large matrix product, in FLOP/s."""
    on_cpu = 512 if torch.get_num_threads() == 1 else 1024  # several threads need more to share
    size = {"cuda": 4096, "mps": 2048}.get(device.type, 256 if dtype == torch.float16 else on_cpu)
    matrix = torch.linspace(-1, 1, size * size, device=device).to(dtype).view(size, size)
    ways: list[Kernel] = [torch.mm]
    if device.type == "cpu" and dtype == torch.float32 and products.HAS_ONEDNN_AND_MKL:
        ways.append(products.product.kernels["onednn"])
    fastest = float("inf")
    for multiply in ways * repeats:
        synchronize(device)
        start = time.perf_counter()
        multiply(matrix, matrix)
        synchronize(device)
        fastest = min(fastest, time.perf_counter() - start)
    return 2 * size**3 / fastest


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    cores = psutil.cpu_count(logical=False)
    return f"{name} GPU" if device.type == "mps" else f"{name}, {cores} core{'s' * (cores != 1)}"
