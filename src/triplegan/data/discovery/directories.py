"""A user's directories -> image files, their splits and their labels."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from triplegan.data.decoders.dispatch import is_image_name
from triplegan.data.discovery.layouts import assign_directories
from triplegan.data.discovery.masks import find_masks
from triplegan.data.labels import Label
from triplegan.data.naming import decode_file_name
from triplegan.data.outputs import find_outputs, is_run_directory
from triplegan.data.sources import ImageSource, SkippedFile, SplitSources
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_error

IGNORED_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}


def list_images(root: Path, exclude: Collection[Path] = ()) -> tuple[list[str], list[SkippedFile]]:
    """The sorted relative paths of the images below `root`, and the files of other types."""
    names, ignored = [], []
    excluded = {path.resolve() for path in exclude}
    for name, entry in _walk_files(root, "", [root.resolve()], excluded):
        # A broken link counts, to be reported as unreadable. A pipe would block the reader.
        if is_image_name(name) and (entry.is_symlink() or entry.is_file()):
            names.append(name)
        else:
            ignored.append(SkippedFile(name, "not a supported image type"))
    return sorted(names), sorted(ignored)


def _walk_files(
    directory: Path, prefix: str, ancestors: list[Path], excluded: set[Path]
) -> Iterator[tuple[str, os.DirEntry]]:
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name.lower() in IGNORED_NAMES:
                    continue
                name = prefix + entry.name
                if not (Path(entry) if entry.is_symlink() else entry).is_dir():
                    yield name, entry
                    continue
                target = Path(entry).resolve()
                is_cycle = any(ancestor.is_relative_to(target) for ancestor in ancestors)
                if not is_cycle and target not in excluded and not is_run_directory(target):
                    yield from _walk_files(Path(entry), f"{name}/", [*ancestors, target], excluded)
    except OSError as error:
        raise UserError(f"{directory} cannot be listed ({format_error(error)}). Fix permissions.") from error


def create_file_source(root: Path, names: list[str], labels: list[Label | None] | None = None) -> ImageSource:
    prefix = f"{root}{os.sep}"
    paths = [prefix + name for name in names]
    return ImageSource(paths, list(map(decode_file_name, names)), labels or [None] * len(names))


def find_unlabeled_in_directory(root: Path, exclude: Collection[Path]) -> SplitSources:
    names, ignored = _list_dataset_images(root, exclude)
    return SplitSources(train=[create_file_source(root, names)], ignored=ignored)


def find_in_directory(root: Path, has_table: bool, exclude: Collection[Path]) -> SplitSources:
    names, ignored = _list_dataset_images(root, exclude)
    directories = [name.rpartition("/")[0] for name in names]
    assignments = assign_directories(root, dict.fromkeys(directories), has_table)
    labels_by_split: dict[str, dict[str, Label | None]] = {"train": {}, "val": {}, "test": {}}
    for name, directory in zip(names, directories, strict=True):
        split, label = assignments[directory]
        labels_by_split[split][name] = label
    sources = SplitSources(ignored=ignored)
    for split, labels in labels_by_split.items():
        sources.splits[split].append(create_file_source(root, list(labels), list(labels.values())))
    return sources


def _list_dataset_images(root: Path, exclude: Collection[Path]) -> tuple[list[str], list[SkippedFile]]:
    """`list_images` without the images that must not be trained on."""
    names, ignored = list_images(root, exclude)
    for find_excluded, reason in ((find_outputs, "output of triplegan"), (find_masks, "segmentation mask")):
        excluded = find_excluded(root, names)
        names = [name for name in names if name not in excluded]
        ignored += [SkippedFile(name, reason) for name in sorted(excluded)]
    return names, ignored
