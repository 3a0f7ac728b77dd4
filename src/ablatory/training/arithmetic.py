"""Whether today's code computes what a stored run's code did.

A hash of the source would cost users their runs for an edited comment. So each run stores a probe:
some losses from three float32 steps of a shrunken copy of its configuration. Rounding moves these
by far less than the tolerance, and other arithmetic by far more.
"""

import io
import json
from collections.abc import Sequence
from contextlib import redirect_stderr, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ablatory.config.identity import code_digests
from ablatory.config.loading import to_config
from ablatory.config.schema import ModelConfig, RunConfig
from ablatory.console import warn
from ablatory.data.batches import TrainingWindows
from ablatory.errors import InputError
from ablatory.model.build import build_model
from ablatory.model.cost import examine
from ablatory.model.init import derived_seed
from ablatory.model.interface import Model
from ablatory.model.kernels.choice import using
from ablatory.model.measure import trial_tokens
from ablatory.model.patches import loaded_definitions
from ablatory.model.roles import roles_of
from ablatory.optim.schedule import learning_rate
from ablatory.runs.records import Run
from ablatory.runtime import tuning
from ablatory.training.objective import take_auxiliary_losses
from ablatory.training.step import GroupStep, Learner

TOLERANCE = 1e-4
STEPS = 3
# Sizes and amounts, which choose no code. They are large enough to reach the CPU's own kernels,
# and strong enough to show in three steps. Every other key keeps the run's value.
SHRUNKEN: dict[str, dict[str, Any]] = {
    "model": {"layers": 3, "heads": 4, "width": 32, "context": 32, "ffn_hidden": 48}
    | {"vocab_size": 64, "norm_eps": 1e-2, "rope_base": 100.0},
    "optim": {"lr": 4e-3, "min_lr": 1e-3, "warmup_steps": 1, "hold": 0.25, "decay_steps": 9}
    | {"betas": (0.8, 0.9), "weight_decay": 1.0, "clip": 0.5, "muon_lr_scale": 3.0}
    | {"muon_momentum": 0.9, "embedding_lr_scale": 2.0, "reference_batch": 4}
    | {"embedding_weight_decay": None},
}
# The same for ideas. One that is off stays off.
SHRUNKEN_IDEAS = {"kv_heads": 2, "window": 5, "full_every": 2, "attention_every": 2, "experts": 4}
SHRUNKEN_IDEAS |= {"loops": 2, "bigrams": 100, "logit_cap": 2, "z_loss": 1}
# What version 0.1 computed, for two bases and for each change of one switch. Never made again.
_PROBES_OF_0_1 = Path(__file__).with_name("probes_0_1.json")


def _shrunken(config: RunConfig) -> RunConfig:
    small = to_config({"train.batch": 8, "train.micro_batch": 8, "train.steps": 10})
    is_fused = config.system.attention == "fused" and not config.model.dropout  # its masks differ
    attention = "fused" if is_fused else "explicit"
    system = {"device": "cpu", "dtype": "float32", "compile": False, "cuda_graph": False}
    model = config.model
    ideas = {key: value for key, value in SHRUNKEN_IDEAS.items() if key in model.ideas}
    ideas["active_experts"] = min(model.active_experts, 2)
    return small.replace(
        model=model.replace(**SHRUNKEN["model"], **ideas, dropout=0.125 * bool(model.dropout)),
        optim=config.optim.replace(**SHRUNKEN["optim"], average=0.5 * bool(config.optim.average)),
        train=small.train.replace(loss=config.train.loss),
        system=small.system.replace(**system, attention=attention, kernels=config.system.kernels),
    )


@torch.inference_mode(False)
@torch.enable_grad()
def _compute(config: RunConfig) -> list[float]:
    model, context = build_model(config.model, seed=0), config.model.context
    for name, parameter in model.named_parameters():  # what starts at zero would hide the rest
        noise = torch.Generator().manual_seed(derived_seed(name))
        parameter.detach().add_(torch.randn(parameter.shape, generator=noise), alpha=0.2)
    text = torch.arange(1000) ** 3 % 1009 % (config.model.vocab_size or 1)
    starts = TrainingWindows([(0, len(text))], context, context).starts(0, 0, 8 * (STEPS + 1))
    *batches, last = text[torch.from_numpy(starts)[:, None] + torch.arange(context + 1)].split(8)
    rates = [learning_rate(config, step) for step in range(config.steps)]
    group_step = GroupStep([learner := Learner(model, config)])
    steps = [group_step(n, [batch], [rates[n]])[0] for n, batch in enumerate(batches)]
    with torch.no_grad(), learner.optimizer.averaged():
        scored = model.eval().token_losses(last[:, :-1], last[:, 1:])
    values = [
        *torch.cat([*steps, scored[:, -1]]).tolist(),
        np.dot(rates, range(10)) / config.optim.lr,
    ]
    return [round(float(value), 6) for value in np.nan_to_num(values, posinf=0, neginf=0)]


@lru_cache(maxsize=1024)
def _probe(small: RunConfig, *code: object) -> list[float]:
    kernels = using(tuning.parse(small.system.kernels))
    with kernels, torch.random.fork_rng(devices=[]), redirect_stderr(io.StringIO()):
        if not small.user_code:
            return _compute(small)
        with suppress(Exception):
            if agree(found := _compute(small), _compute(small)):
                return found
    # A user's code that cannot shrink, or does not repeat itself, is known by its hash alone.
    return probe(_built_in(small))


def _built_in(config: RunConfig) -> RunConfig:
    settings = {k: v for k, v in config.settings().items() if ".options." not in k}
    return to_config(settings | dict.fromkeys(config.user_code))


def probe(config: RunConfig) -> list[float]:
    """It does not depend on the seed, the rates, the sizes or the machine."""
    return _probe(_shrunken(config), code_digests(config.user_code), loaded_definitions())


def agree(first: Sequence[float], second: Sequence[float]) -> bool:
    return len(first) == len(second) and np.allclose(first, second, TOLERANCE / 10, TOLERANCE)


@cache
def _stored_probes() -> list[tuple[dict[str, object], list[tuple[dict[str, object], list[float]]]]]:
    return [(base["settings"], base["probes"]) for base in json.loads(_PROBES_OF_0_1.read_bytes())]


def computes_as_0_1(config: RunConfig) -> bool:
    """For the built-in parts: the nearer base must agree, and each switch that differs from it."""
    settings = _shrunken(_built_in(config)).settings()
    base, probes = max(_stored_probes(), key=lambda each: len(each[0].items() & _items(settings)))
    return all(
        agree(stored, probe(to_config(base | change).replace(system=config.system)))
        for change, stored in probes
        if change.items() <= settings.items()
    )


def _items(settings: dict[str, object]) -> set[tuple[str, object]]:
    return {(key, value) for key, value in settings.items() if not isinstance(value, list)}


def treats_parts_as_0_1(config: RunConfig) -> bool:
    """Version 0.1 ignored `aux_loss`, overwrote values set through `.data`, and had no roles."""
    model = config.model
    if not model.custom_parts:
        return True
    return _treats_as_0_1(model, config.optim.name, code_digests(model.custom_parts))


@lru_cache(maxsize=1024)
def _treats_as_0_1(config: ModelConfig, optimizer: str, digests: tuple[str, ...]) -> bool:
    def look(model: Model) -> bool:
        model(trial_tokens(model))
        roles = roles_of(model)
        for name, parameter in model.named_parameters():
            is_matrix = name.startswith("blocks.") and parameter.ndim == 2
            if optimizer == "muon" and is_matrix != (roles[parameter] == "hidden"):
                return False
            if roles[parameter] == "embedding" and not name.endswith("_embedding.weight"):
                return False
        layers = [each for each in model.modules() if isinstance(each, nn.Linear | nn.Embedding)]
        kept = any(p._version == 1 for layer in layers for p in layer.parameters(recurse=False))
        return not (kept or take_auxiliary_losses(list(model.modules())))

    return examine(config, look)


def require_unchanged(stored: list[float] | None, config: RunConfig, run: Path) -> None:
    """Before a run is continued."""
    if not (computes_as_0_1(config) if stored is None else agree(stored, probe(config))):
        raise InputError(
            f"{run} was begun by code that computes something else: ablatory, or a package that "
            "your code imports, has changed since. Continue it with the earlier code, or start a "
            f"new --out from its weights with train.init_from={run}."
        )
    if stored is None and not treats_parts_as_0_1(config):
        warn(
            f"{run} was begun by ablatory 0.1, which ignored aux_loss and parameter roles, and "
            "overwrote initial values set through .data. From here on your module is trained "
            "by today's rules."
        )


def made_by_this_code(record: Run, config: RunConfig) -> bool:
    """Whether training `config` now would repeat the arithmetic that made this run."""
    if record.probe is None:
        return computes_as_0_1(config) and treats_parts_as_0_1(config)
    return agree(record.probe, probe(config))
