"""Equal sizes: the FFN's hidden size, or the width, that gives a model the baseline's count."""

from bisect import bisect_left
from collections.abc import Callable, Collection

from ablatory.config.schema import ModelConfig
from ablatory.config.study import StudyConfig
from ablatory.errors import InputError
from ablatory.model.cost import cost_of

TOLERANCE = 0.01
WIDTH_TOLERANCE = 0.05  # for a model without an FFN to trim, since widths go in coarse steps
ALIGNMENT = 8  # odd sizes multiply slowly, which would distort the speeds
WIDEST_FFN = 32  # times the width
WIDTH_RANGE = 4  # times narrower or wider
COUNTS = {
    "params": ("params", "parameters"),
    "active": ("active_params", "active parameters"),
    "non_embedding": ("non_embedding_params", "non-embedding parameters"),
}


def matched_sizes(
    model: ModelConfig, baseline: ModelConfig, study: StudyConfig, own_keys: Collection[str]
) -> dict[str, int]:
    """The settings that bring `model` to the size of `baseline`."""
    field, noun = COUNTS[study.match]
    by_width, keeps_hidden = study.match_by == "width", "model.ffn_hidden" in own_keys

    def count(config: ModelConfig) -> int:
        return int(getattr(cost_of(config), field))

    def error(config: ModelConfig) -> float:
        return abs(count(config) / count(baseline) - 1)

    # The same size keeps the same initial values as the baseline, which tightens the pairing.
    if error(model) <= TOLERANCE / 2 or (keeps_hidden and not by_width):
        return {}
    if by_width:
        model = _nearest_width(model, count, count(baseline), keeps_hidden)
    if trims := not keeps_hidden and _ffn_size(model, count) > 0:
        model = _nearest_hidden(model, count, count(baseline))
    if error(model) > (WIDTH_TOLERANCE if by_width and not trims else TOLERANCE):
        fault = f"the closest is {count(model):,}"
    elif trims and _is_wrecked(model, baseline, count):
        fault = f"but for an FFN of hidden size {model.hidden} at width {model.width}"
    else:
        return {"model.width": model.width, "model.ffn_hidden": model.hidden}
    remedy = "" if by_width else "Set match_by=width to change the width instead, or "
    raise InputError(
        f"No {'width' if by_width else 'FFN size'} gives the baseline's {count(baseline):,} {noun} "
        f"({fault}). {remedy}{'set' if remedy else 'Set'} match=none to compare them as they are."
    )


Count = Callable[[ModelConfig], int]


def _ffn_size(model: ModelConfig, count: Count) -> int:
    """What doubling the hidden size would add, which is about what the FFNs have now."""
    return count(model.replace(ffn_hidden=2 * model.hidden)) - count(model)


def _is_wrecked(model: ModelConfig, baseline: ModelConfig, count: Count) -> bool:
    """Its FFNs are under an eighth of the usual size, and far thinner than the baseline's too."""

    def thickness(config: ModelConfig) -> float:
        return _ffn_size(config, count) / config.layers / config.width**2

    return thickness(model) < min(1, (thickness(baseline) or 8) / 4)


def _nearest_hidden(model: ModelConfig, count: Count, target: int) -> ModelConfig:
    def sized(hidden: int) -> ModelConfig:
        return model.replace(ffn_hidden=max(1, hidden))

    def error(hidden: int) -> float:
        return abs(count(sized(hidden)) / target - 1)

    sizes = range(1, WIDEST_FFN * model.width)
    above = 1 + bisect_left(sizes, target, key=lambda hidden: count(sized(hidden)))
    aligned = max(1, round(above / ALIGNMENT)) * ALIGNMENT
    return sized(aligned if error(aligned) <= TOLERANCE / 2 else min(above, above - 1, key=error))


def _nearest_width(
    model: ModelConfig, count: Count, target: int, keeps_hidden: bool
) -> ModelConfig:
    def sized(width: int) -> ModelConfig:
        hidden = model.hidden if keeps_hidden else max(1, model.hidden * width // model.width)
        return model.replace(width=width, ffn_hidden=hidden)

    step = model.heads * (1 + (model.positions == "rope"))
    widths = range(
        -(-model.width // WIDTH_RANGE // step) * step, WIDTH_RANGE * model.width + 1, step
    )
    above = bisect_left(widths, target, key=lambda width: count(sized(width)))
    return min(
        map(sized, widths[max(0, above - 1) : above + 1]), key=lambda m: abs(count(m) - target)
    )
