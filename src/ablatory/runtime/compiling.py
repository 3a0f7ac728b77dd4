"""Compiling a block whole, or else leaving it as it is and saying why."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ablatory.model.kernels import products
from ablatory.runtime import hardware

# The pattern matcher would put the fused attention back where the explicit one is faster.
CPU_OPTIONS: dict[str, Any] = {
    "pattern_matcher": False,
    "cpp.use_decompose_tanh": True,
    "cpp.enable_floating_point_contract_flag": "fast",
}
MOST_COMPILATIONS = 4096  # every variant of a study compiles the same `forward`


class Compiled:
    """A block's `forward`. It changes no setting of the compiler beyond its own calls."""

    def __init__(self, forward: Callable[..., Any], device: str) -> None:
        self.forward, self.failure = forward, ""
        # Whole, since the pieces of a block whose shapes vary would be compiled at every step.
        options = CPU_OPTIONS if device == "cpu" else {}
        self.compiled = torch.compile(forward, fullgraph=True, dynamic=False, options=options)
        self.cache_tag = cache_tag()
        _wrap_onednn()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        from torch import _dynamo, _functorch

        if not self.failure:
            limits = ("recompile_limit", "accumulated_recompile_limit")
            try:
                with (
                    _dynamo.config.patch(dict.fromkeys(limits, MOST_COMPILATIONS)),
                    # Otherwise the backward pass could fail later, where nothing can fall back.
                    _functorch.config.patch(force_non_lazy_backward_lowering=True),
                    torch.compiler.config.patch(cache_key_tag=self.cache_tag),  # type: ignore[attr-defined]
                ):
                    return self.compiled(*arguments, **keywords)
            except _dynamo.exc.TorchDynamoException as error:
                self.failure = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        return self.forward(*arguments, **keywords)


@cache
def _wrap_onednn() -> None:
    """The compiler knows oneDNN's product only for frozen weights. Wrapped, it is just called."""

    @torch.library.custom_op("ablatory::onednn_product", mutates_args=())
    def product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        output: Tensor = products.product.kernels["onednn"](x, weight, bias)
        return output

    product.register_fake(lambda x, weight, bias: x.new_empty(len(x), len(weight)))


def cache_tag() -> str:
    """The compiler's cache would hand code for narrow vectors to a build with wide ones."""
    return f"{torch.compiler.config.cache_key_tag}{hardware.instructions()}"
