"""The same model, with less between its tensor operations.

On one token, a small model spends as long in nn.Module's bookkeeping (looking up a parameter,
checking for hooks) as in arithmetic. A lean model runs the model's own `forward` methods on the
model's own tensors, but on stand-ins whose parts are plain attributes and plain functions.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ablatory.model.kernels.products import HAS_ONEDNN_AND_MKL

Module = TypeVar("Module", bound=nn.Module)

# From this many weights on, oneDNN's float32 product repays its slower call. It uses every core
# for a single row, and AMD's widest instructions; MKL, which F.linear calls, does neither.
ONEDNN_FROM = 2**19


def lean(module: Module) -> Module:
    """For inference only. Its parts can be called, and their attributes cannot be read."""
    stand_in = object.__new__(type(module))
    parts = {name: _as_function(part) for name, part in module.named_children()}
    vars(stand_in).update(vars(module) | module._parameters | module._buffers | parts)
    return stand_in


def _as_function(module: nn.Module) -> Any:
    if isinstance(module, nn.ModuleList):
        return [_as_function(part) for part in module]
    is_ours = type(module).__module__.startswith(("ablatory.", "torch.nn.modules."))
    if module._forward_hooks or module._forward_pre_hooks or not is_ours:
        return module
    if isinstance(module, nn.Dropout):
        return lambda x: x
    if isinstance(module, nn.Linear):
        return _product(module.weight, module.bias)
    return lean(module).forward


def _product(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    if (
        HAS_ONEDNN_AND_MKL
        and weight.is_cpu
        and weight.dtype == torch.float32
        and weight.numel() >= ONEDNN_FROM
    ):
        onednn = torch.ops.mkldnn._linear_pointwise.default
        return lambda x: onednn(x, weight, bias, "none", [], "")
    return lambda x: F.linear(x, weight, bias)
