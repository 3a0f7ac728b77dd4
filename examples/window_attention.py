"""An attention that knows its layer: even layers see only the last `window` tokens."""

import torch
from torch.nn import functional as F

from ablatory.model import Attention


class WindowAttention(Attention):  # which brings RoPE, QK-norm and the cache
    def __init__(self, config, layer, window=16):
        super().__init__(config)
        self.window = window if layer % 2 == 0 else config.context

    def attend(self, q, k, v, context):
        distance = context.positions[:, None] - torch.arange(k.shape[2], device=k.device)
        seen = (distance >= 0) & (distance < self.window)
        rate = self.dropout if self.training else 0.0
        return F.scaled_dot_product_attention(q, k, v, attn_mask=seen, dropout_p=rate)
