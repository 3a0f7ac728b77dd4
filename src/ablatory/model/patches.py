"""Code that changes ablatory or PyTorch would change every other variant in its process too."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

import torch

from ablatory.errors import InputError

OURS = tuple(f"ablatory.{name}" for name in ("model", "optim", "training", "evaluation", "data"))
_PYTORCHS = ("torch.nn.modules", "torch.nn.functional", "torch.nn.init", "torch.optim")
_PATCHES_ITSELF = ("torch._dynamo", "torch._compile", "torch._inductor", "torch.optim.optimizer")
_ABSENT = object()


def _content(space: Any) -> dict[Any, Any]:
    return dict(space if isinstance(space, dict) else vars(space))


def _spaces(prefixes: tuple[str, ...]) -> dict[str, Any]:
    """By name: modules, their classes, their tables, and PyTorch's hooks on all modules."""
    spaces: dict[str, Any] = {}
    for path, module in list(sys.modules.items()):
        if path.startswith(prefixes):
            spaces[path] = module
            for name, value in vars(module).items():
                is_table = name.isupper() or name.startswith("_global_")
                if (isinstance(value, type) and value.__module__ == path) or (
                    type(value).__name__ in ("dict", "OrderedDict") and is_table
                ):
                    spaces[f"{path}.{name}"] = value
    return {name: space for name, space in spaces.items() if not name.endswith("OWN_CLASSES")}


def loaded_definitions() -> tuple[object, ...]:
    """It changes when a notebook replaces one of the model's or the optimizer's functions."""
    spaces = _spaces(("ablatory.model", "ablatory.optim"))
    values = (value for space in spaces.values() for value in _content(space).values())
    return tuple(v if isinstance(v, FunctionType | float) else id(v) for v in values)


def _is_patch(path: str, space: Any, old: Any, new: Any) -> bool:
    if getattr(new, "__globals__", {}).get("__name__", "").startswith(_PATCHES_ITSELF):
        return False
    if old is _ABSENT:  # an import adds to a module, and Python adds notes to a class
        return not isinstance(space, ModuleType) and callable(new)
    return callable(old) or path.startswith(OURS)


@contextmanager
def refusing_patches(culprit: str) -> Iterator[None]:
    """Undo what the enclosed code does to shared classes and functions, and refuse it."""
    spaces = {"torch": torch, "torch.nn": torch.nn, "torch.Tensor": torch.Tensor}
    spaces |= _spaces(OURS + _PYTORCHS)
    before = [(path, space, _content(space)) for path, space in spaces.items()]
    dtype, patched = torch.get_default_dtype(), []
    try:
        yield
    finally:
        for path, space, earlier in before:
            now = _content(space)
            for name in earlier.keys() | now.keys():
                old, new = earlier.get(name, _ABSENT), now.get(name, _ABSENT)
                if old is not new and _is_patch(path, space, old, new):
                    patched.append(f"{path}.{name}")
                    _restore(space, name, old)
        if torch.get_default_dtype() != dtype:
            patched.append("PyTorch's default dtype")
            torch.set_default_dtype(dtype)
    if patched:
        raise InputError(
            f"{culprit} changes {min(patched)}, which would change every other model too. Write "
            "a subclass instead, and name it in the settings."
        )


def _restore(space: Any, name: Any, old: Any) -> None:
    if isinstance(space, dict):
        space.pop(name) if old is _ABSENT else space.update({name: old})
    else:
        delattr(space, name) if old is _ABSENT else setattr(space, name, old)
