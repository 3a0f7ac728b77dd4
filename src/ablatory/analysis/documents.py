"""Whether a gap holds across the held-out documents, or comes from a few of them."""

from statistics import fmean, median

from ablatory.analysis.results import DocumentGap, DocumentGaps, Metric
from ablatory.analysis.scores import document_score
from ablatory.analysis.statistics import ROUNDING
from ablatory.privacy import without_folders
from ablatory.runs.records import DocumentLoss, Run
from ablatory.runs.study_records import Outcome


def _layout(run: Run) -> tuple[object, ...]:
    """Runs that agree in this scored the same documents, in the same order."""
    return run.data.fingerprint, *(each.tokens for each in run.val_documents.values())


def document_gaps(outcome: Outcome, baseline: Outcome, metric: Metric) -> DocumentGaps | None:
    """Counts only, with no test: one model scores all documents, so they are not independent."""
    # A renamed file leaves the text, and so the runs, as they were. The last seed's name counts.
    runs = sorted([*baseline.scored.items(), *outcome.scored.items()], key=lambda item: item[0])
    names = {_layout(run): list(run.val_documents) for _, run in runs}

    def documents(run: Run) -> dict[str, DocumentLoss]:
        return dict(zip(names[_layout(run)], run.val_documents.values(), strict=True))

    differences: dict[str, list[float]] = {}
    for seed in outcome.scored.keys() & baseline.scored.keys():
        ours, theirs = documents(outcome.scored[seed]), documents(baseline.scored[seed])
        for source in ours.keys() & theirs.keys():
            loss = document_score(ours[source], metric)
            reference = document_score(theirs[source], metric)
            if loss is not None and reference is not None:
                differences.setdefault(source, []).append(loss - reference)
    if len(differences) < 2:
        return None
    gaps = sorted((fmean(values), source) for source, values in differences.items())
    best, worst = (
        DocumentGap(source=without_folders(source), delta=delta)
        for delta, source in (gaps[0], gaps[-1])
    )
    return DocumentGaps(
        count=len(gaps),
        lower=sum(delta < -ROUNDING for delta, _ in gaps),
        higher=sum(delta > ROUNDING for delta, _ in gaps),
        median=median(delta for delta, _ in gaps),
        best=best,
        worst=worst,
    )
