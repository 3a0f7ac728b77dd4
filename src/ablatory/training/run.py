"""One member of a group: a learner, its progress and its run folder."""

import math
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor

from ablatory.config.schema import RunConfig
from ablatory.data.dataset import Dataset
from ablatory.files import damaged
from ablatory.inference.language_model import LanguageModel
from ablatory.model.build import model_with_weights, weights_of
from ablatory.model.cost import cost_of
from ablatory.runs.checkpoints import (
    Checkpoint,
    checkpoint_name,
    find_checkpoint,
    has_best,
    save_checkpoint,
)
from ablatory.runs.folder import HISTORY, RunFolder, write_config
from ablatory.runtime.parallel import World, is_sharded, local, whole
from ablatory.runtime.provenance import provenance
from ablatory.runtime.system import inference
from ablatory.training import arithmetic
from ablatory.training.effects import idle_keys
from ablatory.training.feed import Feed
from ablatory.training.health import Health
from ablatory.training.held_out import NOT_EVALUATED, curve_loss, evaluate
from ablatory.training.log import RunLog, Watcher
from ablatory.training.starting import starting_model
from ablatory.training.step import Learner

SAMPLE_TOKENS = 100
CURVE_POINTS = 8  # at least, in a study's run
PICTURE_AFTER_SECONDS = 20  # importing matplotlib would be a large part of a shorter run
PICTURE_GROWTH = 1.05  # drawing reads every step so far, so it must get rarer as the run goes on


@dataclass
class Progress:
    """What a checkpoint holds besides tensors."""

    step: int = 0
    seconds: float = 0.0  # in training steps: the run's own share of its group's time
    overhead_seconds: float = 0.0  # in evaluation and checkpoints
    evaluation: dict[str, Any] = field(default_factory=lambda: dict(NOT_EVALUATED))
    best_step: int | None = None
    best_val_loss: float | None = None
    best_train_loss: float | None = None  # at the best step
    evaluations_since_best: int = 0
    probe: list[float] | None = None  # of the arithmetic that began the run


class Run:
    def __init__(
        self,
        path: Path,
        config: RunConfig,
        feed: Feed,
        world: World,
        watcher: Watcher,
        standalone: bool,
    ) -> None:
        self.folder, self.config, self.feed, self.world = RunFolder(path), config, feed, world
        self.standalone, self.status = standalone, "running"
        self.eval_every = config.train.eval_every or config.steps
        if not standalone:
            self.eval_every = min(self.eval_every, max(1, config.steps // CURVE_POINTS))
        self.sample: dict[str, str] | None = None
        self.history: dict[str, list[Any]] = {key: [] for key in HISTORY}
        checkpoint = world.from_main(lambda: find_checkpoint(path, "latest"))
        if checkpoint:
            self._resume(checkpoint)
        else:
            self.learner = Learner(starting_model(config), config, world)
            self.progress = Progress(probe=arithmetic.probe(config))
        self.log = RunLog(path, config, world, watcher, self.step)
        self.health = Health(self.learner, feed, self.step) if config.train.log_health else None
        self._provenance = provenance(config.system)
        self._pictured_step = 0
        self._compiled_blocks: int | None = None
        self._params = cost_of(config.model).params
        world.from_main(self._begin_records)

    @property
    def step(self) -> int:
        return self.progress.step

    @property
    def midway(self) -> int | None:
        """Where the rate is still high. A run that is made much longer goes on from there."""
        optim, steps = self.config.optim, self.config.steps
        decays = optim.schedule != "constant" and optim.decay_steps == steps
        return steps // 2 if self.standalone and decays else None

    def _resume(self, checkpoint: Checkpoint) -> None:
        model = model_with_weights(self.config.model, checkpoint.tensors("model"))
        self.learner = Learner(model, self.config, self.world)
        try:
            self.progress = TypeAdapter(Progress).validate_python(checkpoint.state()["progress"])
            if checkpoint.path.name != checkpoint_name(self.step) or self.step > self.config.steps:
                raise ValueError(f"its step is {self.step}")
            if self.step < self.config.steps:
                arithmetic.require_unchanged(self.progress.probe, self.config, self.folder.path)
                optimizer, stored = self.learner.optimizer, checkpoint.tensors("optimizer")
                if self.progress.probe is None and self.config.model.custom_parts:
                    # Version 0.1 may have given a user's parameter to the other optimizer.
                    stored = {name: stored.get(name, new) for name, new in optimizer.state.items()}
                optimizer.load(stored)
        except (KeyError, ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise damaged(checkpoint.path, f"it does not fit this run: {cause}") from None
        if self.standalone and not has_best(self.folder.path):  # it has gone back past its best
            self.progress = replace(self.progress, best_step=None, best_val_loss=None)
        earlier = self.folder.summary()
        self.history = {key: list(earlier.get(key, [])) for key in self.history}
        self.history["resumed_at"].append(self.step)
        if (steps := earlier.get("steps")) != self.config.steps:
            self.history["steps_raised"].append({"from": steps, "to": self.config.steps})

    def _begin_records(self) -> None:
        write_config(self.folder.path, self.config)
        if tokenizer := self.feed.dataset.tokenizer:
            tokenizer.save(self.folder.path / "tokenizer.json")
        if (self.folder.path / "metrics.jsonl").exists():
            self.folder.drop_metrics_after(self.step)
        self.folder.write_summary(self.summary())

    def change_length(self, config: RunConfig) -> None:
        self.log.note(f"To keep to the budget, the run now ends at step {config.steps:,}.")
        self.log.watcher.expect(config.steps - self.step)
        self.config = self.log.config = config
        self.eval_every = config.train.eval_every or config.steps
        if self.world.is_main:
            write_config(self.folder.path, config)

    def _is_due(self, every: int | None) -> bool:
        return self.step == self.config.steps or bool(every and self.step % every == 0)

    def record(self, rows: list[dict[str, Any]], save: bool) -> None:
        """Take in the steps since the last call. Evaluate and save if that is due."""
        started = time.perf_counter()
        tolerant = self.learner.optimizer.tolerates_overflow()
        for index, row in enumerate(rows):
            if not math.isfinite(row["loss"] + (0 if tolerant else row["grad_norm"])):
                self.status, rows = "diverged", rows[: index + 1]
                break
        self.progress.step, self.progress.seconds = rows[-1]["step"], rows[-1]["seconds"]
        self._note_what_compiled()
        if losses := self.learner.named_losses():
            rows[-1]["losses"] = losses
        if self.config.train.log_grad_norms and self._is_due(self.config.train.log_every):
            optimizer = self.learner.optimizer
            norms = optimizer.grad_norms.tolist()
            rows[-1]["grad_norms"] = dict(zip(optimizer.params, norms, strict=True))
        if self.health and self._is_due(self.config.train.log_every):
            rows[-1]["health"] = self.health.read(self.step)
        if self.status == "running" and self._is_due(self.eval_every):
            with self.learner.optimizer.averaged():
                rows[-1] |= self._evaluate() if self.standalone else self._evaluate_in_study()
        if self.world.is_main:
            self.folder.append_metrics(rows)
        self.log.steps(rows)
        due = self._is_best or self._is_due(self.config.train.checkpoint_every) or self.ending()
        if (save or due or self.step == self.midway) and self.status != "diverged":
            with self.learner.optimizer.averaged():
                self._save()
        self.progress.overhead_seconds += time.perf_counter() - started

    def _note_what_compiled(self) -> None:
        """Only at its first step is it known whether a block can be compiled."""
        blocks = self.learner.compiled
        failures = [block.failure for block in blocks if block.failure]
        if not self.config.system.compile or len(blocks) - len(failures) == self._compiled_blocks:
            return
        self._compiled_blocks = len(blocks) - len(failures)
        if failures or not blocks:
            cause = failures[0] if failures else "the model lists no blocks"
            self.log.note(
                f"Warning: {self._compiled_blocks} of {len(blocks)} blocks could be compiled, and "
                f"the rest of the model runs uncompiled. The cause: {cause}"
            )
        if not self._compiled_blocks:
            self.config = self.config.replace(system=self.config.system.replace(compile=False))
            if self.world.is_main:
                write_config(self.folder.path, self.config)

    @property
    def _is_best(self) -> bool:
        return self.standalone and self.progress.best_step == self.step

    def _evaluate_in_study(self) -> dict[str, Any]:
        """Only the last step counts. The rest draw a curve, which a small sample does as well."""
        loss = curve_loss(self.learner, self.feed)
        if self.step == self.config.steps:
            return self._evaluate() | {"curve_loss": loss}
        if not math.isfinite(loss):
            self.status = "diverged"
        return {"val_loss": loss, "val_sampled": self.feed.curve_sample.sampled, "curve_loss": loss}

    def _evaluate(self) -> dict[str, Any]:
        progress, result = self.progress, evaluate(self.learner, self.feed)
        losses = {key: result[key] for key in ("train_loss", "val_loss", "val_sampled")}
        if not math.isfinite(result["val_loss"] or result["train_loss"]):
            self.status = "diverged"
            return losses
        progress.evaluation = result
        if result["val_loss"] is None:  # nothing is held out, so no step is the best
            return {"train_loss": result["train_loss"]}
        if progress.best_val_loss is None or result["val_loss"] < progress.best_val_loss:
            progress.best_step, progress.evaluations_since_best = self.step, 0
            progress.best_val_loss = result["val_loss"]
            progress.best_train_loss = result["train_loss"]
            return losses
        progress.evaluations_since_best += 1
        rising = result["val_loss"] > progress.best_val_loss + 0.01
        repeating = self.feed.passes(self.step) > 1  # before that, a rise is only noise
        if rising and repeating and result["train_loss"] < progress.best_train_loss:
            best = checkpoint_name(progress.best_step or 0)
            self.log.warn_once(
                "The model is overfitting: held-out loss rises while training loss falls. The "
                f"best checkpoint is checkpoints/{best}, with held-out "
                f"loss {progress.best_val_loss:.4f}. More text, dropout or fewer steps would help."
            )
        return losses

    def ending(self) -> str | None:
        """The status that the run has reached, if it is over."""
        if self.status != "running":
            return self.status
        if self.step == self.config.steps:
            return "completed"
        patience = self.config.train.patience
        exhausted = patience and self.progress.evaluations_since_best >= patience
        return "stopped_early" if exhausted else None

    def _save(self) -> None:
        tensors = {"model": self._gathered(weights_of(self.learner.model))}
        if self.standalone or not self.ending():
            tensors["optimizer"] = self._gathered(self.learner.optimizer.tensors())
        if self.world.is_main:
            train = self.config.train.replace(micro_batch=self.learner.micro_batch)
            config = self.config.replace(train=train)
            state = {"step": self.step, "seed": config.seed, "progress": asdict(self.progress)}
            tokenizer = self.feed.dataset.tokenizer
            save_checkpoint(
                self.folder.path,
                config,
                tokenizer,
                tensors,
                state,
                self._is_best,
                self.step == self.midway,
            )
            self.folder.write_summary(self.summary())
            if not self.ending() and self.step > PICTURE_GROWTH * self._pictured_step:
                self._draw()

    def _draw(self) -> None:
        is_long = self.standalone and self.progress.seconds > PICTURE_AFTER_SECONDS
        if is_long or (self.folder.path / "loss.svg").exists():
            from ablatory.report.loss_curve import write_loss_curve

            self._pictured_step = self.step
            write_loss_curve(self.folder.path)

    def _gathered(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Whole tensors, so that a checkpoint resumes on any number of processes."""
        gathered = ((name, whole(tensor.detach())) for name, tensor in tensors.items())
        # A user's module may hold one tensor under two names, which safetensors refuses.
        copy = bool(self.config.model.custom_parts)
        return {
            name: t.to("cpu", copy=copy).contiguous() for name, t in gathered if self.world.is_main
        }

    def finish(self, status: str, with_sample: bool = False) -> None:
        self.status = status
        if status == "diverged":
            self.progress.evaluation = dict(NOT_EVALUATED)
            self.log.note(divergence_advice(self.folder.path, self.step))
        else:
            self.log.note(f"{status.replace('_', ' ').capitalize()} at step {self.step:,}.")
        if self.world.is_main:
            if with_sample and status != "diverged":
                self.sample = self._sample()
            self.folder.write_summary(self.summary())
            self._draw()

    def _sample(self) -> dict[str, str] | None:
        model, tokenizer = self.learner.model, self.feed.dataset.tokenizer
        if (
            not tokenizer
            or any(map(is_sharded, model.parameters()))
            or self.config.train.holdout == "tuning"
        ):
            return None
        with inference(model, self.config.system), self.learner.optimizer.averaged():
            text = LanguageModel(model, tokenizer).generate("", tokens=SAMPLE_TOKENS, seed=0)
        return {"prompt": "", "text": text}

    def summary(self) -> dict[str, Any]:
        progress, dataset = self.progress, self.feed.dataset
        tokens = self.step * self.config.tokens_per_step
        own_sequences = -(-self.config.train.batch // self.world.size)
        return {
            "status": self.status,
            "step": self.step,
            "steps": self.config.steps,
            "seed": self.config.seed,
            "params": self._params,
            "tokens_seen": tokens,
            "passes": self.feed.passes(self.step),
            **progress.evaluation,
            "best_val_loss": progress.best_val_loss,
            "best_step": progress.best_step,
            "seconds": progress.seconds,
            "overhead_seconds": progress.overhead_seconds,
            "tokens_per_second": tokens / progress.seconds if progress.seconds else None,
            **self.history,
            "compiled_blocks": self._compiled_blocks or 0,
            "processes": self.world.size,
            "tokens_per_process": self.step * own_sequences * self.config.model.context,
            "params_per_process": sum(local(p).numel() for p in self.learner.model.parameters()),
            "data": {
                "name": _describe(dataset),
                "fingerprint": dataset.fingerprint,
                "tokenizer": dataset.tokenizer.fingerprint if dataset.tokenizer else None,
                "train_tokens": len(dataset.train),
                "val_tokens": len(dataset.val),
            },
            **self._provenance,
            "probe": progress.probe,
            "not_applied": sorted(idle_keys(self.config)),
            "sample": self.sample,
        }


def _describe(dataset: Dataset) -> str:
    sources = [source for source, *_ in dataset.val_documents] or [dataset.path.resolve().name]
    return ", ".join(sources[:3]) + (f" and {len(sources) - 3:,} more" if sources[3:] else "")


def divergence_advice(run: Path, step: int) -> str:
    checkpoint = find_checkpoint(run, "latest")
    kept = f"The last good checkpoint is {checkpoint.path}. " if checkpoint else ""
    return (
        f"The loss stopped being finite at step {step:,}. {kept}Try a lower "
        "optim.lr, more optim.warmup_steps, optim.clip=1 or system.dtype=float32, in a new --out."
    )
