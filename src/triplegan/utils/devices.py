"""Devices, threads, precision and random state."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch

from triplegan.utils.errors import UserError

CPU = torch.device("cpu")


def select_device(name: str) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    try:
        device = (accelerator or CPU) if name == "auto" else torch.device(name)
    except RuntimeError:
        raise UserError(f"--device {name} is not a device. Use auto, cpu, cuda, cuda:N or mps.") from None
    if device.type == "cpu":
        return device
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if accelerator is None or device.type != accelerator.type or index >= torch.accelerator.device_count():
        raise UserError(f"--device {name} is not available on this machine. Use --device auto or cpu.")
    return torch.device(device.type, index)


def get_thread_count() -> int:
    """PyTorch's thread count, capped by the container's CPU limit, which PyTorch does not read."""
    from joblib import cpu_count

    return max(1, min(torch.get_num_threads(), cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))


def has_native_bf16(device: torch.device) -> bool:
    """Whether `device` is a CPU with bf16 instructions. Emulated bf16 is slower than fp32."""
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def disable_autocast(x: torch.Tensor) -> AbstractContextManager:
    """Compute in full precision on the device of `x`."""
    return torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False)


def seed_torch(device: torch.device, *entropy: int) -> None:
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type not in ("cpu", "meta"):
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def fork_rng(device: torch.device, *entropy: int) -> Iterator[None]:
    """Seed PyTorch from `entropy`, and restore the caller's random state on exit."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        seed_torch(device, *entropy)
        yield


@contextmanager
def use_device(device: torch.device, thread_count: int) -> Iterator[None]:
    """Set the current device and the thread count, and restore the caller's on exit."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        with torch.accelerator.device_index(device.index if device.type == "cuda" else None):
            yield
    finally:
        torch.set_num_threads(previous_count)


def configure_malloc() -> None:
    """Make glibc reuse freed memory, which avoids page faults in every step.

    The setting is process-wide, so the command line calls this and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3
        mallopt(trim_threshold, 2**30)
        mallopt(mmap_threshold, 2**28)
