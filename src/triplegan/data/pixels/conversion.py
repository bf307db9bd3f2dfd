"""One image of any size, channel count and value range -> pixels of one format."""

import numpy as np
from PIL import Image

from triplegan.data.decoders.base import ImageDecodeError
from triplegan.data.format import ImageFormat, ImageSize, Range
from triplegan.data.pixels.no_data import ValueStatistics, fill_no_data
from triplegan.data.pixels.ranges import create_scale_error, is_on_smaller_scale, select_no_data

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow
MAX_OUTLIER_FRACTION = 0.05  # of an image's nonzero values


class EmptyImageError(ImageDecodeError):
    """An image without a valid pixel."""


def convert_values(
    values: np.ndarray, statistics: ValueStatistics, value_range: Range, format: ImageFormat
) -> np.ndarray:
    """HWC values whose black and white are `value_range` -> HWC pixels. May return `values` itself."""
    channel_count = values.shape[-1]
    if channel_count != format.channels and {channel_count, format.channels} != {1, 3}:
        raise ImageDecodeError(f"it has {channel_count} bands; the training images have {format.channels}")
    no_data = select_no_data(statistics, value_range, format)
    if no_data or not statistics.is_complete:
        filled = fill_no_data(values, [*no_data, statistics.declared])
        if filled is None:
            raise EmptyImageError("every pixel is NaN, inf or a no-data value; remove the image")
        values, statistics = filled, statistics.restore_candidates(no_data)
    is_smaller_scale = is_on_smaller_scale(values.dtype, statistics.peak, value_range, format)
    if is_smaller_scale or _has_many_outliers(values, statistics, value_range):
        raise create_scale_error(statistics.low, statistics.high, format)
    pixels = rescale_values(values, value_range, format.pixel_dtype)
    if pixels.shape[:2] != format.shape[:2]:
        pixels = resize_pixels(pixels, format.shape[:2])
    if channel_count < format.channels:
        return pixels.repeat(3, axis=-1)
    if channel_count > format.channels:
        return (pixels * LUMA).sum(-1, keepdims=True).round().astype(pixels.dtype)
    return pixels


def needs_only_rescaling(
    dtype: np.dtype, statistics: ValueStatistics, value_range: Range, format: ImageFormat
) -> bool:
    """Whether `convert_values` neither fills nor rejects an image with these `statistics`."""
    return (
        statistics.is_complete
        and value_range[0] <= statistics.low <= statistics.high <= value_range[1]
        and not select_no_data(statistics, value_range, format)
        and not is_on_smaller_scale(dtype, statistics.peak, value_range, format)
    )


def _has_many_outliers(values: np.ndarray, statistics: ValueStatistics, value_range: Range) -> bool:
    """A few outliers are clipped. Many mean another scale, such as 0..255 or -1..1 for a range of 0..1."""
    low, high = value_range
    min_value, max_value = np.float64([low - (0.5 if low else 0.1) * (high - low), high + 0.5 * (high - low)])
    if min_value <= statistics.low and statistics.high <= max_value:
        return False
    outlier_count = np.count_nonzero((values < min_value) | (values > max_value))
    return bool(outlier_count > MAX_OUTLIER_FRACTION * np.count_nonzero(values))


def rescale_values(values: np.ndarray, value_range: Range, dtype: np.dtype) -> np.ndarray:
    white = 256**dtype.itemsize - 1
    if values.dtype == dtype and value_range == (0, white):
        return values
    low, high = value_range
    normalized = values.astype(np.result_type(values.dtype, np.float32))
    normalized -= low
    normalized /= high - low
    normalized *= white
    return normalized.clip(0, white, out=normalized).round(out=normalized).astype(dtype)


def resize_pixels(image: np.ndarray, size: ImageSize) -> np.ndarray:
    def resize_array(array: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(array).resize(size[::-1], Image.Resampling.BILINEAR))

    planes = np.moveaxis(image, -1, 0)
    if image.dtype == np.uint8:
        return resize_array(image) if len(planes) == 3 else np.dstack([*map(resize_array, planes)])
    return np.dstack([resize_array(plane.astype(np.float32)) for plane in planes]).round().astype(image.dtype)
