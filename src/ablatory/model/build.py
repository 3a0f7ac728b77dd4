"""From a configuration to a model, and from a model to the weights that are stored."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ablatory.config.schema import ModelConfig
from ablatory.errors import InputError
from ablatory.model.adapters import OWN_CLASSES, leading_arguments
from ablatory.model.custom import describe_failure, load, require_registered
from ablatory.model.gpt import GPT, make_model
from ablatory.model.init import Defaults, initialise
from ablatory.model.interface import Model
from ablatory.model.patches import refusing_patches


def own_classes(config: ModelConfig) -> dict[str, type[nn.Module]]:
    """The user's class for each part that has one. This runs the files that the settings name."""
    parts = config.custom_parts
    return {part: load(f"model.{part}", match, nn.Module) for part, match in parts.items()}


def _construct(config: ModelConfig, *modes: AbstractContextManager[Any]) -> Model:
    classes = own_classes(config)
    OWN_CLASSES.update({config.custom_parts[part][0]: cls for part, cls in classes.items()})
    calls = " or ".join(
        f"{cls.__name__}({', '.join(leading_arguments(part, cls))})"
        for part, cls in classes.items()
    )
    try:
        with torch.enable_grad(), ExitStack() as stack:
            for mode in [refusing_patches(calls), *modes] if classes else modes:
                stack.enter_context(mode)
            model = make_model(config)
        if classes:
            require_registered(model)
    except Exception as error:
        if not classes or isinstance(error, InputError):
            raise
        raise InputError(f"{calls} failed: {describe_failure(error)}.") from None
    return model


@contextmanager
def trying(config: ModelConfig, advice: str = "") -> Iterator[None]:
    """Around a pass through a user's modules, so that a mistake in them becomes a message."""
    names = ", ".join(match["name"] for match in config.custom_parts.values())
    shape = "[batch, time] to [batch, time, vocabulary]"
    if not config.custom_parts.keys() & {"module", "output"}:
        shape = "[batch, time, width] to the same shape"
    advice = advice or f"Its forward must map {shape}, differentiably."
    try:
        with refusing_patches(names):
            yield
    except InputError:
        raise
    except Exception as error:
        is_slip = isinstance(error, NameError | AttributeError | KeyError)
        cause = f"{describe_failure(error)}. {'' if is_slip else advice}".strip()
        raise InputError(f"{names} failed in the model: {cause}") from None


@torch.inference_mode(False)
@torch.no_grad()
def build_model(config: ModelConfig, seed: int) -> Model:
    """A new model on the CPU. The caller's random state is left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = _construct(config, defaults := Defaults())
        initialise(model, defaults, seed)
    return model


def model_outline(config: ModelConfig) -> Model:
    """The model's shapes, with no memory behind them. A user's constructor may need values."""
    return _construct(config, torch.device("meta"), _SkipInitialisation())


class _SkipInitialisation(torch.overrides.TorchFunctionMode):
    """Initialising a meta tensor would import the compiler, which takes a second."""

    def __torch_function__(self, func, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
        if getattr(func, "__module__", None) == "torch.nn.init":
            return kwargs["tensor"] if "tensor" in (kwargs or {}) else args[0]
        return func(*args, **kwargs or {})


def _is_tied(model: Model) -> bool:
    return isinstance(model, GPT) and model.config.tie_embeddings


def weights_of(model: Model) -> dict[str, Tensor]:
    """The state to store. A tied output layer appears once, as the embedding."""
    weights = model.state_dict()
    if _is_tied(model):
        del weights["head.weight"]
    return weights


def model_with_weights(config: ModelConfig, weights: Mapping[str, Tensor]) -> Model:
    """A float32 model that holds `weights`, which are named as `weights_of` names them."""
    # A user's module may hold tensors that are not stored.
    model = build_model(config, seed=0) if config.custom_parts else model_outline(config)
    state = {k: v.float() if v.is_floating_point() else v for k, v in weights.items()}
    if _is_tied(model) and "token_embedding.weight" in state:
        state["head.weight"] = state["token_embedding.weight"]
    try:
        model.load_state_dict(state, assign=not config.custom_parts)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()[:300]
        raise InputError(f"The weights do not fit the model's configuration. {cause}") from None
    if isinstance(model, GPT) and _is_tied(model):
        model.head.weight = model.token_embedding.weight
    return model
