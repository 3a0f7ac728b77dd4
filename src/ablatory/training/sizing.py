"""A size, length and regularisation that suit the corpus, for the keys that say `auto`."""

from collections.abc import Collection
from typing import Any, NamedTuple

from ablatory.config.loading import Settings
from ablatory.config.schema import RunConfig
from ablatory.data.dataset import Dataset


class Shape(NamedTuple):
    least_tokens: int
    layers: int
    width: int
    context: int
    batch: int


SIZED_KEYS = (
    "model.layers",
    "model.heads",
    "model.width",
    "model.context",
    "train.batch",
    "train.steps",
    "optim.lr",
    "optim.weight_decay",
)
LADDER = [
    Shape(0, layers=2, width=64, context=64, batch=16),
    Shape(100_000, layers=2, width=96, context=64, batch=32),
    Shape(500_000, layers=4, width=128, context=128, batch=32),
    Shape(4_000_000, layers=6, width=256, context=256, batch=32),
    Shape(40_000_000, layers=8, width=384, context=512, batch=64),
    Shape(400_000_000, layers=12, width=768, context=1024, batch=128),
]
BUDGET_WIDTHS = (64, 96, 128, 160, 192, 256, 320, 384, 512, 640, 768)
HEAD_WIDTH = 56
TOKENS_PER_PARAMETER = 20
MOST_PASSES = 5
FEWEST_STEPS = 20
CPU_FLOPS = 1e14  # some minutes on a laptop
FEWEST_CPU_TOKENS_PER_PARAMETER = 4
DECAY_TIMESCALES = 6  # per run: then weights forget in less than one of five passes


def _shapes_for(tokens: int) -> list[Shape]:
    """Finer steps than the ladder's, up to twice the width that the corpus would get."""
    own = max(rung for rung in LADDER if tokens >= rung.least_tokens)
    shapes = []
    for width in [width for width in BUDGET_WIDTHS if width <= 2 * own.width]:
        rung = max(rung for rung in LADDER if rung.width <= width)
        shapes.append(min(rung, own)._replace(layers=rung.layers, width=width))
    return shapes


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

    def settle(key: str, suited: Any) -> Any:
        if key in open_keys:
            settings[key] = suited
        return settings[key]

    def params(layers: int, width: int) -> int:
        return 16 * layers * width**2 + dataset.vocab_size * width

    def affordable_tokens(size: int) -> float:
        return (flops or (CPU_FLOPS if on_cpu else float("inf"))) / (6 * size)

    def suits(shape: Shape) -> bool:
        size = params(shape.layers, shape.width)
        affordable = affordable_tokens(size) >= FEWEST_CPU_TOKENS_PER_PARAMETER * size
        return tokens >= shape.least_tokens and affordable

    def takes_long_enough(shape: Shape) -> bool:
        size = params(shape.layers, shape.width)
        return 6 * size * min(MOST_PASSES * tokens, TOKENS_PER_PARAMETER * size) >= (flops or 0)

    shape = max(filter(suits, LADDER), default=LADDER[0])
    if flops is not None:
        shapes = _shapes_for(tokens)
        shape = next(filter(takes_long_enough, shapes), shapes[-1])
    layers, width = settle("model.layers", shape.layers), settle("model.width", shape.width)
    even = [heads for heads in range(1, width // 2 + 1) if width % (2 * heads) == 0]
    if kv_heads:  # each should serve several heads
        even = [heads for heads in even if heads % kv_heads == 0 and heads > kv_heads] or even
    settle("model.heads", min(even, key=lambda heads: abs(width / heads - HEAD_WIDTH), default=1))
    context = settle("model.context", max(2, min(shape.context, (len(dataset.val) or tokens) // 2)))
    per_step = settle("train.batch", shape.batch) * context

    size = params(layers, width)
    wanted = min(MOST_PASSES * tokens, TOKENS_PER_PARAMETER * size, affordable_tokens(size))
    steps = settle("train.steps", max(FEWEST_STEPS, int(wanted / per_step)))
    steps = steps or (given.train.epochs or 1) * tokens / per_step
    rate = settle("optim.lr", float(f"{4e-3 * min(1, (128 / width) ** 0.5):.2g}"))
    rate *= given.optim.muon_lr_scale if given.optim.name == "muon" else 1
    settle("optim.weight_decay", float(f"{min(1, DECAY_TIMESCALES / (rate * steps)):.2g}"))
    return {key: settings[key] for key in open_keys}
