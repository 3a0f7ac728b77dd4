"""Running a user's own code, given as `file.py:Name` or `package:Name`.

A file and its neighbours become a package that is named after their content. Two edits of one file
can therefore be loaded side by side, and an edit is seen even inside one notebook.
"""

import builtins
import re
import sys
import traceback
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ablatory.config.code import Code, read_code
from ablatory.errors import InputError
from ablatory.model.adapters import OWN_CLASSES, attributes
from ablatory.model.patches import refusing_patches

PREFIX = "ablatory_custom_"


class _Package(MetaPathFinder, Loader):
    """Imports the files from memory. Their own `import neighbour` finds this package's copy."""

    def __init__(self, code: Code, folder: Path) -> None:
        self.name, self.code, self.folder = PREFIX + code.digest, code, folder
        self.files = {self._module_name(file): file for file in code.files}
        self.main = self._module_name(code.main)
        self.is_loading = True
        self.search_path, self.modules_before = list(sys.path), set(sys.modules)
        self.neighbours = {name.split(".")[1] for name in self.files if name != self.main}
        if self.neighbours:  # which may import the main file in turn
            self.neighbours.add(self.main.split(".")[1])

    def _module_name(self, file: str) -> str:
        path = file.removesuffix(".py").removesuffix("/__init__")
        return f"{self.name}.{path.replace('.', '_').replace('/', '.')}"

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_package = any(other.startswith(f"{name}.") for other in self.files)
        if not is_package and name not in self.files:
            return None
        return ModuleSpec(name, self, is_package=is_package or "__init__" in self.files[name])

    def exec_module(self, module: ModuleType) -> None:
        if file := self.files.get(module.__name__):
            module.__file__ = str(self.folder / file)
            # Standard output is for results.
            own = {"__import__": self._import, "print": _print_to_stderr}
            vars(module)["__builtins__"] = vars(builtins) | own
            code = compile(self.code.files[file], module.__file__, "exec", dont_inherit=True)
            exec(code, vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        first = name.partition(".")[0]
        if level or first not in self.neighbours:
            module = __import__(name, globals, locals, fromlist, level)
            if self.is_loading and not level:
                self._require_installed(first)
            return module
        module = __import__(f"{self.name}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.name}.{first}"]

    def _require_installed(self, name: str) -> None:
        """What a file finds by extending `sys.path` could not be hashed or stored."""
        file = Path(getattr(sys.modules[name], "__file__", None) or "")
        folder = (file.parent.parent if file.stem == "__init__" else file.parent).resolve()
        added = [entry for entry in sys.path if entry not in self.search_path]
        if file.name and any(Path(entry).resolve() == folder for entry in added):
            sys.path[:] = self.search_path
            del sys.modules[name]
            raise InputError(
                f"{self.code.main} imports {file}, which a run could not store. Put it beside "
                f"{self.code.main}, or install it."
            )

    def finish_loading(self) -> None:
        """A neighbour that importlib loaded under its plain name would serve the next edit too."""
        self.is_loading = False
        for name in [each for each in sys.modules if each.partition(".")[0] in self.neighbours]:
            if name not in self.modules_before:
                del sys.modules[name]
        sys.path[:] = [
            e
            for e in sys.path
            if e in self.search_path or Path(e).resolve() != self.folder.resolve()
        ]


def _print_to_stderr(*values: object, **options: Any) -> None:
    partial(print, file=sys.stderr)(*values, **options)


_LOADED: dict[str, ModuleType] = {}


def _module(match: re.Match[str]) -> ModuleType:
    code = read_code(match["file"]) if match["file"] else None
    key, source = code.digest if code else match["package"], match["file"] or match["package"]
    if key not in _LOADED:
        name = match["package"]
        if code:
            package = _Package(code, Path(source).parent)
            sys.meta_path.insert(0, package)
            name = package.main
        try:
            with refusing_patches(source), torch.random.fork_rng(devices=[]), torch.device("cpu"):
                module = import_module(name)
        except (Exception, SystemExit) as error:
            for loaded in [each for each in sys.modules if each.startswith(PREFIX + key)]:
                del sys.modules[loaded]
            if isinstance(error, InputError):
                raise
            hint = " It can import installed packages, and the files beside it."
            cause = f"{describe_failure(error)}.{hint * isinstance(error, ImportError)}"
            raise InputError(f"{source} failed to load: {cause}") from None
        finally:
            if code:
                package.finish_loading()
        _LOADED[key] = module
    return _LOADED[key]


def load(key: str, match: re.Match[str], base: type | None = None) -> Any:
    """What the setting `key` names: a subclass of `base`, or else a function."""
    found = getattr(_module(match), match["name"], None)
    is_class = isinstance(found, type)
    if not (is_class and issubclass(found, base) if base else callable(found) and not is_class):  # type: ignore[arg-type]
        kind = base.__name__.replace("Module", "nn.Module") if base else "function"
        source = match["file"] or match["package"]
        raise InputError(f"{source} defines no {kind} named {match['name']}. Check {key}.")
    return found


def is_users(cls: type) -> bool:
    return cls.__module__.startswith((PREFIX, "__main__")) or cls in OWN_CLASSES.values()


def describe_failure(error: BaseException) -> str:
    """The error, and the last line of a user's code that it passed through."""
    lines = [
        f", in line {line} of {Path(frame.f_code.co_filename).name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(PREFIX)
    ]
    return f"{type(error).__name__}: {str(error).rstrip('.')}{''.join(lines[-1:])}"


def require_registered(module: nn.Module) -> None:
    """Weights that PyTorch does not know of would be neither trained nor counted."""
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise TypeError("lazy layers cannot be counted; give them their sizes")
    if not (known := set(module.parameters())):
        raise TypeError("it has no parameters")
    for _, name, value in attributes(module):
        for item in tree_leaves(value):
            held = item.parameters() if isinstance(item, nn.Module) else [item]
            if any(isinstance(t, Tensor) and t.requires_grad and t not in known for t in held):
                raise TypeError(
                    f"self.{name} would never be trained; make it an nn.ModuleList, an "
                    "nn.ModuleDict or an nn.Parameter"
                )
