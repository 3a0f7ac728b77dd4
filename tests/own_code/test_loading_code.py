"""Neighbours, notebooks, patches, options and settings without effect."""

import linecache
import shutil
import sys
from pathlib import Path

import pytest
import torch

import ablatory
from ablatory import InputError
from ablatory.config.code import freeze_code
from ablatory.config.identity import run_id
from ablatory.config.loading import flatten, load_settings, parse_overrides, presets, to_config
from ablatory.model.build import own_classes
from ablatory.training.effects import effective_settings, require_effective

SCALED = """
class Own(FFN):
    def forward(self, x):
        return scale() * super().forward(x)
"""
HERE_FIRST = "import sys, pathlib; here = pathlib.Path(__file__).parent; sys.path += [str(here)]"
PLAIN_ATTENTION = """
class Own(nn.Linear):
    def __init__(self, width, heads):
        super().__init__(width, width)
class Whole(nn.Embedding):
    def __init__(self, config):
        super().__init__(config.vocab_size, config.vocab_size)
"""


@pytest.mark.parametrize(
    ("statement", "file"),
    [
        ("from near import scale", "near.py"),
        ("from .near import scale", "near.py"),
        ("def scale():\n    import near\n    return near.scale()", "near.py"),
        (
            f"{HERE_FIRST}\nimport importlib; scale = importlib.import_module('near').scale",
            "near.py",
        ),
        (
            f"{HERE_FIRST}\nimport runpy; scale = runpy.run_path(here / 'near.py')['scale']",
            "near.py",
        ),
        ("import lib.near; scale = lib.near.scale", "lib/near.py"),
        ("from lib import near; scale = near.scale", "lib/near/__init__.py"),
    ],
)
def test_neighbours_are_hashed_and_frozen_and_never_collide(write, statement, file):
    ids, frozen = set(), []
    for value in (2, 3):
        write("mine/own.py", statement + SCALED)
        write(f"mine/{file}", "from far import VALUE\ndef scale(): return VALUE")
        write("mine/far.py", f"VALUE = {value}")
        config = to_config(flatten({"model.ffn": "mine/own.py:Own"}))
        frozen.append(to_config(freeze_code(config, Path("code"))))
        assert run_id(frozen[-1], "") == run_id(config, "")
        ids.add(run_id(config, ""))
    shutil.rmtree("mine")
    modules = [sys.modules[own_classes(each.model)["ffn"].__module__] for each in frozen]
    assert [module.scale() for module in modules] == [2, 3] and len(ids) == 2
    assert "near" not in sys.modules


def test_an_import_from_elsewhere_is_refused(write, train):
    write("elsewhere/near.py", "def scale(): return 2")
    write("mine/own.py", "import sys; sys.path += ['elsewhere']; from near import scale" + SCALED)
    for _ in range(2):
        with pytest.raises(InputError, match="which a run could not store"):
            train({"model.ffn": "mine/own.py:Own"})


def test_a_run_keeps_its_neighbours_and_refuses_an_edited_one(write, train):
    write("mine/own.py", "from near import scale" + SCALED)
    write("mine/near.py", "def scale(): return 2")
    train({"model.ffn": "mine/own.py:Own"}, "run")
    write("mine/near.py", "def scale(): return 3")
    with pytest.raises(InputError, match=r"other settings: model\.ffn"):
        train({"model.ffn": "mine/own.py:Own", "train.steps": 8}, "run")
    shutil.rmtree("mine")
    Path("run").rename("moved")
    assert train({"train.steps": 8}, "moved", preset="moved/config.yaml")["resumed_at"] == [6]


CELLS = [
    "import torch\nimport torch.nn.functional as F\nfrom ablatory.model import FFN\nSCALE = 2",
    "TABLE, x = torch.arange(32) / 32, open\ndef scale(): return SCALE * TABLE",
    SCALED + "def loss(x, y): return F.cross_entropy(x.flatten(0, 1), y.flatten())",
]


@pytest.mark.parametrize("keeps_source", [True, False])
def test_a_class_from_a_notebook(train, write, cli, monkeypatch, keeps_source):
    notebook = {"__name__": "__main__"}
    for index, cell in enumerate(CELLS):
        if keeps_source:  # as IPython does
            lines = (len(cell), None, cell.splitlines(keepends=True), f"<cell {index}>")
            monkeypatch.setitem(linecache.cache, lines[3], lines)
        exec(compile(cell, f"<cell {index}>", "exec"), notebook)
    settings = {"model.ffn": notebook["Own"], "train.loss": notebook["loss"]}
    write("own.py", "def scale(): return 2 * torch.arange(32) / 32" + SCALED)
    expected = train({"model.ffn": "own.py:Own"})["val_loss"]
    assert train(settings, "run")["val_loss"] == pytest.approx(expected, abs=1e-5)
    assert (SCALED in Path("run/custom_ffn.py").read_text()) == keeps_source
    before = run_id(to_config(flatten(settings)), "")
    assert before == run_id(to_config(flatten(settings)), "")
    notebook["SCALE"] = 3
    assert before != run_id(to_config(flatten(settings)), "")
    if not keeps_source:
        cli("sample", "run", "--trust-code", "--tokens", 2)


@pytest.mark.parametrize(
    "patch",
    [
        "FFN.forward = lambda self, x, context=None: x",
        "Attention.__call__ = lambda self, x, context: x",
        "import ablatory.model.layers as layers; layers.ACTIVATIONS['gelu'] = torch.relu",
        "F.gelu = F.relu",
        "torch.Tensor.softmax = lambda self, dim: self",
        "nn.modules.module.register_module_forward_hook(lambda module, x, y: y * 0)",
        "torch.set_default_dtype(torch.float64)",
    ],
)
@pytest.mark.parametrize("where", ["file", "constructor"])
def test_a_patch_is_refused_and_undone(write, train, resolved, patch, where):
    from ablatory.model.build import build_model

    def logits():
        return build_model(resolved("system.kernels=plain").model, 0)(torch.arange(8)[None])

    before = logits()
    constructor = f"    def __init__(self, config):\n        super().__init__(config); {patch}"
    write(
        "own.py", "class Own(FFN):\n" + (f"    pass\n{patch}" if where == "file" else constructor)
    )
    with pytest.raises(InputError, match="every other model"):
        train({"model.ffn": "own.py:Own"})
    assert torch.equal(logits(), before)


def test_options_arrive_typed_and_survive_storage(train):
    typed = ["a=4", "b=0.01", "c=true", "d=3e-4", "e=word", "f=[1, 2.0]", "g=null"]
    config = to_config(flatten(parse_overrides([f"model.options.{each}" for each in typed])))
    expected = {"a": 4, "b": 0.01, "c": True, "d": 3e-4, "e": "word", "f": [1, 2.0]}
    assert repr(config.model.options) == repr(expected)
    assert to_config(config.settings()) == config
    assert flatten({"optim": {"options": {"a": 1}}}) == {"optim.options.a": 1}
    settings = {"model.attention": "examples/window_attention.py:WindowAttention"}
    train(settings | {"model.options.window": "4"}, "run")
    assert ablatory.load("run", trust_code=True).model.blocks[0].attention.window == 4
    for changed in ({}, {"model.options.window": 5}):
        with pytest.raises(InputError, match=r"model\.options\.window \(4 before"):
            train(settings | changed, "run")


@pytest.mark.parametrize(
    "settings",
    [
        {"model.options.window": 4},
        {"model.ffn": "examples/sparse_ffn.py:SparseFFN", "model.options.penality": 1},
        {"model.ffn": "examples/sparse_ffn.py:SparseFFN", "model.options.hidden": 1},
        {"model.ffn": "examples/sparse_ffn.py:SparseFFN", "model.activation": "silu"},
        {"model.attention": "own.py:Own", "model.qk_norm": True},
        {"model.attention": "own.py:Own", "model.positions": "rope"},
        {"model.module": "own.py:Whole", "model.ffn": "gated"},
        {"model.module": "own.py:Whole", "model.layers": 3},
        {"model.module": "own.py:Whole", "model.ffn": "examples/my_ffn.py:MyFFN"},
        {"model.rope_base": 500},
        {"model.tie_embeddings": True, "optim.embedding_lr_scale": 3},
        {"optim.muon_momentum": 0.9},
        {"optim.options.momentum": 0.9},
        {"optim.name": "torch.optim:SGD", "optim.betas": [0.5, 0.5]},
        {"optim.schedule": "constant", "optim.hold": 0.5},
        {"optim.schedule": "examples/my_training.py:square_root_decay", "optim.warmup_steps": 2},
    ],
)
def test_a_setting_without_effect_is_refused(write, train, small_dataset, settings):
    write("own.py", PLAIN_ATTENTION)
    message = f"{list(settings)[-1]} would have no effect"
    with pytest.raises(InputError, match=message):
        train(settings)
    with pytest.raises(InputError, match=message):
        ablatory.check("debug", data=small_dataset, overrides=settings)


def test_stored_and_copied_settings_may_be_idle_but_not_those_typed_over_them(train):
    train({}, "run")
    train({"model.rope_base": None}, preset="run/config.yaml")
    with pytest.raises(InputError, match="would have no effect"):
        train({"model.rope_base": 5}, preset="run/config.yaml")
    for name in presets("run"):
        settings = {k: v for k, v in load_settings(name).items() if v != "auto"}
        from_data = {"train.steps": 10**6, "model.vocab_size": 64}
        require_effective(settings, [to_config(from_data | settings)])


def test_a_plain_attention_is_said_to_lack_rope_and_qk_norm(write, resolved, train, capsys):
    write("own.py", PLAIN_ATTENTION)
    plain, own = (resolved(*c, preset="modern") for c in ([], ["model.attention=own.py:Own"]))
    before, after = effective_settings(plain), effective_settings(own)
    assert (before["model.positions"], before["model.qk_norm"]) == ("rope", True)
    assert (after["model.positions"], after["model.qk_norm"]) == ("none", False)
    require_effective(["model.qk_norm"], [plain, own])
    run = train({"model.attention": "own.py:Own", "train.batch": 2}, preset="modern")
    assert {"model.positions", "model.qk_norm"} <= set(run["not_applied"])
    assert "does not use model.positions=rope and model.qk_norm=true" in capsys.readouterr().err
