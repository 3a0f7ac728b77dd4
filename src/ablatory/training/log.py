"""Telling the user how a run is going: `train.log`, TensorBoard and whoever is watching."""

import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from ablatory.config.schema import RunConfig
from ablatory.console import duration
from ablatory.errors import InputError
from ablatory.model.cost import cost_of
from ablatory.runtime import hardware
from ablatory.runtime.parallel import World
from ablatory.runtime.system import dtype_of


class Watcher:
    """Hears about a group as it trains. This one ignores it all."""

    def expect(self, steps: int) -> None:
        """So many steps remain."""

    def advance(self, steps: int, status: str | None) -> None:
        """A member took `steps` more steps."""

    def note(self, message: str) -> None:
        """An evaluation, a warning or an ending."""


def require_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise InputError("train.tensorboard=true needs TensorBoard: pip install tensorboard")


class RunLog:
    def __init__(
        self, folder: Path, config: RunConfig, world: World, watcher: Watcher, step: int
    ) -> None:
        self.config, self.world, self.watcher = config, world, watcher
        self.path = folder / "train.log"
        self.device = torch.device(config.system.device)
        peak = hardware.peak_flops(self.device, dtype_of(config.system)) * world.size
        self.peak_tokens_per_second = peak / cost_of(config.model).flops_per_token
        self.previous: dict[str, Any] | None = None
        self.started: tuple[int, float] | None = None
        self.warned = False
        self.board: Any = None
        if config.train.tensorboard and world.is_main:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)
        if step:
            self.note(f"Resuming from step {step:,}.")
            watcher.advance(step, None)

    def _write(self, line: str) -> None:
        if self.world.is_main:
            with self.path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n")

    def note(self, message: str) -> None:
        self._write(message)
        self.watcher.note(message)

    def warn_once(self, message: str) -> None:
        if not self.warned:
            self.warned = True
            self.note(f"Warning: {message}")

    def steps(self, rows: list[dict[str, Any]]) -> None:
        row, status = rows[-1], None
        evaluated = "val_loss" in row
        is_due = row["step"] % self.config.train.log_every == 0 or "train_loss" in row
        if evaluated or is_due or not self.previous:
            status = self._status(row)
            self._write(status)
            self._to_tensorboard(row)
        self.watcher.advance(len(rows), status)
        if evaluated:
            label = " (on a fixed sample)" if row["val_sampled"] else ""
            training = f"training loss {row['train_loss']:.4f}, " if "train_loss" in row else ""
            self.note(f"step {row['step']:,}: {training}held-out loss {row['val_loss']:.4f}{label}")
        elif "train_loss" in row:
            self.note(f"step {row['step']:,}: training loss {row['train_loss']:.4f}")

    def _status(self, row: dict[str, Any]) -> str:
        step, total = row["step"], self.config.steps
        fields = [
            f"step {step:,}/{total:,} ({step / total:.0%})",
            f"loss {row['loss']:.4f}",
            *(f"{name} {value:.4g}" for name, value in row.get("losses", {}).items()),
            f"lr {row['lr']:.2e}",
            f"grad norm {row['grad_norm']:.2f}",
        ]
        if self.previous and self.started:  # the first step includes warm-up, so it is no guide
            seconds = (row["seconds"] - self.previous["seconds"]) / (step - self.previous["step"])
            rate = self.config.tokens_per_step / max(seconds, 1e-9)
            pace = (time.monotonic() - self.started[1]) / (step - self.started[0])
            fields += [
                f"{seconds * 1e3:,.0f} ms/step",
                f"{rate:,.0f} tokens/s",
                f"utilisation {rate / self.peak_tokens_per_second:.0%}",
                f"memory {hardware.memory_in_use(self.device) / 1e9:.1f} GB",
                f"ETA {duration(pace * (total - step))}",
            ]
        self.previous, self.started = row, self.started or (step, time.monotonic())
        return " | ".join(fields)

    def _to_tensorboard(self, row: dict[str, Any]) -> None:
        if self.board:
            kinds = ("grad_norms", "losses")
            named = {f"{kind}/{k}": v for kind in kinds for k, v in row.get(kind, {}).items()}
            for name, value in (row | named).items():
                if isinstance(value, float):
                    self.board.add_scalar(name, value, row["step"])

    def close(self) -> None:
        if self.board:
            self.board.close()
