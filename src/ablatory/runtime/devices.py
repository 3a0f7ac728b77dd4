"""Which device a model runs on."""

import torch

from ablatory.errors import InputError


def pick_device(wanted: str) -> torch.device:
    """`auto` is the first there is of CUDA, MPS and the CPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda", *gpus] if torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if wanted != "auto" and wanted not in present:
        raise InputError(
            f"PyTorch finds no {wanted} device here. Choose one of: auto, {', '.join(present)}."
        )
    return torch.device(present[0] if wanted == "auto" else wanted)
