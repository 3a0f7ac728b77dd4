"""What `ablatory.study` returns: the content of `results.json`, which a notebook can show."""

from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from ablatory.analysis.results import Results
from ablatory.errors import AblatoryError
from ablatory.report.charts import Chart
from ablatory.report.exports import result_rows
from ablatory.runs.folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class StudyResult(dict[str, Any]):
    def __init__(
        self, results: Results, page: str, charts: dict[str, Chart], runs: list[dict[str, Any]]
    ) -> None:
        super().__init__(results.model_dump())
        self._results, self._page, self._charts, self._runs = results, page, charts, runs

    def frame(self) -> "DataFrame":
        """A row for each variant, dataset and size, as in `results.csv`."""
        return _frame(result_rows(self._results))

    def curves(self) -> "DataFrame":
        """A row for each logged step of each compared run, with its variant and seed."""
        return _frame(
            [
                {key: value for key, value in (run | row).items() if key != "folder"}
                for run in self._runs
                for row in RunFolder(Path(run["folder"])).metrics()
            ]
        )

    def figures(self) -> "dict[str, Figure]":
        """The charts of `figures/`, by name, as new matplotlib figures."""
        from ablatory.report.charts.drawing import draw

        return {name: draw(chart) for name, chart in self._charts.items()}

    def _repr_html_(self) -> str:
        # In a frame, the page's styles and the notebook's leave each other alone.
        frame = 'sandbox title="Study report" style="width: 100%; height: 720px; border: 0"'
        return f'<iframe {frame} srcdoc="{escape(self._page)}"></iframe>'

    def __reduce__(self) -> tuple[Any, ...]:
        """It is copied and stored as the plain dictionary that it stands for."""
        return dict, (dict(self),)


for _dumper in (yaml.Dumper, yaml.SafeDumper):
    _dumper.add_representer(StudyResult, _dumper.represent_dict)


def _frame(rows: list[dict[str, Any]]) -> "DataFrame":
    try:
        import pandas
    except ImportError:
        raise AblatoryError("Data frames need pandas: pip install pandas") from None
    return pandas.DataFrame(rows)
