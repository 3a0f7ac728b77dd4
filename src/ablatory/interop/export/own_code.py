"""The modelling code of an export that no stock class fits: this package's own model files."""

import ast
import re
from importlib.util import decode_source
from pathlib import Path
from typing import Any

import ablatory.model
from ablatory.config.code import Code, imported_from, read_code
from ablatory.config.schema import ModelConfig
from ablatory.errors import InputError

MODULE = "modeling_ablatory"
CLASS = "AblatoryForCausalLM"
# Shipped files get a prefix, or Python started in the folder would take them for packages.
_MODEL_IMPORT = re.compile(r"^from (ablatory\.model[\w.]*) import", re.MULTILINE)
_SIBLING_IMPORT = re.compile(r"^\s*from \.ablatory_(\w+) import", re.MULTILINE)


def _references(config: ModelConfig) -> dict[str, str]:
    """Without the user's paths."""
    parts = config.custom_parts.items()
    return {part: f"custom_{part}.py:{m['name']}" if m["file"] else m[0] for part, m in parts}


def own_code_settings(config: ModelConfig) -> dict[str, Any]:
    settings = config.model_dump(mode="json", exclude={"vocab_size"}) | _references(config)
    return {
        "auto_map": {
            "AutoConfig": f"{MODULE}.AblatoryConfig",
            "AutoModelForCausalLM": f"{MODULE}.{CLASS}",
        },
        "settings": settings | {"hidden": config.hidden, "head_width": config.head_width},
        # Under the names that generation and other tools look for.
        "vocab_size": config.vocab_size,
        "hidden_size": config.width,
        "num_hidden_layers": config.layers,
        "num_attention_heads": config.heads,
        "max_position_embeddings": config.context,
        "tie_word_embeddings": config.tie_embeddings,
    }


def own_code_files(config: ModelConfig) -> dict[str, bytes]:
    """Each file's name and content. None of them imports ablatory."""
    adapter = _standalone(Path(__file__).with_name(f"{MODULE}.py"))
    sources: dict[str, str] = {}
    for part, reference in _references(config).items():
        module, name = reference.split(":")
        if file := config.custom_parts[part]["file"]:
            sources |= _flattened(read_code(file), f"custom_{part}")
            module = f".custom_{part}"
        adapter += f"\n\nfrom {module} import {name} as _{part}\n\n"
        adapter += f"OWN_CLASSES[{reference!r}] = _{part}\n"
    pending = _SIBLING_IMPORT.findall("\n".join([adapter, *sources.values()]))
    while pending:
        if (name := f"ablatory_{pending.pop()}") not in sources:
            path = "__init__" if name == "ablatory_model" else name[9:].replace("__", "/")
            sources[name] = _standalone(Path(ablatory.model.__file__).parent / f"{path}.py")
            pending += _SIBLING_IMPORT.findall(sources[name])
    # From a local folder, `transformers` 4 copies only the files that this one imports itself.
    adapter += "\n\n" + "".join(f"from .{name} import __doc__ as _\n" for name in sources)
    files = {f"{name}.py": source for name, source in (sources | {MODULE: adapter}).items()}
    for name, source in files.items():
        if needed := re.search(r"^\s*(from|import) ablatory\b.*", source, re.MULTILINE):
            raise InputError(
                f"An export runs without ablatory, and {name} has `{needed[0].strip()}`. Import "
                "only names from ablatory.model, as in `from ablatory.model import Attention`."
            )
    return {name: source.encode() for name, source in files.items()}


def _shipped_name(module: str) -> str:
    return "ablatory_" + (module.removeprefix("ablatory.model")[1:].replace(".", "__") or "model")


def _standalone(file: Path) -> str:
    source = _MODEL_IMPORT.sub(
        lambda match: f"from .{_shipped_name(match[1])} import", file.read_text(encoding="utf-8")
    )
    # `transformers` demands every imported package, even one that only a type checker reads.
    return source.replace(
        "from ablatory.config.schema import ModelConfig",
        "from types import SimpleNamespace as ModelConfig",
    )


def _flattened(code: Code, prefix: str) -> dict[str, str]:
    """A user's files by their new names, with their imports of each other made relative."""
    if nested := [file for file in code.files if "/" in file]:
        raise InputError(f"An export cannot hold {nested[0]}. Move it beside {code.main}.")
    names = {file[:-3]: f"{prefix}_{file[:-3]}" for file in code.files} | {code.main[:-3]: prefix}

    def rewritten(node: ast.Import | ast.ImportFrom, alias: ast.alias) -> ast.stmt:
        module = (
            ".".join(imported_from(node, code.main)) if isinstance(node, ast.ImportFrom) else ""
        )
        if not module and alias.name in names:
            return ast.ImportFrom("", [ast.alias(names[alias.name], alias.asname or alias.name)], 1)
        if module in names or module.startswith("ablatory.model"):
            return ast.ImportFrom(names.get(module) or _shipped_name(module), [alias], 1)
        return ast.ImportFrom(module, [alias], 0) if module else ast.Import([alias])

    sources = {}
    for file, content in code.files.items():
        lines = [line.encode() for line in decode_source(content).split("\n")]
        imports = [
            n for n in ast.walk(ast.parse(content)) if isinstance(n, ast.Import | ast.ImportFrom)
        ]
        for node in sorted(imports, key=lambda n: (n.lineno, n.col_offset), reverse=True):
            first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
            text = "; ".join(ast.unparse(rewritten(node, alias)) for alias in node.names)
            if "from ." in text:
                before, after = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
                lines[first : last + 1] = [before + text.encode() + after]
        sources[names[file[:-3]]] = b"\n".join(lines).decode()
    return sources
