"""Choosing one format for a data set, from the statistics of its training images."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from triplegan.data.decoders.base import DecodedImage, ImageDecodeError
from triplegan.data.format import MAX_SIDE, MIN_SIDE, ImageFormat, ImageSize, Layout, Range
from triplegan.data.pixels.no_data import ValueStatistics, measure_batch
from triplegan.data.pixels.ranges import check_scale, compute_range_fields, select_range
from triplegan.data.sources import ImageArray
from triplegan.data.storage import iter_row_blocks
from triplegan.utils.errors import UserError

MAX_DEFAULT_SIDE = 128


def parse_size(size: str | int | ImageSize | None) -> ImageSize | None:
    if size is None:
        return None
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    if match := re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX×]\s*(\d{1,9})\s*)?", text):
        height, width = int(match[1]), int(match[2] or match[1])
        if min(height, width) >= MIN_SIDE and max(height, width) <= MAX_SIDE:
            return height, width
    raise UserError(f"--size {text}: pass N or HxW, such as 32 or 48x64, from {MIN_SIDE} to {MAX_SIDE}.")


@dataclass
class ImageStatistics:
    sizes: Counter[ImageSize] = field(default_factory=Counter)
    channel_counts: Counter[int] = field(default_factory=Counter)
    values: dict[np.dtype, list[ValueStatistics]] = field(default_factory=lambda: defaultdict(list))
    layout: Layout | None = None

    def add_image(self, decoded: DecodedImage, statistics: ValueStatistics) -> None:
        values = decoded.values
        if decoded.maybe_alpha and (values[..., -1] == np.iinfo(values.dtype).max).all():
            values = values[..., :-1]
        channel_count = values.shape[-1]
        # Gray saved as RGB counts as gray. After one color image the result is color, so the test is skipped.
        if channel_count == 3 and 3 not in self.channel_counts:
            is_gray = np.array_equal(values[..., :2], values[..., 1:], equal_nan=values.dtype.kind == "f")
            channel_count = 1 if is_gray else 3
        self.sizes[decoded.size] += 1
        self.channel_counts[channel_count] += 1
        self.values[values.dtype].append(statistics)

    def add_array(self, array: ImageArray, step: int = 1) -> None:
        """Add every `step`-th image of `array`."""
        count, height, width, channel_count = array.values[::step].shape
        self.sizes[height, width] += count
        self.channel_counts[channel_count] += count
        self.layout = self.layout or array.layout
        indices = range(0, len(array), step)
        names = (f"{array.origin}[{index}]" if len(array) > 1 else array.origin for index in indices)
        for block in iter_row_blocks(array.values[::step]):
            self.values[array.dtype] += measure_batch(np.asarray(block), islice(names, len(block)))

    def merge(self, other: ImageStatistics) -> None:
        self.sizes.update(other.sizes)
        self.channel_counts.update(other.channel_counts)
        self.layout = self.layout or other.layout
        for dtype, images in other.values.items():
            self.values[dtype] += images

    def compute_typical_size(self) -> ImageSize:
        """The size of the median aspect ratio and the median area."""
        sizes, counts = np.array(list(self.sizes)), list(self.sizes.values())
        aspect, area = (
            np.quantile(measure, 0.5, weights=counts, method="inverted_cdf")
            for measure in (sizes[:, 0] / sizes[:, 1], sizes.prod(1))
        )
        return round((area * aspect) ** 0.5), round((area / aspect) ** 0.5)

    def choose_format(self, size: ImageSize | None, typical_size: ImageSize) -> ImageFormat:
        height, width = size or self._choose_size(typical_size)
        channels = self._choose_channel_count()
        dtype = max(self.values, key=lambda dtype: (len(self.values[dtype]), dtype.itemsize, dtype.kind))
        layout = self.layout or "absent"
        if channels > 1 and layout in ("absent", "flat"):
            layout = "last"
        range_fields = compute_range_fields(dtype, self.values[dtype])
        return ImageFormat(height=height, width=width, channels=channels, layout=layout, **range_fields)

    def select_ranges(self, format: ImageFormat) -> dict[np.dtype, Range]:
        """The values of black and white in the images of each dtype."""
        return {dtype: select_range(dtype, images, format) for dtype, images in self.values.items()}

    def check_scales(self, ranges: dict[np.dtype, Range], format: ImageFormat) -> None:
        """Raise if the images of any dtype may be on another scale than its entry in `ranges`."""
        for dtype, images in self.values.items():
            try:
                check_scale(dtype, images, ranges[dtype], format)
            except ImageDecodeError as error:
                subject = images[0].name + (f" and the other {dtype} images" if len(images) > 1 else "")
                raise UserError(f"{subject} cannot be used: {error}.") from error

    def _choose_size(self, typical_size: ImageSize) -> ImageSize:
        is_native = len(self.sizes) == 1 and max(typical_size) <= MAX_SIDE
        scale = 1 if is_native else min(1, MAX_DEFAULT_SIDE / max(typical_size))
        scale = max(scale, MIN_SIDE / max(typical_size))
        return max(MIN_SIDE, round(typical_size[0] * scale)), max(MIN_SIDE, round(typical_size[1] * scale))

    def _choose_channel_count(self) -> int:
        """The most frequent channel count, where gray images count as color if any image is color."""
        counts = self.channel_counts.copy()
        if 3 in counts:
            counts[3] += counts.pop(1, 0)
        return max(sorted(counts), key=counts.__getitem__)
