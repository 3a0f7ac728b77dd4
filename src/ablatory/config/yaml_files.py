"""YAML as people type it."""

import re
from pathlib import Path
from typing import Any

import yaml

from ablatory.errors import InputError
from ablatory.files import guess_encoding

MAX_BYTES = 1 << 20
# Web pages give non-breaking spaces for indents and after colons, and YAML takes them for text.
_PASTED_SPACES = re.compile("(?:^|(?<=[:,-]))[ \xa0]+")
_PLAINER = {
    "'\\t'": "YAML does not allow tabs here; use spaces",
    "another document": "`---` starts a second document; keep one",
    "expected ':'": "write `key: value`, with a space after the colon",
    "mapping values are not": "check its indentation, and the space after the colon above it",
}


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to convert: YAML misreads `3e-4`, `no` and `010`."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"{key.value} is set twice; keep one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def parse_yaml(text: str, source: str) -> Any:
    lines = [
        _PASTED_SPACES.sub(lambda spaces: " " * len(spaces[0]), line.rstrip())
        for line in text.splitlines()
    ]
    try:
        return yaml.load("\n".join(lines), _Loader)
    except yaml.MarkedYAMLError as error:
        problem = str(error.problem)
        plainer = next((words for sign, words in _PLAINER.items() if sign in problem), problem)
        # A key without its colon is noticed only at the next line that has text.
        mark = error.context_mark if "expected ':'" in problem else error.problem_mark
        where = f", line {mark.line + 1}" if mark else ""
        quoted = f" The line is {lines[mark.line][:80]!r}." if mark else ""
        raise InputError(f"{source}{where}: {plainer}.{quoted}") from None
    except (yaml.YAMLError, RecursionError, ValueError, KeyError) as error:
        raise InputError(f"{source} is not YAML: {error}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over 1 MB, which is too large for a configuration file.")
    data = path.read_bytes()
    encoding = guess_encoding(data)
    content = parse_yaml(data.decode(encoding), str(path)) if encoding else None
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no `key: value` settings. See `ablatory presets minigpt`.")
    return {str(key): value for key, value in content.items()}
