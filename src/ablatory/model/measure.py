"""What one forward pass really computes, counted operation by operation."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ablatory.model.interface import Model
from ablatory.model.roles import roles_of

aten = torch.ops.aten
# A copy or a selection of a weight, such as the experts that tokens chose, is still that weight.
_COPIES = (aten.index, aten.index_select, aten.clone, aten._to_copy)
_WITH_BIAS = (aten.addmm, aten.convolution)


def _flops(operation: Any, args: Any, kwargs: Any, result: Any) -> int:
    from torch.utils.flop_counter import flop_registry

    if operation in flop_registry:
        return int(flop_registry[operation](*args, **kwargs, out_val=result))
    if operation is aten.linalg_solve_triangular:
        return int(args[0].shape[-1] * args[1].numel())
    if operation is aten._grouped_mm:
        return int(2 * args[0].numel() * args[1].shape[-1])
    return int(2 * args[0].numel()) if operation in (aten.mv, aten.dot) else 0


class _Tally(TorchDispatchMode):
    def __init__(self, model: Model) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops = 0
        self.uses: Counter[Tensor] = Counter()  # of a parameter's elements, in products
        self.touched: set[Tensor] = set()
        self.sources = {p.untyped_storage(): p for p in model.parameters()}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operation would import the compiler, which takes a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, operation = func(*args, **kwargs or {}), func.overloadpacket
        tensors = [each for each in tree_leaves(args) if isinstance(each, Tensor)]
        found = (self.sources.get(each.untyped_storage()) for each in tensors)
        parameters = [each for each in found if each is not None]
        self.flops += (flops := _flops(operation, args, kwargs or {}, result))
        if operation in _COPIES and args[0].untyped_storage() in self.sources:
            self.sources[result.untyped_storage()] = parameters[0]
        for parameter in parameters if all(each.numel() for each in tensors) else []:
            if not func.is_view:
                self.touched.add(parameter)
            if flops:
                is_bias = parameter.ndim == 1 and operation in _WITH_BIAS
                self.uses[parameter] += result.numel() if is_bias else flops // 2
        return result


def trial_tokens(model: Model) -> Tensor:
    config, generator = model.config, torch.Generator().manual_seed(0)
    tokens = torch.randint(config.vocab_size or 1, (1, config.context), generator=generator)
    return tokens.to(model.device)


def measure(model: Model) -> tuple[int, int]:
    """The parameters that a token is computed with, and its FLOPs forward and backward."""
    tokens = trial_tokens(model)
    # Fused kernels would hide their products.
    with sdpa_kernel(SDPBackend.MATH), torch.backends.mkldnn.flags(False, allow_tf32=None):  # noqa: SIM117
        with _Tally(model) as tally:
            model(tokens)
    active = pointwise = 0.0
    for parameter, role in roles_of(model).items():
        used: float = parameter.numel() if parameter in tally.touched else 0
        if tally.uses[parameter]:
            used = min(used, tally.uses[parameter] / tokens.numel())
        active += used
        if role != "embedding" and (parameter.ndim < 2 or not tally.uses[parameter]):
            pointwise += used
    # A gain or a bias counts as one multiply-add. The backward pass costs twice the forward one.
    return round(active), round(3 * (tally.flops / tokens.numel() + 2 * pointwise))
