"""Decode the formats that Pillow reads without loss, and convert Pillow images."""

import re
from typing import IO

import numpy as np
from PIL import ExifTags, Image

from triplegan.data.decoders.base import DecodedImage, check_dimensions, create_decoded_image
from triplegan.data.format import MAX_SIDE
from triplegan.utils.errors import import_extra

# The content selects Pillow's plugin, and some of the unlisted ones start external programs.
FORMATS = ("JPEG", "BMP", "GIF", "PPM", "WEBP", "AVIF")
AVIF_BRAND = re.compile(rb"(?s)....ftyp(....){0,8}avi[fs]")  # HEIC has the same container


def decode_with_pillow(file: IO[bytes], header: bytes) -> DecodedImage:
    """Decode `file`, whose first bytes are `header`."""
    image = _open_image(file, header)
    height, width = image.height, image.width
    check_dimensions(height, width)
    if image.format in ("JPEG", "MPO") and min(height, width) >= 4 * MAX_SIDE:
        image.draft(None, (2 * MAX_SIDE, 2 * MAX_SIDE))  # DCT scaling: several times faster
        is_transposed = read_orientation(image) in (5, 6, 7, 8)
        return convert_image(image)._replace(size=(width, height) if is_transposed else (height, width))
    return convert_image(image)


def convert_image(image: Image.Image) -> DecodedImage:
    image.load()  # applies a TIFF's orientation and removes the tag, so it must precede read_orientation
    orientation = read_orientation(image)
    if image.mode.startswith(("I", "F")):
        return create_decoded_image(np.asarray(image), orientation)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return create_decoded_image(np.asarray(image), orientation)


def read_orientation(image: Image.Image) -> object:
    """Return the EXIF orientation, or 1 (as stored) if the tag is absent or EXIF cannot be parsed."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # the parser raises arbitrary exception types
        return 1


def _open_image(file: IO[bytes], header: bytes) -> Image.Image:
    if header[4:8] == b"ftyp" and not AVIF_BRAND.match(header):
        return import_extra("pillow_heif", "heic", "Reading HEIC").HeifImageFile(file)
    return Image.open(file, formats=FORMATS)
