"""The settings of a study in rows along one axis, size or length, with all else held fixed."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from ablatory.analysis.looks import Looks
from ablatory.analysis.results import Group, Variant

Axis = Literal["size", "length"]


@dataclass(frozen=True)
class Rung:
    group: Group
    baseline: Variant
    variants: list[Variant]


@dataclass(frozen=True)
class Ladder:
    axis: Axis
    rungs: list[Rung]  # from the smallest or shortest up

    @property
    def looks(self) -> Looks:
        return Looks({int(seeds): share for seeds, share in self.rungs[0].group.looks.items()})

    @property
    def also_longer(self) -> bool:
        """Whether the sizes train on different numbers of tokens, so that two things change."""
        return (
            self.axis == "size" and len({rung.baseline.tokens for rung in self.rungs} - {None}) > 1
        )

    def climbers(self) -> list[list[Variant]]:
        """Each variant's results along it, if it has two or more."""
        by_name = defaultdict(list)
        for rung in self.rungs:
            for variant in rung.variants:
                if variant.mean is not None:
                    by_name[variant.name].append(variant)
        return [own for own in by_name.values() if len(set(map(self.extent, own))) > 1]

    def extent(self, variant: Variant) -> int:
        return variant.params if self.axis == "size" else variant.tokens or variant.steps


def ladders(settings: list[tuple[Group, list[Variant]]], axis: Axis) -> list[Ladder]:
    """Sizes that have equal parameters and train for different lengths count as lengths."""
    rungs = [
        Rung(group, next(each for each in variants if each.verdict == "baseline"), variants)
        for group, variants in settings
    ]
    has_lengths = len({rung.group.length for rung in rungs}) > 1
    models = {(r.group.data, r.group.length, r.baseline.params) for r in rungs}
    trainings = {(r.group.data, r.group.length, r.baseline.params, r.baseline.steps) for r in rungs}
    rows: dict[Hashable, list[Rung]] = defaultdict(list)
    for rung in rungs:
        group, baseline = rung.group, rung.baseline
        held: Hashable = group.size if has_lengths else baseline.params
        if axis == "size":
            held = group.length, baseline.steps if len(trainings) > len(models) else None
        rows[group.data, group.metric, held].append(rung)
    extent = Ladder(axis, []).extent
    return [Ladder(axis, sorted(row, key=lambda r: extent(r.baseline))) for row in rows.values()]
