"""Batched input for prediction."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from triplegan.data.discovery.directories import create_file_source, list_images
from triplegan.data.discovery.npz import read_npz_images
from triplegan.data.format import ImageFormat
from triplegan.data.inputs import create_no_images_error
from triplegan.data.pixels.reader import DecodeResult, Images, read_blocks
from triplegan.data.sources import SkippedFile, convert_images, create_batch, get_image_names
from triplegan.utils.errors import UserError


@dataclass(frozen=True, eq=False)
class Batch:
    names: list[str]  # one for each row of `pixels`
    pixels: np.ndarray  # has no rows if every image of the batch was skipped
    skipped: list[SkippedFile]


def stream_batches(source: Any, format: ImageFormat, batch_size: int = 256) -> Iterator[Batch]:
    """Stream a file, a directory, an .npz, or any input of `load_arrays`.

    An error in `source` is raised by this call, before anything is iterated or written.
    """
    all_names: list[str] = []
    ignored_files: list[SkippedFile] = []
    if not isinstance(source, str | os.PathLike):
        images: Images = convert_images(source, format)
    elif not (path := Path(source).expanduser()).exists():
        raise UserError(f"{source} does not exist. Pass an image, a directory of images or an .npz file.")
    elif path.is_dir():
        all_names, ignored_files = list_images(path)
        if not all_names:
            raise create_no_images_error(path, ignored_files)
        images = create_file_source(path, all_names).images
    elif path.suffix.lower() == ".npz":
        images = create_batch(read_npz_images(path).original, str(path), format)
    else:
        images = [path]

    def attach_names(batch_index: int, block: DecodeResult) -> Batch:
        start, stop = batch_index * batch_size, (batch_index + 1) * batch_size
        names = all_names[start:stop] if all_names else get_image_names(images, start, stop)
        skipped = [SkippedFile(names[index], reason) for index, reason in block.failures.items()]
        names = [name for index, name in enumerate(names) if index not in block.failures]
        return Batch(names, block.pixels, [*ignored_files, *skipped] if batch_index == 0 else skipped)

    return starmap(attach_names, enumerate(read_blocks(images, format, batch_size)))
