"""No-data pixels: detection, statistics that exclude them, and imputation.

NaN, inf and a file's declared value are always no-data. An undeclared value that could be a
sentinel is only a *candidate* in one image; it is no-data if it is isolated from all other values.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from triplegan.data.format import Range

SATURATION_VALUES = frozenset({32767, 65535})  # sentinels, but also what a saturated sensor records
SENTINELS = frozenset(
    float(precision(value))
    for precision in (np.float32, np.float64)
    for value in (
        *SATURATION_VALUES,
        *(sign * (10**power - step) for sign in (-1, 1) for power in range(3, 10) for step in (1, 0.1, 0.01)),
        *(-99, -99.9, -99.99, -7777, -8888, -32767, -32768, -65504, -65535, 65504, 1e20, -1e20),
        *(-(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1),
    )
)
MIN_HUGE_SENTINEL = 1e30  # covers the limits of float32 and float64, however rounded, and netCDF's fill value
MAX_CANDIDATE_COUNT = 4  # per image
MAX_SPOT_FRACTION = 0.1  # of an image's values
LEVEL_SAMPLE_SIZE = 4096
EMPTY_RANGE: Range = (math.inf, -math.inf)


class ValueStatistics(NamedTuple):
    """One image's values, excluding no-data and sentinel candidates."""

    name: str
    low: float  # with `high`, EMPTY_RANGE if no value remains
    high: float
    level: float = 0  # the median nonzero magnitude, which neither a black background nor spots affect
    candidates: tuple[float, ...] = ()
    has_saturated_spots: bool = False
    declared: float | None = None  # the file's no-data value, if a pixel has it
    is_complete: bool = True  # no value is excluded

    @property
    def peak(self) -> float:
        """The largest magnitude."""
        return max(self.high, -self.low, 0)

    def restore_candidates(self, no_data: Collection[float]) -> ValueStatistics:
        """The statistics with every candidate that is not in `no_data` counted as data."""
        values = [value for value in self.candidates if value not in no_data]
        return self._replace(low=min(self.low, *values), high=max(self.high, *values)) if values else self


def measure_values(image: np.ndarray, name: str, declared: float | None = None) -> ValueStatistics:
    """Compute the statistics of an HWC image whose file declares the no-data value `declared`."""
    if _is_byte_type(image.dtype) and declared is None:
        peak = float(image.max())
        return ValueStatistics(name, 0, peak, peak)
    values = image.ravel()
    low, high = _get_extremes(values)
    if declared is not None or not math.isfinite(high - low):
        is_declared = _match_value(image, declared)
        values = image[np.isfinite(image) & ~is_declared]
        declared = declared if is_declared.any() else None
        low, high = _get_extremes(values)
    candidates: list[float] = []
    while len(candidates) < MAX_CANDIDATE_COUNT and (value := _find_candidate(values, low, high)) is not None:
        candidates.append(value)
        values = values[values != value]
        low, high = _get_extremes(values)
    sample = values[:: 1 + values.size // LEVEL_SAMPLE_SIZE]
    magnitudes = np.sort(np.abs(sample[sample != 0], dtype=float))
    level = float(magnitudes[magnitudes.size // 2]) if magnitudes.size else max(high, -low, 0)
    has_spots = any(_is_sparse(image == value) for value in SATURATION_VALUES.intersection(candidates))
    is_complete = values.size == image.size
    return ValueStatistics(name, low, high, level, tuple(candidates), has_spots, declared, is_complete)


def measure_batch(images: np.ndarray, names: Iterable[str]) -> Iterator[ValueStatistics]:
    """`measure_values` for each image of an NHWC array, vectorized for the images without no-data."""
    rows = images.reshape(len(images), -1)
    lows, highs = rows.min(1).astype(float), rows.max(1).astype(float)
    if _is_byte_type(images.dtype):
        lows, levels = np.zeros_like(lows), highs
    else:
        magnitudes = np.abs(rows[:, :: 1 + rows.shape[1] // LEVEL_SAMPLE_SIZE], dtype=float)
        magnitudes.sort(1)
        medians = magnitudes[np.arange(len(rows)), -((np.count_nonzero(magnitudes, 1) + 1) // 2)]
        levels = np.where(medians > 0, medians, np.maximum(highs, -lows))
    columns = zip(names, lows.tolist(), highs.tolist(), levels.tolist(), strict=True)
    for index, (name, low, high, level) in enumerate(columns):
        if _is_moderate(low) and _is_moderate(high) and SENTINELS.isdisjoint((low, high)):
            yield ValueStatistics(name, low, high, level)
        else:
            yield measure_values(images[index], name)


def find_sentinels(images: Sequence[ValueStatistics]) -> set[float]:
    """The candidates that are isolated from the other values of all `images`."""
    low, high = merge_extremes(images)
    counts = Counter(value for image in images for value in image.candidates)
    # Spots that recur throughout a data set are its signal.
    has_spots = sum(image.has_saturated_spots for image in images) > max(1, len(images) / 4)
    sentinels = set()
    for value in sorted(counts, key=abs):
        if _is_isolated(value, low, high) and not (has_spots and value in SATURATION_VALUES):
            sentinels.add(value)
        else:
            low, high = min(low, value), max(high, value)
    return sentinels


def merge_extremes(images: Sequence[ValueStatistics]) -> Range:
    lows, highs = (image.low for image in images), (image.high for image in images)
    return min(lows, default=math.inf), max(highs, default=-math.inf)


def fill_no_data(image: np.ndarray, no_data: Collection[float | None]) -> np.ndarray | None:
    """Replace NaN, inf and `no_data` in an HWC image by each channel's median. None if nothing is valid."""
    is_missing = ~np.isfinite(image)
    for value in no_data:
        is_missing |= _match_value(image, value)
    if is_missing.all():
        return None
    filled = image.copy()
    for channel in np.flatnonzero(is_missing.any((0, 1))):
        plane, mask = filled[..., channel], is_missing[..., channel]
        plane[mask] = np.median((image[~is_missing] if mask.all() else plane[~mask]).astype(float))
    return filled


def _get_extremes(values: np.ndarray) -> Range:
    return (float(values.min()), float(values.max())) if values.size else EMPTY_RANGE


def _match_value(image: np.ndarray, value: float | None) -> np.ndarray:
    if value is None:
        return np.zeros(image.shape, bool)
    with np.errstate(over="ignore"):  # `value` may exceed the dtype's range
        mask = image == value
    # In 8-bit color, every value is also an ordinary intensity of a single channel.
    return mask & mask.all(-1, keepdims=True) if image.dtype == np.uint8 else mask


def _is_byte_type(dtype: np.dtype) -> bool:
    return dtype.kind in "ub" and dtype.itemsize == 1


def _is_moderate(value: float) -> bool:
    """Whether `value` is finite, and too small to be a sentinel other than a conventional one."""
    return -99 < value < 1e5


def _is_conventional(value: float) -> bool:
    return value in SENTINELS or abs(value) >= MIN_HUGE_SENTINEL


def _find_candidate(values: np.ndarray, low: float, high: float) -> float | None:
    """An extreme of `values` that is a conventional sentinel, or is large and isolated."""
    if not values.size:
        return None
    for value in (low, high):
        if _is_conventional(value):
            return value
        if not _is_moderate(value) and _is_isolated(value, *_get_extremes(values[values != value])):
            return value
    return None


def _is_isolated(value: float, low: float, high: float) -> bool:
    """Whether `value` is far enough from the other values, `low` to `high`, to be no measurement."""
    if low > high:
        return _is_conventional(value) and value not in SATURATION_VALUES
    gap, peak = max(low - value, value - high), max(high, -low)
    if not _is_conventional(value):
        return low < high and gap > (100 if value < 0 else 1000) * peak
    if value < 0:
        return gap > 0.1 * (high - low)
    return low < high and gap > 3 * peak  # beside a constant, it is the foreground of a binary mask


def _is_sparse(mask: np.ndarray) -> bool:
    """Whether `mask` marks spots, as opposed to a margin, which covers a corner or a large area."""
    return bool(mask.mean() < MAX_SPOT_FRACTION and not mask[[0, 0, -1, -1], [0, -1, 0, -1]].any())
