"""Collective operations. With a single process they are no-ops."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from triplegan.utils.errors import TrainingError

# Applies to an unresponsive rank. A terminated rank closes its sockets, which is detected immediately.
COLLECTIVE_TIMEOUT = timedelta(minutes=10)


@dataclass(frozen=True)
class DistributedContext:
    rank: int = 0
    size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this process writes files and logs messages."""
        return self.rank == 0

    def all_reduce_mean(self, tensors: Sequence[Tensor]) -> None:
        """Replace `tensors` in place by their mean over the ranks, with one flattened all-reduce."""
        if self.size > 1:
            flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
            _run_collective(dist.all_reduce, flat)
            means = flat.div_(self.size).split([tensor.numel() for tensor in tensors])
            for tensor, mean in zip(tensors, means, strict=True):
                tensor.copy_(mean.view(tensor.shape))

    def all_reduce_max(self, *values: float) -> list[float]:
        """Return the maximum of each value over the ranks, to synchronize progress and stopping."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        _run_collective(dist.all_reduce, tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def broadcast_text(self, text: str) -> str:
        """Return rank 0's `text` on every rank. Sent as bytes, because the object collectives unpickle."""
        if self.size == 1:
            return text
        data = list(text.encode()) if self.is_main_process else []
        (length,) = self.all_reduce_max(len(data))
        tensor = torch.tensor(data or [0] * int(length), dtype=torch.uint8)
        _run_collective(dist.broadcast, tensor, 0)
        return tensor.numpy().tobytes().decode()

    def gather_state(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return `state` plus, as `rankN/...`, the tensors that differ on other ranks (such as buffers)."""
        gathered = dict(state)
        for name in sorted(state) if self.size > 1 else []:
            local = state[name].detach().cpu().contiguous()
            copies = [torch.empty_like(local) for _ in range(self.size)]
            _run_collective(dist.all_gather, copies, local)
            gathered |= {f"rank{r}/{name}": c for r, c in enumerate(copies) if r and not c.equal(copies[0])}
        return gathered


def _run_collective(collective: Callable[..., object], *arguments: object) -> None:
    try:
        collective(*arguments)
    except RuntimeError as error:
        raise TrainingError(
            "Another process of this run has died or timed out. See its error output; "
            "`resume` continues from the last checkpoint."
        ) from error


@contextmanager
def init_distributed() -> Iterator[DistributedContext]:
    """Initialize the process group if torchrun started several processes."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext()
        return
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    dist.init_process_group(backend, timeout=COLLECTIVE_TIMEOUT)
    try:
        yield DistributedContext(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
