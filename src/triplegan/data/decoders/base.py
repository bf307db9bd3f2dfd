"""The result type, exception, array operations and log capture that all decoders share."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from triplegan.data.format import MAX_CHANNELS, ImageSize
from triplegan.utils.errors import UserError

MAX_PIXELS = 120_000_000  # in one image file; above a 108-megapixel phone photograph
MAX_VALUES = 4 * MAX_PIXELS  # pixels times channels
_captured_records: ContextVar[list[logging.LogRecord] | None] = ContextVar("captured_records", default=None)


class ImageDecodeError(UserError):
    """One image cannot be used. The message gives the reason; the caller adds the file name."""


class DecodedImage(NamedTuple):
    values: np.ndarray  # height, width, channels
    size: ImageSize  # at full resolution; a large JPEG is decoded at a reduced one
    maybe_alpha: bool = False  # TIFF writers tag a fourth channel as alpha regardless of its content
    no_data: float | None = None  # the declared value of missing pixels, on the scale of `values`


def check_dimensions(height: int, width: int, channel_count: int = 1) -> None:
    """Enforce the size limits. Decoders call this before they allocate the pixels."""
    if height * width > MAX_PIXELS or height * width * channel_count > MAX_VALUES:
        raise ImageDecodeError(f"{width} x {height} pixels are too many; downscale or tile the image")
    if channel_count > MAX_CHANNELS:
        raise ImageDecodeError(f"it has {channel_count} channels or pages, and the limit is {MAX_CHANNELS}")


def create_decoded_image(values: np.ndarray, orientation: object = 1) -> DecodedImage:
    """Wrap HW or HWC `values` and apply the EXIF `orientation`. One outside 1 to 8 is ignored."""
    values = np.atleast_3d(values.astype(values.dtype.newbyteorder("="), copy=False))
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return DecodedImage(values, (values.shape[0], values.shape[1]))


def composite_on_white(values: np.ndarray) -> np.ndarray:
    """Composite on white by the last channel. Dropping alpha would expose transparent pixels' colors."""
    white = np.iinfo(values.dtype).max
    opacity = values[..., -1:] / np.float32(white)
    return (values[..., :-1] * opacity + white * (1 - opacity)).round().astype(values.dtype)


@contextmanager
def capture_logs(logger_name: str) -> Iterator[list[logging.LogRecord]]:
    """Collect the current thread's records instead of emitting them. Other threads log as usual."""
    logging.getLogger(logger_name).addFilter(_filter_record)  # idempotent
    records: list[logging.LogRecord] = []
    with _captured_records.set(records):
        yield records


def _filter_record(record: logging.LogRecord) -> bool:
    records = _captured_records.get()
    if records is not None:
        records.append(record)
    return records is None
