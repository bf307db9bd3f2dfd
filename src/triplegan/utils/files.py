"""Atomic file output: a killed process or a full disk leaves no partial file."""

import os
import shutil
from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from triplegan.utils.errors import UserError

CONFIG_FILE_NAME = "config.json"
MODEL_FILE_NAME = "model.safetensors"
STAGING_PREFIX = ".triplegan-partial-"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden staging directory, whose entries move into the new or empty `path` on success."""
    stale = set(path.glob(f"{STAGING_PREFIX}*"))  # left by a killed process
    require_empty_path(path, ignored=stale)
    path.mkdir(parents=True, exist_ok=True)
    for directory in stale:
        shutil.rmtree(directory)
    with TemporaryDirectory(prefix=STAGING_PREFIX, dir=path) as staging_directory:
        yield Path(staging_directory)
        for entry in list(Path(staging_directory).iterdir()):
            entry.move_into(path)


def write_bytes(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def require_empty_path(path: Path, ignored: Set[Path] = frozenset()) -> None:
    """Raise UserError unless `path` is missing, an empty file, or a directory with only `ignored` entries."""
    is_empty_file = path.is_file() and not path.stat().st_size
    if set(path.iterdir()) - ignored if path.is_dir() else path.exists() and not is_empty_file:
        raise UserError(f"Output path {path} exists and is not empty. Pass a new or empty path to --out.")
