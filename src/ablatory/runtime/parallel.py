"""Several processes under torchrun: who does what, and how tensors are copied or sharded."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F

from ablatory.config.schema import SystemConfig
from ablatory.console import stderr
from ablatory.errors import AblatoryError, InputError
from ablatory.model.interface import Model
from ablatory.model.kernels.loss import IGNORE
from ablatory.runtime.devices import find_device

Value = TypeVar("Value")


@dataclass(frozen=True)
class World:
    """The processes that train together. Alone, every method does the obvious thing."""

    rank: int = 0
    size: int = 1
    hosts: Any = None  # a process group for messages that must not wait for a GPU

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def any(self, *flags: bool) -> list[bool]:
        """Each flag, true if any process raised it."""
        if self.size == 1:
            return list(flags)
        counts = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(counts, group=self.hosts)
        return [count > 0 for count in counts.tolist()]

    def from_main(self, compute: Callable[[], Value]) -> Value:
        """What `compute` returns in the main process, which alone calls it."""
        box: list[Any] = [compute() if self.is_main else None]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0, group=self.hosts)
        value: Value = box[0]
        return value

    def own_rows(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """This process's share of a batch. Ignored rows make the shares equal."""
        if self.size == 1:
            return inputs, targets
        padding = (0, 0, 0, -len(inputs) % self.size)
        inputs, targets = F.pad(inputs, padding), F.pad(targets, padding, value=IGNORE)
        return inputs.chunk(self.size)[self.rank], targets.chunk(self.size)[self.rank]


ALONE = World()


@contextmanager
def joined_world(wanted_device: str) -> Iterator[World]:
    """Join the other processes that torchrun started, if there are any."""
    device = find_device(wanted_device)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield ALONE
        return
    if device.type == "mps" or device.index is not None:
        raise InputError(f"Several processes cannot share {device}. Set system.device=cpu or cuda.")
    if device.type == "cuda":
        if int(os.environ["LOCAL_RANK"]) >= (gpus := torch.cuda.device_count()):
            raise InputError(f"This node has {gpus} GPUs. Give torchrun --nproc-per-node {gpus}.")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    try:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        hosts: Any = dist.new_group(backend="gloo")
    except RuntimeError as error:
        if "gloo" not in str(error).lower():
            raise
        raise AblatoryError(
            "The processes could not reach each other. Gloo uses the address of each node's host "
            "name, which may be a loopback address. Set GLOO_SOCKET_IFNAME to the network "
            f"interface that joins the nodes, such as eth0. ({str(error).splitlines()[0]})"
        ) from None
    # The others wait in this group while the main process prepares a corpus or downloads a model.
    hosts.set_timeout(timedelta(days=1))
    stderr.quiet = dist.get_rank() != 0
    yield World(dist.get_rank(), dist.get_world_size(), hosts)
    dist.destroy_process_group()  # not after an error: that could wait for a process that died


def distribute(objective: nn.Module, model: Model, system: SystemConfig, world: World) -> nn.Module:
    """Put the model, which `objective` holds, on its device. Returns what to call for a pass."""
    device = torch.device(system.device)
    if world.size == 1:
        return objective.to(device)
    if system.parallel == "ddp":
        return nn.parallel.DistributedDataParallel(
            objective.to(device), find_unused_parameters=bool(model.config.custom_parts)
        )
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard, register_fsdp_forward_method

    if scalars := [name for name, p in model.named_parameters() if not p.ndim]:
        raise InputError(f"FSDP cannot shard {scalars[0]}, a single number. Give it the shape [1].")
    mesh = init_device_mesh(device.type, (world.size,))
    for module in [*model.blocks, model]:
        fully_shard(module, mesh=mesh, reshard_after_forward=True)
    register_fsdp_forward_method(model, "token_losses")
    return objective


def set_gradient_sync(modules: Iterable[nn.Module], enabled: bool) -> None:
    """Whether the next pass exchanges gradients. Only a step's last pass needs to."""
    for module in modules:
        if isinstance(module, nn.parallel.DistributedDataParallel):
            module.require_backward_grad_sync = enabled
        elif callable(setter := getattr(module, "set_requires_gradient_sync", None)):
            setter(enabled)


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "to_local")


def local(tensor: Any) -> Tensor:
    """This process's shard, or the tensor itself."""
    shard: Tensor = tensor.to_local() if is_sharded(tensor) else tensor
    return shard


def whole(tensor: Any) -> Tensor:
    """All shards together. Every process must call this."""
    gathered: Tensor = tensor.full_tensor() if is_sharded(tensor) else tensor
    return gathered


def shard_like(full: Tensor, template: Any) -> Tensor:
    """The rows of `full` that this process holds of `template`."""
    if not is_sharded(template):
        return full
    rows = -(-len(full) // template.device_mesh.size())
    return full[rows * template.device_mesh.get_local_rank() :][:rows]
