"""Value ranges: choosing one for the training images, and relating other images' scales to it.

Dark images and images on a smaller scale differ only statistically. The evidence for another scale
is a peak just below the white of a conventional range, a tiny peak, or many dark images together.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from triplegan.data.decoders.base import ImageDecodeError
from triplegan.data.format import ImageFormat, Range
from triplegan.data.pixels.no_data import ValueStatistics, find_sentinels, merge_extremes
from triplegan.utils.errors import UserError

BYTE_RANGE, WORD_RANGE = (0, 255), (0, 65535)
UNIT_RANGES = [(0, 1), (-1, 1)]
INTEGER_RANGES = [(0, 2**bits - 1) for bits in (8, 10, 12, 14, 16)]
FLOAT_RANGES = [*UNIT_RANGES, BYTE_RANGE]
WHITE_VALUES = (1 / 255, 1, 255, 1023, 4095)  # 1/255 results from normalizing twice
DARK_FRACTION, TINY_FRACTION = 1 / 8, 1 / 128  # of a range's peak
MIN_GROUP_SIZE = 8  # images; fewer can all be dark by chance

Images = Sequence[ValueStatistics]  # all of one dtype


def compute_range_fields(dtype: np.dtype, images: Images) -> dict[str, Any]:
    """The fields of `ImageFormat` that describe the training images' values."""
    no_data = find_sentinels(images)
    images = [image.restore_candidates(no_data) for image in images]
    min_value, max_value = merge_extremes(images)
    low, high = _choose_range(dtype, min_value, max_value)
    if dtype != np.uint8:
        declared = {image.declared for image in images if image.declared is not None}
        no_data |= {value for value in filter(math.isfinite, declared) if not min_value <= value <= max_value}
    max_dark_peak = DARK_FRACTION * max(high, -low)
    dark_octaves = {_get_octave(image.peak) for image in images if 0 < image.peak < max_dark_peak}
    return {
        "dtype": dtype.name,
        "low": low,
        "high": high,
        "no_data": sorted(no_data),
        "dark_octaves": sorted(dark_octaves),
        "has_nonnegative_images": low < 0 and any(low / 4 < image.low < image.high for image in images),
    }


def check_single_scale(dtype: np.dtype, images: Images) -> None:
    """Raise if the training images of one dtype form two groups on different conventional scales."""
    no_data = find_sentinels(images)
    images = [restored for image in images if (restored := image.restore_candidates(no_data)).peak]
    if groups := _split_by_magnitude(dtype, images) or _split_by_sign(images):
        template = "{:,} run from {:g} to {:g} (such as {})"
        ranges = [template.format(len(group), *merge_extremes(group), group[0].name) for group in groups]
        raise UserError(
            f"The {dtype} training images are on different scales: {', and '.join(ranges)}. "
            "Convert them to one scale. If they already share one, divide all by the largest value."
        )


def select_range(dtype: np.dtype, images: Images, format: ImageFormat) -> Range:
    """The values of black and white in `images`: the format's, unless they follow another convention."""
    model_range = format.low, format.high
    if dtype == np.bool_:
        return 0, 1
    low, high = _compute_extremes(images, format)
    peak, is_other_type = max(high, -low), _is_other_type(dtype, format)
    # The same numbers in another dtype. An unsigned dtype cannot hold those of a signed range.
    is_same_scale = _contains(model_range, low, high, 0.5) and 4 * peak > max(format.high, -format.low)
    if is_same_scale and not (dtype.kind == "u" and format.low < 0):
        return model_range
    if model_range not in INTEGER_RANGES + UNIT_RANGES:
        return model_range
    if dtype == np.uint8:
        return BYTE_RANGE if is_other_type else model_range
    candidates: list[Range] = []
    if dtype.kind == "f" and model_range in (BYTE_RANGE, WORD_RANGE) and not _is_known_dark(peak, format):
        candidates += UNIT_RANGES
    if dtype.kind != "u" or format.high > 1:
        candidates.append(model_range)
    if is_other_type:
        candidates += [BYTE_RANGE, WORD_RANGE] if dtype.name == "uint16" else [BYTE_RANGE]
    return next((candidate for candidate in candidates if _contains(candidate, low, high)), model_range)


def check_scale(dtype: np.dtype, images: Images, value_range: Range, format: ImageFormat) -> None:
    """Raise if `images`, taken together, use so little of `value_range` that their scale is in doubt."""
    low, high = _compute_extremes(images, format)
    peak, range_peak = max(high, -low, 0), max(value_range[1], -value_range[0])
    is_model_range = value_range == (format.low, format.high)
    if not peak or (is_model_range and _is_known_dark(peak, format)):
        return
    is_group = len(images) >= MIN_GROUP_SIZE
    is_other_type = _is_other_type(dtype, format) and value_range != BYTE_RANGE
    is_dark, is_tiny = peak < DARK_FRACTION * range_peak, peak < TINY_FRACTION * range_peak
    is_full_scale = is_dark and _is_white(peak)
    is_unsigned = is_model_range and format.low < 0 <= low and not format.has_nonnegative_images
    if (
        is_on_smaller_scale(dtype, peak, value_range, format)
        or ((is_tiny or is_full_scale) and (is_group or (is_other_type and is_model_range)))
        or (is_other_type and is_dark and dtype == np.uint8)  # bytes, and no conversion to this range
        or (value_range == WORD_RANGE and not is_model_range and peak <= 4095)  # 12 bits, or dark 16 bits
        or (is_dark and value_range[0] >= 0 and low < -0.5 and 4 * low < -peak)  # standardized
        or (is_unsigned and 0.25 < high <= 1 and (is_group or low < 0.02 * high))  # 0..1 for a signed range
    ):
        raise create_scale_error(low, high, format)


def is_on_smaller_scale(dtype: np.dtype, peak: float, value_range: Range, format: ImageFormat) -> bool:
    """Whether one image's `peak` is evidence enough of a smaller scale than `value_range`."""
    range_peak = max(value_range[1], -value_range[0])
    if not 0 < peak < DARK_FRACTION * range_peak or _is_known_dark(peak, format):
        return False
    is_tiny = peak < TINY_FRACTION * range_peak
    if 0.25 < peak <= 1:
        return dtype.kind == "f" and (is_tiny or _is_white(peak))
    return is_tiny and _is_white(peak)


def select_no_data(image: ValueStatistics, value_range: Range, format: ImageFormat) -> set[float]:
    """The values that mean no-data in `image`: the training images', and sentinels outside `value_range`."""
    no_data = set(format.no_data if value_range == (format.low, format.high) else ())
    if image.candidates:
        no_data |= {value for value in find_sentinels([image]) if not _contains(value_range, value, value, 0)}
    return no_data


def create_scale_error(low: float, high: float, format: ImageFormat) -> ImageDecodeError:
    return ImageDecodeError(
        f"the values run from {low:g} to {high:g}, where the training images' run from {format.low:g} to "
        f"{format.high:g} ({format.dtype}); convert them to that scale and dtype"
    )


def _choose_range(dtype: np.dtype, low: float, high: float) -> Range:
    """The conventional range that the values fill at least a quarter of, or else their own."""
    if dtype == np.uint8:
        return BYTE_RANGE
    for black, white in FLOAT_RANGES if dtype.kind == "f" else INTEGER_RANGES:
        if black <= low and high <= white < 4 * max(high, -low):
            return black, white
    return (low, high) if low < high else (min(low, 0), max(high, 1))


def _split_by_magnitude(dtype: np.dtype, images: Images) -> tuple[Images, Images] | None:
    """Split `images` at a conventional white, if a wide gap in peaks and levels follows it."""
    for white in WHITE_VALUES[1:]:
        lower = [image for image in images if image.peak <= white]
        upper = [image for image in images if image.peak > white]
        if not lower or not upper:
            continue
        peak, is_group = max(image.peak for image in lower), len(lower) >= MIN_GROUP_SIZE
        lower_level, upper_level = (np.median([image.level for image in group]) for group in (lower, upper))
        ratio = min(min(image.peak for image in upper) / peak, upper_level / lower_level)
        if white == 1:
            is_mixed = ratio > 32 and (is_group or (dtype.kind == "f" and peak > 0.25))
        else:
            is_mixed = peak > 0.9 * white and ratio > (8 if is_group else 32)
        if is_mixed:
            return lower, upper
    return None


def _split_by_sign(images: Images) -> tuple[Images, Images] | None:
    """Split `images` into those of 0..1 and those of -1..1, if each group spans its range."""
    unsigned = [image for image in images if image.low >= 0]
    signed = [image for image in images if image.low < 0]
    if not signed or len(unsigned) < MIN_GROUP_SIZE or max(image.low for image in signed) > -0.5:
        return None
    for group, unit_range in zip((unsigned, signed), UNIT_RANGES, strict=True):
        if not np.allclose(np.median([(image.low, image.high) for image in group], 0), unit_range, atol=0.1):
            return None
    return unsigned, signed


def _compute_extremes(images: Images, format: ImageFormat) -> Range:
    """The extremes without sentinels. A candidate inside the format's range is data."""
    outside = {value for value in find_sentinels(images) if not format.low <= value <= format.high}
    no_data = outside.union(format.no_data)
    return merge_extremes([image.restore_candidates(no_data) for image in images])


def _contains(value_range: Range, low: float, high: float, tolerance: float = 0.1) -> bool:
    margin = tolerance * (value_range[1] - value_range[0])
    return value_range[0] - margin <= low and high <= value_range[1] + margin


def _is_other_type(dtype: np.dtype, format: ImageFormat) -> bool:
    return dtype.name != format.dtype and not (dtype.kind == "f" and format.dtype.startswith("float"))


def _is_white(peak: float) -> bool:
    return any(0.9 < peak / white < 1.001 for white in WHITE_VALUES)


def _is_known_dark(peak: float, format: ImageFormat) -> bool:
    return peak > 0 and _get_octave(peak) in format.dark_octaves


def _get_octave(peak: float) -> int:
    return math.ceil(math.log2(peak))
