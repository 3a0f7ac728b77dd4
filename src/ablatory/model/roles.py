"""What each parameter is for. Initial values, rates, Muon and sizes all go by its role."""

from typing import Literal, get_args

from torch import Tensor, nn

from ablatory.errors import InputError
from ablatory.model.gpt import GPT
from ablatory.model.interface import Model

Role = Literal["embedding", "hidden", "output", "router", "gain", "other"]


def roles_of(model: Model) -> dict[Tensor, Role]:
    """Each parameter's role. A table that is also the output layer counts as the output."""
    roles: dict[Tensor, Role] = {}
    for path, module in model.named_modules():
        for name, parameter in module.named_parameters(recurse=False):
            roles.setdefault(parameter, _evident_role(f"{path}.{name}", module, parameter))
    if head := _output_layer(model):
        roles |= {each: "output" for each in head.parameters() if roles[each] != "gain"}
    for module in reversed(list(model.modules())):  # an outer module has the last word
        declared = getattr(module, "parameter_roles", {})
        for prefix, role in declared.items():
            named = [
                p for name, p in module.named_parameters() if f"{name}.".startswith(f"{prefix}.")
            ]
            if role not in get_args(Role) or not named:
                raise InputError(
                    f"{type(module).__name__}.parameter_roles has {prefix!r}: {role!r}. Give the "
                    f"name of a parameter or a layer, and one of {', '.join(get_args(Role))}."
                )
            roles |= {each: role for each in named if each.ndim >= 2 or role == "embedding"}
    return roles


def has_own_tables(model: Model) -> bool:
    """Whether it has embeddings, and none of them is also the output layer."""
    roles = roles_of(model)
    tables = [roles.get(each.weight) for each in model.modules() if isinstance(each, nn.Embedding)]
    return "embedding" in roles.values() and "output" not in tables


def _evident_role(name: str, module: nn.Module, parameter: Tensor) -> Role:
    if isinstance(module, nn.Embedding):
        return "embedding"
    if parameter.ndim < 2:
        return "gain"
    if "router" in name.split("."):
        return "router"
    is_filter = isinstance(module, nn.modules.conv._ConvNd)
    return "other" if is_filter or min(parameter.shape[-2:]) == 1 else "hidden"


def _output_layer(model: Model) -> nn.Module | None:
    """In a user's whole model, the last linear layer with a row for each token."""
    heads = [each.head for each in model.modules() if isinstance(each, GPT)] or [
        each
        for each in model.modules()
        if isinstance(each, nn.Linear) and each.out_features == model.config.vocab_size
    ]
    return heads[-1] if heads else None
