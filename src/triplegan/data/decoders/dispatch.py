"""Decode one image at its own bit depth and channel count, with its orientation applied."""

import os
import re
from typing import IO

from PIL import Image

from triplegan.data.decoders.base import DecodedImage, ImageDecodeError
from triplegan.data.decoders.dicom import decode_dicom
from triplegan.data.decoders.pillow import convert_image, decode_with_pillow
from triplegan.data.decoders.png import PNG_SIGNATURE, decode_png
from triplegan.data.decoders.ppm import decode_ppm
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_error

IMAGE_NAME = re.compile(r"(?i)\.(png|jpe?g|jpe|jfif|tiff?|bmp|webp|gif|p[bgpn]m|hei[cf]|avif|dcm|dicom)$")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
DICOM_PREAMBLE_SIZE = 128


def is_image_name(name: str) -> bool:
    return IMAGE_NAME.search(name) is not None


def decode_image(image: str | os.PathLike | Image.Image) -> DecodedImage:
    """Decode a file or a Pillow image. Thread-safe; every failure raises `ImageDecodeError`."""
    try:
        if isinstance(image, Image.Image):
            return convert_image(image)
        with open(image, "rb") as file:  # noqa: PTH123 (a Path adds 10% to a small image's decoding time)
            return _decode_file(file)
    except UserError as error:
        raise ImageDecodeError(str(error)) from error
    except (Image.UnidentifiedImageError, SyntaxError) as error:  # Pillow's, for an invalid header
        raise ImageDecodeError("not an image, or damaged") from error
    except Exception as error:  # decoders raise arbitrary exception types on corrupt files
        raise ImageDecodeError(format_error(error)) from error


def _decode_file(file: IO[bytes]) -> DecodedImage:
    """Select the decoder by the file's signature, since suffixes are often wrong."""
    header = file.read(DICOM_PREAMBLE_SIZE + 4)
    file.seek(0)
    if not header:
        raise ImageDecodeError("the file is empty")
    if header.startswith(PNG_SIGNATURE):
        return decode_png(file)
    if header[DICOM_PREAMBLE_SIZE:] == b"DICM":  # before TIFF: the preamble may hold a TIFF header
        return decode_dicom(file)
    if header.startswith(TIFF_SIGNATURES):
        from triplegan.data.decoders.tiff import decode_tiff  # defers the import of tifffile

        return decode_tiff(file)
    if header.startswith((b"P3", b"P6")):
        return decode_ppm(file)
    return decode_with_pillow(file, header)
