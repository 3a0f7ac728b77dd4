"""The same model, with less between its tensor operations.

On one token, a small model spends as long in nn.Module's bookkeeping (looking up a parameter,
checking for hooks) as in arithmetic. A lean model runs each module's own `forward` on the module's
own tensors, but on a stand-in whose parts are plain attributes and which is called directly.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ablatory.model.kernels.products import HAS_ONEDNN_AND_MKL, TunedLinear

Module = TypeVar("Module", bound=nn.Module)

# From this many weights on, oneDNN's float32 product repays its slower call. It uses every core
# for a single row, and AMD's widest instructions; MKL, which F.linear calls, does neither.
ONEDNN_FROM = 2**19


def lean(module: Module) -> Module:
    """For inference only. A user's module, or one that was altered from outside, stays as it is."""
    cls: Any = type(module)
    is_altered = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    is_ours = cls.__module__.startswith(("ablatory.", "torch.nn.modules."))
    if is_altered or not is_ours or cls.__call__ is not nn.Module.__call__:
        return module
    call: Callable[..., Any] = cls.forward
    if call in (nn.Linear.forward, TunedLinear.forward):  # only where that is all it does
        call = _onednn_product if _suits_onednn(cast(Tensor, module.weight)) else _product
    stand_in: Module = object.__new__(_called_directly(cls, call))
    parts = {name: part if part is None else lean(part) for name, part in module._modules.items()}
    vars(stand_in).update(vars(module) | module._parameters | module._buffers | parts)
    vars(stand_in)["_modules"] = parts
    return stand_in


@cache
def _called_directly(cls: type, call: Callable[..., Any]) -> Any:
    return type(cls.__name__, (cls,), {"__call__": call})


def _suits_onednn(weight: Tensor) -> bool:
    is_large = weight.numel() >= ONEDNN_FROM
    return HAS_ONEDNN_AND_MKL and weight.is_cpu and weight.dtype == torch.float32 and is_large


def _product(layer: nn.Linear, x: Tensor) -> Tensor:
    return F.linear(x, layer.weight, layer.bias)


def _onednn_product(layer: nn.Linear, x: Tensor) -> Any:
    return torch.ops.mkldnn._linear_pointwise.default(x, layer.weight, layer.bias, "none", [], "")
