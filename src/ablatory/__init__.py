"""Turn your documents into small GPTs and learn, with error bars, which architecture is better.

Each command is a function here. They are imported on first use, because torch is slow to load.
"""

from importlib import import_module
from types import ModuleType
from typing import Any

from ablatory.errors import AblatoryError, InputError

__version__ = "0.2.0"

_FUNCTIONS = {
    "prepare": "data.prepare:prepare",
    "train": "training.single:train",
    "study": "studies.running:study",
    "lab_start": "studies.lab.commands:lab_start",
    "lab_try": "studies.lab.commands:lab_try",
    "lab_confirm": "studies.lab.commands:lab_confirm",
    "report": "report.writing:write_report",
    "load": "inference.language_model:load",
    "sample": "inference.samples:sample",
    "evaluate": "evaluation.stored:evaluate",
    "export": "interop.export:export",
    "check": "diagnostics.trials:check",
    "lr_find": "diagnostics.trials:lr_find",
    "profile": "diagnostics.trials:profile",
    "presets": "config.reference:describe_presets",
    "bench": "bench.suites:bench",
}
__all__ = ["AblatoryError", "InputError", *_FUNCTIONS]


def __getattr__(name: str) -> Any:
    if name not in _FUNCTIONS:
        raise AttributeError(f"ablatory has no attribute {name!r}")
    module, function = _FUNCTIONS[name].split(":")
    return getattr(import_module(f"ablatory.{module}"), function)


def __dir__() -> list[str]:
    return __all__


class _Operation(ModuleType):
    """A subpackage that shares its name with a function, and can be called as that function."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.__wrapped__(*arguments, **options)

    @property
    def __wrapped__(self) -> Any:
        return __getattr__(self.__name__.rpartition(".")[2])


for _name in ("report", "bench"):
    import_module(f"ablatory.{_name}").__class__ = _Operation
