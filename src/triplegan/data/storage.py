"""Arrays that are backed by a temporary file when they are too large for memory."""

import math
import mmap
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from triplegan.utils.errors import UserError

IN_MEMORY_BYTES = 2**30
BLOCK_BYTES = 2**22


def allocate_array(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if size <= IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    with _create_temporary_file(size) as file:
        return np.memmap(file, dtype, "w+", shape=shape)


def read_array(
    stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, streaming: bool = False
) -> np.ndarray:
    """The rest of a stream, which must be exactly this array. Streaming keeps only small ones in memory."""
    size = math.prod(shape) * dtype.itemsize
    if size <= (BLOCK_BYTES if streaming else IN_MEMORY_BYTES):
        content = bytearray()
        for block in _read_blocks(stream, size):
            content += block
        return np.frombuffer(content, dtype).reshape(shape)
    with _create_temporary_file(size) as file:
        file.writelines(_read_blocks(stream, size))
        file.flush()
        return np.memmap(file, dtype, "r", shape=shape)


def release_pages(array: np.ndarray) -> None:
    """Evict a read-only memory map's pages, so that iterating over it uses constant memory."""
    if isinstance(array, np.memmap) and array.mode == "r" and hasattr(mmap, "MADV_DONTNEED"):
        buffer: Any = array
        while isinstance(buffer, np.ndarray):  # the chain of views ends at the mmap object
            buffer = buffer.base
        buffer.madvise(mmap.MADV_DONTNEED)


def iter_row_blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Consecutive rows, a few megabytes at a time."""
    row_count = max(1, BLOCK_BYTES // max(1, array[:1].nbytes))
    for start in range(0, len(array), row_count):
        yield np.asarray(array[start : start + row_count])
        release_pages(array)


def take_rows(array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    rows = allocate_array((len(indices), *array.shape[1:]), array.dtype)
    for start in range(0, len(indices), 256):
        rows[start : start + 256] = array[indices[start : start + 256]]
    return rows


def _read_blocks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    while size and (block := stream.read(min(size, BLOCK_BYTES))):
        size -= len(block)
        yield block
    if size or stream.read(1):  # reaching the end also makes zip and gzip verify their checksums
        raise ValueError(f"it is {'shorter' if size else 'longer'} than its header says")


def _create_temporary_file(size: int) -> IO[bytes]:
    directory = tempfile.gettempdir()
    if size > shutil.disk_usage(directory).free:
        remedy = "Choose a smaller --size, or set TMPDIR to a directory on a larger disk."
        raise UserError(f"The images need {size / 1e9:,.1f} GB, more than is free in {directory}. {remedy}")
    return tempfile.TemporaryFile()
