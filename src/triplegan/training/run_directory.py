"""The files of a run."""

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from pydantic import ValidationError

from triplegan.recipes.config import Config
from triplegan.utils.errors import UserError
from triplegan.utils.files import CONFIG_FILE_NAME, MODEL_FILE_NAME, require_empty_path, write_bytes
from triplegan.utils.settings import format_validation_error
from triplegan.utils.tensor_files import require_known_version

Record = dict[str, Any]


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / CONFIG_FILE_NAME
        self.data_file = path / "data.json"
        self.metrics_file = path / "metrics.jsonl"
        self.model_file = path / MODEL_FILE_NAME
        self.report_file = path / "report.html"
        self.summary_file = path / "summary.json"  # written last: the run is finished once it exists
        self.checkpoint_directory = path / "checkpoints"
        self.initial_model_file = self.checkpoint_directory / "initial-model.safetensors"  # a copy of --from
        self.lock_file = path / ".lock"

    def require_unused(self) -> None:
        if self.config_file.exists():
            remedy = (
                "" if self.summary_file.exists() else f", or continue it with: triplegan resume {self.path}"
            )
            raise UserError(f"{self.path} already holds a run. Choose another --out{remedy}")
        # A process that was killed during start-up leaves these files.
        require_empty_path(self.path, ignored={self.lock_file, self.path / f".{CONFIG_FILE_NAME}.partial"})

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other writers. The operating system releases the lock if this process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.lock_file).acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another process is training {self.path}. Wait for it, or stop it.") from None
        with lock:
            for partial_file in self.checkpoint_directory.glob(".*.partial"):
                partial_file.unlink()
            yield

    def write_json(self, name: str, content: Any) -> None:
        write_bytes(self.path / name, (json.dumps(content, indent=2) + "\n").encode())

    def read_config(self) -> Config:
        if not self.config_file.is_file():
            raise UserError(f"There is no run at {self.path}. Start one with triplegan train.")
        try:
            content = dict(json.loads(self.config_file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise UserError(f"{self.config_file} is damaged ({error}). Restore it, or train again.") from None
        require_known_version(self.config_file, content.get("format_version"))
        try:
            return Config.model_validate(content)
        except ValidationError as error:
            raise UserError(
                f"{self.config_file} has a bad setting {format_validation_error(error)}."
            ) from None

    def read_validation_names(self) -> list[str]:
        with suppress(FileNotFoundError, ValueError, KeyError):
            return json.loads(self.data_file.read_bytes())["validation_images"]
        return []

    def record_environment(self, device: torch.device, thread_count: int, process_count: int) -> None:
        """Append one entry per start, because a resumed run is bit-identical only if they agree."""
        entries = []
        with suppress(FileNotFoundError, ValueError):
            entries = json.loads((self.path / "environment.json").read_bytes())
        entry = {name: version(name) for name in ("triplegan", "torch", "numpy")} | {
            "python": platform.python_version(),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "threads": thread_count,
            "processes": process_count,
        }
        self.write_json("environment.json", [*entries, entry])

    def append_metrics(self, record: Record) -> None:
        with self.metrics_file.open("a") as file:
            file.write(json.dumps(record) + "\n")

    def read_metrics(self) -> list[Record]:
        records = []
        with suppress(FileNotFoundError, ValueError):  # a killed process can leave a partial last line
            for line in self.metrics_file.read_bytes().splitlines():
                records.append(json.loads(line))
        return records

    def truncate_metrics(self, step: int) -> None:
        """Delete the records after `step`."""
        lines = [json.dumps(record) + "\n" for record in self.read_metrics() if record["step"] <= step]
        write_bytes(self.metrics_file, "".join(lines).encode())
