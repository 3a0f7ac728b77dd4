"""`measures.json`: what a study scored with a run's final weights, kept so that it is done once."""

from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ablatory.files import checked, read_json, write_json
from ablatory.runs.records import BLOCKS, Number, Record, Whole

MEASURES_FORMAT_VERSION = 1
_PER_BLOCK = Field(min_length=BLOCKS, max_length=BLOCKS)


class Totals(Record):
    """A mean, as a sum and a count for each block of the text or of the task."""

    sums: Annotated[list[Number], _PER_BLOCK]
    counts: Annotated[list[Whole], _PER_BLOCK]

    @classmethod
    def of(cls, values: NDArray[Any], blocks: NDArray[Any], counts: Any = None) -> Self | None:
        """None if there is no value, or one that is not finite."""
        sums, counts = np.bincount(blocks, values, BLOCKS), np.bincount(blocks, counts, BLOCKS)
        if not counts.any() or not np.isfinite(sums).all():
            return None
        return cls(sums=sums.astype(float).clip(0).tolist(), counts=counts.astype(int).tolist())

    def score(self) -> NDArray[Any]:
        """The mean, followed by each block's (NaN where it is empty)."""
        counts = np.array([sum(self.counts), *self.counts], dtype=float)
        means: NDArray[Any] = np.array([sum(self.sums), *self.sums]) / np.where(
            counts, counts, np.nan
        )
        return means


Parts = dict[str, Totals]
Measures = dict[str, Parts]
"""By a kind of breakdown or an eval's digest, and then by label."""


def parts(found: dict[str, Totals | None]) -> Parts:
    return {label: totals for label, totals in found.items() if totals}


class _File(Record):
    measures: Measures


def read_measures(run: Path) -> Measures:
    path = run / "measures.json"
    if not path.exists():
        return {}
    return checked(_File, read_json(path, MEASURES_FORMAT_VERSION), path).measures


def write_measures(run: Path, measures: Measures) -> None:
    content = {"format_version": MEASURES_FORMAT_VERSION, **_File(measures=measures).model_dump()}
    write_json(run / "measures.json", content)
