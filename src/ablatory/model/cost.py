"""What a model costs: its parameters, its arithmetic and its memory."""

import io
from collections.abc import Callable
from contextlib import nullcontext, redirect_stderr, suppress
from functools import cached_property, lru_cache
from typing import TypeVar

import torch

from ablatory.config.identity import code_digests
from ablatory.config.schema import ModelConfig, RunConfig
from ablatory.model.build import build_model, model_outline, trying
from ablatory.model.interface import Model
from ablatory.model.measure import measure
from ablatory.model.roles import roles_of

BYTES_PER_PARAMETER = 16  # the weight, its gradient and two moments, in float32
OUTLINED_FROM = 20_000_000  # parameters, roughly

Finding = TypeVar("Finding")


def examine(
    config: ModelConfig, look: Callable[[Model], Finding], built_from: ModelConfig | None = None
) -> Finding:
    """Look at a model: a large one as an outline, unless a user's code needs real values."""
    block = (4 + 8 * config.experts) * config.width
    size = config.width * (config.layers * block + (config.vocab_size or 0))
    with torch.no_grad(), torch.random.fork_rng(devices=[]), redirect_stderr(io.StringIO()):
        torch.default_generator.manual_seed(0)
        if size > OUTLINED_FROM:
            with suppress(Exception):
                return look(model_outline(built_from or config))
        model = build_model(built_from or config, seed=0)
        with trying(config) if config.custom_parts else nullcontext():
            return look(model)


def _count(model: Model) -> tuple[int, int, int]:
    """All parameters, those in tables that are only looked up, and those of the output layer."""
    sizes = [(role, parameter.numel()) for parameter, role in roles_of(model).items()]
    tables, output = (sum(n for own, n in sizes if own == role) for role in ("embedding", "output"))
    return sum(n for _, n in sizes), tables, output


class Cost:
    """Plain blocks are alike and dense, so one outline tells all. Any other model is run."""

    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        if config.custom_parts:
            self.params, self._tables, output = examine(config, _count)
        elif config.ideas:
            self.params, self._tables, output = _count(model_outline(config))
        else:
            model = model_outline(config.replace(layers=1))
            self.params, self._tables, output = _count(model)
            self.params += (config.layers - 1) * sum(p.numel() for p in model.blocks.parameters())
        self.non_embedding_params = self.params - self._tables - output

    @cached_property
    def _work(self) -> tuple[int, int]:
        config = self._config
        if not config.is_plain:
            return examine(config, measure)
        attention = 12 * config.layers * config.context * config.width
        return self.params, 6 * (self.params - self._tables) + attention

    @property
    def active_params(self) -> int:
        """Those that a token is computed with, on average. Embedding tables count whole."""
        if self._config.loops > 1:  # in one loop, since each may choose other experts
            return cost_of(self._config.replace(loops=1)).active_params
        return self._work[0]

    @property
    def flops_per_token(self) -> int:
        """Forward and backward. Attention counts its whole square, as is the custom."""
        return self._work[1]


def cost_of(config: ModelConfig) -> Cost:
    return _cost(config, code_digests(config.custom_parts))


@lru_cache(maxsize=4096)
def _cost(config: ModelConfig, digests: tuple[str, ...]) -> Cost:
    return Cost(config)


def activation_bytes(config: RunConfig) -> int:
    """An estimate of what the backward pass keeps for one sequence."""
    model, system = config.model, config.system
    ffn = (2 if model.ffn == "plain" else 4) * model.hidden
    if model.experts > 1:
        ffn = model.active_experts * (ffn + 3 * model.width)
    mixers = 20 * (model.attention == "deltanet") + 4 * model.canon
    per_layer, layers = (14 + mixers) * model.width + ffn, model.layers * model.loops
    if system.attention == "explicit" or (system.device == "cpu" and model.dropout):
        per_layer += model.heads * model.context * (3 if model.dropout else 1)
    if system.activation_checkpointing:
        values = 2 * per_layer + 2 * layers * model.width
    else:
        values = (layers + 1) * per_layer
    if model.logit_cap or model.z_loss:  # all logits are then kept
        values += 6 * (model.vocab_size or 0)
    return values * model.context * (4 if system.dtype == "float32" else 2)


def training_bytes(config: RunConfig, sequences: int, shards: int = 1) -> int:
    """An estimate of the memory that training takes, with `sequences` in a forward pass."""
    state = cost_of(config.model).params * BYTES_PER_PARAMETER // shards
    if shards > 1 and config.train.batch > sequences * shards:
        state += 4 * cost_of(config.model).params  # whole gradients, kept between passes
    logits = 12 * min(sequences * config.model.context * (config.model.vocab_size or 0), 2**27)
    return state + logits + sequences * activation_bytes(config)
