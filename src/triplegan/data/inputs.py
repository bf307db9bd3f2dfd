"""DATA and the data options -> every image's path, split and label, before decoding."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from triplegan.data.decoders.dispatch import is_image_name
from triplegan.data.discovery.benchmarks import find_benchmark
from triplegan.data.discovery.directories import find_in_directory, find_unlabeled_in_directory
from triplegan.data.discovery.downloads import fetch_benchmark
from triplegan.data.discovery.npz import find_in_npz
from triplegan.data.naming import decode_file_name
from triplegan.data.options import DATASET_NAMES, DataOptions, is_dataset_name
from triplegan.data.sources import ImageArray, ImageSource, SkippedFile, SplitSources
from triplegan.data.tables.label_assignment import apply_label_table
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_truncated_list

DEMO = Path(__file__).parent / "demo" / "digits.npz"


def find_sources(options: DataOptions) -> SplitSources:
    path = _resolve_path(options.path, "DATA")
    root = path if path.is_dir() else path.parent
    unlabeled_path = _resolve_path(options.unlabeled, "--unlabeled") if options.unlabeled else None
    test_path = _resolve_path(options.test, "--test") if options.test else None
    # One of these may be inside another, and must not be read twice.
    input_paths = list(filter(None, (path, unlabeled_path, test_path)))
    if unlabeled_path and sum(map(unlabeled_path.samefile, input_paths)) > 1:
        raise UserError(f"--unlabeled {unlabeled_path} is also given as DATA or --test. Pass another path.")
    has_table = options.labels is not None

    sources = _find_in_path(path, has_table, input_paths)
    if unlabeled_path:
        unlabeled = _find_in_path(unlabeled_path, has_table, input_paths, is_unlabeled=True)
        for source in unlabeled.train:
            source = replace(source, labels=[None] * len(source))
            sources.train.append(_prefix_names(source, unlabeled_path, root))
        sources.ignored += unlabeled.ignored
    if test_path:
        splits = _find_in_path(test_path, has_table, input_paths)
        test_sources = splits.test or splits.val or splits.train
        sources.test = [_prefix_names(source, test_path, root) for source in test_sources]
        sources.ignored += splits.ignored
    if options.labels is not None:
        apply_label_table(sources, Path(options.labels).expanduser(), options.encoding, root)
    if test_path and all(label is None for source in sources.test for label in source.labels):
        raise UserError(f"--test {test_path} has no labels. Use class directories, or --labels.")
    return sources


def create_no_images_error(path: Path, ignored: list[SkippedFile]) -> UserError:
    files = format_truncated_list([f"{file.path} ({file.reason})" for file in ignored], 3)
    details = f", only {files}" if ignored else ""
    return UserError(f"{path} holds no images{details}. Pass a directory of PNG, JPEG or TIFF, or an .npz.")


def _resolve_path(argument: str, option: str) -> Path:
    if is_dataset_name(argument):
        return DEMO if argument == "demo" else fetch_benchmark(argument)
    path = Path(argument).expanduser()
    if not argument or not path.exists():
        names = format_truncated_list(DATASET_NAMES, 9)
        raise UserError(f"{option} {argument} does not exist. Pass a directory, an .npz file or {names}.")
    return path


def _find_in_path(
    path: Path, has_table: bool, exclude: Collection[Path], is_unlabeled: bool = False
) -> SplitSources:
    if path.is_dir() and is_unlabeled:
        sources = find_benchmark(path) or find_unlabeled_in_directory(path, exclude)
    elif path.is_dir():
        sources = find_benchmark(path) or find_in_directory(path, has_table, exclude)
    elif path.suffix.lower() == ".npz":
        sources = find_in_npz(path)
    else:
        remedy = "Pass its parent directory" if is_image_name(path.name) else "Unpack an archive first"
        raise UserError(f"{path} is neither a directory nor an .npz file. {remedy}; tables go in --labels.")
    for split_sources in sources.splits.values():
        split_sources[:] = filter(len, split_sources)
    if not any(sources.splits.values()):
        raise create_no_images_error(path, sources.ignored)
    return sources


def _prefix_names(source: ImageSource, path: Path, root: Path) -> ImageSource:
    """Make the names of the images in `path` relative to `root`: `../pool/a.png`, or `pool.npz:17`."""
    path, root = path.resolve(), root.resolve()
    relative_path = Path(os.path.relpath(path, root) if path.drive == root.drive else path)
    prefix = decode_file_name(relative_path.as_posix())
    prefix += ":" if isinstance(source.images, ImageArray) else "/"
    return replace(source, names=[prefix + name for name in source.names])
