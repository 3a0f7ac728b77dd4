"""Clipping, loss scaling, AdamW and Muon for one model.

Everything that changes is a tensor on the device, and nothing here reads a value back. A new
learning rate therefore recompiles nothing, and the update can be part of a CUDA graph. A
user's own optimizer is the exception.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from ablatory.config.schema import RunConfig
from ablatory.model.interface import Model
from ablatory.model.mup import rate_scales
from ablatory.model.roles import has_own_tables, roles_of
from ablatory.optim.averaging import Average
from ablatory.optim.muon import orthogonalise
from ablatory.optim.own import OwnOptimizer, own_function
from ablatory.runtime.hardware import has_fast_bfloat16
from ablatory.runtime.parallel import World, is_sharded, local, shard_like, whole

FIRST_LOSS_SCALE = 2.0**16
SMALLEST_LOSS_SCALE = 2.0**-10
SCALE_GROWTH_STEPS = 2000


class Optimizer:
    def __init__(self, model: Model, config: RunConfig, world: World) -> None:
        self.config, self.world = config.optim, world
        self.params = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.device = model.device
        self.lr = self._scalar(0)
        self.state: dict[str, Tensor] = {}
        self.scales_loss = config.system.dtype == "float16"
        if self.scales_loss:
            self.state = {"scale": self._scalar(FIRST_LOSS_SCALE), "good_steps": self._scalar(0)}
        self.overflowed: Tensor | None = None
        self.grad_norms = torch.zeros(len(self.params), device=self.device)

        fast = config.system.dtype != "float32" and has_fast_bfloat16(self.device)
        self.muon_dtype = torch.bfloat16 if fast else torch.float32
        self.muon_names: list[str] = []
        self.adam_groups: dict[tuple[float, float], list[str]] = {}  # by rate scale and decay
        self.own: OwnOptimizer | None = None
        self._assign_parameters(model, config)
        self.average: Average | None = None
        if self.config.average:
            self.average = Average(self.params, self.config.average, self.device)
            self.state |= self.average.state

    def _assign_parameters(self, model: Model, config: RunConfig) -> None:
        """A parameter's role decides its optimizer, its rate and its decay."""
        roles, make = roles_of(model), own_function(config, "optim.name")
        is_untied = has_own_tables(model)
        weight_decay = (make.keywords if make else {}).get("weight_decay", self.config.weight_decay)
        mup_scales = rate_scales(model, roles)
        own_groups: dict[tuple[str, float, float], list[Tensor]] = {}
        for name, param in self.params.items():
            role = roles[param]
            scale, decay = mup_scales.get(param, 1.0), weight_decay * (role != "gain")
            if role == "embedding" and is_untied:
                scale = self.config.embedding_lr_scale
                if self.config.embedding_weight_decay is not None:
                    decay = self.config.embedding_weight_decay
            owner = model.get_submodule(name.rpartition(".")[0])
            # Divided by the scale, so that a faster rate does not hasten the decay.
            decay *= getattr(owner, "weight_decay_scale", 1.0) / scale
            if make:
                own_groups.setdefault((role, scale, decay), []).append(param)
                continue
            self.state[f"{name}.momentum"] = torch.zeros_like(param)
            if self.config.name == "muon" and role == "hidden":
                self.muon_names.append(name)
                continue
            self.state[f"{name}.variance"] = torch.zeros_like(param)
            self.state[f"{name}.step"] = self._scalar(0)
            self.adam_groups.setdefault((scale, decay), []).append(name)
        if make:
            self.own = OwnOptimizer(make, own_groups, self.config.lr)

    def _scalar(self, value: float) -> Tensor:
        return torch.tensor(float(value), dtype=torch.float32, device=self.device)

    def _grads(self, names: Sequence[str]) -> list[Tensor]:
        return [local(self.params[name].grad) for name in names]

    def _states(self, names: Sequence[str], kind: str) -> list[Tensor]:
        return [local(self.state[f"{name}.{kind}"]) for name in names]

    def tolerates_overflow(self) -> bool:
        """In float16 an infinite gradient is routine, until no smaller scale can cure it."""
        return self.scales_loss and bool(self.state["scale"] >= SMALLEST_LOSS_SCALE)

    def zero_grad(self) -> None:
        for param in self.params.values():
            param.grad = None

    def scaled(self, loss: Tensor) -> Tensor:
        """float16 gradients underflow unless the loss is magnified first."""
        return loss * self.state["scale"] if self.scales_loss else loss

    @torch.no_grad()
    def update(self) -> Tensor:
        """Returns the gradient's norm before clipping."""
        norm = self._unscale_and_clip()
        self._apply_adamw()
        if self.muon_names:
            self._apply_muon()
        if self.own and not self.overflowed:
            self.own.step(float(self.lr))
        if self.average:
            self.average.update()
        return norm

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Meanwhile the model holds the averaged weights, and `tensors` the plain ones."""
        swap = self.average.swap if self.average else lambda: None
        swap()
        try:
            yield
        finally:
            swap()

    def _unscale_and_clip(self) -> Tensor:
        for param in self.params.values():
            if param.grad is None:  # a user's module need not use all it holds
                param.grad = torch.zeros_like(param)
        grads = self._grads(list(self.params))
        norms = torch.stack(torch._foreach_norm(grads))
        if is_sharded(next(iter(self.params.values()))):
            norms = self.world.sum(norms.square()).sqrt()
        unscale = 1 / self.state["scale"] if self.scales_loss else torch.ones_like(self.lr)
        norm: Tensor = torch.mul(norms, unscale, out=self.grad_norms).norm()
        if self.config.clip:
            unscale = unscale * (self.config.clip / (norm + 1e-6)).clamp_max(1)
        if self.config.clip or self.scales_loss:
            torch._foreach_mul_(grads, unscale)
        if self.scales_loss:
            self._adapt_scale(~norm.isfinite())
        return norm

    def _adapt_scale(self, overflowed: Tensor) -> None:
        """An overflow skips the update and halves the scale. A long calm doubles it."""
        self.overflowed = overflowed.float()
        good_steps = (self.state["good_steps"] + 1) * ~overflowed
        grown = good_steps == SCALE_GROWTH_STEPS
        self.state["scale"].mul_(torch.where(overflowed, 0.5, 1.0 + grown))
        self.state["good_steps"].copy_(good_steps * ~grown)
        for grad in self._grads(self.muon_names):
            grad.masked_fill_(overflowed, 0)

    def _apply_adamw(self) -> None:
        for (scale, decay), names in self.adam_groups.items():
            adamw(
                [local(self.params[name]) for name in names],
                self._grads(names),
                self._states(names, "momentum"),
                self._states(names, "variance"),
                [],
                self._states(names, "step"),
                fused=True,
                found_inf=self.overflowed,
                amsgrad=False,
                beta1=self.config.betas[0],
                beta2=self.config.betas[1],
                lr=self.lr * scale,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )

    def _apply_muon(self) -> None:
        """Nesterov momentum, which overwrites the gradients, orthogonalised as whole matrices."""
        grads, momenta = self._grads(self.muon_names), self._states(self.muon_names, "momentum")
        torch._foreach_lerp_(momenta, grads, 1 - self.config.muon_momentum)
        torch._foreach_lerp_(grads, momenta, self.config.muon_momentum)
        params = [self.params[name] for name in self.muon_names]
        updates = orthogonalise([whole(param.grad) for param in params], self.muon_dtype)
        rate = self.lr * self.config.muon_lr_scale
        if self.overflowed is not None:
            rate = rate * (1 - self.overflowed)
        shards = [local(param) for param in params]
        steps = [shard_like(update, param) for update, param in zip(updates, params, strict=True)]
        torch._foreach_mul_(steps, rate)
        if self.config.weight_decay:
            torch._foreach_mul_(shards, 1 - rate * self.config.weight_decay)
        for shard, step, param in zip(shards, steps, params, strict=True):
            shard.sub_(step, alpha=max(1, param.shape[-2] / param.shape[-1]) ** 0.5)

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint stores."""
        return self.state | ({"own": self.own.state()} if self.own else {})

    @torch.no_grad()
    def load(self, tensors: Mapping[str, Tensor]) -> None:
        if unknown := tensors.keys() - {*self.state, "own"}:
            raise ValueError(f"its optimizer holds {min(unknown)}, which this one does not know")
        if self.own:
            self.own.load(tensors["own"])
        for name, own in self.state.items():
            local(own).copy_(shard_like(tensors[name], own))
        if self.average:  # a checkpoint is written while they are swapped
            self.average.swap()
