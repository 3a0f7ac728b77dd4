"""A user's own FFN, attention or norm, given as `file.py:Class`."""

import hashlib
import sys
import traceback
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ablatory.config.identity import read_code
from ablatory.config.schema import ModelConfig
from ablatory.errors import InputError
from ablatory.model.adapters import SIGNATURES, attributes, construct
from ablatory.model.gpt import Parts

MODULE_PREFIX = "ablatory_custom_"


@cache
def _execute(file: str, code: bytes) -> ModuleType:
    """Keyed by content, so that an edit is seen even inside one notebook."""
    module = ModuleType(f"{MODULE_PREFIX}{hashlib.sha256(code).hexdigest()[:12]}")
    module.__file__ = file
    vars(module)["print"] = partial(print, file=sys.stderr)  # standard output is for results
    sys.modules[module.__name__] = module
    try:
        exec(compile(code, file, "exec", dont_inherit=True), module.__dict__)
    except Exception as error:
        alone = " It can import installed packages only." * isinstance(error, ImportError)
        raise InputError(f"{file} failed to load: {describe_failure(error)}.{alone}") from None
    return module


def describe_failure(error: Exception) -> str:
    """The error, and the last line of a user's code that it passed through."""
    lines = [
        f", in line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX)
    ]
    return f"{type(error).__name__}: {str(error).rstrip('.')}{''.join(lines[-1:])}"


def _require_registered(module: nn.Module) -> None:
    """Weights that PyTorch does not know of would be neither trained nor counted."""
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise TypeError("lazy layers cannot be counted; give them their sizes")
    known = set(module.parameters())
    for _, name, value in attributes(module):
        for item in tree_leaves(value):
            held = item.parameters() if isinstance(item, nn.Module) else [item]
            if any(isinstance(t, Tensor) and t.requires_grad and t not in known for t in held):
                raise TypeError(
                    f"self.{name} would never be trained; make it an nn.ModuleList, an "
                    "nn.ModuleDict or an nn.Parameter"
                )


def _factory(part: str, file: str, name: str) -> Callable[[ModelConfig], nn.Module]:
    cls = getattr(_execute(file, read_code(file)), name, None)
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise InputError(f"{file} defines no nn.Module named {name}. Check model.{part}.")

    def make(config: ModelConfig) -> nn.Module:
        try:
            module = construct(part, cls, config)
            _require_registered(module)
            return module
        except Exception as error:
            call = f"{name}({', '.join(SIGNATURES[part])})"
            raise InputError(f"{call} in {file} failed: {describe_failure(error)}.") from None

    return make


def parts_of(config: ModelConfig) -> Parts:
    """Runs the files that the configuration names."""
    custom = config.custom_parts.items()
    return Parts(**{part: _factory(part, match["file"], match["name"]) for part, match in custom})
