"""DATA and the data options, as a run stores them."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import field_validator

from triplegan.data.discovery.directories import list_images
from triplegan.data.discovery.downloads import BENCHMARKS, fetch_benchmark
from triplegan.data.outputs import is_run_directory
from triplegan.utils.settings import Settings, setting

DATASET_NAMES = ("demo", *BENCHMARKS)


def is_dataset_name(path: str) -> bool:
    """Whether `path` names a built-in data set. A local directory takes precedence, unless empty or a run."""
    if path not in DATASET_NAMES:
        return False
    directory = Path(path)
    if not directory.is_dir() or is_run_directory(directory):
        return True
    return not (list_images(directory)[0] if path == "demo" else any(directory.glob("[!.]*")))


class DataOptions(Settings):
    path: str = setting("DATA: a directory, an .npz file or the name of a built-in data set.")
    labels: str | None = setting("Path of the label table.", None)
    unlabeled: str | None = setting("Path of additional unlabeled images.", None)
    test: str | None = setting("Path of the test split.", None)
    size: str | None = setting("Target image size: N or HxW.", None)
    encoding: str | None = setting("Text encoding of the label table.", None)
    keep_labels: int | None = setting("Number of training labels to keep, equal per class.", None, ge=0)

    @field_validator("path", "labels", "unlabeled", "test", "size", mode="before")
    @classmethod
    def _convert_to_string(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path | int) else value

    def download(self) -> None:
        """Download the benchmarks that these options name, so that loading needs no network."""
        for name in (self.path, self.unlabeled, self.test):
            if name in BENCHMARKS and is_dataset_name(name):
                fetch_benchmark(name)

    def resolve_paths(self) -> Self:
        """With absolute paths, so that a run can be resumed from any working directory."""
        paths = {key: getattr(self, key) for key in ("path", "labels", "unlabeled", "test")}
        local = {key: path for key, path in paths.items() if path and not is_dataset_name(path)}
        return self.replace(**{key: str(Path(path).expanduser().resolve()) for key, path in local.items()})


def format_train_command(data: DataOptions, options: Mapping[str, object]) -> str:
    """A shell command line. None omits an option, and a list repeats it."""
    arguments = ["triplegan", "train", data.path]
    for name, value in {**data.to_dict(), **options}.items():
        if name != "path" and value is not None:
            for item in value if isinstance(value, list) else [value]:
                arguments += [f"--{name.replace('_', '-')}", str(item)]
    return shlex.join(arguments)
