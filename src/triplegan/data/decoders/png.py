"""Decode PNG at its full bit depth, regardless of oversized or corrupt metadata."""

import zlib
from collections.abc import Iterator
from io import BytesIO
from typing import IO

import imagecodecs
import numpy as np
from PIL.PngImagePlugin import PngImageFile

from triplegan.data.decoders.base import (
    DecodedImage,
    capture_logs,
    check_dimensions,
    composite_on_white,
    create_decoded_image,
)
from triplegan.data.decoders.pillow import convert_image, read_orientation

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
BIT_DEPTH_OFFSET = 24
PIXEL_CHUNK_TYPES = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
# The type and keyword of each chunk that can hold an orientation: EXIF, EXIF as text, uncompressed XMP.
ORIENTATION_CHUNK_PREFIXES = (
    b"eXIf",
    b"tEXtRaw profile type exif\0",
    b"zTXtRaw profile type exif\0",
    b"iTXtXML:com.adobe.xmp\0\0",
)


def decode_png(file: IO[bytes]) -> DecodedImage:
    # Pillow rejects the whole file for an ICC profile or text above 1 MB, or for any bad checksum.
    data = b"".join([PNG_SIGNATURE, *filter(_is_required_chunk, _split_chunks(file.read()))])
    image = PngImageFile(BytesIO(data))
    check_dimensions(image.height, image.width)
    if data[BIT_DEPTH_OFFSET] < 16:
        return convert_image(image)
    # Pillow truncates 16-bit color to 8 bits. libpng expands tRNS to an alpha channel.
    with capture_logs("imagecodecs"):
        values = np.atleast_3d(imagecodecs.png_decode(data))
    has_alpha = values.shape[-1] in (2, 4)
    return create_decoded_image(composite_on_white(values) if has_alpha else values, read_orientation(image))


def _split_chunks(data: bytes) -> Iterator[bytes]:
    """Yield each chunk: 4 bytes of length, 4 of type, the payload, and 4 of CRC."""
    start = len(PNG_SIGNATURE)
    while start < len(data):
        end = start + 12 + int.from_bytes(data[start : start + 4])
        yield data[start:end]
        start = end


def _is_required_chunk(chunk: bytes) -> bool:
    if chunk.startswith(ORIENTATION_CHUNK_PREFIXES, 4):
        return zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
    return chunk.startswith(PIXEL_CHUNK_TYPES, 4)
