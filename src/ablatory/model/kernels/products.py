"""A linear layer's products as 1×1 convolutions, which is how an x86 CPU does them fastest.

PyTorch sends convolutions to oneDNN, which adds the bias in the same pass. It sends float32 matrix
products to MKL, which leaves AMD's widest instructions unused.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

HAS_ONEDNN_AND_MKL = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()
IMAGES = 16  # with fewer, PyTorch may not choose oneDNN
FEWEST_ROWS = {False: 256, True: 2048}  # in bfloat16 the gain is smaller, and the call no cheaper


def suits_convolution(x: Tensor) -> bool:
    rows = x.numel() // max(1, x.shape[-1])
    enough = rows >= FEWEST_ROWS[torch.is_autocast_enabled("cpu")] and rows % IMAGES == 0
    return HAS_ONEDNN_AND_MKL and x.is_cpu and enough


def _as_images(x: Tensor, images: int = IMAGES) -> Tensor:
    """[..., C] as channels-last [images, C, rows, 1], without a copy."""
    return x.reshape(images, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output = F.conv2d(_as_images(x), _as_images(weight, len(weight)), bias)
    return output.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def weight_gradient(gradient: Tensor, x: Tensor) -> Tensor:
    """gradientᵀ x"""
    shape = (gradient.shape[-1], x.shape[-1], 1, 1)
    result: Tensor = conv2d_weight(_as_images(x), shape, _as_images(gradient))
    return result.flatten(1)


class ConvolvedLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias) if suits_convolution(x) else super().forward(x)
