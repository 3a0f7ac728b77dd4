"""The measures beside the verdict, as rows of words that any table can show."""

from collections.abc import Iterator
from typing import NamedTuple

from ablatory.analysis.results import Comparison, Results, Variant
from ablatory.analysis.wording import forecast_in_words, gap, interval, number, part_name, times

Rows = Iterator[dict[str, str]]
_TOGETHER = "The intervals are wide enough to hold all at once."


class Sheet(NamedTuple):
    title: str
    rows: Rows
    key: str


def _judgement(own: Comparison, name: str = "difference") -> dict[str, str]:
    cells = {name: gap(own.delta), "95% interval": interval(own.ci), "verdict": own.verdict}
    return dict.fromkeys(cells, "") if own.verdict == "baseline" or own.delta is None else cells


def _worth(variants: list[Variant]) -> Rows:
    for variant in variants:
        if worth := variant.worth:
            yield {
                "variant": variant.name,
                "tokens": times(worth.tokens, worth.ci),
                "seconds": times(worth.seconds, worth.seconds_ci),
                "note": worth.reason or "",
            }


def _breakdown(variants: list[Variant]) -> Rows:
    for variant in variants:
        for kind, rows in variant.breakdown.items() if variant.verdict != "baseline" else ():
            for row in rows:
                part = {"part": part_name(kind, row.label), "tokens": f"{row.tokens:,}"}
                yield {"variant": variant.name, **part, **_judgement(row)}


def _beyond(variants: list[Variant]) -> Rows:
    for variant in variants:
        if own := variant.beyond_context:
            rise = {"rise": gap(own.rise.delta), "its interval": interval(own.rise.ci)}
            yield {"variant": variant.name, "loss": number(own.mean), **rise, **_judgement(own)}


def _evals(variants: list[Variant]) -> Rows:
    for name in dict.fromkeys(name for variant in variants for name in variant.evals):
        found = [(each.name, each.evals[name]) for each in variants if name in each.evals]
        figures = [(who, own.metric.replace("_", " "), own) for who, own in found]
        for who, figure, own in [
            *figures,
            *((w, "accuracy", o.accuracy) for w, o in found if o.accuracy),
        ]:
            lead = {"eval": name, "figure": figure, "variant": who, "mean": number(own.mean)}
            yield lead | _judgement(own)


def evals_sheet(variants: list[Variant]) -> Sheet:
    key = "A task's loss is minus the log of the right answer's share of the likelihood."
    return Sheet("Further texts and tasks", _evals(variants), f"{key} {_TOGETHER}")


def measure_sheets(variants: list[Variant]) -> list[Sheet]:
    worth = (
        "What the baseline needs to reach each variant's loss: as a multiple of its own tokens, "
        "and of the variant's training time."
    )
    parts = (
        "The difference from the baseline on parts of the held-out text, in nats. A position is "
        "how many tokens the model has seen. Common, middling and rare tokens each make up a third "
        "of the training text. A recalled token completes a pair that came earlier in the window."
    )
    beyond = (
        "The loss on the second half of windows of twice the context. The rise is from the same "
        "model's loss on those tokens in the usual windows."
    )
    return [
        Sheet("What is each gap worth?", _worth(variants), f"{worth} {_TOGETHER}"),
        Sheet("Where in the text is the gap?", _breakdown(variants), f"{parts} {_TOGETHER}"),
        Sheet("Past the training context", _beyond(variants), beyond),
        evals_sheet(variants),
    ]


def trends_sheet(results: Results) -> Sheet:
    rows = (
        {
            "data": trend.data,
            "variant": trend.name,
            "from": f"{gap(trend.gaps[0])} at {trend.settings[0]}",
            "to": f"{gap(trend.gaps[-1])} at {trend.settings[-1]}",
            "its gap": trend.direction,
            "change": gap(trend.change.delta),
            "95% interval": interval(trend.change.ci),
            "forecast": forecast_in_words(trend.forecast) if trend.forecast else "",
        }
        for trend in results.trends
    )
    key = (
        "The change is along a line through all the settings. A gap holds if the change is shown "
        "to be under a fifth of it, or too small to matter."
    )
    return Sheet("Will each gap last?", rows, key)
