"""The modelling code of an export that no stock class fits: this package's own model files."""

import re
from pathlib import Path
from typing import Any

import ablatory.model
from ablatory.config.identity import read_code
from ablatory.config.schema import ModelConfig

MODULE = "modeling_ablatory"
CLASS = "AblatoryForCausalLM"
# Shipped files get a prefix, or Python started in the folder would take them for packages.
_MODEL_IMPORT = re.compile(r"^from ablatory\.model\.([\w.]+) import", re.MULTILINE)
_SIBLING_IMPORT = re.compile(r"^from \.ablatory_(\w+) import", re.MULTILINE)


def own_code_settings(config: ModelConfig) -> dict[str, Any]:
    settings = config.model_dump(mode="json", exclude={"vocab_size"})
    settings |= {part: match["name"] for part, match in config.custom_parts.items()}  # no paths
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
    """Each file's name and content. They import each other, torch and `transformers` only."""
    adapter = _standalone(Path(__file__).with_name(f"{MODULE}.py"))
    sources, pending = {}, _SIBLING_IMPORT.findall(adapter)
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name] = _standalone(
                Path(ablatory.model.__file__).parent / f"{name.replace('__', '/')}.py"
            )
            pending += _SIBLING_IMPORT.findall(sources[name])
    files = {f"ablatory_{name}.py": source.encode() for name, source in sources.items()}
    # From a local folder, `transformers` 4 copies only the files that this one imports itself.
    adapter += "\n\n" + "".join(f"from .ablatory_{name} import __doc__ as _\n" for name in sources)
    for part, match in config.custom_parts.items():
        files[f"custom_{part}.py"] = read_code(match["file"])
        adapter += f"\n\nfrom .custom_{part} import {match['name']} as _{part}\n\n"
        adapter += f'CUSTOM_PARTS["{part}"] = _{part}\n'
    return files | {f"{MODULE}.py": adapter.encode()}


def _standalone(file: Path) -> str:
    source = _MODEL_IMPORT.sub(
        lambda match: f"from .ablatory_{match[1].replace('.', '__')} import",
        file.read_text(encoding="utf-8"),
    )
    # `transformers` demands every imported package, even one that only a type checker reads.
    return source.replace(
        "from ablatory.config.schema import ModelConfig",
        "from types import SimpleNamespace as ModelConfig",
    )
