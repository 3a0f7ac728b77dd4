"""`ablatory.evaluate`: a stored model's loss on a dataset or on documents, or its marks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ablatory.console import counted, printable, progress_bar
from ablatory.corpus.discover import Paths
from ablatory.corpus.documents import TextField, read_documents
from ablatory.data.batches import Tokens
from ablatory.data.dataset import Dataset
from ablatory.data.tokenizer import Tokenizer
from ablatory.errors import InputError
from ablatory.evaluation import tasks
from ablatory.evaluation.scoring import Score, Scorer
from ablatory.files import user_path
from ablatory.interop.sources import open_model
from ablatory.interop.stored import StoredModel
from ablatory.model.kernels.lean import lean
from ablatory.runs.checkpoints import Which
from ablatory.runtime.options import NOT_A_NUMBER, require_count, require_placement
from ablatory.runtime.tuning import scoring_kernels

Scores = dict[str, Score]
Scoring = Callable[..., tuple[Score, list[Score]]]


def evaluate(
    model: str | Path,
    data: Dataset | Paths,
    *,
    task: str | None = None,
    records: bool = False,
    stride: int | None = None,
    split: str = "val",
    retokenize: bool = False,
    clean: bool = False,
    checkpoint: Which = "best",
    device: str = "auto",
    dtype: str = "float32",
    tokenizer: str | Path | None = None,
    trust_code: bool = False,
    password: str | None = None,
    encoding: str | None = None,
    text_field: TextField = None,
) -> dict[str, Any]:
    """Loss, perplexity and bits per byte, in total and for each document.

    `data` is a dataset, of which one split is scored, or documents, whose text is scored as it is
    unless `clean` is set. `retokenize` lets a model score the text of a dataset that has another
    tokenizer. A `task` is `text`, `pairs` or `choices`, and by default the records' fields tell
    which. `records` adds the score of each record.
    """
    if task not in (None, "text", *tasks.FIELDS):
        raise InputError(f"--task is text, pairs or choices, not {task}.")
    require_placement(device, dtype)
    data = data.path if isinstance(data, Dataset) else data
    paths = [data] if isinstance(data, str | Path) else list(data)
    dataset = _dataset_among(paths, split)
    kind = next((each for each in tasks.FIELDS if each == task), None)
    if dataset and (kind or records):
        raise InputError("--task and --records are for files of records, and this is a dataset.")
    if not (task or dataset or text_field):
        kind = tasks.kind_of(paths, encoding)
    if kind and (stride or clean or text_field):
        raise InputError(f"--stride, --clean and --text-field are for text, and not for {kind}.")
    items = tasks.read_items(paths, kind, encoding) if kind else []
    stored = open_model(model, checkpoint, trust_code, tokenizer)
    if items:
        marked = _mark(Scorer(lean(stored.build_on(device, dtype)), None), stored, items, records)
        return {"model": stored.name, "task": kind, **marked}
    each_text: list[dict[str, Any]] | None = [] if records else None
    if dataset and not retokenize:
        stored = _with_tokenizer_of(dataset, stored)
    else:
        stored.require_tokenizer()
    stride = stored.config.context if stride is None else stride
    require_count("--stride", stride, most=stored.config.context)
    built = stored.build_on(device, dtype)
    scorer = partial(Scorer(lean(built), stored.tokenizer).score, stride=stride)
    with scoring_kernels(built):
        if dataset:
            target = stored.tokenizer if retokenize else None
            total, documents = _score_split(scorer, dataset, split, target)
        else:
            texts = read_documents(
                paths, clean=clean, password=password, encoding=encoding, text_field=text_field
            )
            total, documents = _score_texts(scorer, stored.require_tokenizer(), texts, each_text)
    if not total.tokens:
        raise InputError("There is nothing to score: a text needs two tokens or more.")
    return total.as_dict() | {
        "model": stored.name,
        "split": split if dataset else None,
        "context": stored.config.context,
        "stride": stride,
        "documents": [{"source": name, **score.as_dict()} for name, score in documents.items()],
        **({"records": each_text} if records else {}),
    }


def _mark(
    scorer: Scorer, stored: StoredModel, items: list[tasks.Item], records: bool
) -> dict[str, Any]:
    exam = tasks.Exam(items, stored.require_tokenizer(), stored.eot_id)
    with _progress() as track:
        marks = exam.mark(scorer, track(counted(len(items), "item"), exam.tokens))
    if not np.isfinite(marks.loss).all():
        raise InputError(NOT_A_NUMBER)
    by_source: dict[str, list[int]] = defaultdict(list)
    for index, item in enumerate(items):
        by_source[item.source].append(index)

    def summary(own: list[int]) -> dict[str, Any]:
        accuracy, loss = (float(values[own].mean()) for values in (marks.correct, marks.loss))
        return {"accuracy": accuracy, "items": len(own), "loss": loss}

    result = summary(list(range(len(items))))
    result["documents"] = [{"source": name, **summary(own)} for name, own in by_source.items()]
    if records:
        result["records"] = [
            {
                "source": name,
                "record": number,
                "correct": float(marks.correct[index]),
                "loss": float(marks.loss[index]),
                "answer": items[index].answer,
                "log_likelihoods": marks.log_likelihoods[index].tolist(),
            }
            for name, own in by_source.items()
            for number, index in enumerate(own, 1)
        ]
    return result


def _dataset_among(paths: list[str | Path], split: str) -> Dataset | None:
    if split not in ("val", "train"):
        raise InputError(f"--split is val or train, not {split}.")
    folders = [user_path(path) for path in paths]
    if not any(map(Dataset.is_dataset, folders)):
        return None
    if len(folders) > 1:
        raise InputError("A dataset is scored alone. Give one dataset, or only documents.")
    dataset = Dataset.open(folders[0])
    if split == "val" and not len(dataset.val):
        raise InputError(f"{dataset.path} has no held-out text. Give --split train, or documents.")
    return dataset


def _with_tokenizer_of(dataset: Dataset, stored: StoredModel) -> StoredModel:
    """Refuse ids that mean something else to the model. Lend it a tokenizer if it has none."""
    ours, theirs, rows = stored.tokenizer, dataset.tokenizer, stored.config.vocab_size
    if ours and theirs and ours.fingerprint == theirs.fingerprint:
        return stored
    if not (ours and theirs) and dataset.vocab_size == rows:
        return replace(stored, tokenizer=ours or theirs)

    def described(tokenizer: Tokenizer | None, size: int | None) -> str:
        kind = f"{tokenizer.kind}, fingerprint {tokenizer.fingerprint}" if tokenizer else "unknown"
        return f"{kind}, {size:,} ids"

    raise InputError(
        f"{dataset.path} was made with another tokenizer ({described(theirs, dataset.vocab_size)}) "
        f"than {stored.name} ({described(ours, rows)}), so its ids mean nothing to the model. "
        "Add --retokenize to score its text with the model's tokenizer, and compare bits per byte."
    )


def _score_split(
    scorer: Scoring, dataset: Dataset, split: str, target: Tokenizer | None
) -> tuple[Score, Scores]:
    """The split is one sequence, as in training, so the total is the run's own held-out loss."""
    tokens: Tokens = getattr(dataset, split)
    documents = dataset.val_documents if split == "val" else []
    spans = [(start, end) for _, start, end in documents]
    if target:
        if dataset.tokenizer is None:
            raise InputError(f"{dataset.path} has no tokenizer to give its text. Score documents.")
        edges = sorted({0, len(tokens), *(edge for span in spans for edge in span)})
        pieces = [
            _retokenized(piece, dataset.tokenizer, target)
            for piece in np.split(tokens, edges[1:-1])
        ]
        moved = dict(zip(edges, np.cumsum([0, *map(len, pieces)]).tolist(), strict=True))
        tokens, spans = np.concatenate(pieces), [(moved[a], moved[b]) for a, b in spans]
    with _progress() as track:
        total, shares = scorer(tokens, spans, track(split, len(tokens)))
    return total, {name: share for (name, _, _), share in zip(documents, shares, strict=True)}


def _retokenized(tokens: Tokens, source: Tokenizer, target: Tokenizer) -> Tokens:
    """The same text in the target's ids, with its own end-of-text between documents."""
    separator = [] if target.eot_id is None else [target.eot_id]
    ends = [] if source.eot_id is None else np.flatnonzero(tokens == source.eot_id).tolist()
    ids = []
    for start, end in zip([-1, *ends], [*ends, len(tokens)], strict=True):
        ids += target.encode(source.decode(tokens[start + 1 : end].tolist()))
        ids += separator * int(end < len(tokens))
    return np.array(ids, dtype=np.int64)


def _score_texts(
    scorer: Scoring,
    tokenizer: Tokenizer,
    texts: Iterable[tuple[str, str]],
    each_text: list[dict[str, Any]] | None,
) -> tuple[Score, Scores]:
    """Each text is scored alone, and noted in `each_text`. A file's records are added up."""
    scores: Scores = defaultdict(Score)
    numbers: Counter[str] = Counter()
    with _progress() as track:
        for source, text in texts:
            try:
                ids = np.array(tokenizer.encode(text), dtype=np.int64)
            except InputError as error:
                raise InputError(f"{source}: {error}") from None
            score = scorer(ids, advance=track(source, len(ids)))[0]
            scores[source] += score
            numbers[source] += 1
            if each_text is not None:
                each_text.append({"source": source, "record": numbers[source], **score.as_dict()})
    return sum(scores.values(), Score()), scores


@contextmanager
def _progress() -> Iterator[Callable[[str, int], Callable[[int], None]]]:
    with progress_bar() as bar:
        task = bar.add_task("Reading", total=None)

        def track(name: str, tokens: int) -> Callable[[int], None]:
            bar.update(task, total=tokens, completed=0, description=printable(name))
            return lambda count: bar.advance(task, count)

        yield track
