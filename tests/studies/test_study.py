import json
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
from ablatory.config.times import parse_budget
from ablatory.runs.folder import RunFolder
from ablatory.training import arithmetic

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


def test_the_plans_passes_leave_out_the_tuning_text(study, small_dataset, capsys):
    study("train.steps=1000", tune="auto", plan=True)
    row = next(line for line in capsys.readouterr().err.splitlines() if line.startswith("plain"))
    over_all_text = 1000 * 8 * 32 / len(small_dataset.train)
    assert float(row.split()[4]) == pytest.approx(over_all_text / 0.92, rel=0.01)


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


def test_results_are_a_paired_test_and_nothing_is_trained_twice(study, tmp_path):
    study()
    before = logs(tmp_path / "out")
    results = study("seeds=3", variants={"renamed": TWO["plain"], "swiglu": TWO["swiglu"]})
    after = logs(tmp_path / "out")
    assert (len(before), len(after)) == (4, 6) and before.items() <= after.items()
    test = stats.ttest_rel(results["swiglu"]["val_loss"], results["renamed"]["val_loss"])
    low, high = results["swiglu"]["ci"]
    assert (low + high) / 2 == pytest.approx(sum(test.confidence_interval()) / 2)
    assert low < test.confidence_interval().low  # it also allows for the look at two seeds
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


def manifest(folder):
    return json.loads((folder / "study.json").read_text())


def test_each_seed_is_tuned_on_text_that_is_neither_trained_on_nor_compared(study, tmp_path):
    only = study(variants={"only": {}}, tune={"optim.lr": [1e-4, 1e-3]})["only"]
    entry = manifest(tmp_path / "out")["entries"][0]
    rates = {seed: {t["value"] for t in entry["tuning"] if t["seed"] == seed} for seed in (42, 43)}
    assert 1e-3 < only["lr"] < max(rates[42]) and not rates[42] & rates[43]
    for seed, loss in zip(only["seeds"], only["val_loss"], strict=True):
        runs = [
            RunFolder(tmp_path / "out" / t["run"]) for t in entry["tuning"] if t["seed"] == seed
        ]
        assert {(run.config().train.holdout, run.config().steps) for run in runs} == {("both", 10)}
        assert loss in [run.record().val_loss for run in runs]
    chosen = [point for point in only["tuning"] if point["chosen"]]
    assert sorted(point["seed"] for point in chosen) == [42, 43]
    assert not {point["loss"] for point in chosen} & set(only["val_loss"])


def test_a_variant_may_fix_its_rate_or_have_its_own_range(study, tmp_path):
    own = {"optim.lr": [0.02], "optim.weight_decay": [0, 0.1]}
    variants = {"a": {}, "fixed": {"optim.lr": 1e-3}, "own": {"tune": own}}
    results = study("train.steps=3", variants=variants, tune="auto", seeds=1)
    assert [list(results[name]["tuned"]) for name in variants] == [["optim.lr"], [], list(own)]
    assert results["fixed"]["lr"] == 1e-3
    assert "tuned, but not fixed" in (tmp_path / "out" / "results.md").read_text()


def test_seeds_are_added_where_a_comparison_is_undecided(study, tmp_path):
    variants = {"a": {}, "slow": {"optim.lr": 1e-6}, "near": {"train.seed_offset": 1000}}
    results = study(variants=variants, seeds="auto", max_seeds=4)
    assert [len(results[name]["seeds"]) for name in variants] == [4, 3, 4]
    assert [results[name]["verdict"] for name in variants] == ["baseline", "worse", "unclear"]
    before = logs(tmp_path / "out")
    assert study(variants=variants, seeds="auto", max_seeds=5)["slow"]["seeds"] == [42, 43, 44]
    assert len(logs(tmp_path / "out").items() - before.items()) == 2
    looks = manifest(tmp_path / "out")["entries"][0]["looks"]
    assert [look["seeds"] for look in looks] == [3, 4, 5]  # the first limit was a look too


def test_an_offset_that_reuses_the_baselines_seeds_is_refused(study):
    with pytest.raises(InputError, match="reuse seeds"):
        study(variants={"a": {}, "b": {"train.seed_offset": 1}}, plan=True)


def test_one_seeds_record_cannot_stand_for_anothers(study, tmp_path):
    study()
    first, second = sorted(tmp_path.glob("out/runs/plain-*/run.json"))
    shutil.copy(first, second)
    with pytest.raises(InputError, match="record of another seed"):
        ablatory.report(tmp_path / "out")


def test_a_study_can_be_a_dictionary_and_points_out_identical_losses(small_dataset, tmp_path):
    variants = {"a": {"optim.clip": 1000}, "b": {"optim.clip": 2000}}
    spec = {"base": "debug", "set": SMALL, "seeds": 2, "tune": "none", "variants": variants}
    results = ablatory.study(spec, data=small_dataset, out=tmp_path)
    assert "a and b have identical losses on every seed" in str(results["cautions"])


def test_a_match_that_would_wreck_the_model_is_refused_and_the_width_can_match(study, capsys):
    deep, wide = {"model.layers": 8}, {"model.layers": 1, "model.width": 104}
    with pytest.raises(InputError, match=r"hidden size \d+ at width 104.*match_by=width"):
        study(variants={"deep": deep, "wide": wide}, plan=True)
    planned = study(variants={"deep": deep, "wide": wide}, match_by="width", plan=True)
    assert planned["wide"]["params"] == pytest.approx(planned["deep"]["params"], rel=0.01)
    width, hidden = (change["after"] for change in planned["wide"]["matched"])
    assert 3.5 < hidden / width < 4.5
    assert f"changed model.width from 104 to {width}" in capsys.readouterr().err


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
    assert [log.count("step 10/150") for log in logs(tmp_path / "out").values()] == [1] * 4


def test_runs_are_repeated_when_their_starting_model_has_changed(study, small_dataset, tmp_path):
    variants = {"slow": {"optim.lr": 1e-4}, "fast": {"optim.lr": 1e-3}}

    def start_after(steps):
        length = [f"train.steps={steps}", "optim.decay_steps=60"]
        ablatory.train("debug", data=small_dataset, out=tmp_path / "start", overrides=length)
        results = study(f"train.init_from={tmp_path / 'start'}", variants=variants)
        return results["slow"]["val_loss"][0]

    early = start_after(5)
    assert start_after(60) < early - 0.3
    study(f"train.init_from={tmp_path / 'start'}", variants=variants, budget="1m")
    before, decisions = logs(tmp_path / "out"), manifest(tmp_path / "out")["decisions"]
    moved = (tmp_path / "start").rename(tmp_path / "moved")
    study(f"train.init_from={moved}", variants=variants, budget="1m")
    assert manifest(tmp_path / "out")["decisions"] == decisions
    assert logs(tmp_path / "out") == before


def test_runs_of_other_arithmetic_are_not_mixed_in_and_not_lost(study, tmp_path, monkeypatch):
    from ablatory.model import layers

    before, folders = study(), logs(tmp_path / "out")
    with monkeypatch.context() as patch:
        patch.setitem(layers.ACTIVATIONS, "silu", lambda x: x.tanh())
        arithmetic._probe.cache_clear()
        after = study()
    arithmetic._probe.cache_clear()
    assert after["plain"]["val_loss"] == before["plain"]["val_loss"]
    assert not set(after["swiglu"]["val_loss"]) & set(before["swiglu"]["val_loss"])
    assert study()["swiglu"]["val_loss"] == before["swiglu"]["val_loss"]
    assert len(logs(tmp_path / "out")) == len(folders) + 2


def test_a_run_with_damaged_weights_is_trained_again(study, tmp_path, capsys):
    before = study(seeds=1)
    file = next(tmp_path.glob("out/runs/plain-*/checkpoints/*/model.safetensors"))
    content = file.read_bytes()
    file.write_bytes(content[:-1] + bytes([content[-1] ^ 64]))
    assert study(seeds=1)["plain"]["val_loss"] == before["plain"]["val_loss"]
    assert len(logs(tmp_path / "out")) == 3 and "is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [
        {"variants": {"a": {}, "b": {"optim.muon_momentum": 0.8}}},
        {"grid": {"model.rope_base": [100, 1000]}},
        {"set": {"model.options.experts": 4}},
        {"tune": {"optim.muon_lr_scale": [2]}},
    ],
)
def test_a_key_without_effect_is_refused(study, content):
    with pytest.raises(InputError, match="would have no effect"):
        study(plan=True, **content)


IDEAS = """
import torch
from torch import nn

class Experts(nn.Module):
    def __init__(self, width, hidden, experts=4, gain=1.0):
        super().__init__()
        self.router, self.gain = nn.Linear(width, experts), gain
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width))
            for _ in range(experts)
        )
    def forward(self, x):
        weight, choice = self.router(x).softmax(-1).max(-1)
        output = torch.zeros_like(x)
        for index, expert in enumerate(self.experts):
            output[choice == index] = expert(x[choice == index]).to(x.dtype)
        return output * weight[..., None] * self.gain

class Mean(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.up, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
    def forward(self, x):
        x = sum(self.up(x).chunk(3, -1))
        return self.out(x.cumsum(1) / torch.arange(1, x.shape[1] + 1)[:, None])
"""


def test_experts_are_matched_by_total_or_active_size_and_cost_what_they_compute(study, tmp_path):
    (tmp_path / "ideas.py").write_text(IDEAS)
    variants = {"dense": {}, "experts": {"model.ffn": "ideas.py:Experts"}}
    total, active = (
        study("train.steps=100", variants=variants, match=match, equal="flops", plan=True)
        for match in ("params", "active")
    )
    assert total["experts"]["params"] == pytest.approx(total["dense"]["params"], rel=0.01)
    assert total["experts"]["ffn_hidden"] < 35 and active["experts"]["ffn_hidden"] > 120
    assert active["experts"]["steps"] == pytest.approx(100, abs=3)


def test_non_embedding_parameters_can_be_matched(study):
    variants = {"a": {}, "tied": {"model.tie_embeddings": True}}
    planned = study(variants=variants, match="non_embedding", plan=True)
    assert planned["tied"]["ffn_hidden"] == planned["a"]["ffn_hidden"]
    assert study(variants=variants, plan=True)["tied"]["ffn_hidden"] > planned["a"]["ffn_hidden"]


def test_options_can_be_swept_and_tuned_unless_they_change_the_size(study, tmp_path):
    (tmp_path / "ideas.py").write_text(IDEAS)
    shared = SMALL | {"model.ffn": "ideas.py:Experts", "train.steps": 2}
    grid = {"model.options.experts": [1, 2]}
    results = study(set=shared, grid=grid, tune={"model.options.gain": [0.5]}, seeds=1)
    assert list(results["experts=2"]["tuned"]) == ["model.options.gain"]
    assert len({point["loss"] for point in results["experts=2"]["tuning"]}) > 1
    with pytest.raises(InputError, match="changes the size"):
        study(set=shared, variants={"a": {}}, tune={"model.options.experts": [2]}, plan=True)


def test_the_answer_says_what_a_users_attention_lost(study, tmp_path, capsys):
    (tmp_path / "ideas.py").write_text(IDEAS)
    variants = {"a": {}, "mine": {"model.attention": "ideas.py:Mean"}}
    study("model.positions=rope", "model.qk_norm=true", variants=variants, seeds=1)
    said = "mine also differs from a in model.positions (none, not rope), model.qk_norm (False"
    assert said in capsys.readouterr().err
    assert said in json.loads((tmp_path / "out" / "results.json").read_text())["answer"]


def test_the_repeat_file_leaves_out_a_presets_keys_that_did_nothing(small_dataset, tmp_path):
    """Here its vocabulary, since the data is prepared, and Muon's rate."""
    settings = ["optim.name=adamw", "train.steps=1", "seeds=1", "tune=none", "variants={a: {}}"]
    ablatory.study("ffn-quick", data=small_dataset, out=tmp_path, overrides=settings)
    again = ablatory.study(tmp_path / "study.yaml", data=small_dataset, out=tmp_path, plan=True)
    assert again["runs"] == 0
