"""Verdicts counted over a study's datasets and sizes.

They are counted and not pooled into one test: the settings share their seeds, so they are not
independent.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import fmean

from ablatory.analysis.results import Comparison, Results


@dataclass(frozen=True)
class Tally:
    name: str
    comparisons: list[Comparison]
    gaps: list[float]
    """Empty if the settings are measured in different units."""
    among_best: int | None = None
    """Settings in which a variant has the lowest loss, or cannot be told from the one that has."""

    def count(self, verdict: str) -> int:
        return sum(comparison.verdict == verdict for comparison in self.comparisons)

    @property
    def standing(self) -> tuple[int, int, int]:
        """Lower is better."""
        return -(self.among_best or 0), -self.count("better"), self.count("worse")


def _tallies(results: Results, named: Iterable[tuple[str, Comparison]]) -> list[Tally]:
    by_name: dict[str, list[Comparison]] = {}
    for name, comparison in named:
        by_name.setdefault(name, []).append(comparison)
    one_unit = len({group.metric for group in results.groups}) == 1
    return [
        Tally(name, found, [each.delta for each in found if one_unit and each.delta is not None])
        for name, found in by_name.items()
    ]


def variant_tallies(results: Results) -> list[Tally]:
    """The baseline's rivals, best first. A small but steady win must not outrank a large one."""
    rivals = ((each.name, each) for each in results.variants if each.verdict != "baseline")
    leading = Counter(name for g in results.groups for name in (g.best, *g.tied_with_best))
    found = [replace(each, among_best=leading[each.name]) for each in _tallies(results, rivals)]
    return sorted(found, key=lambda each: (*each.standing, fmean(each.gaps or [0])))


def contrast_tallies(results: Results) -> list[Tally]:
    """The effects of a grid's factors."""
    effects = (effect for group in results.groups for effect in group.effects)
    contrasts = (contrast for effect in effects for contrast in effect.contrasts)
    return _tallies(results, ((contrast.label, contrast) for contrast in contrasts))
