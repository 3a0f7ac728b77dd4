import re
from pathlib import Path

import pytest

from ablatory import InputError
from ablatory.config.loading import chosen_keys, load_settings, presets, to_config
from ablatory.config.reference import key_reference
from ablatory.config.study import Study
from ablatory.training.request import Request


def draft(*overrides, source="minigpt"):
    return Request.of(source, overrides).draft()


@pytest.mark.parametrize("name", presets("run"))
def test_run_presets_are_valid(name):
    assert draft(source=name).model.layers >= 1


@pytest.mark.parametrize("name", presets("study"))
def test_study_presets_are_valid(name):
    study = Study(name)
    assert study.baseline in study.variants and len(study.variants) > 1


def test_later_layers_win(tmp_path):
    (tmp_path / "a.yaml").write_text("base: minigpt\nmodel: {width: 64, layers: 2}\n")
    (tmp_path / "b.yaml").write_text("base: a.yaml\nmodel.width: 32\n")
    model = draft("model.layers=3", source=tmp_path / "b.yaml").model
    assert (model.width, model.layers, model.context) == (32, 3, 64)


def test_of_steps_and_epochs_the_last_wins():
    train = draft("train.steps=7").train
    assert (train.steps, train.epochs) == (7, None)
    train = draft("train.epochs=1", "train.steps=7", "train.epochs=3").train
    assert (train.steps, train.epochs) == (None, 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\t\n"])
def test_yaml_as_people_type_it(tmp_path, encoding, line_end):
    lines = ["# café", "optim:", "  lr: 3e-4", "model:", "  bias: no", "  layers: 010"]
    lines += ["train:", "  steps: 1e3", "system:"]
    (tmp_path / "c.yaml").write_bytes(line_end.join(lines).encode(encoding))
    config = to_config(load_settings(tmp_path / "c.yaml"))
    assert (config.optim.lr, config.model.bias) == (3e-4, False)
    assert (config.model.layers, config.train.steps) == (10, 1000)


def test_yaml_pasted_from_a_web_page(tmp_path):
    text = "optim:\n\xa0 betas:\xa0[0.8,\xa00.9]\ntrain:\n\xa0\xa0init_from: my\xa0run"
    (tmp_path / "c.yaml").write_text(text, encoding="utf-8")
    config = to_config(load_settings(tmp_path / "c.yaml"))
    assert config.optim.betas == (0.8, 0.9) and config.train.init_from.endswith("my\xa0run")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n\twidth: 8", "line 2: YAML does not allow tabs"),
        ("model:\n  width: 8\n  width: 16", "line 3: width is set twice"),
        ("model.width: 8\nmodel: {width: 16}", "model.width is set twice"),
        ("model:\n  widht: 8", "Did you mean model.width?"),
        ("lr: 1e-3", "Did you mean optim.lr?"),
        ("model: 5", "model is a section"),
        ("", "holds no"),
        ("base: c.yaml", "its own base"),
        ("model: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
    ],
)
def test_bad_yaml_names_the_cause(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        to_config(load_settings(tmp_path / "c.yaml"))


@pytest.mark.parametrize(
    "override",
    [
        "model.layers=0",
        "model.layers=1000000000",
        "model.heads=3",
        "model.dropout=1",
        "model.ffn=wide",
        "optim.lr=nan",
        "optim.lr=-1",
        "optim.betas=0.9",
        "train.steps=1.5",
        "train.epochs=inf",
        "train.micro_batch=0",
        "system.device=tpu",
    ],
)
def test_absurd_settings_are_refused_by_name(override):
    with pytest.raises(InputError, match=override.partition("=")[0]):
        draft(override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid: {model.layers: LONG, model.width: LONG, model.context: LONG}", "1,000,000 cells"),
        ("variants: {a: {}}\nbaseline: b", "baseline b is not a variant"),
        ("variants: {a: {}}\nseeds: [1, 1]", "a seed twice"),
        ("variants: {a: {}}\nseeds: 0", "seeds"),
        ("base: ffn\nseeds:3\n\nmatch: none", "after the colon. The line is 'seeds:3'"),
        ("base: ffn\nset: {train.steps=600}", "as `train.steps: 600`"),
        ("variants:\n  a:\n  model.ffn: gated", "model.ffn needs settings such as"),
        ("variants: {a: {}}\nseed: 3", "Did you mean seeds?"),
        ("variants: {a: {train.seed: 1}}", "seed_offset"),
        ("variants: {a: {}}\nset: {optim.lr: 1}\ntune: {optim.lr: [1, 2]}", "both set and tuned"),
        ("base: ffn-quick\nset: {optim.lr: 1e-4}", "both set and tuned"),
        ("variants: {a: {}}\nset: {train.patience: 2}", "fixed step"),
        ("variants: {a: {}}\ntrain: {steps: 2}", "go under `set:`"),
        ("variants: {a: {}}\nsizes: {s: {train.patience: 2}}", "fixed step"),
        ("variants: {a: {train.holdout: tuning}}", "sets train.holdout itself"),
        ("variants: {a: {}}\ntune: {train.batch: [8, 16]}", "could undo the matching"),
        ("variants: [a, b]", "`name: value`"),
        ("seeds: 2", "either `variants:` or `grid:`"),
    ],
)
def test_bad_study_files(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text.replace("LONG", str(list(range(1, 101)))))
    with pytest.raises(InputError, match=re.escape(message)):
        Study(tmp_path / "s.yaml")


def test_a_study_file_can_extend_a_preset(tmp_path):
    (tmp_path / "s.yaml").write_text("base: ffn-quick\nvariants: {no: {}, on: }\ntune: no")
    study = Study(tmp_path / "s.yaml", ["seeds=2", "train.steps=9"])
    assert (list(study.variants), study.baseline, study.config.tune) == (["no", "on"], "no", "none")
    assert (study.config.seeds, study.shared["model.width"]) == (2, "64")


def test_the_manual_lists_the_schema():
    manual = Path(__file__).parents[2] / "docs" / "configuration.md"
    assert key_reference() in manual.read_text(encoding="utf-8"), "run `ablatory presets --keys`"


@pytest.mark.parametrize("setting", ["model.width=32", "model.ffn=gated"])
def test_a_setting_for_all_cannot_make_names_untrue(setting):
    with pytest.raises(InputError, match="names untrue"):
        Study("ffn-sizes", [setting])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_keep_their_symbols(tmp_path, encoding):
    (tmp_path / "s.yaml").write_text("variants:\n  lr×2: {}\n  β₂: {}\n", encoding)
    assert list(Study(tmp_path / "s.yaml").variants) == ["lr×2", "β₂"]


def test_a_copy_of_a_stored_file_of_version_1_chooses_no_keys(tmp_path):
    stored = Path(__file__).parents[1] / "formats" / "v1" / "run" / "config.yaml"
    (tmp_path / "copy.yaml").write_bytes(stored.read_bytes())
    (tmp_path / "own.yaml").write_text("model.rope_base: 100")
    assert not chosen_keys(tmp_path / "copy.yaml")
    assert chosen_keys(tmp_path / "own.yaml") == {"model.rope_base"}
