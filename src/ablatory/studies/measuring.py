"""After training: the compared runs' weights are scored on the breakdown and on the `evals`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path

from ablatory.config.schema import RunConfig
from ablatory.config.study import Study
from ablatory.console import counted, progress_bar, say, warn
from ablatory.data.batches import held_out_spans
from ablatory.data.dataset import Dataset
from ablatory.errors import InputError
from ablatory.evaluation.breakdown import Breakdown, beyond_context, reads_beyond_context
from ablatory.evaluation.evals import Eval, Scoring
from ablatory.evaluation.scoring import Scorer
from ablatory.model.build import model_with_weights
from ablatory.runs.checkpoints import find_checkpoint, open_checkpoint
from ablatory.runs.measures import Measures, read_measures, write_measures
from ablatory.runtime.system import accelerate, autocast, inference, process_settings
from ablatory.studies.entries import Entry
from ablatory.studies.jobs import Executor, PlannedRun
from ablatory.training.feed import Feed


def read_evals(study: Study, entries: Sequence[Entry]) -> dict[str, Eval]:
    """Before anything trains, so that a fault in one costs no time."""
    evals, datasets = {}, {entry.dataset.fingerprint: entry for entry in entries}
    if study.config.evals and any(entry.config.train.scored_from for entry in entries):
        raise InputError("evals need models of whole texts, and train.scored_from is set.")
    for name, path in study.config.evals.items():
        try:
            evals[name] = Eval.read(path, clean=not entries[0].config.data.raw)
            for entry in datasets.values():
                _prepared(evals[name], entry.dataset, entry.config)
                if share := evals[name].share_found_in(entry.dataset):
                    warn(
                        f"About {share:.0%} of evals.{name} is also in the training text of "
                        f"{entry.data}, so its loss rewards memorising. Give it unseen text."
                    )
        except InputError as error:
            raise InputError(f"{error} (In evals.{name}.)") from None
    return evals


def _prepared(task: Eval, dataset: Dataset, config: RunConfig) -> Scoring:
    if dataset.tokenizer is None:
        raise InputError(f"{dataset.path} has no tokenizer with which to read other text.")
    model = config.model
    return task.prepared(
        dataset.tokenizer, model.vocab_size or 0, model.context, config.train.eval_tokens
    )


def measure(
    runs: Sequence[PlannedRun], evals: Mapping[str, Eval], executor: Executor, workers: int
) -> None:
    """Score what has not been. One process does it, with the threads of all `workers`."""
    by_digest = {each.digest: each for each in evals.values()}
    wanted = {"position", *by_digest}
    runs = [run for run in runs if not run.config.train.scored_from]  # their data is no text
    runs = [run for run in runs if wanted - read_measures(run.path).keys()]
    kept = [run for run in runs if find_checkpoint(run.path, "latest")]
    if len(kept) < len(runs):
        warn(f"{counted(len(runs) - len(kept), 'run')} cannot be scored: the weights are gone.")
    if kept:
        also = " and on the evals" * bool(evals)
        say(f"Scoring {counted(len(kept), 'run')} on the parts of the held-out text{also}.")
        executor.call(_measure_all, kept, by_digest, workers)


def _texts_key(run: PlannedRun) -> str:
    model, train = run.config.model, run.config.train
    scored = model.context, model.vocab_size, train.eval_tokens, train.held_out_part
    return repr((run.fingerprint, scored))


def _measure_all(runs: Sequence[PlannedRun], evals: Mapping[str, Eval], workers: int) -> None:
    with progress_bar() as bar:
        task = bar.add_task("Scoring", total=len(runs))
        for _, (*alike,) in groupby(sorted(runs, key=_texts_key), _texts_key):
            texts = _Texts(alike[0], evals)
            for run in alike:
                system = run.config.system.replace(compile=False, activation_checkpointing=False)
                if system.device == "cpu":
                    system = system.replace(threads=int(system.threads) * workers)
                with process_settings(system):
                    write_measures(
                        run.path, texts.score(run.path, run.config.replace(system=system))
                    )
                bar.advance(task)


class _Texts:
    """What runs with one dataset and context are scored on. It is made ready once for them all."""

    def __init__(self, run: PlannedRun, evals: Mapping[str, Eval]) -> None:
        self.dataset, self.config, self.evals = Dataset.open(run.dataset), run.config, evals
        self.held_out = Feed(self.dataset, run.config).held_out
        self.scorings: dict[str, Scoring] = {}

    @cached_property
    def breakdown(self) -> Breakdown:
        return Breakdown(self.held_out, self.dataset.train)

    def score(self, path: Path, config: RunConfig) -> Measures:
        measures, system = read_measures(path), config.system
        weights = open_checkpoint(path, "latest").tensors("model")
        model = model_with_weights(config.model, weights).eval()
        goes_beyond = "position" not in measures and reads_beyond_context(model)
        accelerate(model.to(system.device), system)
        scorer = Scorer(model, None)
        with inference(model, system):
            with autocast(system):  # as in the run, so that the parts add up to its loss
                if "position" not in measures:
                    measures |= self.breakdown.measure(scorer)
                if goes_beyond:
                    spans = held_out_spans(len(self.dataset.val), config.train.held_out_part)
                    measures["context"] = beyond_context(scorer, self.held_out, spans)
            for digest in sorted(self.evals.keys() - measures.keys()):
                if digest not in self.scorings:
                    self.scorings[digest] = _prepared(self.evals[digest], self.dataset, config)
                measures[digest] = self.scorings[digest](scorer)
        return measures
