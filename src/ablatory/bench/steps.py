"""Training steps beside their baselines. Contestants take turns, so all meet the same machine."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from importlib.util import find_spec
from typing import Any

import torch

from ablatory.bench.contestant import Contestant
from ablatory.config.loading import Settings, load_settings, merge, to_config
from ablatory.config.schema import RunConfig
from ablatory.console import say
from ablatory.model.cost import cost_of
from ablatory.runtime import hardware
from ablatory.runtime.auto import choose_system
from ablatory.runtime.system import dtype_of, process_settings

Row = dict[str, Any]
ROUNDS = 5
THOROUGH_ROUNDS = 9
SHAPES: dict[str, Settings] = {
    "gated": {"model.ffn": "gated", "model.activation": "silu"},
    "width 64": {"model.width": 64, "model.heads": 2},
    "width 512, batch 16": {"model.width": 512, "model.heads": 8, "train.batch": 16},
    "context 256, batch 16": {"model.context": 256, "train.batch": 16},
    "context 1,024, batch 4": {"model.context": 1024, "train.batch": 4},
    "batch 4": {"train.batch": 4},
    "batch 4, Muon": {"train.batch": 4, "optim.name": "muon"},
}


def configured(preset: str, *changes: Settings) -> RunConfig:
    vocabulary = 50_257 if preset.startswith("gpt2") else 4096
    known = {"model.vocab_size": vocabulary, "train.steps": 1}
    return to_config(merge(load_settings(preset), known, *changes))


def _with(config: RunConfig, **system: Any) -> RunConfig:
    return config.replace(system=config.system.replace(**system))


def compare(subject: str, config: RunConfig, thorough: bool, compiled: bool) -> list[Row]:
    """A baseline counts at the better of eager and compiled."""
    ours = choose_system(config)
    device = torch.device(ours.system.device)
    modes = [False, True] if compiled and hardware.can_compile(device) else [False]
    # On a CPU, `auto` compiles only long work, so eager is what most runs get.
    own_modes = modes if thorough or device.type != "cpu" else [False]
    theirs = "float32" if device.type == "cpu" else "bfloat16"
    plain = _with(config, device=ours.system.device, dtype=theirs)
    field = {"plain PyTorch": ("plain", plain, modes), "ablatory": ("ablatory", ours, own_modes)}
    if thorough and ours.system.dtype != theirs:
        field["plain PyTorch, bfloat16"] = ("plain", _with(plain, dtype="bfloat16"), modes)
        in_float32 = choose_system(_with(config, dtype="float32"))  # with kernels of its own
        field["ablatory, float32"] = ("ablatory", in_float32, [False])
    if thorough and find_spec("transformers"):
        field["transformers GPT-2"] = ("transformers", plain, [False])

    times: dict[tuple[str, bool], list[float]] = {}
    with ExitStack() as stack:
        contestants = {}
        for name, (kind, settings, tried) in field.items():
            for mode in tried:
                say(f"{subject}: starting {name}{', compiled' * mode}")
                contestant = Contestant(kind, _with(settings, compile=mode))
                contestants[name, mode] = stack.enter_context(closing(contestant))
        for _ in range(THOROUGH_ROUNDS if thorough else ROUNDS):
            for key, contestant in contestants.items():
                times.setdefault(key, []).append(contestant.seconds_per_step())
        memory = {key: contestant.peak_bytes() / 1e9 for key, contestant in contestants.items()}

    def best(name: str) -> tuple[str, bool]:
        return min(
            (key for key in times if key[0] == name), key=lambda k: statistics.median(times[k])
        )

    def row(own: tuple[str, bool], other: tuple[str, bool]) -> Row:
        system = field[own[0]][1].system
        with process_settings(system):
            peak = hardware.peak_flops(device, dtype_of(system), repeats=30)
        flops = cost_of(config.model).flops_per_token * config.tokens_per_step
        used = f"{memory[own]:.1f} GB against {memory[other]:.1f} GB for {other[0]}"
        return {
            "work": f"step, {system.dtype}, {'compiled' if own[1] else 'eager'}",
            "subject": subject,
            "seconds": times[own],
            "baseline": f"{other[0]}, {'compiled' if other[1] else 'eager'}",
            "baseline_seconds": times[other],
            "amount": config.tokens_per_step,
            "unit": "tokens",
            "share_of_peak": flops / statistics.median(times[own]) / peak,
        } | ({"note": used} if device.type == "cuda" else {})

    rows = [row(best("ablatory"), best(name)) for name in field if not name.startswith("ablatory")]
    others = [key for key in times if key[0].startswith("ablatory") and key != best("ablatory")]
    return rows + [row(key, best("plain PyTorch")) for key in others]


def shapes(changes: Settings, compiled: bool) -> Iterator[Row]:
    for name, shape in SHAPES.items():
        yield from compare(name, configured("minigpt", shape, changes), False, compiled)[:1]


def groups(changes: Settings) -> Iterator[Row]:
    """Many models at once: one process per core, or a lockstep group, against one at a time."""
    for batch in (128, 12):
        config = choose_system(configured("minigpt", {"train.batch": batch}, changes))
        on_cpu = config.system.device == "cpu"
        members = int(config.system.threads) if on_cpu else 16
        with ExitStack() as stack:

            def enter(settings: RunConfig, size: int = 1) -> Contestant:
                return stack.enter_context(closing(Contestant("ablatory", settings, size)))

            alone, group = enter(config), enter(config, members)
            cores = [enter(_with(config, threads=1)) for _ in range(members if on_cpu else 0)]
            rounds = [
                (alone.seconds_per_step(), group.seconds_per_step() / members, _together(cores))
                for _ in range(ROUNDS)
            ]
        single, lockstep, per_core = map(list, zip(*rounds, strict=True))
        ways = {f"{members} in lockstep": lockstep, "a process per core": per_core}
        for work, seconds in list(ways.items())[: 1 + on_cpu]:
            yield {
                "work": f"step per model, {work}",
                "subject": f"minigpt, batch {config.train.batch}",
                "seconds": seconds,
                "baseline": "ablatory, one at a time",
                "baseline_seconds": single,
                "amount": config.tokens_per_step,
                "unit": "tokens",
            }


def _together(contestants: Sequence[Contestant]) -> float:
    for contestant in contestants:
        contestant.send()
    return 1 / (sum(1 / contestant.receive() for contestant in contestants) or 1)
