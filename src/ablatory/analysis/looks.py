"""Looking at the results more than once, without more than a 5% chance of error in all.

Every look is another chance of a false verdict, so the 5% is a budget. Each look spends a share of
it, which is fixed before the look's results are known (Lan and DeMets, 1983).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ablatory.config.study import MOST_SEEDS

STAGES = (3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200, 300, 450, 675, MOST_SEEDS)
HALF_SPENT_AT = 7  # seeds
PLANNED_SHARE = 0.8  # for a number of seeds that was chosen in advance; the rest lets it be raised
RAISED_SHARE = 0.5  # of what is left, each time that it is


def stages_up_to(seeds: int) -> list[int]:
    return [*(stage for stage in STAGES if stage < seeds), seeds]


def _unspent(seeds: int) -> float:
    return 1 / (1 + (seeds / HALF_SPENT_AT) ** 2)


@dataclass(frozen=True)
class Looks:
    shares: dict[int, float] = field(default_factory=dict)
    """By the number of seeds, in order. With none, there is one look, and it spends everything."""

    def share(self, seeds: int) -> float:
        """Between two looks, as in an unfinished study, the later one's."""
        later = (share for stage, share in self.shares.items() if stage >= seeds)
        return next(later, min(self.shares.values(), default=1.0))

    def up_to(self, seeds: int) -> "Looks":
        return Looks({stage: share for stage, share in self.shares.items() if stage <= seeds})

    def extended(self, seeds: int, staged: bool) -> "Looks":
        """These looks, and those that remain until `seeds`: one, or one after each stage."""
        shares = dict(self.shares)
        for stage in stages_up_to(seeds) if staged else [seeds]:
            last, left = max(shares, default=0), 1 - sum(shares.values())
            if stage > max(last, 1):
                at_once = RAISED_SHARE if shares else PLANNED_SHARE
                spent = 1 - _unspent(stage) / _unspent(last) if staged else at_once
                shares[stage] = left * spent
        return Looks(shares)

    def after(self, seeds: int) -> tuple[Sequence[int], "Looks"]:
        """The numbers of seeds at which a study could look next, and the looks that it then has."""
        if not self.shares:
            return range(seeds + 1, MOST_SEEDS + 1), self
        looks = self.extended(MOST_SEEDS, staged=True)
        return [stage for stage in looks.shares if stage > seeds], looks


ONE_LOOK = Looks()
