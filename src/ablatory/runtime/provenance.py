"""What a reader needs in order to repeat a result."""

import platform
import shlex
import sys
from pathlib import Path
from typing import Any

import numpy
import tokenizers
import torch

import ablatory
from ablatory.config.schema import SystemConfig
from ablatory.runtime import hardware


def command_line() -> str:
    """The command line, with the home folder as ~ because reports are shared."""
    program = Path(sys.argv[0] if sys.argv else "")
    if "ablatory" not in (program.stem, program.parent.name):
        return ""
    home = Path.home()
    words = [
        f"~/{shlex.quote(Path(word).relative_to(home).as_posix())}"
        if Path(word).is_relative_to(home)
        else shlex.quote(word)
        for word in sys.argv[1:]
    ]
    return " ".join(["ablatory", *words])


def versions() -> dict[str, str]:
    modules = (ablatory, torch, numpy, tokenizers)
    found = {module.__name__: str(module.__version__) for module in modules}
    return found | {"python": platform.python_version()}


def provenance(system: SystemConfig) -> dict[str, Any]:
    described = hardware.describe(torch.device(system.device))
    return {"command": command_line(), "versions": versions(), "hardware": described}
