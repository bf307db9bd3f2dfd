"""The image reader for both training and prediction: sources -> pixels, on several cores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from triplegan.data import storage
from triplegan.data.decoders.base import ImageDecodeError, composite_on_white
from triplegan.data.decoders.dispatch import decode_image
from triplegan.data.format import ImageFormat, ImageSize, Range
from triplegan.data.pixels.conversion import (
    EmptyImageError,
    convert_values,
    needs_only_rescaling,
    rescale_values,
)
from triplegan.data.pixels.no_data import measure_batch, measure_values
from triplegan.data.pixels.parallel import ExecutorKind, map_parallel
from triplegan.data.pixels.ranges import check_single_scale, select_range
from triplegan.data.pixels.statistics import ImageStatistics
from triplegan.data.sources import ImageArray, ImageItem, ImageSource
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_truncated_list

FILES_PER_TASK = 64
MIN_PROCESS_POOL_FILES = 15_000  # fewer do not amortize the processes' startup time
SMALL_FILE_BYTES = 8192
FORMAT_SAMPLE_SIZE, SCALE_SAMPLE_SIZE = 128, 32
SAMPLING_FORMAT = ImageFormat(height=8, width=8, channels=1)  # for reads that only collect statistics

Images = ImageArray | Sequence[ImageItem]
Ranges = dict[np.dtype, Range]  # the values of black and white in the images of each dtype


@dataclass(frozen=True)
class OriginalImages:
    """The sources of decoded images, so that they can be read again at another size."""

    groups: Sequence[Images]
    ranges: Sequence[Ranges]
    format: ImageFormat
    typical_size: ImageSize
    indices: np.ndarray  # into the concatenated groups

    def read(self, rows: slice, size: ImageSize) -> np.ndarray:
        format, indices = self.format.replace(height=size[0], width=size[1]), self.indices[rows]
        pixels = np.empty((len(indices), *format.shape), format.pixel_dtype)
        for images, ranges in zip(self.groups, self.ranges, strict=True):
            is_member = (indices >= 0) & (indices < len(images))
            members = indices[is_member].tolist()
            if isinstance(images, ImageArray):
                blocks = [_read_rows(images, range(index, index + 1), format, ranges) for index in members]
            else:
                blocks = list(_read_blocks([images[index] for index in members], format, ranges))
            if reasons := [reason for block in blocks for reason in block.failures.values()]:
                raise UserError(f"An image can no longer be read ({reasons[0]}). Keep DATA unchanged.")
            pixels[is_member] = np.concatenate([pixels[:0], *(block.pixels for block in blocks)])
            indices = indices - len(images)
        return pixels


@dataclass
class DecodeResult:
    pixels: np.ndarray  # of the readable images only
    failures: dict[int, str] = field(default_factory=dict)  # index among all images -> reason
    statistics: ImageStatistics = field(default_factory=ImageStatistics)  # of items; empty for an array
    originals: OriginalImages | None = None  # None if `pixels` are the originals


def read_images(groups: Sequence[Images], format: ImageFormat) -> DecodeResult:
    """Read groups of images into one array. Each group may be on its own scale."""
    return _read_groups(groups, format, [_detect_ranges(images, format) for images in groups])


def read_blocks(images: Images, format: ImageFormat, block_size: int) -> Iterator[DecodeResult]:
    """Consecutive blocks of images, in constant memory. The scale is checked before iteration starts."""
    return _read_blocks(images, format, _detect_ranges(images, format), block_size)


def read_training_images(
    sources: Sequence[ImageSource], size: ImageSize | None
) -> tuple[DecodeResult, ImageFormat]:
    """Read training images in the format that suits them all.

    That format is known only once every file is decoded. A sample nearly always predicts it, so
    the files are read in the predicted format, and a second time only if the prediction is wrong.
    """
    groups = [source.images for source in sources]
    array_statistics, sample = ImageStatistics(), ImageStatistics()
    for images in groups:
        if isinstance(images, ImageArray):
            array_statistics.add_array(images)
        else:
            sample.merge(_sample_items(images, FORMAT_SAMPLE_SIZE))
    sample.merge(array_statistics)
    if not sample.sizes:
        names = format_truncated_list([name for source in sources for name in source.names])
        reason = read_images(groups[:1], SAMPLING_FORMAT).failures[0]
        raise UserError(f"None of the images can be read: {names}. The first: {reason}.")
    typical_size = sample.compute_typical_size()
    predicted_format = sample.choose_format(size, typical_size)
    predicted_ranges = sample.select_ranges(predicted_format)
    result = _read_groups(groups, predicted_format, [predicted_ranges] * len(groups))
    statistics = result.statistics
    statistics.merge(array_statistics)
    format = statistics.choose_format(size, typical_size)
    ranges = statistics.select_ranges(format)
    for dtype, value_statistics in statistics.values.items():
        check_single_scale(dtype, value_statistics)
    statistics.check_scales(ranges, format)
    is_mispredicted = not format.has_same_conversion(predicted_format) or ranges != predicted_ranges
    if is_mispredicted or (result.failures and format != predicted_format):
        del result
        result = _read_groups(groups, format, [ranges] * len(groups))
    result.statistics = statistics
    return result, format


def _detect_ranges(images: Images, format: ImageFormat) -> Ranges:
    """Infer the scale from a sample, in which one dark image is not mistaken for a smaller scale."""
    if isinstance(images, ImageArray):
        sample = ImageStatistics()
        sample.add_array(images, max(1, len(images) // FORMAT_SAMPLE_SIZE))
    else:
        sample = _sample_items(images, SCALE_SAMPLE_SIZE)
    ranges = sample.select_ranges(format)
    sample.check_scales(ranges, format)
    return ranges


def _sample_items(items: Sequence[ImageItem], sample_size: int) -> ImageStatistics:
    """The statistics of evenly spaced items; of all items if none of those is readable."""
    statistics = ImageStatistics()
    for step in (max(1, len(items) // sample_size), 1):
        for block in _read_blocks(items[::step], SAMPLING_FORMAT, {}):
            statistics.merge(block.statistics)
        if statistics.sizes:
            break
    return statistics


def _read_groups(groups: Sequence[Images], format: ImageFormat, ranges: Sequence[Ranges]) -> DecodeResult:
    if len(groups) == 1 and isinstance(groups[0], ImageArray) and _is_in_format(groups[0], format):
        return DecodeResult(groups[0].values)
    result = DecodeResult(storage.allocate_array((sum(map(len, groups)), *format.shape), format.pixel_dtype))
    row_count = 0
    for images, group_ranges in zip(groups, ranges, strict=True):
        for block in _read_blocks(images, format, group_ranges):
            offset = row_count + len(result.failures)
            result.failures.update({offset + index: reason for index, reason in block.failures.items()})
            result.pixels[row_count : row_count + len(block.pixels)] = block.pixels
            result.statistics.merge(block.statistics)
            row_count += len(block.pixels)
    result.pixels = result.pixels[:row_count]
    sizes = result.statistics.sizes.copy()
    for array in [images for images in groups if isinstance(images, ImageArray)]:
        sizes[array.values.shape[1:3]] += len(array)
    if sizes.keys() - {format.shape[:2]}:
        indices = np.delete(np.arange(row_count + len(result.failures)), list(result.failures))
        typical_size = ImageStatistics(sizes=sizes).compute_typical_size()
        result.originals = OriginalImages(groups, ranges, format, typical_size, indices)
    return result


def _read_blocks(
    images: Images, format: ImageFormat, ranges: Ranges, block_size: int | None = None
) -> Iterator[DecodeResult]:
    if isinstance(images, ImageArray):
        value_count = max(images.values[:1].size, int(np.prod(format.shape)))
        block_size = block_size or max(1, storage.BLOCK_BYTES // value_count)
        for start in range(0, len(images), block_size):
            yield _read_rows(images, range(len(images))[start : start + block_size], format, ranges)
            storage.release_pages(images.values)
    else:
        step = block_size or FILES_PER_TASK
        tasks = (images[start : start + step] for start in range(0, len(images), step))
        read_task = partial(_read_items, format=format, ranges=ranges)
        yield from map_parallel(read_task, tasks, _select_executor_kind(images))


def _select_executor_kind(items: Sequence[ImageItem]) -> ExecutorKind:
    """Threads start at once and suit large files. On small files they contend for the GIL."""
    files = [item for item in items if isinstance(item, str | PathLike)]
    if len(files) == len(items) >= MIN_PROCESS_POOL_FILES:
        return "processes"
    sample = [Path(file) for file in files[:: max(1, len(files) // 16)]]
    has_large_files = any(file.is_file() and file.stat().st_size > SMALL_FILE_BYTES for file in sample)
    return "threads" if has_large_files else "prefetch"


def _is_in_format(array: ImageArray, format: ImageFormat) -> bool:
    values = array.values
    is_bytes = values.dtype == np.uint8 and (format.dtype, format.low, format.high) == ("uint8", 0, 255)
    return is_bytes and values.shape[1:] == format.shape and values.flags.c_contiguous


def _read_rows(array: ImageArray, rows: range, format: ImageFormat, ranges: Ranges) -> DecodeResult:
    """An empty image is a failure of its row. Any other error concerns the whole array, and is raised."""
    block = DecodeResult(np.empty((len(rows), *format.shape), format.pixel_dtype))
    images = np.asarray(array.values[rows.start : rows.stop])
    measured, value_range = list(measure_batch(images, [array.origin] * len(images))), ranges[array.dtype]
    if images.shape[1:] == format.shape and all(
        needs_only_rescaling(images.dtype, statistics, value_range, format) for statistics in measured
    ):
        block.pixels[:] = rescale_values(images, value_range, format.pixel_dtype)
        return block
    for index, statistics in enumerate(measured):
        try:
            pixels = convert_values(images[index], statistics, value_range, format)
            block.pixels[index - len(block.failures)] = pixels
        except ImageDecodeError as error:
            block.failures[index] = str(error)
            if not isinstance(error, EmptyImageError) or len(block.failures) == len(array):
                message = f"{array.origin} cannot be used: at index {rows[index]}, {error}."
                raise ImageDecodeError(message) from error
    block.pixels = block.pixels[: len(rows) - len(block.failures)]
    return block


def _read_items(items: Sequence[ImageItem], format: ImageFormat, ranges: Ranges) -> DecodeResult:
    """An image is added to the statistics even if its conversion fails."""
    block = DecodeResult(np.empty((len(items), *format.shape), format.pixel_dtype))
    for index, item in enumerate(items):
        try:
            if isinstance(item, ImageArray):
                block.statistics.add_array(item)
                values, dtype = item.values[0], item.dtype
                statistics = block.statistics.values[dtype][-1]
            else:
                decoded = decode_image(item)
                values, dtype = decoded.values, decoded.values.dtype
                name = str(item) if isinstance(item, str | PathLike) else "a PIL image"
                statistics = measure_values(values, name, decoded.no_data)
                block.statistics.add_image(decoded, statistics)
                if decoded.maybe_alpha and values.shape[-1] != format.channels:
                    values = composite_on_white(values)
            value_range = ranges.get(dtype) or select_range(dtype, [statistics], format)
            pixels = convert_values(values, statistics, value_range, format)
            block.pixels[index - len(block.failures)] = pixels
        except ImageDecodeError as error:
            block.failures[index] = str(error)
    block.pixels = block.pixels[: len(items) - len(block.failures)]
    return block
