"""From a configuration to a model. Each initial value depends on the seed and its name alone."""

import hashlib
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ablatory.config.schema import ModelConfig
from ablatory.errors import InputError
from ablatory.model.custom import MODULE_PREFIX, parts_of
from ablatory.model.gpt import GPT


def derived_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


def _residual_projections(model: GPT) -> set[nn.Module]:
    """In each branch, the layer named `out` or `down`, or else the last that has its width."""
    found: set[nn.Module] = set()
    for branch in (part for block in model.blocks for part in (block.attention, block.ffn)):
        assert isinstance(branch, nn.Module)
        layers = {
            name: layer
            for name, layer in branch.named_modules()
            if isinstance(layer, nn.Linear) and layer.out_features == model.config.width
        }
        named = [layers[name] for name in layers if name.rpartition(".")[2] in ("out", "down")]
        found.update(named or list(layers.values())[-1:])
    return found


def _is_default(parameter: Tensor | None) -> bool:
    """Written once, by PyTorch. What a user's constructor has set is left alone."""
    return parameter is not None and parameter._version == 1


def _initial_std(
    name: str, module: nn.Linear | nn.Embedding, writes_residual: bool, config: ModelConfig
) -> float:
    if config.init == "gpt2":
        return 0.02 / float(2 * config.layers) ** 0.5 if writes_residual else 0.02
    if isinstance(module, nn.Embedding):
        return 0.02 if config.tie_embeddings else 1.0
    return 0.0 if writes_residual or name == "head" else float(module.in_features**-0.5)


@torch.inference_mode(False)
@torch.no_grad()
def build_model(config: ModelConfig, seed: int) -> GPT:
    """A new model on the CPU. The caller's random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = GPT(config, parts_of(config))
        residual = _residual_projections(model)
        for path, module in model.named_modules():
            name = path.replace("attention.module", "attention")
            tied = name == "head" and config.tie_embeddings
            if isinstance(module, nn.Linear | nn.Embedding) and not tied:
                torch.default_generator.manual_seed(derived_seed(seed, name))
                if _is_default(module.weight):
                    module.weight.normal_(0, _initial_std(name, module, module in residual, config))
                if isinstance(module, nn.Linear) and _is_default(module.bias):
                    module.bias.zero_()
        for name, module in model.named_modules():
            # A user's module has the last word on its own values.
            is_custom = type(module).__module__.startswith(MODULE_PREFIX)
            if is_custom and callable(reset := getattr(module, "reset_parameters", None)):
                torch.default_generator.manual_seed(derived_seed(seed, name))
                reset()
    return model


def weights_of(model: GPT) -> dict[str, Tensor]:
    """The state to store. A tied output layer appears once, as the embedding."""
    weights = model.state_dict()
    if model.config.tie_embeddings:
        del weights["head.weight"]
    return weights


def model_with_weights(config: ModelConfig, weights: Mapping[str, Tensor]) -> GPT:
    """A float32 model that holds `weights`, which are named as `weights_of` names them."""
    # A user's module may hold tensors that are not stored.
    model = build_model(config, seed=0) if config.custom_parts else model_outline(config)
    state = {k: v.float() if v.is_floating_point() else v for k, v in weights.items()}
    if config.tie_embeddings and "token_embedding.weight" in state:
        state["head.weight"] = state["token_embedding.weight"]
    try:
        model.load_state_dict(state, assign=not config.custom_parts)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()[:300]
        raise InputError(f"The weights do not fit the model's configuration. {cause}") from None
    if config.tie_embeddings:
        model.head.weight = model.token_embedding.weight
    return model


def model_outline(config: ModelConfig) -> GPT:
    """The model's shapes, with no memory behind them."""
    # A user's constructor may compute with real values.
    with torch.device("cpu" if config.custom_parts else "meta"), _SkipInitialisation():
        return GPT(config, parts_of(config))


class _SkipInitialisation(torch.overrides.TorchFunctionMode):
    """Initialising a meta tensor would import the compiler, which takes a second."""

    def __torch_function__(self, func, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
        if getattr(func, "__module__", None) == "torch.nn.init":
            return kwargs["tensor"] if "tensor" in (kwargs or {}) else args[0]
        return func(*args, **kwargs or {})


def supports_cache(model: GPT) -> bool:
    """A user's module may mix positions in ways that a key-value cache does not hold."""
    return not model.config.custom_parts
