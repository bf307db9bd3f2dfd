"""A limit on the memory allocated while building a network whose size comes from an untrusted header."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

TENSOR_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.eye)


class AllocationLimit(TorchFunctionMode):
    """Rejects the allocation that would exceed `max_count` values. The meta device is slow to import."""

    def __init__(self, max_count: int) -> None:
        super().__init__()
        self.max_count, self.requested_count = max_count, 0

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in TENSOR_FACTORIES and args:
            size = args if isinstance(args[0], int) else args[0]
            self.requested_count += size[0] * size[-1] if func is torch.eye else math.prod(size)
            if self.requested_count > self.max_count:
                raise ValueError(f"it asks for a network above the limit of {self.max_count:,} parameters")
        return func(*args, **(kwargs or {}))
