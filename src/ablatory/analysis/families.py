"""Figures that are shown side by side, each with an interval wide enough for all of them."""

from collections.abc import Sequence

from ablatory.analysis.looks import Looks
from ablatory.analysis.results import Comparison
from ablatory.analysis.statistics import BySeed, compare
from ablatory.config.study import MOST_SEEDS


def compare_together(
    differences: Sequence[BySeed], margins: Sequence[float], looks: Looks
) -> list[Comparison]:
    """All the intervals hold at once in 95 of 100 studies: each gets an equal part of the 5%."""
    shares, shown = looks.shares or {MOST_SEEDS: 1.0}, max(1, len(differences))
    each = Looks({seeds: share / shown for seeds, share in shares.items()})
    found = [
        compare([by_seed], margin, looks=each)[0]
        for by_seed, margin in zip(differences, margins, strict=True)
    ]
    for comparison in found:
        if comparison.verdict == "unclear" and comparison.ci:
            # A study adds seeds for its main verdicts, so it has no count to advise for these.
            comparison.seeds_needed = comparison.reason = None
    return found
