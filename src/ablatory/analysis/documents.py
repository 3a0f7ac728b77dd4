"""Whether a gap holds across the held-out documents, or comes from a few of them."""

from statistics import fmean, median

from ablatory.analysis.results import DocumentGap, DocumentGaps, Metric
from ablatory.analysis.scores import document_score
from ablatory.analysis.statistics import ROUNDING
from ablatory.privacy import without_folders
from ablatory.runs.study_records import Outcome


def document_gaps(outcome: Outcome, baseline: Outcome, metric: Metric) -> DocumentGaps | None:
    """Counts only, with no test: one model scores all documents, so they are not independent."""
    differences: dict[str, list[float]] = {}
    for seed, run in outcome.scored.items():
        theirs = baseline.scored[seed].val_documents if seed in baseline.scored else {}
        for source in run.val_documents.keys() & theirs.keys():
            loss = document_score(run.val_documents[source], metric)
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
