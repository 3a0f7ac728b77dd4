import math
import random

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from ablatory.data.prepare import prepare
from ablatory.errors import InputError
from ablatory.evaluation import scoring
from ablatory.evaluation.stored import evaluate
from ablatory.inference.language_model import LanguageModel, load

from ..interop.models import AWKWARD, TEXT, bpe, characters, random_model, save_run

SPLIT = {"raw": True, "split": "tail", "val_fraction": 0.4}


@pytest.fixture
def run(tmp_path):
    return save_run(tmp_path / "run", random_model(), bpe())


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")
    for name, words in ("a.txt", 300), ("b.txt", 100):
        text = " ".join(random.Random(name).choices(TEXT.split(" "), k=words))
        (folder / name).write_text(f"T{text}", encoding="utf-8", newline="")
    return folder


@pytest.fixture(scope="module")
def dataset(documents, tmp_path_factory):
    return prepare(documents, tmp_path_factory.mktemp("data"), tokenizer=bpe(), **SPLIT)


@torch.no_grad()
def one_by_one(model, ids, stride=32):
    """Each token's loss from its own forward pass, in the first window that holds it."""
    ids, losses = torch.tensor(np.array(ids, np.int64)), []
    for position in range(1, len(ids)):
        start = max(0, math.ceil((position - model.config.context) / stride)) * stride
        losses.append(F.cross_entropy(model(ids[None, start:position])[0, -1], ids[position]))
    return torch.stack(losses).double()


@pytest.mark.parametrize("stride", [32, 31, 8, 1])
@pytest.mark.parametrize("length", [2, 32, 33, 34, 65, 90])
def test_every_token_after_the_first_is_scored_once(stride, length, monkeypatch):
    monkeypatch.setattr(scoring, "TOKENS_PER_PASS", 64)
    model, text = random_model(vocab_size=characters().vocab_size), TEXT[-length:]
    score = LanguageModel(model, characters()).score(text, stride)
    expected = float(one_by_one(model, characters().encode(text), stride).sum())
    assert score.tokens == length - 1
    assert score.loss == pytest.approx(expected / (length - 1), rel=1e-5)
    assert score.perplexity == pytest.approx(math.exp(score.loss))
    bits = expected / math.log(2)
    assert score.bits_per_byte == pytest.approx(bits / len(text[1:].encode()), rel=1e-5)


def test_documents_are_scored_as_they_are_and_add_up(run, documents):
    result = evaluate(run, documents)
    scores = [load(run).score(file.read_bytes().decode()) for file in sorted(documents.iterdir())]
    # `evaluate` times its kernels, which may round differently.
    expected = [*(score.loss for score in scores), (scores[0] + scores[1]).loss]
    assert [row["loss"] for row in [*result["documents"], result]] == pytest.approx(expected, 1e-6)


def test_a_dataset_is_scored_as_one_sequence_and_by_document(run, dataset):
    result, losses = evaluate(run, dataset.path), one_by_one(load(run).model.cpu(), dataset.val)
    assert result["tokens"] == len(dataset.val) - 1
    assert result["loss"] == pytest.approx(float(losses.mean()), rel=1e-5)
    assert len(result["documents"]) == 2
    for row, (source, start, end) in zip(result["documents"], dataset.val_documents, strict=True):
        assert row["source"] == source
        expected = float(losses[max(start - 1, 0) : end - 1].mean())
        assert row["loss"] == pytest.approx(expected, rel=1e-5)
    assert evaluate(run, dataset.path, split="train")["tokens"] == len(dataset.train) - 1


def test_data_from_another_tokenizer_is_refused_or_retokenized(run, documents, dataset, tmp_path):
    other = prepare(documents, tmp_path / "other", vocab_size=bpe().vocab_size, **SPLIT)
    assert other.vocab_size == dataset.vocab_size
    with pytest.raises(InputError, match=f"{other.tokenizer.fingerprint}.*{bpe().fingerprint}"):
        evaluate(run, other.path)
    assert evaluate(run, other.path, retokenize=True) == evaluate(run, dataset.path)


def test_a_model_without_a_tokenizer_borrows_the_datasets(run, dataset, tmp_path):
    bare = save_run(tmp_path / "bare", random_model(), None)
    assert evaluate(bare, dataset.path)["documents"] == evaluate(run, dataset.path)["documents"]
    with pytest.raises(InputError, match="another tokenizer"):
        evaluate(save_run(tmp_path / "small", random_model(vocab_size=99), None), dataset.path)


def test_unusable_input(run, dataset, documents, tmp_path):
    (tmp_path / "one.txt").write_text("a")
    (tmp_path / "greek.txt").write_text(AWKWARD + "Ω", encoding="utf-8")
    gpt = random_model(vocab_size=characters().vocab_size)
    for model, data, options, message in [
        (run, tmp_path / "one.txt", {}, "nothing to score"),
        (run, tmp_path / "absent.txt", {}, "absent.txt"),
        (run, [dataset.path, documents], {}, "alone"),
        (run, documents, {"stride": 33}, "from 1 to 32"),
        (save_run(tmp_path / "char", gpt, characters()), tmp_path / "greek.txt", {}, "greek.*Ω"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(model, data, **options)
