"""The scale on which a key is tuned: equal steps multiply it by equal factors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ablatory.config.schema import SECTIONS

Kind = Literal["rate", "size", "whole", "share"]

OCTAVES_PER_STEP = {"rate": 0.4, "size": 1.0, "whole": 1.0, "share": 1.0}
STEPS_TO_ZERO = 4  # below the smallest starting value, if 0 is one too


@dataclass(frozen=True)
class Axis:
    key: str
    starts: Sequence[float]
    kind: Kind = "rate"
    """A `share` stays below 1, so its steps multiply the odds: 0.8, 0.89, 0.94, 0.97."""

    def position(self, value: float) -> float:
        if not value:
            return self.zero
        odds = value / (1 - value) if self.kind == "share" else value
        return math.log2(odds) / OCTAVES_PER_STEP[self.kind]

    def value(self, position: float) -> float:
        if position <= self.zero + 1:
            return 0
        odds = 2 ** (position * OCTAVES_PER_STEP[self.kind])
        if self.kind == "whole":
            return max(1, round(odds))
        if self.kind == "share" and odds > 1:
            return round(1 - float(f"{1 / (1 + odds):.3g}"), 12)
        return float(f"{odds / (1 + odds) if self.kind == 'share' else odds:.3g}")

    def starts_around(self, value: float | None) -> list[float]:
        """Where to start the next time, now that `value` is known to be good."""
        if not value:
            return list(self.starts)
        return [value / 2, value, value * 2] if self.kind == "rate" else [value]

    @property
    def zero(self) -> float:
        """Where 0 lies, which no number of halvings would reach."""
        if all(self.starts):
            return -math.inf
        return self.position(min(filter(None, self.starts))) - STEPS_TO_ZERO


def axis_for(key: str, starts: Sequence[float]) -> Axis:
    section, _, name = key.partition(".")
    field = SECTIONS[section].model_fields.get(name)
    kind: Kind = "size"
    if name.endswith(("lr", "lr_scale")):
        kind = "rate"
    elif field is None:  # an option of the user's, which is whole if it was typed so
        kind = "whole" if all(isinstance(value, int) for value in starts) else "size"
    elif name.endswith(("_steps", "_batch")):
        kind = "whole"
    elif any(getattr(limit, "lt", None) == 1 for limit in field.metadata):
        kind = "share"
    return Axis(key, tuple(starts), kind)
