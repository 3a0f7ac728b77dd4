"""A class or function that is given as an object, such as one from a notebook's cell.

It becomes `file.py:Name` like any other code, so that workers can load it and runs can store it.
"""

import ast
import hashlib
import inspect
import linecache
import re
import sys
import sysconfig
import textwrap
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FunctionType, ModuleType
from typing import Any

from ablatory.config.code import Code, read_code
from ablatory.errors import InputError


def reference_to(thing: Any) -> str:
    if not (inspect.isclass(thing) or inspect.isfunction(thing)) or "<" in thing.__name__:
        raise InputError(f"Give a class, or a function made with def, in place of {thing!r:.80}.")
    if _is_importable(thing):
        return f"{_own_file(thing.__module__) or thing.__module__}:{thing.__name__}"
    statements: dict[str, str] = {}
    _define(thing.__name__, thing, statements, set())
    text = "\n\n".join(["from __future__ import annotations", *statements.values()]) + "\n"
    files = {"cell.py": text.encode()}
    for module in re.findall(r"^\s*(?:from|import) (\w+)", text, re.MULTILINE):
        if file := _own_file(module):  # it becomes a neighbour
            files |= read_code(file).files
    folder = Path(_scratch().name, Code("cell.py", files).digest)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return f"{folder / 'cell.py'}:{thing.__name__}"


def _own_file(module: str) -> str | None:
    """The file of a module that is neither installed nor part of a package."""
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    libraries = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")]
    is_own = file.name == f"{module}.py" and not any(map(file.is_relative_to, libraries))
    return str(file) if is_own else None


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="ablatory-")


def _is_importable(thing: Any) -> bool:
    module = sys.modules.get(getattr(thing, "__module__", ""))
    is_file = module and module.__name__ != "__main__" and getattr(module, "__file__", None)
    return bool(is_file) and getattr(module, getattr(thing, "__name__", ""), None) is thing


def _define(name: str, value: Any, statements: dict[str, str], seen: set[str]) -> None:
    """Add the statement that gives `name` its value, after those of all that it uses."""
    if name in seen:
        return
    seen.add(name)
    if isinstance(value, ModuleType):
        statements[name] = f"import {value.__name__} as {name}"
    elif _is_importable(value):
        statements[name] = f"from {value.__module__} import {value.__name__} as {name}"
    elif _is_literal(value):
        statements[name] = f"{name} = {value!r}"
    elif name != getattr(value, "__name__", name) and _source(value):
        _define(value.__name__, value, statements, seen)
        statements[name] = f"{name} = {value.__name__}"
    elif found := _source(value):
        source, scope = found
        for used in sorted(_free_names(source) & scope.keys()):
            _define(used, scope[used], statements, seen)
        statements[name] = source
    else:  # a tensor, say, or a class whose text Python has not kept
        statements[name] = f"import pickle\n{name} = pickle.loads({_pickled(name, value)!r})"


def _pickled(name: str, value: Any) -> bytes:
    from cloudpickle import cloudpickle

    try:
        data: bytes = cloudpickle.dumps(value)
    except Exception as error:
        raise InputError(f"{name} cannot be stored ({error}). Put it in a file.") from None
    # A class gets a random id, by which loading would find the original and overwrite it.
    ids = [each.encode() for each in cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID]
    blank = reduce(lambda text, each: text.replace(each, b""), ids, data)
    for each in [each for each in ids if each in data]:
        by_content = hashlib.sha256(blank + b"%d" % data.index(each)).hexdigest()
        data = data.replace(each, by_content[: len(each)].encode())
    return data


def _is_literal(value: Any) -> bool:
    with suppress(ValueError, SyntaxError):
        copy = ast.literal_eval(repr(value))
        return type(copy) is type(value) and copy == value
    return False


def _free_names(source: str) -> set[str]:
    """Without the functions' own variables, which a notebook's may share their names with."""
    import symtable

    tables, names = [symtable.symtable(source, "cell", "exec")], set()
    for table in tables:
        tables += table.get_children()
        names |= {s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()}
    return names


def _source(value: Any) -> tuple[str, dict[str, Any]] | None:
    """A definition's text, and what its names mean. `inspect` cannot find a cell's classes."""
    members = vars(value).values() if inspect.isclass(value) else [value]
    functions = [inspect.unwrap(each) for each in members if isinstance(each, FunctionType)]
    for function in functions:
        code = function.__code__
        lines = linecache.getlines(code.co_filename, function.__globals__)
        for node in ast.walk(ast.parse("".join(lines))):
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == value.__name__:
                first = min(each.lineno for each in [node, *node.decorator_list])
                if first <= code.co_firstlineno <= (node.end_lineno or 0):
                    scope = {base.__name__: base for base in getattr(value, "__bases__", ())}
                    scope |= function.__globals__
                    for each in functions:
                        scope |= inspect.getclosurevars(each).nonlocals
                    return textwrap.dedent("".join(lines[first - 1 : node.end_lineno])), scope
    return None
