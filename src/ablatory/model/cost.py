"""What a model costs, worked out from its shapes before anything is allocated."""

from dataclasses import dataclass

from torch import nn

from ablatory.config.schema import ModelConfig, RunConfig
from ablatory.model.build import model_outline

BYTES_PER_PARAMETER = 16  # the weight, its gradient and two moments, in float32


@dataclass(frozen=True)
class Cost:
    params: int
    flops_per_token: int  # forward and backward


def cost_of(config: ModelConfig) -> Cost:
    # Blocks are alike, so one stands for all.
    model = model_outline(config.replace(layers=1))
    block = sum(parameter.numel() for parameter in model.blocks.parameters())
    params = sum(parameter.numel() for parameter in model.parameters())
    tables = sum(m.weight.numel() for m in model.children() if isinstance(m, nn.Embedding))
    params += (config.layers - 1) * block
    multiplied = params - tables + config.tie_embeddings * model.head.weight.numel()
    attention = 12 * config.layers * config.context * config.width
    return Cost(params, 6 * multiplied + attention)


def activation_bytes(config: RunConfig) -> int:
    """An estimate of what the backward pass keeps for one sequence."""
    model, system = config.model, config.system
    per_layer = 14 * model.width + (2 if model.ffn == "plain" else 4) * model.hidden
    if system.attention == "explicit" or (system.device == "cpu" and model.dropout):
        per_layer += model.heads * model.context * (3 if model.dropout else 1)
    if system.activation_checkpointing:
        values = 2 * per_layer + 2 * model.layers * model.width
    else:
        values = (model.layers + 1) * per_layer
    return values * model.context * (4 if system.dtype == "float32" else 2)


def training_bytes(config: RunConfig, sequences: int, shards: int = 1) -> int:
    """An estimate of the memory that training takes, with `sequences` in a forward pass."""
    state = cost_of(config.model).params * BYTES_PER_PARAMETER // shards
    if shards > 1 and config.train.batch > sequences * shards:
        state += 4 * cost_of(config.model).params  # whole gradients, kept between passes
    logits = 12 * min(sequences * config.model.context * (config.model.vocab_size or 0), 2**27)
    return state + logits + sequences * activation_bytes(config)
