"""Where a run starts: from scratch, or from the weights that `train.init_from` names."""

import hashlib
from collections.abc import Collection

from ablatory.config.loading import Settings, merge, to_config
from ablatory.config.schema import ModelConfig, RunConfig, dotted
from ablatory.errors import InputError
from ablatory.interop.sources import open_model
from ablatory.model.build import build_model, model_with_weights
from ablatory.model.interface import Model

_FREE = ("model.context", "model.dropout", "model.z_loss")


def starting_model(config: RunConfig) -> Model:
    if not config.train.init_from:
        return build_model(config.model, config.seed)
    # Only the tensors are used. The code that runs is what this configuration names.
    weights = open_model(config.train.init_from, trust_code=True).weights()
    if "position_embedding.weight" in weights:
        table = weights["position_embedding.weight"]
        weights["position_embedding.weight"] = table[: config.model.context].clone()
    return model_with_weights(config.model, weights)


def weights_fingerprint(name: str) -> str:
    """A name is not enough: the run that it names may be trained further."""
    digest = hashlib.sha256()
    for key, tensor in sorted(open_model(name, trust_code=True).weights().items()):  # runs no code
        digest.update(key.encode())
        digest.update(tensor.float().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def with_architecture(settings: Settings, source: ModelConfig, typed: Collection[str]) -> Settings:
    """Settings with the starting model's architecture. `typed` keys must agree with it."""
    name = settings["train.init_from"]
    fixed = dotted("model", source)
    fixed["model.ffn_hidden"] = source.hidden
    for part, match in source.custom_parts.items():
        # Someone else's code runs only when the user names it.
        if not str(settings.get(f"model.{part}")).endswith(
            f".py:{match['name']}" if match["file"] else match[0]
        ):
            raise InputError(
                f"{name} uses its own code. Read it, and then name it: model.{part}={match[0]}"
            )
        fixed[f"model.{part}"] = settings[f"model.{part}"]
    # New options may tune a user's part, as long as its weights still fit.
    fixed |= {key: settings[key] for key in typed if key.startswith("model.options.")}
    free = {key: settings[key] for key in _FREE if settings.get(key, "auto") != "auto"}
    asked = to_config(fixed | free | {k: settings[k] for k in typed if k in fixed}).settings()
    for key in fixed:
        if key in typed and key not in _FREE and asked[key] != fixed[key]:
            raise InputError(f"{name} has {key}={fixed[key]}, which cannot change. Leave it out.")
    if asked["model.context"] > source.context and source.positions == "learned":
        if "model.context" in typed:
            raise InputError(
                f"{name} has positions for {source.context} tokens. Lower the context."
            )
        del free["model.context"]
    return merge(settings, fixed, free)
