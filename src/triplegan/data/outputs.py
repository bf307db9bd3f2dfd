"""Write generated images as DATA, tag this package's outputs, and recognize them among input images."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from triplegan.data.format import ImageFormat
from triplegan.data.naming import escape_class_name
from triplegan.utils.errors import UserError
from triplegan.utils.files import CONFIG_FILE_NAME, MODEL_FILE_NAME

# Values of the Software tag. It is inside the file, so it survives a move and adds no file to the output.
FIGURE_TAG, SAMPLE_TAG = "triplegan figure", "triplegan sample"
HEADER_BYTES = 4096
MAX_NAME_BYTES = 255


def create_png_info(tag: str = FIGURE_TAG) -> PngInfo:
    info = PngInfo()
    info.add_text("Software", tag)
    return info


def is_run_directory(directory: Path) -> bool:
    outputs = ("metrics.jsonl", "checkpoints", "samples", MODEL_FILE_NAME)
    return (directory / CONFIG_FILE_NAME).exists() and any((directory / name).exists() for name in outputs)


def find_outputs(root: Path, names: Sequence[str]) -> set[str]:
    """The figures among `names`, and the images of `sample` output directories below `root`.

    Samples are data if their output directory is `root` or `root/train`, or was merged with other images.
    """
    tags = {name: tag for name in names if (tag := _read_tag(f"{root}{os.sep}{name}"))}
    if not tags:
        return set()
    data_directories = {".", "train"} | _get_ancestors(name for name in names if name not in tags)
    return {
        name
        for name, tag in tags.items()
        if tag == FIGURE_TAG or str(PurePosixPath(name).parent.parent) not in data_directories
    }


def _get_ancestors(names: Iterable[str]) -> set[str]:
    directories = map(PurePosixPath, {name.rpartition("/")[0] for name in names})
    return {str(ancestor) for directory in directories for ancestor in (directory, *directory.parents)}


def _read_tag(path: str) -> str | None:
    if not path.lower().endswith((".png", ".tif")):
        return None
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path would double the cost)
            header = file.read(HEADER_BYTES)
    except OSError:  # reported when the data set is loaded
        return None
    return next((tag for tag in (FIGURE_TAG, SAMPLE_TAG) if tag.encode() in header), None)


def write_samples(
    directory: Path, class_name: str | None, normalized: np.ndarray, format: ImageFormat, start: int = 0
) -> list[Path]:
    """Write NHWC values in [0, 1] as `directory/<class>/<index>.png`, or as TIFF where PNG cannot hold them.

    Images of no class go into `unlabeled`.
    """
    name = escape_class_name(class_name) if class_name else "unlabeled"
    if len(os.fsencode(name)) > MAX_NAME_BYTES:
        raise UserError(f"The class name {class_name!r} is too long: over {MAX_NAME_BYTES} bytes. Rename it.")
    (directory / name).mkdir(parents=True, exist_ok=True)
    values = format.to_values(normalized)
    if format.pixel_dtype == np.uint8:
        values = values.astype(np.uint8) * np.uint8(255 if format.dtype == "bool" else 1)
    fits_png = (values.dtype.name, format.channels) in (("uint8", 1), ("uint8", 3), ("uint16", 1))
    paths = []
    for index, image in enumerate(values[..., 0] if format.channels == 1 else values, start):
        paths.append(directory / name / f"{index:05d}.{'png' if fits_png else 'tif'}")
        # Exclusive, since `Cat` and `cat` are one directory on case-insensitive file systems.
        with paths[-1].open("xb") as file:
            if fits_png:
                png_info = create_png_info(SAMPLE_TAG)
                Image.fromarray(image).save(file, "PNG", compress_level=1, pnginfo=png_info)
            else:
                import tifffile

                mode = "rgb" if format.channels == 3 else "minisblack"
                planar = "contig" if format.channels > 1 else None
                tifffile.imwrite(file, image, photometric=mode, planarconfig=planar, software=SAMPLE_TAG)
    return paths
