"""Decode PPM (color PNM), which Pillow truncates to 8 bits."""

import re
from typing import IO

import numpy as np
from PIL.PpmImagePlugin import PpmImageFile

from triplegan.data.decoders.base import (
    DecodedImage,
    ImageDecodeError,
    check_dimensions,
    create_decoded_image,
)
from triplegan.data.decoders.pillow import convert_image

# The last repetition of the group captures maxval, the value of white.
HEADER = re.compile(rb"P[36](?:(?:\s|#[^\r\n]*+)++(?P<maxval>\d+)){3}\s")


def decode_ppm(file: IO[bytes]) -> DecodedImage:
    header = HEADER.match(data := file.read())
    file.seek(0)
    image = PpmImageFile(file)
    check_dimensions(image.height, image.width)
    if header is None or (max_value := int(header["maxval"])) <= 255:
        return convert_image(image)
    raster, sample_count = data[header.end() :], image.height * image.width * 3
    if data.startswith(b"P3"):
        samples = np.array(raster.split()[:sample_count], np.uint16)
    else:
        samples = np.frombuffer(raster, ">u2", min(sample_count, len(raster) // 2))
    if len(samples) < sample_count:
        raise ImageDecodeError(f"the file is truncated: it has {len(samples)} of {sample_count} samples")
    values = (samples.clip(max=max_value) / max_value * 65535).round().astype(np.uint16)
    return create_decoded_image(values.reshape(image.height, image.width, 3))
