import csv
import json

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from ablatory.errors import InputError
from ablatory.evaluation.breakdown import _by_frequency, _repeats
from ablatory.evaluation.scoring import Endings, Scorer
from ablatory.evaluation.stored import evaluate

from ..interop.models import TEXT, bpe, random_model, save_run

PAIRS = [
    {"sentence_good": "The cats sleep.", "sentence_bad": "The cats sleeps."},
    {"sentence_good": "She said, so.", "sentence_bad": "Said she so, so"},
    {"sentence_good": "Alike.", "sentence_bad": "Alike."},
]
QUESTION = {"context": "The sky is", "choices": ["blue", " green", "."], "answer": 1}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return save_run(tmp_path_factory.mktemp("run"), random_model(), bpe())


def jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@torch.no_grad()
def likelihood(logits_of, start, ending):
    ids = torch.tensor([start + ending])
    losses = F.cross_entropy(logits_of(ids[:, :-1])[0], ids[0, 1:], reduction="none")
    return -float(losses[len(start) - 1 :].sum())


def test_a_sentence_is_scored_whole_after_the_end_of_text_token(run, tmp_path):
    result = evaluate(run, jsonl(tmp_path / "p.jsonl", PAIRS), task="pairs", records=True)
    model, tokenizer = random_model(), bpe()
    expected = np.array(
        [
            [likelihood(model, [tokenizer.eot_id], tokenizer.encode(s)) for s in p.values()]
            for p in PAIRS
        ]
    )
    found = [each["log_likelihoods"] for each in result["records"]]
    assert np.array(found) == pytest.approx(expected, rel=1e-5)
    lead = expected[:, 0] - expected[:, 1]
    assert (result["items"], result["accuracy"]) == (3, ((lead > 0).sum() + 0.5) / 3)
    assert result["loss"] == pytest.approx(np.log1p(np.exp(-lead)).mean(), rel=1e-4)


@pytest.mark.parametrize("context", ["The sky is", "The sky is "])
def test_a_choice_follows_its_context_after_one_space(run, tmp_path, context):
    two = {"context": "", "choices": ["A", "B"], "answer": "0"}
    file = jsonl(tmp_path / "c.jsonl", [QUESTION | {"context": context}, two])
    result, tokenizer = evaluate(run, file, records=True), bpe()
    start = [tokenizer.eot_id, *tokenizer.encode("The sky is")]
    endings = " blue", " green", " ." if context.endswith(" ") else "."
    expected = [likelihood(random_model(), start, tokenizer.encode(each)) for each in endings]
    first, second = result["records"]
    assert first["log_likelihoods"] == pytest.approx(expected, rel=1e-5)
    assert first["correct"] == (np.argmax(expected) == 1)
    assert (result["task"], len(second["log_likelihoods"])) == ("choices", 2)


def test_what_is_longer_than_the_context_is_scored_once_with_the_nearest_text():
    model, ids = random_model(), bpe().encode(TEXT * 3)[:90]
    endings = Endings([(ids[:85], ids[85:]), (ids[:1], ids[1:60]), ([], ids[:1])])
    short, long, lone = Scorer(model, None).score_endings(endings)
    assert -short == pytest.approx(likelihood(model, ids[57:85], ids[85:]), rel=1e-5)
    pieces = (0, 1, 33), (16, 33, 49), (27, 49, 60)
    assert -long == pytest.approx(sum(likelihood(model, ids[a:b], ids[b:c]) for a, b, c in pieces))
    assert lone == 0


def test_a_spreadsheets_pairs_give_the_same_result(run, tmp_path):
    with (tmp_path / "p.csv").open("w", newline="", encoding="utf-8-sig") as file:
        rows = [["Sentence Good", "sentence_bad "], *(each.values() for each in PAIRS)]
        csv.writer(file, delimiter=";").writerows(rows)
    files = tmp_path / "p.csv", jsonl(tmp_path / "p.jsonl", PAIRS)
    assert len({evaluate(run, file)["loss"] for file in files}) == 1


def test_decomposed_accents_and_a_readme_change_nothing(run, tmp_path):
    losses = set()
    for good in ("Ren\xe9e is.", "Rene\u0301e\xa0is."):
        jsonl(tmp_path / "p.jsonl", [PAIRS[0] | {"sentence_good": good}])
        losses.add(evaluate(run, tmp_path)["loss"])
        (tmp_path / "README.md").write_text("These are pairs.")
    assert len(losses) == 1


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (QUESTION | {"answer": 3}, "Record 2 of c.jsonl has the answer '3'.* from 0 to 2"),
        (QUESTION | {"answer": True}, "has the answer"),
        (QUESTION | {"answer": -1}, "has the answer"),
        (QUESTION | {"choices": ["one"]}, "two or more"),
        (QUESTION | {"choices": ["one", " "]}, "empty"),
        (PAIRS[0], "needs the fields context, choices, answer"),
        ("{broken", "lines that are not JSON"),
    ],
)
def test_a_faulty_record_is_named_and_never_skipped(run, tmp_path, second, message):
    line = second if isinstance(second, str) else json.dumps(second)
    (tmp_path / "c.jsonl").write_text(f"{json.dumps(QUESTION)}\n{line}\n")
    with pytest.raises(InputError, match=message):
        evaluate(run, tmp_path / "c.jsonl", task="choices")


def test_each_record_of_a_text_has_its_score(run, tmp_path):
    result = evaluate(
        run, jsonl(tmp_path / "t.jsonl", [{"text": TEXT}, {"text": "A b"}]), records=True
    )
    assert [each["record"] for each in result["records"]] == [1, 2]
    assert sum(each["tokens"] for each in result["records"]) == result["tokens"]


def test_recalled_and_rare_tokens_are_the_right_ones():
    ids = np.array([[1, 2, 3, 1, 2, 2, 3, 2, 1], [3, 1, 2, 9, 9, 9, 9, 1, 3]])
    assert _repeats(ids[:, :-1], ids[:, 1:]).nonzero()[1].tolist() == [3, 5, 4, 5]
    training = np.array([0] * 4 + [1, 1, 2, 2] + [3, 4, 5, 6])
    found = _by_frequency(np.arange(8), training)
    assert [mask.nonzero()[0].tolist() for mask in found.values()] == [[0], [1, 2], [3, 4, 5, 6, 7]]


@pytest.mark.slow
def test_gpt2s_scores_on_blimp_are_those_of_transformers(shared_data, tmp_path, cli):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    files = sorted((shared_data / "blimp").iterdir())
    pairs = [json.loads(line) for file in files for line in file.read_text().splitlines()[:4]]
    file = jsonl(tmp_path / "blimp.jsonl", pairs)
    result = json.loads(cli("eval", "gpt2", file, "--task", "pairs", "--records", "--json").stdout)
    model = AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    encode = AutoTokenizer.from_pretrained("openai-community/gpt2").encode
    for pair, record in zip(pairs, result["records"], strict=True):
        good, bad = (
            likelihood(lambda ids: model(ids).logits, [50256], encode(pair[key]))
            for key in ("sentence_good", "sentence_bad")
        )
        assert record["log_likelihoods"] == pytest.approx([good, bad], abs=1e-3)
        assert record["correct"] == (good > bad)
