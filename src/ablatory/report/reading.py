"""A study's folder, read as its report may show it."""

import re
from dataclasses import replace
from pathlib import Path

from ablatory.analysis.results import Results
from ablatory.runs.records import Run, Sample
from ablatory.runs.study_records import Outcome, Study, read_outcome, read_study


def shareable(run: Run, private: bool) -> Run:
    """A stored prompt may be held-out text. A private report also names no document."""
    if not private:
        return run.model_copy(
            update={"sample": run.sample and Sample(prompt="", text=run.sample.text)}
        )
    documents = {f"document {n}": each for n, each in enumerate(run.val_documents.values(), 1)}
    data = run.data.model_copy(update={"name": "text"})
    return run.model_copy(
        update={"sample": None, "val_documents": documents, "data": data, "command": ""}
    )


def _without_data_names(study: Study) -> Study:
    """A dataset is named after its file or folder, and the command names that too."""
    datasets = dict.fromkeys(entry.data for entry in study.entries)
    names = {data: f"text {number}" for number, data in enumerate(datasets, 1)}
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    named = re.compile(rf"(?<!\w)(?:{longest_first})(?!\w)")
    entries = [entry.model_copy(update={"data": names[entry.data]}) for entry in study.entries]
    notes = [named.sub(lambda match: names[match[0]], note) for note in study.notes]
    return study.model_copy(update={"entries": entries, "notes": notes, "command": ""})


def read_all(folder: Path, private: bool = False) -> tuple[Study, list[list[Outcome]], Results]:
    """The study, what has become of its runs in each group, and its results."""
    from ablatory.analysis.study import analyse  # scipy, which a run's report can spare

    def shown(outcome: Outcome) -> Outcome:
        scored = {seed: shareable(run, private) for seed, run in outcome.scored.items()}
        return replace(outcome, scored=scored)

    study = _without_data_names(read_study(folder)) if private else read_study(folder)
    outcomes = [
        [shown(read_outcome(folder, entry, study.seeds)) for entry in group]
        for group in study.groups()
    ]
    return study, outcomes, analyse(study, outcomes)


def read_results(folder: Path) -> Results:
    """A study's results so far. Nothing is written or drawn."""
    return read_all(folder)[2]
