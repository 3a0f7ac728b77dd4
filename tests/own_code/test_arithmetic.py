"""Runs are kept while the code computes the same, and never mixed once it does not."""

from pathlib import Path

import pytest
import torch

import ablatory
from ablatory import InputError
from ablatory.model import Attention, Context, layers
from ablatory.optim import muon
from ablatory.runs.checkpoints import find_checkpoint
from ablatory.runs.folder import RunFolder
from ablatory.training import arithmetic
from ablatory.training.arithmetic import agree, made_by_this_code, probe

MODERN = {"model.positions": "rope", "optim.name": "muon", "model.activation": "silu"}
CHANGES = {
    "rope": lambda patch: patch.setattr(Context, "rotate", lambda self, x: x),
    "activation": lambda patch: patch.setitem(layers.ACTIVATIONS, "silu", torch.nn.functional.gelu),
    "optimizer": lambda patch: patch.setattr(muon, "NEWTON_SCHULZ", (3.4, -4.775, 2.0315)),
}


def stored(path="run", as_0_1=False):
    folder = RunFolder(Path(path))
    record = folder.record()
    return record.model_copy(update={"probe": None} if as_0_1 else {}), folder.config()


def test_every_probe_of_version_0_1_still_holds():
    for base, probes in arithmetic._stored_probes():
        for change, values in probes:
            assert agree(probe(arithmetic.to_config(base | change)), values), change


@pytest.mark.parametrize("change", CHANGES)
def test_changed_arithmetic_is_seen_where_it_acts(train, monkeypatch, change):
    train(MODERN, "run"), train({}, "other")
    assert made_by_this_code(*stored()) and made_by_this_code(*stored(as_0_1=True))
    CHANGES[change](monkeypatch)
    for as_0_1 in (False, True):
        assert not made_by_this_code(*stored("run", as_0_1))
        assert made_by_this_code(*stored("other", as_0_1))
    with pytest.raises(InputError, match="computes something else"):
        train(MODERN | {"train.steps": 8}, "run")


def test_other_rounding_seeds_and_rates_cost_nothing(train, monkeypatch):
    train(MODERN, "run")
    record, config = stored()

    def attend(self, q, k, v, context):
        wide = [x.double() for x in (q, k, v)]
        return torch.nn.functional.scaled_dot_product_attention(*wide, is_causal=True).float()

    monkeypatch.setattr(Attention, "attend", attend)
    assert probe(config) != record.probe and made_by_this_code(record, config)
    assert probe(
        arithmetic.to_config(config.settings() | {"train.seed": 1, "optim.lr": 1})
    ) == probe(config)


def test_a_part_that_0_1_treated_otherwise_is_not_mixed_in(train):
    for name, file, same in [("MyFFN", "my_ffn", True), ("SparseFFN", "sparse_ffn", False)]:
        train({"model.ffn": f"examples/{file}.py:{name}"}, name)
        assert made_by_this_code(*stored(name))
        assert made_by_this_code(*stored(name, as_0_1=True)) == same


def test_code_that_cannot_shrink_or_repeat_still_keeps_its_runs(train, write):
    write(
        "own.py",
        """
        import random
        class Noisy(FFN):
            def forward(self, x): return random.random() * super().forward(x)
        """,
    )
    write(
        "wide.py",
        "class Wide(FFN):\n  def forward(self, x): return super().forward(x + torch.ones(48))",
    )
    train({"model.ffn": "wide.py:Wide", "model.width": 48}, "run")
    record, config = stored()
    assert made_by_this_code(record, config)
    assert made_by_this_code(record, config.replace(model=config.model.replace(ffn="own.py:Noisy")))


@pytest.mark.parametrize("kind", ["model", "optimizer"])
def test_a_flipped_bit_is_damage(train, kind):
    train({}, "run")
    file = find_checkpoint(Path("run"), "latest").path / f"{kind}.safetensors"
    content = bytearray(file.read_bytes())
    content[-5] ^= 1
    file.write_bytes(content)
    with pytest.raises(InputError, match=f"{kind}.safetensors is damaged"):
        train({"train.steps": 8}, "run")


def test_an_unknown_key_stops_resume_and_export(train):
    train({}, "run")
    file = find_checkpoint(Path("run"), "latest").path / "config.yaml"
    file.write_text(file.read_text().replace("model:\n", "model:\n  later_switch: true\n"))
    for use in (lambda: train({"train.steps": 8}, "run"), lambda: ablatory.export("run", "hf")):
        with pytest.raises(InputError, match=r"model\.later_switch"):
            use()
