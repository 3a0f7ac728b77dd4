"""An attention written from scratch, in which all heads share one key and one value."""

import torch
from torch import nn
from torch.nn import functional as F

from ablatory.model import make_qk_norm


class MultiQuery(nn.Module):
    def __init__(self, width, heads, config):
        super().__init__()
        self.heads = heads
        self.q = nn.Linear(width, width, bias=config.bias)
        self.kv = nn.Linear(width, 2 * width // heads, bias=config.bias)
        self.out = nn.Linear(width, width, bias=config.bias)
        self.q_norm, self.k_norm = make_qk_norm(config), make_qk_norm(config)

    def forward(self, x, context):
        q = self.q(x).unflatten(2, (self.heads, -1)).transpose(1, 2)  # [batch, heads, time, size]
        k, v = self.kv(x)[:, None].chunk(2, dim=-1)  # [batch, 1, time, size]
        q, k = context.rotate(self.q_norm(q)), context.rotate(self.k_norm(k))
        k, v = context.with_past(k, v)
        seen = context.positions[:, None] >= torch.arange(k.shape[2], device=k.device)
        y = F.scaled_dot_product_attention(q, k, v, attn_mask=seen)
        return self.out(y.transpose(1, 2).flatten(2))
