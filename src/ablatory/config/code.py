"""A user's code as data: each file with the neighbours that it imports. Nothing here runs it."""

import ast
import hashlib
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ablatory.config.schema import RunConfig
from ablatory.errors import InputError
from ablatory.files import atomic

_NEVER_NEIGHBOURS = {*sys.stdlib_module_names, "torch", "ablatory"}


@dataclass(frozen=True)
class Code:
    main: str
    files: dict[str, bytes]  # by their paths from the main file's folder

    @property
    def digest(self) -> str:
        """The main file's name and folder are no part of it."""
        neighbours = sorted(item for item in self.files.items() if item[0] != self.main)
        content = self.files[self.main] + (repr(neighbours).encode() if neighbours else b"")
        return hashlib.sha256(content).hexdigest()[:12]


def read_code(file: str) -> Code:
    main = Path(file)
    files: dict[str, bytes] = {}
    pending = [main.name]
    while pending:
        if (name := pending.pop()) in files:
            continue
        try:
            files[name] = (main.parent / name).read_bytes()
        except OSError as error:
            cause = f"Cannot read {main.parent / name} ({error.strerror})"
            raise InputError(f"{cause}. Check the path.") from None
        for module in _imported(files[name], name):
            paths = (f"{module}/__init__.py", f"{module}.py")
            pending += [path for path in paths if (main.parent / path).is_file()][:1]
    return Code(main.name, files)


def imported_from(node: ast.ImportFrom, file: str) -> list[str]:
    """The parts of the module's name, as seen from the main file's folder."""
    package = file.split("/")[: -node.level] if node.level else []
    return package + (node.module.split(".") if node.module else [])


def _names(node: ast.AST, file: str) -> Iterator[list[str]]:
    if isinstance(node, ast.Import):
        yield from (alias.name.split(".") for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from ([*imported_from(node, file), alias.name] for alias in node.names)
    match node:  # the two ways of importlib
        case ast.Constant(str(text)) if re.fullmatch(r"[\w/]+\.py", text) and text[0] != "/":
            yield [*file.split("/")[:-1], *text.removesuffix(".py").split("/")]
        case ast.Call(function, [ast.Constant(str(name)), *_]):
            if ast.unparse(function).endswith("import_module") and re.fullmatch(r"\w[\w.]*", name):
                yield name.split(".")


@lru_cache(maxsize=256)
def _imported(source: bytes, file: str) -> set[str]:
    """Every module that the file may import, as a path without its ending."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return set()  # running the file reports this, with its line
    names = [name for node in ast.walk(tree) for name in _names(node, file)]
    own = [name for name in names if name[0] not in _NEVER_NEIGHBOURS]
    return {"/".join(name[: depth + 1]) for name in own for depth in range(len(name))}


def _copy(config: RunConfig, place: Callable[[str, Code], Path]) -> dict[str, str]:
    settings = {}
    for key, match in config.user_code.items():
        if not match["file"]:
            continue
        code = read_code(match["file"])
        main = place(key, code).absolute()
        for name, content in code.files.items():
            copy = main if name == code.main else main.parent / name
            if not copy.is_file() or copy.read_bytes() != content:
                copy.parent.mkdir(parents=True, exist_ok=True)
                with atomic(copy, shared=True) as scratch:
                    scratch.write_bytes(content)
        settings[key] = f"{main}:{match['name']}"
    return settings


def freeze_code(config: RunConfig, folder: Path) -> dict[str, str]:
    """Copy the user's files to `folder`/DIGEST/. Returns the settings that name the copies."""
    return _copy(config, lambda _, code: folder / code.digest / code.main)


def store_code(config: RunConfig, folder: Path) -> dict[str, str]:
    """The same for one run or checkpoint: custom_ffn.py, or custom_ffn/ if it has neighbours."""

    def place(key: str, code: Code) -> Path:
        stem = "custom_" + ("optimizer" if key == "optim.name" else key.partition(".")[2])
        return folder / stem / code.main if len(code.files) > 1 else folder / f"{stem}.py"

    return _copy(config, place)
