"""NumPy archives, with this package's, Keras's or MedMNIST's keys."""

import zipfile
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from triplegan.data.errors import wrap_parse_errors
from triplegan.data.sources import ImageArray, SkippedFile, SplitSources
from triplegan.data.storage import read_array
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_truncated_list

SPLIT_ALIASES = {"train": ["train"], "val": ["val", "valid", "validation"], "test": ["test"]}
KEY_PATTERNS = [("x_{}", "y_{}"), ("{}_x", "{}_y"), ("{}_images", "{}_labels")]
# split -> the names that its images and its labels may have
KEYS = {
    split: [(x.format(word), y.format(word)) for word in words for x, y in KEY_PATTERNS]
    for split, words in SPLIT_ALIASES.items()
}
KEYS["train"] += [("x", "y"), ("images", "labels"), ("x", "labels")]
SAVE_REMEDY = "Save it with numpy.savez(file, x=images, y=labels)."
UNLABELED_KEYS = ["x_unlabeled", "x_unlabelled", "unlabeled_images", "unlabelled_images"]


class _Archive:
    def __init__(self, path: Path) -> None:
        self.path = path
        with wrap_parse_errors(path, "an .npz archive", SAVE_REMEDY), zipfile.ZipFile(path) as archive:
            self.members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
        self.unread_keys = set(self.members)

    def find_keys(self, split: str) -> tuple[str, str] | None:
        present = [(x, y) for x, y in KEYS[split] if x in self.members]
        return max(present, key=lambda keys: keys[1] in self.members, default=None)

    def read_member(self, key: str, streaming: bool = False) -> np.ndarray:
        self.unread_keys.discard(key)
        with (
            wrap_parse_errors(self.path, "an .npz archive", SAVE_REMEDY),
            zipfile.ZipFile(self.path) as archive,
            archive.open(self.members[key]) as stream,
        ):
            is_first_version = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, is_fortran, dtype = read_header(stream)
            if dtype.hasobject:
                remedy = "Save numbers or strings, for instance with .astype(str)."
                raise UserError(f"{self.path}: {key!r} holds Python objects, which could run code. {remedy}")
            array = read_array(stream, shape[::-1] if is_fortran else shape, dtype, streaming)
            return array.T if is_fortran else array

    def create_no_images_error(self) -> UserError:
        keys = format_truncated_list(list(self.members)) or "no arrays"
        return UserError(f"{self.path} holds {keys}, but no images by a known name. {SAVE_REMEDY}")


def find_in_npz(path: Path) -> SplitSources:
    archive, sources = _Archive(path), SplitSources()
    for split in sources.splits:
        if keys := archive.find_keys(split):
            x, y = keys
            labels = archive.read_member(y) if y in archive.members else None
            sources.add_array(split, archive.read_member(x), labels, f"{path} ({x})")
    for key in UNLABELED_KEYS:
        if key in archive.members:
            sources.add_array("train", archive.read_member(key), None, f"{path} ({key})", f"{key}:")
    if not any(sources.splits.values()):
        raise archive.create_no_images_error()
    reason = "unknown key; use x and y, x_unlabeled, x_val and y_val, x_test and y_test"
    sources.ignored = [SkippedFile(f"{path.name}:{key}", reason) for key in sorted(archive.unread_keys)]
    return sources


def read_npz_images(path: Path) -> ImageArray:
    """The images to predict on: `x`, or else the only array of images."""
    archive = _Archive(path)
    keys = [keys[0] for split in KEYS if (keys := archive.find_keys(split))]
    if not keys:
        raise archive.create_no_images_error()
    if "x" not in keys and len(keys) > 1:
        raise UserError(f"{path} holds {format_truncated_list(keys)}. Save the images to predict on as x.")
    return ImageArray(archive.read_member("x" if "x" in keys else keys[0], streaming=True), str(path))
