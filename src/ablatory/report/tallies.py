"""Verdicts counted over a study's datasets and sizes.

They are counted and not pooled into one test: the settings share their seeds, so they are not
independent.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from ablatory.report.results import Comparison, Results


@dataclass(frozen=True)
class Tally:
    name: str
    comparisons: list[Comparison]
    gaps: list[float]
    """Empty if the settings are measured in different units."""

    def count(self, verdict: str) -> int:
        return sum(comparison.verdict == verdict for comparison in self.comparisons)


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
    """The baseline's rivals: most wins first, then fewest losses, then the lowest mean gap."""
    rivals = ((each.name, each) for each in results.variants if each.verdict != "baseline")
    return sorted(
        _tallies(results, rivals),
        key=lambda each: (-each.count("better"), each.count("worse"), fmean(each.gaps or [0])),
    )


def contrast_tallies(results: Results) -> list[Tally]:
    """The effects of a grid's factors."""
    effects = (effect for group in results.groups for effect in group.effects)
    contrasts = (contrast for effect in effects for contrast in effect.contrasts)
    return _tallies(results, ((contrast.label, contrast) for contrast in contrasts))
