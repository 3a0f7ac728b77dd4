"""Initial values. Each depends on the seed and its name alone, so variants start alike."""

import hashlib
import traceback
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from ablatory.config.schema import ModelConfig
from ablatory.model.custom import is_users
from ablatory.model.gpt import GPT
from ablatory.model.interface import Model
from ablatory.model.mup import logit_factors
from ablatory.model.roles import Role, roles_of

_PYTORCHS_OWN = (nn.Linear.reset_parameters.__code__, nn.Embedding.reset_parameters.__code__)


def derived_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


class Defaults(torch.overrides.TorchFunctionMode):
    """Notes the values that PyTorch gives its layers, to tell them from a constructor's own."""

    def __init__(self) -> None:
        super().__init__()
        self.sums: dict[Tensor, float] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if getattr(func, "__module__", None) == "torch.nn.init":
            callers = islice(traceback.walk_stack(None), 4)
            if any(frame.f_code in _PYTORCHS_OWN for frame, _ in callers):
                self.sums[result] = float(result.detach().sum())
        return result

    def holds(self, parameter: Tensor | None) -> bool:
        if parameter not in self.sums or parameter._version > 1:
            return False
        return float(parameter.sum()) == self.sums[parameter]  # writing to `.data` has no version


def _residual_projections(gpt: GPT, roles: dict[Tensor, Role]) -> set[nn.Module]:
    """In each branch, the layers named `out` or `down`, or else the last that has its width."""
    found: set[nn.Module] = set()
    for prefix, branch in (child for block in gpt.blocks for child in block.named_children()):
        layers = {
            name: layer
            for name, layer in branch.named_modules(prefix=prefix)
            if isinstance(layer, nn.Linear)
            and layer.out_features == gpt.config.width
            and roles.get(layer.weight) != "router"
        }
        named = [layers[name] for name in layers if name.rpartition(".")[2] in ("out", "down")]
        is_branch = prefix in ("attention", "ffn") or not isinstance(branch, nn.Linear)
        if is_branch and not prefix.endswith("norm"):
            named = named or list(layers.values())[-1:]
        found.update(named)
    return found


def _initial_std(layer: nn.Linear | nn.Embedding, closes: str | None, config: ModelConfig) -> float:
    """`closes` is what the layer is the last of: a "branch", or the "model"."""
    if config.init == "gpt2":
        std = 0.02 / float(2 * config.layers) ** 0.5 if closes == "branch" else 0.02
        is_hidden = isinstance(layer, nn.Linear) and closes != "model"
        return std / float(config.widening**0.5) if is_hidden else std
    if isinstance(layer, nn.Embedding):
        return 0.02 if config.tie_embeddings else 1.0
    return 0.0 if closes else float(layer.in_features**-0.5)


def initialise(model: Model, defaults: Defaults, seed: int) -> None:
    """A whole model that is not built on GPT keeps the values that it gave itself."""
    roles = roles_of(model)
    for gpt in [each for each in model.modules() if isinstance(each, GPT)]:
        closes = dict.fromkeys(_residual_projections(gpt, roles), "branch")
        last = [each for each in gpt.head.modules() if isinstance(each, nn.Linear)][-1:]
        closes |= dict.fromkeys(last, "model")
        for path, module in gpt.named_modules():
            name = path.replace("attention.module", "attention")
            torch.default_generator.manual_seed(derived_seed(seed, name))
            if isinstance(module, nn.Linear | nn.Embedding):
                if defaults.holds(module.weight):  # a tied weight no longer does, the second time
                    module.weight.normal_(0, _initial_std(module, closes.get(module), gpt.config))
                if isinstance(module, nn.Linear) and defaults.holds(module.bias):
                    module.bias.zero_()
        for name, module in gpt.named_modules():
            # A user's module has the last word on its own values, and so has an idea.
            reset = getattr(module, "reset_parameters", None)
            is_idea = type(module).__module__.startswith("ablatory.model.ideas")
            is_own = is_idea or any(map(is_users, type(module).__mro__))
            if is_own and reset and reset.__code__ not in _PYTORCHS_OWN:
                torch.default_generator.manual_seed(derived_seed(seed, name))
                reset()
        if gpt.config.scaling == "mup":
            for parameter in logit_factors(gpt, roles):
                parameter.div_(gpt.config.widening)
