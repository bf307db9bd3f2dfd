"""The image format. A model stores it, so that prediction reads images as training did."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from triplegan.utils.settings import Settings, setting

MIN_SIDE, MAX_SIDE = 8, 256
MAX_CHANNELS = 256

ImageSize = tuple[int, int]  # height, width
Range = tuple[float, float]  # the values of black and of white
Layout = Literal["last", "first", "absent", "flat"]  # where the user's arrays have their channels


def has_channels_first(first: int, middle: int, last: int) -> bool:
    """Infer from one image's shape: an axis of at most 4 holds channels; else two equal axes are spatial."""
    if min(first, last) > 4 and (first == middle) != (middle == last):
        return middle == last
    return first < last


class ImageFormat(Settings):
    """How the user's images relate to *pixels*: NHWC arrays whose type's whole range is low..high."""

    height: int = setting("Height in pixels.", ge=MIN_SIDE, le=MAX_SIDE)
    width: int = setting("Width in pixels.", ge=MIN_SIDE, le=MAX_SIDE)
    channels: int = setting("Channel count.", ge=1, le=MAX_CHANNELS)
    dtype: str = setting("Input dtype.", "uint8", pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")
    low: float = setting("Input value of black.", 0)
    high: float = setting("Input value of white.", 255)
    layout: Layout = setting("Position of the channel axis in input arrays.", "last")
    no_data: tuple[float, ...] = setting("Declared no-data values and sentinels of the training images.", ())
    # Valid training images that later input may resemble without being on another scale:
    dark_octaves: tuple[int, ...] = setting("ceil(log2(largest magnitude)) of the dark images.", ())
    has_nonnegative_images: bool = setting("In a signed range, some have no clearly negative value.", False)

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be less than high")
        if self.layout in ("absent", "flat") and self.channels != 1:
            raise ValueError(f"the layout {self.layout!r} holds one channel only")
        return self

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def pixel_dtype(self) -> np.dtype:
        is_byte_range = np.dtype(self.dtype).kind in "iu" and (self.low, self.high) == (0, 255)
        return np.dtype(np.uint8 if is_byte_range or self.dtype == "bool" else np.uint16)

    def has_same_conversion(self, other: ImageFormat) -> bool:
        """Whether an image that both formats accept gives the same pixels in both."""
        validation_fields = {"dark_octaves", "has_nonnegative_images"}
        return self.model_dump(exclude=validation_fields) == other.model_dump(exclude=validation_fields)

    def to_values(self, normalized: np.ndarray) -> np.ndarray:
        """NHWC values in [0, 1] -> NHWC values of the user's type and range."""
        values = self.low + np.asarray(normalized, np.float64).clip(0, 1) * (self.high - self.low)
        return (values if np.dtype(self.dtype).kind == "f" else values.round()).astype(self.dtype)

    def to_arrays(self, normalized: np.ndarray) -> np.ndarray:
        """NHWC values in [0, 1] -> arrays of the user's type, range and layout."""
        values = self.to_values(normalized)
        match self.layout:
            case "first":
                return np.ascontiguousarray(values.transpose(0, 3, 1, 2))
            case "absent":
                return values[..., 0]
            case "flat":
                return values.reshape(len(values), self.height * self.width)
        return values

    def to_rgb(self, normalized: np.ndarray) -> np.ndarray:
        """NHWC values in [0, 1] -> 8-bit RGB for display: the first three channels, or the first as gray."""
        channels = [0, 1, 2] if self.channels >= 3 else [0, 0, 0]
        return (np.asarray(normalized)[..., channels].clip(0, 1) * 255).round().astype(np.uint8)
