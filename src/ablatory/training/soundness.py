"""Whether a user's own code can be trained and compared."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from copy import deepcopy

import torch

from ablatory.config.schema import ModelConfig, RunConfig
from ablatory.errors import InputError
from ablatory.model.adapters import parameters_of
from ablatory.model.build import build_model, own_classes, trying
from ablatory.model.custom import describe_failure
from ablatory.model.patches import refusing_patches
from ablatory.optim.optimizer import Optimizer
from ablatory.optim.schedule import learning_rate
from ablatory.runtime.parallel import ALONE
from ablatory.runtime.system import autocast
from ablatory.training.objective import Objective

LEAK_TOLERANCE = 1e-5
TRIAL_VOCABULARY = 97
_PRECISION_ADVICE = "It works in float32 only: mend that, or set system.dtype=float32."


def _for_trial(config: ModelConfig) -> ModelConfig:
    """Blocks that do not know their layer are alike, so a few stand for all."""
    classes: list[type] = list(own_classes(config).values())
    may_differ = "module" in config.custom_parts or any(
        "layer" in parameters_of(c) for c in classes
    )
    layers = config.layers if may_differ else min(config.layers, 4 if classes else 2)
    vocabulary = config.vocab_size if "module" in config.custom_parts else TRIAL_VOCABULARY
    return config.replace(layers=layers, vocab_size=vocabulary)


@torch.no_grad()
def future_leak(config: ModelConfig) -> float:
    """How far logits move when only later tokens change, as a share of their spread."""
    config = _for_trial(config).replace(init="gpt2")
    model, vocabulary = build_model(config, seed=0).eval(), config.vocab_size or 1
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for parameter in model.parameters():  # a branch that starts at zero would hide a leak
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
        tokens = torch.randint(vocabulary, (2, config.context))
        leaks, state = [torch.zeros(())], deepcopy(model.state_dict())

        def logits(inputs: torch.Tensor) -> torch.Tensor:
            torch.manual_seed(0)
            model.load_state_dict(state)  # a pass may update running statistics
            return model.logits(inputs)

        # Dropout and batch statistics act in training only, so both modes are tried.
        for training in (False, True):
            model.train(training)
            before = logits(tokens)
            for cut in {1, config.context // 2, config.context - 1} - {0}:
                after = logits(torch.cat([tokens[:, :cut], (tokens[:, cut:] + 1) % vocabulary], 1))
                leaks.append((before - after)[:, :cut].abs().max() / before[:, :cut].std())
    return float(torch.stack(leaks).max())


def _try_model(config: RunConfig) -> None:
    small, system = _for_trial(config.model), config.system
    tokens = torch.zeros(3, small.context, dtype=torch.long, device=system.device)
    plain = RunConfig(model=small)
    for dtype in dict.fromkeys(["float32", system.dtype]):
        model = build_model(small, seed=0).to(system.device)
        with trying(small, "" if dtype == "float32" else _PRECISION_ADVICE):
            with torch.no_grad():
                shape = list(model(tokens).shape)
            if shape != [*tokens.shape, small.vocab_size]:
                raise ValueError(
                    f"tokens of shape {list(tokens.shape)} gave logits of shape {shape}"
                )
            with autocast(system.replace(dtype=dtype)):
                losses = Objective(model, plain)(tokens, tokens)
            torch.stack(list(losses.values())).sum().backward()

        for name, loss in losses.items():
            if loss and not loss.requires_grad:
                raise InputError(
                    f"{_part_names(small)} sets the loss {name}, which has no gradient, so it "
                    "would change nothing. Compute it from tensors that are not detached."
                )


def _require_randomness_stored(config: ModelConfig) -> None:
    """What a checkpoint does not hold is made anew on loading, and must come out the same."""
    first, second = (build_model(_for_trial(config), seed) for seed in (0, 1))
    stored = first.state_dict()
    for (name, one), other in zip(first.named_buffers(), second.buffers(), strict=True):
        if name not in stored and not torch.equal(one, other):
            raise InputError(
                f"{_part_names(config)} holds random values that a checkpoint would lose. Keep "
                f"them with self.register_buffer({name.rpartition('.')[2]!r}, ...)."
            )


def _part_names(config: ModelConfig) -> str:
    return ", ".join(match["name"] for match in config.custom_parts.values())


@contextmanager
def _blamed_on(config: RunConfig, key: str, contract: str) -> Iterator[None]:
    name = config.user_code[key]["name"]
    try:
        with refusing_patches(name):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{name} failed as {key}: {describe_failure(error)}. {contract}") from None


def _try_training_code(config: RunConfig) -> None:
    """On a tiny built-in model, so that whatever fails is the optimizer, schedule or loss."""
    tiny = ModelConfig(layers=1, heads=2, width=16, context=8, vocab_size=config.model.vocab_size)
    config = config.replace(model=tiny, system=config.system.replace(device="cpu", dtype="float32"))
    tokens = torch.arange(24).view(3, 8) % (tiny.vocab_size or 1)
    if "optim.schedule" in config.user_code:
        contract = "It is called with (step, steps), and returns a finite multiple of the rate."
        with _blamed_on(config, "optim.schedule", contract):
            for step in {(config.steps - 1) * part // 100 for part in range(101)}:
                if not 0 <= (rate := learning_rate(config, step)) < math.inf:
                    raise ValueError(f"the rate at step {step} is {rate}")
    if "train.loss" in config.user_code:
        contract = (
            "It is called with logits [batch, time, vocabulary] and targets [batch, time], and "
            "returns one differentiable number, or a dictionary of them."
        )
        with _blamed_on(config, "train.loss", contract):
            losses = Objective(build_model(tiny, 0), config)(tokens, tokens)
            torch.stack(list(losses.values())).sum().backward()
    if "optim.name" in config.user_code:
        contract = "It is built as Class(groups, lr=...), and keeps all its state in self.state."
        with _blamed_on(config, "optim.name", contract):
            ends = [_weights_after_steps(config, tokens, resumed) for resumed in (False, True)]
            if not ends[0].allclose(ends[1], 0, 0, equal_nan=True):
                raise ValueError("it takes other steps after it is saved and loaded")


def _weights_after_steps(config: RunConfig, tokens: torch.Tensor, resumed: bool) -> torch.Tensor:
    model = build_model(config.model, 0)
    optimizer = Optimizer(model, config, ALONE)
    for step in range(4):
        if resumed and step == 2:
            state, optimizer = optimizer.tensors(), Optimizer(model, config, ALONE)
            optimizer.load(state)
        torch.default_generator.manual_seed(step)
        optimizer.zero_grad()
        model(tokens, tokens).backward()
        optimizer.lr.fill_(config.optim.lr)
        optimizer.update()
    return torch.nn.utils.parameters_to_vector(model.parameters())


def try_own_code(config: RunConfig) -> None:
    """Small passes, so that a mistake in a user's code is a message and not a traceback."""
    with torch.random.fork_rng(devices=[]), redirect_stderr(io.StringIO()):
        if config.model.custom_parts:
            _try_model(config)
            _require_randomness_stored(config.model)
        if config.user_code:
            _try_training_code(config)


def require_sound_parts(config: RunConfig) -> None:
    """A part that sees the future would win any comparison."""
    try_own_code(config)
    if not config.model.custom_parts:
        return
    with trying(config.model), redirect_stderr(io.StringIO()):
        leak = future_leak(config.model)
    if not leak <= LEAK_TOLERANCE:
        fault = "is not causal: changing later tokens changed earlier logits"
        raise InputError(
            f"{_part_names(config.model)} {'gives NaN' if math.isnan(leak) else fault}. A position "
            "may use only itself and the positions before it, and must give finite values."
        )
