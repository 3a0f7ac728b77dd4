"""Whether a user's own code can be trained and compared."""

import math
from copy import deepcopy

import torch

from ablatory.config.schema import ModelConfig, RunConfig
from ablatory.errors import InputError
from ablatory.model.build import build_model
from ablatory.model.custom import describe_failure
from ablatory.runtime.system import autocast

LEAK_TOLERANCE = 1e-5
TRIAL_VOCABULARY = 97
_SHAPE_ADVICE = "Its forward must map [batch, time, width] to the same shape, differentiably."
_PRECISION_ADVICE = "It works in float32 only: mend that, or set system.dtype=float32."


@torch.no_grad()
def future_leak(config: ModelConfig) -> float:
    """How far logits move when only later tokens change, as a share of their spread."""
    config = config.replace(layers=min(config.layers, 2), vocab_size=TRIAL_VOCABULARY, init="gpt2")
    model = build_model(config, seed=0).eval()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for parameter in model.parameters():  # a branch that starts at zero would hide a leak
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
        tokens = torch.randint(TRIAL_VOCABULARY, (2, config.context))
        leaks, state = [torch.zeros(())], deepcopy(model.state_dict())
        # Dropout and batch statistics act in training only, so both modes are tried.
        for training in (False, True):
            for cut in {1, config.context // 2, config.context - 1} - {0}:
                future = (tokens[:, cut:] + 1) % TRIAL_VOCABULARY
                changed = torch.cat([tokens[:, :cut], future], dim=1)
                logits = []
                for inputs in (tokens, changed):
                    torch.manual_seed(0)
                    model.load_state_dict(state)  # a pass may update running statistics
                    logits.append(model.train(training)(inputs)[:, :cut])
                leaks.append((logits[0] - logits[1]).abs().max() / logits[0].std())
    return float(torch.stack(leaks).max())


def _one_block(config: ModelConfig) -> ModelConfig:
    return config.replace(layers=1, vocab_size=TRIAL_VOCABULARY)


def try_own_parts(config: RunConfig) -> None:
    """One small pass, so that a mistake in a user's module is a message and not a traceback."""
    small = _one_block(config.model)
    tokens = torch.zeros(3, small.context, dtype=torch.long)
    for dtype in dict.fromkeys(["float32", config.system.dtype]):
        model = build_model(small, seed=0).to(config.system.device)
        inputs = tokens.to(config.system.device)
        try:
            with autocast(config.system.replace(dtype=dtype)):
                loss = model(inputs, inputs)
            loss.backward()
        except Exception as error:
            hint = _SHAPE_ADVICE if dtype == "float32" else _PRECISION_ADVICE
            is_slip = isinstance(error, NameError | AttributeError)
            cause = f"{describe_failure(error)}. {'' if is_slip else hint}".strip()
            raise InputError(f"{_part_names(small)} failed in the model: {cause}") from None


def _require_randomness_stored(config: ModelConfig) -> None:
    """What a checkpoint does not hold is made anew on loading, and must come out the same."""
    first, second = (build_model(_one_block(config), seed) for seed in (0, 1))
    stored = first.state_dict()
    for (name, one), other in zip(first.named_buffers(), second.buffers(), strict=True):
        if name not in stored and not torch.equal(one, other):
            raise InputError(
                f"{_part_names(config)} holds random values that a checkpoint would lose. Keep "
                f"them with self.register_buffer({name.rpartition('.')[2]!r}, ...)."
            )


def _part_names(config: ModelConfig) -> str:
    return ", ".join(match["name"] for match in config.custom_parts.values())


def require_sound_parts(config: RunConfig) -> None:
    """A part that sees the future would win any comparison."""
    if not config.model.custom_parts:
        return
    try_own_parts(config)
    _require_randomness_stored(config.model)
    if not (leak := future_leak(config.model)) <= LEAK_TOLERANCE:
        fault = "is not causal: changing later tokens changed earlier logits"
        raise InputError(
            f"{_part_names(config.model)} {'gives NaN' if math.isnan(leak) else fault}. A position "
            "may use only itself and the positions before it, and must give finite values."
        )
