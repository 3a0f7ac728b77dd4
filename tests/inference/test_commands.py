import json
import shutil
import statistics

import pytest
import torch

from ablatory.bench import generation
from ablatory.data.tokenizer import Tokenizer
from ablatory.evaluation.stored import evaluate
from ablatory.inference.language_model import load
from ablatory.inference.samples import sample
from ablatory.inference.sampling import Sampler
from ablatory.interop.export import export

from ..interop.models import AWKWARD, bpe, characters, random_model, save_run


@pytest.fixture
def run(tmp_path):
    return save_run(tmp_path / "run", random_model(), bpe())


def test_sample_reads_standard_input_and_reports_its_seed(cli, run):
    result = cli(
        "sample", run, "--prompt-file", "-", "--samples", 2, "--json", input="日本語 " * 50
    )
    printed = json.loads(result.stdout)
    assert printed == sample(run, "日本語 " * 50, samples=2, seed=printed["seed"])
    assert printed["text"] == bpe().decode(printed["token_ids"])
    assert "only the last 32" in result.stderr


def test_generated_text_cannot_drive_the_terminal(cli, tmp_path):
    tokenizer = Tokenizer.from_characters("\x1b\a\r[é")
    run = save_run(tmp_path, random_model(vocab_size=5), tokenizer)
    options = ["--temperature", 50, "--samples", 2, "--seed", 1]
    result = cli("sample", run, "--prompt", "\x1b[", *options, env={"PYTHONIOENCODING": "ascii"})
    assert result.stdout.startswith(r"\x1b[")
    assert result.stdout.replace("\n", "").isprintable()
    assert "--- sample 2 ---" in result.stdout


def test_interactive_mode_survives_a_bad_prompt(cli, tmp_path):
    run = save_run(tmp_path, random_model(vocab_size=characters().vocab_size), characters())
    result = cli("sample", run, "-i", "--tokens", 1, "--temperature", 0, input="The\nΩ\nfox\n")
    assert "lacks 'Ω'" in result.stderr
    assert [line[:3] for line in result.stdout.splitlines() if line] == ["The", "fox"]


def test_eval(cli, run, tmp_path):
    (tmp_path / "a.txt").write_text(AWKWARD, encoding="utf-8", newline="")
    score = load(run).score(AWKWARD, stride=4)
    printed = json.loads(cli("eval", run, tmp_path / "a.txt", "--stride", 4, "--json").stdout)
    assert {key: printed[key] for key in score.as_dict()} == pytest.approx(score.as_dict())
    table = cli("eval", run, tmp_path / "a.txt", "--stride", 4).stdout.splitlines()
    assert table[1].split()[:3] == ["a.txt", str(score.tokens), f"{score.loss:.4f}"]


@pytest.mark.slow
def test_the_default_model_from_training_to_export(cli, shared_data, tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    cli("prepare", shared_data / "shakespeare.txt", "--out", data, "--vocab-size", 512)
    short = ["train.steps=5", "train.batch=4", "system.dtype=float32", "system.compile=false"]
    trained = json.loads(
        cli("train", "modern", "--data", data, "--out", run, *short, "--json").stdout
    )
    scored = evaluate(run, data, checkpoint="latest")
    assert scored["loss"] == pytest.approx(trained["val_loss"], rel=1e-5)
    assert scored["bits_per_byte"] == pytest.approx(trained["val_bits_per_byte"], rel=1e-5)
    shutil.rmtree(data)
    run = run.rename(tmp_path / "moved")
    assert sample(run, "ROMEO", tokens=3, stop=False)["text"]
    assert not export(run, tmp_path / "hf")["own_code"]
    assert f"{trained['best_val_loss']:.4f}" in (tmp_path / "hf" / "README.md").read_text()
    assert export(run, tmp_path / "model.gguf")["format"] == "gguf"


@pytest.mark.slow
def test_the_benchmark_finds_generation_faster_than_transformers():
    rows = generation.run()
    assert len(rows) == 2
    for row in rows:
        assert statistics.median(row["seconds"]) < statistics.median(row["baseline_seconds"])


def test_evaluate_takes_what_prepare_returns(small_dataset, tmp_path):
    model = random_model(vocab_size=small_dataset.vocab_size)
    run = save_run(tmp_path, model, small_dataset.tokenizer)
    assert evaluate(run, small_dataset) == evaluate(run, small_dataset.path)
    with pytest.raises(TypeError, match="strid"):
        evaluate(run, small_dataset, strid=4)


def test_many_samples_in_half_precision_are_not_taken_for_an_overflow():
    logits = torch.tensor([[0.0, 30.0]], dtype=torch.float16).repeat(5000, 1)
    assert Sampler(temperature=0).choose(logits, [0.5] * 5000) == [1] * 5000
