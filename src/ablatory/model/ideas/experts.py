"""A mixture of experts: a router sends each token to a few of many FFNs. No token is dropped.

Mixtral (arXiv:2401.04088). The balancing loss is that of the Switch Transformer (arXiv:2101.03961),
taken within each sequence so that it does not depend on the micro-batch.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ablatory.model.context import Context
from ablatory.model.gpt import make_named_part
from ablatory.model.layers import FFN

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig

BALANCE_WEIGHT = 0.01
TILES_PER_EXPERT = 8  # on average; so padding adds at most an eighth to the work


class Experts(nn.Module):
    def __init__(self, config: ModelConfig, layer: int) -> None:
        super().__init__()
        self.active = config.active_experts
        self.router = nn.Linear(config.width, config.experts, bias=False)
        experts = [make_named_part("ffn", config, layer) for _ in range(config.experts)]
        self.experts = nn.ModuleList(experts)
        self.is_built_in = type(experts[0]) is FFN

    def forward(self, x: Tensor, context: Context) -> Tensor:
        probabilities = self.router(x).float().softmax(-1)  # [B, T, experts]
        weights, choices = probabilities.topk(self.active)
        if self.active > 1:  # a single weight would become 1, and the router could not learn
            weights = weights / weights.sum(-1, keepdim=True)
        chosen = torch.zeros_like(probabilities).scatter(2, choices, 1.0)
        loads = chosen.mean(1) / self.active  # each expert's share of each sequence
        if probabilities.requires_grad:
            balance = len(self.experts) * (loads * probabilities.mean(1)).sum(1).mean()
            self.aux_loss = {"balance": BALANCE_WEIGHT * balance}
        if not self.training:
            self.load = loads.mean(0)

        # One row for each pair of a token and an expert, sorted by expert.
        owners, order = choices.flatten().sort(stable=True)
        rows = x.flatten(0, 1).index_select(0, order // self.active)
        counts = chosen.long().sum((0, 1))
        if self.is_built_in and needs_fixed_shapes(x):
            rows = in_tiles(self.experts, rows, owners, counts)
        else:
            rows = one_by_one(self.experts, rows, counts, context, pads=self.is_built_in)
        rows = torch.empty_like(rows).index_copy(0, order, rows).view(*choices.shape, -1)
        output: Tensor = (rows * weights[..., None].to(rows.dtype)).sum(2).to(rows.dtype)
        return output


def needs_fixed_shapes(x: Tensor) -> bool:
    """The compiler does, and so does a CUDA graph."""
    return torch.compiler.is_compiling() or (x.is_cuda and torch.is_grad_enabled())


def one_by_one(
    experts: nn.ModuleList, rows: Tensor, counts: Tensor, context: Context, pads: bool
) -> Tensor:
    # An outline of a model, from which costs are counted, has no values to route by.
    shares = rows.tensor_split(len(experts)) if rows.is_meta else rows.split(counts.tolist())
    # oneDNN builds a kernel for each new shape, so the rows are rounded up to a few.
    pads = pads and rows.is_cpu and bool(torch.backends.mkldnn.enabled)
    size, outputs = tile_size(rows, experts) if pads else 1, []
    for ffn, own in zip(experts, shares, strict=True):
        if len(own) or torch.is_grad_enabled():  # DDP expects a gradient of every expert
            padded = F.pad(own, (0, 0, 0, -len(own) % size))
            outputs.append(ffn(padded[None], context).squeeze(0)[: len(own)])
    return torch.cat(outputs)


def tile_size(rows: Tensor, experts: nn.ModuleList) -> int:
    return -(-len(rows) // (TILES_PER_EXPERT * len(experts)))


def in_tiles(experts: nn.ModuleList, rows: Tensor, owners: Tensor, counts: Tensor) -> Tensor:
    """The same in shapes that do not depend on the routing, after MegaBlocks (arXiv:2211.15841).

    Each expert's rows are padded to whole tiles, and each tile is multiplied by its own weights.
    """
    size = tile_size(rows, experts)
    tiles = len(rows) // size + len(experts)  # enough for any routing
    padding = -counts % size
    places = torch.arange(len(rows), device=rows.device) + (padding.cumsum(0) - padding)[owners]
    starts = torch.arange(0, tiles * size, size, device=rows.device)
    tile_owners = (starts[:, None] >= (counts + padding).cumsum(0)[:-1]).sum(1)

    def layer(name: str, x: Tensor) -> Tensor:
        layers = [getattr(ffn, name) for ffn in experts]
        weights = torch.stack([each.weight for each in layers]).to(x.dtype)
        y = x @ weights.index_select(0, tile_owners).mT
        if layers[0].bias is None:
            return y
        return y + torch.stack([each.bias for each in layers]).to(y.dtype)[tile_owners, None]

    ffn = experts[0]
    assert isinstance(ffn, FFN)
    x = (
        rows.new_zeros(tiles * size, rows.shape[1])
        .index_copy(0, places, rows)
        .view(tiles, size, -1)
    )
    up = layer("up", x)
    hidden = ffn.activation(up) if ffn.gate is None else ffn.activation(layer("gate", x)) * up
    return layer("down", hidden).flatten(0, 1).index_select(0, places)
