import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from scipy import stats

import ablatory
from ablatory import InputError
from ablatory.runs.folder import RunFolder
from ablatory.studies.timing import parse_budget
from ablatory.studies.tuning import MOST_EXTENSIONS, search

EXAMPLES = Path(__file__).parents[2] / "examples"
TWO = {"plain": {}, "swiglu": {"model.ffn": "gated", "model.activation": "silu"}}
SMALL = {"train.steps": 10, "train.eval_every": 1000, "train.eval_tokens": 1024}


@pytest.fixture(autouse=True)
def brief_measurements(monkeypatch):
    monkeypatch.setattr("ablatory.studies.survey.ROUND_SECONDS", 0.002)
    monkeypatch.setattr("ablatory.training.run.SAMPLE_TOKENS", 2)


@pytest.fixture
def study_file(tmp_path):
    def write(**content):
        defaults = {"base": "debug", "set": SMALL, "seeds": 2, "tune": "none", "workers": 1}
        if "grid" not in content:
            defaults["variants"] = TWO
        (tmp_path / "s.yaml").write_text(yaml.safe_dump(defaults | content, sort_keys=False))
        return tmp_path / "s.yaml"

    return write


@pytest.fixture
def study(study_file, small_dataset, tmp_path):
    def run(*overrides, out="out", data=small_dataset, plan=False, budget=None, **content):
        options = {"data": data, "out": tmp_path / out, "plan": plan, "budget": budget}
        results = ablatory.study(study_file(**content), overrides=overrides, **options)
        variants = results["variants"]
        return variants if "sizes" in content else {each["name"]: each for each in variants}

    return run


def logs(folder):
    return {file.parent.name: file.read_text() for file in folder.glob("runs/*/train.log")}


def test_the_articles_twelve_cells_are_six_models(small_dataset, tmp_path):
    plan = ablatory.study("ffn-original", data=small_dataset, out=tmp_path / "out", plan=True)
    assert sorted(len(variant["aliases"]) for variant in plan["variants"]) == [0, 0, 0, 2, 2, 2]
    assert len({variant["params"] for variant in plan["variants"]}) == 2
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("width", [16, 48, 200])
def test_parameters_are_matched_within_one_percent(study, width):
    grid = {"model.ffn": ["plain", "gated"], "model.tie_embeddings": [False, True]}
    planned = study(f"model.width={width}", grid=grid | {"model.bias": [True, False]}, plan=True)
    first, *others = (variant["params"] for variant in planned.values())
    assert others == pytest.approx([first] * 7, rel=0.01)


def test_what_cannot_be_matched_is_refused(study):
    with pytest.raises(InputError, match="match=none"):
        study(variants={"narrow": {}, "wide": {"model.width": 256}}, plan=True)


def test_the_same_model_written_differently_is_an_alias(study):
    variants = {"a": {}, "b": {"model.ffn_hidden": 128}, "c": {"train.seed_offset": 9}}
    assert {n: v["aliases"] for n, v in study(variants=variants, plan=True).items()} == {
        "a": ["b"],
        "c": [],
    }


def test_budgets_of_tokens_flops_and_time(study):
    variants = {"a": {}, "short": {"model.context": 16}, "deep": {"model.layers": 8}}
    tokens, flops, seconds = (
        study("train.steps=100", variants=variants, match="none", equal=equal, plan=True)
        for equal in ("tokens", "flops", "time")
    )
    assert [variant["steps"] for variant in tokens.values()] == [100, 200, 100]
    totals = [flops[name]["steps"] * flops[name]["flops_per_token"] for name in ("a", "deep")]
    assert totals[1] == pytest.approx(totals[0], rel=0.02)
    totals = [seconds[n]["steps"] / seconds[n]["speed"]["tokens_per_second"] for n in ("a", "deep")]
    assert totals[1] == pytest.approx(totals[0], rel=0.1)


def test_a_time_budget_shortens_the_runs_and_says_so(study, capsys):
    planned = study("train.steps=1e6", budget="1m", plan=True)
    assert 20 <= planned["plain"]["steps"] == planned["swiglu"]["steps"] < 1e5
    assert "shortened from 1,000,000" in capsys.readouterr().err
    with pytest.raises(InputError, match="Raise --budget"):
        study("train.steps=1e6", budget="1s", plan=True)
    assert [parse_budget(text) for text in ("90s", "20 min", "1h30m")] == [90, 1200, 5400]
    with pytest.raises(InputError, match="not a time"):
        parse_budget("20")


def test_results_agree_with_scipy_and_nothing_is_trained_twice(study, tmp_path):
    study()
    before = logs(tmp_path / "out")
    results = study("seeds=3", variants={"renamed": TWO["plain"], "swiglu": TWO["swiglu"]})
    after = logs(tmp_path / "out")
    assert (len(before), len(after)) == (4, 6) and before.items() <= after.items()
    test = stats.ttest_rel(results["swiglu"]["val_loss"], results["renamed"]["val_loss"])
    assert results["swiglu"]["p"] == pytest.approx(test.pvalue)
    assert results["swiglu"]["ci"] == pytest.approx(list(test.confidence_interval()))
    for name in ("results.json", "results.csv", "results.md", "report.html"):
        assert "swiglu" in (tmp_path / "out" / name).read_text(encoding="utf-8")


def test_a_budget_keeps_its_lengths_when_a_seed_is_added(study, tmp_path, monkeypatch):
    monkeypatch.setattr("ablatory.studies.timing.OVERHEAD", 50)
    monkeypatch.setattr("ablatory.studies.timing.FEWEST_STEPS", 1)
    first, second = (study("train.steps=1e4", budget="20s", seeds=n) for n in (1, 2))
    assert first["plain"]["steps"] == second["plain"]["steps"] < 1e4
    assert len(logs(tmp_path / "out")) == 4


def test_variants_share_a_micro_batch_so_their_memory_compares(study, monkeypatch):
    monkeypatch.setattr("ablatory.runtime.auto.CPU_ACTIVATION_BYTES", 1_300_000)
    results = study("system.dtype=bfloat16", match="none", seeds=1)
    assert results["swiglu"]["peak_memory_bytes"] > results["plain"]["peak_memory_bytes"]


def test_one_seed_gives_no_verdict(study):
    variant = study(seeds=1)["swiglu"]
    assert (variant["verdict"], variant["ci"], variant["p"]) == ("unclear", None, None)


def test_seeds_are_paired(study):
    """A rate too low to learn leaves only the start and the batches to set the losses."""
    results = study("optim.lr=1e-12", variants={"a": {}, "b": {"optim.weight_decay": 0}})
    assert results["a"]["val_loss"] == pytest.approx(results["b"]["val_loss"], abs=1e-6)
    assert abs(results["a"]["val_loss"][0] - results["a"]["val_loss"][1]) > 1e-4


def test_tuning_extends_its_range_and_never_sees_the_comparison(study, tmp_path):
    results = study("train.epochs=0.1", variants={"only": {}}, tune={"optim.lr": [1e-4, 1e-3]})
    entry = json.loads((tmp_path / "out" / "study.json").read_text())["entries"][0]
    runs = {each["value"]: RunFolder(tmp_path / "out" / each["run"]) for each in entry["tuning"]}
    assert min(runs) < results["only"]["lr"] < max(runs) and max(runs) > 1e-3
    assert results["only"]["lr"] == min(runs, key=lambda rate: runs[rate].summary()["val_loss"])
    for run in runs.values():
        assert (run.config().train.holdout, run.config().steps) == ("tuning", entry["steps"])
        assert run.config().seed not in results["only"]["seeds"]


def test_search():
    assert search([1, 2, 4], lambda value: abs(math.log(value / 0.25))).best == 0.25
    assert search([1, 2, 4], lambda value: math.nan if value > 0.6 else -value).best == 0.5
    assert search([1, 2], {1: 5, 2: 4}.get).values == [1, 2, 4]
    assert search([0, 0.1], lambda value: value).best == 0
    assert search([0, 0.1], lambda value: abs(value - 0.2)).best == 0.2
    endless = search([1, 2], lambda value: -value)
    assert endless.at_edge and len(endless.values) == 2 + MOST_EXTENSIONS


def test_a_diverged_variant_is_shown_and_the_study_goes_on(study):
    results = study(variants={"sound": {}, "wild": {"optim.lr": 1e8}})
    assert results["wild"]["diverged_seeds"] == [42, 43] and results["wild"]["verdict"] != "better"
    assert len(results["sound"]["val_loss"]) == 2
    with pytest.raises(ablatory.AblatoryError, match="Every run diverged"):
        study("optim.lr=1e8", out="hopeless")


def test_sizes_domains_and_tokenizers(study, documents):
    sizes = {"small": {"model.width": 16}, "large": {"model.width": 32}}
    variants = {"bpe": {"data.vocab_size": 300}, "char": {"data.tokenizer": "char"}}
    data = [documents / "part-0.txt", documents / "part-1.txt"]
    results = study(sizes=sizes, variants=variants, data=data, match="none", seeds=1)
    assert len({(each["name"], each["data"], each["size"]) for each in results}) == 8


def test_a_users_ffn_joins_and_an_edit_retrains_it_alone(small_dataset, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "mine")

    def run():
        overrides = ["train.steps=5", "train.batch=4", "seeds=2", "tune=none", "workers=1"]
        file, out = tmp_path / "mine" / "my_ffn.yaml", tmp_path / "out"
        return ablatory.study(file, data=small_dataset, out=out, overrides=overrides)["variants"]

    first, second = run()
    assert first["params"] == pytest.approx(second["params"], rel=0.01)
    before, code = logs(tmp_path / "out"), tmp_path / "mine" / "my_ffn.py"
    code.write_text(code.read_text().replace(".square()", ""))
    run()
    assert [name[:4] for name in logs(tmp_path / "out").keys() - before.keys()] == ["mine"] * 2


def test_a_plan_counts_finished_runs_and_changes_nothing(study, documents, tmp_path, capsys):
    def files():
        return {path: path.read_bytes() for path in tmp_path.glob("out/**/*") if path.is_file()}

    text = Path(shutil.copy(documents / "part-0.txt", tmp_path))
    study(data=text, seeds=1)
    before = files()
    study(data=text, seeds=2, plan=True)
    assert "2 runs to train" in capsys.readouterr().err.splitlines()[-1]
    shutil.copy(documents / "part-1.txt", text)
    study(data=text, plan=True)
    assert files() == before


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_study_goes_on_to_the_same_results(
    study, study_file, cli, small_dataset, tmp_path, number
):
    settings = ["train.steps=150", "system.threads=1", "model.dropout=0.1"]
    calm = study(*settings, out="calm")
    arguments = ["study", study_file(workers=2), "--data", small_dataset.path, *settings]
    arguments += ["--out", tmp_path / "out", "--json"]
    process = subprocess.Popen([sys.executable, "-m", "ablatory", *map(str, arguments)])
    while len(logs(tmp_path / "out")) < 3:
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(number)
    assert process.wait(60) == (130 if number == signal.SIGINT else -number)
    for variant in json.loads(cli(*arguments).stdout)["variants"]:
        assert variant["val_loss"] == calm[variant["name"]]["val_loss"]
    assert [log.count("step 1/150") for log in logs(tmp_path / "out").values()] == [1] * 4


@pytest.mark.slow
def test_self_comparisons_rarely_give_a_verdict_and_a_handicap_does(study):
    comparisons = int(os.environ.get("ABLATORY_SELF_COMPARISONS", "10"))
    variants = {"a": {}, "b": {"train.seed_offset": 1000}}
    verdicts = [
        study(f"train.seed={10 * n}", out=str(n), variants=variants, seeds=3)["b"]["verdict"]
        for n in range(comparisons)
    ]
    false = sum(verdict in ("better", "worse") for verdict in verdicts)
    print(f"{false} false verdicts in {comparisons} comparisons")
    assert stats.binomtest(false, comparisons, 0.05, alternative="greater").pvalue > 0.01
    variants["b"]["optim.lr"] = 1.5e-3  # half the rate
    assert study(variants=variants, seeds=3)["b"]["verdict"] == "worse"


def test_runs_are_repeated_when_their_starting_model_has_changed(study, small_dataset, tmp_path):
    variants = {"slow": {"optim.lr": 1e-4}, "fast": {"optim.lr": 1e-3}}

    def start_after(steps):
        length = [f"train.steps={steps}", "optim.decay_steps=60"]
        ablatory.train("debug", data=small_dataset, out=tmp_path / "start", overrides=length)
        results = study(f"train.init_from={tmp_path / 'start'}", variants=variants)
        return results["slow"]["val_loss"][0]

    early = start_after(5)
    assert start_after(60) < early - 0.3
    before = logs(tmp_path / "out")
    moved = (tmp_path / "start").rename(tmp_path / "moved")
    study(f"train.init_from={moved}", variants=variants)
    assert logs(tmp_path / "out") == before
