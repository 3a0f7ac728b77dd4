"""Equal parameter counts, through the FFN's hidden size."""

from bisect import bisect_left

from ablatory.config.schema import ModelConfig
from ablatory.errors import InputError
from ablatory.model.cost import cost_of

TOLERANCE = 0.01
ALIGNMENT = 8  # odd sizes multiply slowly, which would distort the speeds
WIDEST = 64  # times the width


def matched_hidden(name: str, config: ModelConfig, target: int) -> int:
    def params(hidden: int) -> int:
        return cost_of(config.replace(ffn_hidden=hidden)).params

    def error(hidden: int) -> float:
        return abs(params(hidden) / target - 1)

    # The same size keeps the same initial values as the baseline, which tightens the pairing.
    if error(config.hidden) <= TOLERANCE / 2:
        return config.hidden
    above = 1 + bisect_left(range(1, WIDEST * config.width), target, key=params)
    aligned = max(1, round(above / ALIGNMENT)) * ALIGNMENT
    best = aligned if error(aligned) <= TOLERANCE / 2 else min(above, max(1, above - 1), key=error)
    if error(best) > TOLERANCE:
        raise InputError(
            f"No FFN size brings {name} within 1% of the baseline's {target:,} parameters (the "
            f"closest is {params(best):,}). Set match=none to compare them as they are."
        )
    return best
