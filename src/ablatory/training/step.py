"""One optimizer step for a group of models in lockstep."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import torch
from torch import Tensor

from ablatory.config.schema import RunConfig
from ablatory.console import warn
from ablatory.errors import AblatoryError
from ablatory.model.init import derived_seed
from ablatory.model.interface import Model
from ablatory.model.kernels.loss import IGNORE
from ablatory.optim.optimizer import Optimizer
from ablatory.runtime import hardware
from ablatory.runtime.cuda import Lane, Replayer, side_by_side
from ablatory.runtime.parallel import ALONE, World, distribute, set_gradient_sync
from ablatory.runtime.system import accelerate, autocast
from ablatory.training.objective import CROSS_ENTROPY, Objective


class Learner:
    """A model on its device, with its optimizer."""

    def __init__(self, model: Model, config: RunConfig, world: World = ALONE) -> None:
        self.model, self.config, self.world = model, config, world
        self.micro_batch = int(config.train.micro_batch)
        self.compiled = accelerate(model, config.system)
        objective = Objective(model, config, padded=world.size > 1).train()
        self.forward = distribute(objective, model, config.system, world)
        self._parts: dict[str, Tensor] = {}  # a CUDA graph goes on writing to these tensors
        self.optimizer = Optimizer(model, config, world)
        if world.size > 2 and config.system.parallel == "ddp":
            # DDP regroups gradients after its first pass, which changes the order in which three
            # or more are added. A resumed run must not take a real step before that.
            rows = min(config.train.batch, self.micro_batch * world.size)
            blank = torch.zeros(rows, config.model.context, dtype=torch.long)
            self.accumulate_gradients(*[blank.to(config.system.device)] * 2)

    def accumulate_gradients(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """The gradient of the whole batch's mean loss. Returns this process's part of that loss."""
        self.optimizer.zero_grad()
        if lowest := self.config.train.scored_from:
            targets = targets.masked_fill(targets < lowest, IGNORE)
        counted = (targets != IGNORE).sum().clamp_min(1)
        inputs, targets = self.world.own_rows(inputs, targets)
        totals: dict[str, Tensor] = {}
        for start in range(0, len(inputs), self.micro_batch):
            rows = slice(start, start + self.micro_batch)
            set_gradient_sync((self.forward, self.model), rows.stop >= len(inputs))
            with autocast(self.config.system):
                sums = self.forward(inputs[rows], targets[rows])
            parts = {name: summed / counted for name, summed in sums.items()}
            # Processes average their gradients, and these parts must add up.
            self.optimizer.scaled(reduce(add, parts.values()) * self.world.size).backward()
            for name, part in parts.items():
                totals[name] = totals[name] + part.detach() if name in totals else part.detach()
        self._parts = totals
        return reduce(add, totals.values()).clone()

    @property
    def has_named_losses(self) -> bool:
        return not self._parts.keys() <= {CROSS_ENTROPY}

    def named_losses(self) -> dict[str, float]:
        """The last step's parts, unless it had cross-entropy alone. Every process must ask."""
        if not self.has_named_losses:
            return {}
        values = self.world.sum(torch.stack(list(self._parts.values())))
        return dict(zip(self._parts, values.tolist(), strict=True))


class GroupStep:
    """Members share the batch's shape and the system. Each has its own model and optimizer."""

    def __init__(self, learners: Sequence[Learner]) -> None:
        self.learners = learners
        config, self.world = learners[0].config, learners[0].world
        self.device = torch.device(config.system.device)
        # A CUDA graph reads its input from one fixed place.
        shape = (len(learners), config.train.batch, config.model.context + 1)
        self.batches = torch.empty(shape, dtype=torch.long, device=self.device)
        has_lanes = self.device.type == "cuda" and self.world.size == 1
        self.lanes = [Lane(member) for member in range(len(learners))] if has_lanes else []
        self.graphed = Replayer(self.lanes) if config.system.cuda_graph else None
        self.seeds: list[int] = []

    def __call__(self, step: int, batches: Sequence[Tensor], rates: Sequence[float]) -> Tensor:
        """Each member's loss and gradient norm as [members, 2]. It does not wait for them."""
        torch.stack(list(batches), out=self.batches)
        for learner, rate in zip(self.learners, rates, strict=True):
            learner.optimizer.lr.fill_(rate)
        # Dropout depends on the step alone, so a checkpoint needs no other random state.
        self.seeds = [derived_seed(own.config.seed, step, self.world.rank) for own in self.learners]
        for lane, seed in zip(self.lanes, self.seeds, strict=False):  # a graph cannot do this
            lane.generator.manual_seed(seed)
        return self.graphed(self._compute) if self.graphed else self._compute()

    def _compute(self) -> Tensor:
        if self.lanes:
            return torch.stack(side_by_side(self.lanes, self._step))
        return torch.stack([self._step(member) for member in range(len(self.learners))])

    def _step(self, member: int) -> Tensor:
        loss = self.world.sum(self._gradients(member))
        return torch.stack([loss, self.learners[member].optimizer.update()])

    def _gradients(self, member: int) -> Tensor:
        """Running out of memory halves the micro-batch, which leaves the batch as it is."""
        learner, batch = self.learners[member], self.batches[member]
        capturing = bool(self.lanes) and torch.cuda.is_current_stream_capturing()
        while True:
            torch.default_generator.manual_seed(self.seeds[member])
            if self.device.type != "cpu" and not capturing:
                torch.get_device_module(self.device).manual_seed(self.seeds[member])
            try:
                return learner.accumulate_gradients(batch[:, :-1], batch[:, 1:])
            except (RuntimeError, MemoryError) as error:
                if capturing or not hardware.is_out_of_memory(error):
                    raise
            # Other processes may be waiting inside an exchange, so one cannot start again alone.
            if learner.micro_batch == 1 or self.world.size > 1:
                raise AblatoryError(
                    f"Out of memory at train.micro_batch={learner.micro_batch}. Lower it, set "
                    "system.activation_checkpointing=true, or use a smaller model or context."
                )
            learner.micro_batch = -(-learner.micro_batch // 2)
            warn(f"Out of memory. Going on with train.micro_batch={learner.micro_batch}.")
