"""A size, a length and an optimizer's settings that suit the corpus, for keys that say `auto`."""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ablatory.config.loading import Settings
from ablatory.config.schema import RunConfig
from ablatory.data.dataset import Dataset


class Shape(NamedTuple):
    least_tokens: int
    layers: int
    width: int
    context: int

    @property
    def block_params(self) -> int:
        return int((4 + 3 * GATED_FFN) * self.layers * self.width**2)

    def params(self, dataset: Dataset) -> int:
        """Those that a token is multiplied by."""
        return self.block_params + dataset.vocab_size * self.width

    def tokens_worth_training(self, dataset: Dataset) -> int:
        return min(MOST_PASSES * len(dataset.train), TOKENS_PER_PARAMETER * self.block_params)


SIZED_KEYS = (
    *(f"model.{key}" for key in ("layers", "heads", "width", "context", "ffn_hidden", "bigrams")),
    *("train.batch", "train.steps", "optim.lr", "optim.betas", "optim.muon_momentum"),
    *("optim.weight_decay", "optim.embedding_weight_decay"),
)
LADDER = [
    Shape(0, layers=2, width=64, context=64),
    Shape(200_000, layers=2, width=96, context=64),
    Shape(600_000, layers=3, width=128, context=128),
    Shape(4_000_000, layers=6, width=256, context=256),
    Shape(40_000_000, layers=8, width=384, context=512),
    Shape(400_000_000, layers=12, width=768, context=1024),
]
BUDGET_WIDTHS = (64, 96, 128, 160, 192, 256, 320, 384, 512, 640, 768)
GATED_FFN = 2.5  # times the width
TOKENS_PER_PARAMETER = 20  # of the blocks
MOST_PASSES = 4
FEWEST_STEPS = 20
CPU_FLOPS = 1e14  # some minutes on a laptop
FEWEST_CPU_TOKENS_PER_PARAMETER = 4
BIGRAM_VALUES_PER_TOKEN = 2048  # of a step, which updates the whole table
DECAY_TIMESCALES = 3  # in a run: the steps, times the share of a weight that each one takes away
TABLE_TIMESCALES = 2.2  # the same for the embeddings, in each pass of a run that makes many

Settle = Callable[[str, Any], Any]


def suited_to(
    dataset: Dataset,
    given: RunConfig,
    open_keys: Collection[str],
    on_cpu: bool,
    kv_heads: int = 0,
    flops: float | None = None,
) -> Settings:
    """Values for `open_keys`. Each follows from those before it, whether chosen or `given`."""
    tokens, settings = len(dataset.train), given.settings()
    affordable = flops or (CPU_FLOPS if on_cpu else math.inf)

    def settle(key: str, suited: Any) -> Any:
        if key in open_keys:
            settings[key] = suited
        return settings[key]

    shape = _shape(dataset, affordable, fills=flops is not None)
    layers, width = settle("model.layers", shape.layers), settle("model.width", shape.width)
    settle("model.heads", _heads(width, kv_heads))
    multiple = GATED_FFN if given.model.ffn == "gated" else 4
    settle("model.ffn_hidden", math.ceil(multiple * width / 16) * 16)
    context = settle("model.context", max(2, min(shape.context, (len(dataset.val) or tokens) // 2)))

    shape = shape._replace(layers=layers, width=width)
    wanted = min(shape.tokens_worth_training(dataset), affordable / (6 * shape.params(dataset)))
    # Larger steps are quicker per token, and smaller ones get more out of scarce text.
    suited = (4 if wanted < 2 * tokens else 2) * math.sqrt(wanted)
    per_step = context * settle("train.batch", _power_of_two(suited / context))
    rows = min(BIGRAM_VALUES_PER_TOKEN * per_step / width, tokens / 4, 4 * dataset.vocab_size**2)
    settle("model.bigrams", _power_of_two(rows))
    steps = settle("train.steps", max(FEWEST_STEPS, int(wanted / per_step)))
    steps = steps or (given.train.epochs or 1) * tokens / per_step
    _settle_optimizer(settle, given, width, steps, steps * per_step / tokens)
    return {key: settings[key] for key in open_keys}


def _settle_optimizer(
    settle: Settle, given: RunConfig, width: int, steps: float, passes: float
) -> None:
    """A short run must move quickly, and forget its first gradients soon."""
    haste = min(2.0, max(1.0, 1000 / steps) ** 0.3)
    rate = settle("optim.lr", _rounded(5e-3 * haste * (128 / max(width, 80)) ** 0.5))
    settle("optim.muon_momentum", _rounded(min(0.95, max(0.8, 1 - 30 / steps))))
    settle("optim.betas", [_rounded(min(0.8, max(0.6, 1 - 80 / steps))), 0.99])
    muon = given.optim.muon_lr_scale if given.optim.name == "muon" else 1
    decay = settle("optim.weight_decay", _rounded(min(1, DECAY_TIMESCALES / (rate * muon * steps))))
    # It is mostly the embeddings that learn the text by heart, from the second pass on.
    forgetting = TABLE_TIMESCALES * min(1, max(0, passes - 1) / 1.5) * passes / steps
    stronger = _rounded(min(forgetting, 0.05) / rate)
    settle("optim.embedding_weight_decay", stronger if stronger > decay > 0 else None)


def _shape(dataset: Dataset, flops: float, fills: bool) -> Shape:
    """The corpus's own rung or, to fill the `flops`, the narrowest shape that needs them all."""
    rungs = [rung for rung in LADDER if len(dataset.train) >= rung.least_tokens]
    if not fills:
        largest = math.sqrt(flops / (6 * FEWEST_CPU_TOKENS_PER_PARAMETER))
        return max((rung for rung in rungs if rung.params(dataset) <= largest), default=LADDER[0])
    for width in [width for width in BUDGET_WIDTHS if width <= 2 * rungs[-1].width]:
        rung = max(rung for rung in LADDER if rung.width <= width)
        shape = min(rung, rungs[-1])._replace(layers=rung.layers, width=width)
        if 6 * shape.params(dataset) * shape.tokens_worth_training(dataset) >= flops:
            break
    return shape


def _heads(width: int, kv_heads: int) -> int:
    even = [heads for heads in range(1, width // 2 + 1) if width % (2 * heads) == 0]
    if kv_heads:  # each should serve several heads
        even = [heads for heads in even if heads % kv_heads == 0 and heads > kv_heads] or even
    head_width = min(64, max(32, width / 4))
    return min(even, key=lambda heads: abs(width / heads - head_width), default=1)


def _power_of_two(value: float) -> int:
    return 1 << round(math.log2(max(1, value)))


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
