"""Decode TIFF with tifffile. Every full-resolution page and every sample becomes a channel."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from PIL.TiffImagePlugin import TiffImageFile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile, TiffPage, TiffPageSeries

from triplegan.data.decoders.base import (
    DecodedImage,
    ImageDecodeError,
    capture_logs,
    check_dimensions,
    create_decoded_image,
)
from triplegan.data.decoders.pillow import convert_image
from triplegan.data.format import has_channels_first


def decode_tiff(file: IO[bytes]) -> DecodedImage:
    # The flags stop tifffile from assembling an OME or Micro-Manager set from neighboring files.
    with (
        capture_logs("tifffile"),
        TiffFile(file, _multifile=False, is_mmstack=False, is_ndtiff=False) as tiff,
    ):
        all_series = _select_series(tiff)
        page = all_series[0].keyframe
        _check_single_image(all_series)
        if _requires_pillow(page):
            check_dimensions(page.imagelength, page.imagewidth)
            file.seek(0)
            image = TiffImageFile(file)
            image.seek(page.index)
            return convert_image(image)
        arrays = [_convert_samples(_read_samples(series), series.keyframe) for series in all_series]
        values = np.concatenate(arrays, axis=-1) if len(arrays) > 1 else arrays[0]
        has_alpha_tag = page.extrasamples == (EXTRASAMPLE.UNASSALPHA,)
        return create_decoded_image(values, page.tags.valueof("Orientation"))._replace(
            maybe_alpha=has_alpha_tag and values.dtype.name in ("uint8", "uint16"),
            no_data=_read_no_data(page),
        )


@contextmanager
def _raise_logged_errors() -> Iterator[None]:
    """tifffile skips missing pages and zero-fills missing data, and only logs an error."""
    with capture_logs("tifffile") as records:
        yield
    for record in records:
        if record.levelno >= logging.ERROR:
            raise ImageDecodeError(f"the file is truncated or corrupt ({record.getMessage()})")


def _select_series(tiff: TiffFile) -> list[TiffPageSeries]:
    """Return the series of full-resolution pages, without masks, thumbnails and pyramid levels."""
    with _raise_logged_errors():
        page_count = len(tiff.pages)
    all_series = list(tiff.series)
    pages = [page for series in all_series for level in series.levels for page in level]
    if len(pages) < page_count or any(page is None for page in pages):
        all_series = list(tiff.series(kind="generic"))  # the description does not match this file's pages
    if not all_series:
        raise ImageDecodeError("not an image, or damaged (the TIFF has no pages)")
    largest = max((series.keyframe for series in all_series), key=lambda p: p.imagelength * p.imagewidth)

    def is_auxiliary(page: TiffPage) -> bool:
        is_thumbnail = (
            2 * page.imagelength <= largest.imagelength and 2 * page.imagewidth <= largest.imagewidth
        )
        return page is not largest and (page.is_mask or page.is_reduced or is_thumbnail)

    return [series for series in all_series if not is_auxiliary(series.keyframe)]


def _check_single_image(all_series: list[TiffPageSeries]) -> None:
    """Several pages form one image only if each is one channel of the same size and type."""
    pages = [series.keyframe for series in all_series]
    page_count = sum(series.size // series.keyframe.size for series in all_series)
    if page_count == 1:
        return
    page_types = sorted({f"{page.imagewidth} x {page.imagelength} {page.dtype}" for page in pages})
    if len(page_types) > 1:
        raise ImageDecodeError(
            f"its pages differ in size or type ({', '.join(page_types)}); save one image per file"
        )
    if any(
        p.samplesperpixel > 1 or p.photometric == PHOTOMETRIC.PALETTE or _requires_pillow(p) for p in pages
    ):
        raise ImageDecodeError(
            f"it is a stack of {page_count} color or multichannel pages; save one image per file"
        )
    if len(all_series) > 1:
        if page_count > len(all_series):
            raise ImageDecodeError(
                f"it holds {len(all_series)} separate stacks of pages; save one image per file"
            )
        check_dimensions(pages[0].imagelength, pages[0].imagewidth, page_count)


def _requires_pillow(page: TiffPage) -> bool:
    """Whether `page` has a color space or a legacy compression that tifffile does not convert."""
    if page.compression == COMPRESSION.OJPEG or page.compression not in TIFF.DECOMPRESSORS:
        return True
    match page.photometric:
        case PHOTOMETRIC.YCBCR:
            return page.compression != COMPRESSION.JPEG or page.axes != "YXS"
        case PHOTOMETRIC.PALETTE:
            return bool(page.extrasamples)
    return page.photometric in (PHOTOMETRIC.SEPARATED, PHOTOMETRIC.CIELAB)


def _read_samples(series: TiffPageSeries) -> np.ndarray:
    """Return the stored samples of `series` as an HWC array."""
    if series.dtype.kind not in "biuf":
        raise ImageDecodeError(f"its values are of type {series.dtype}, not real numbers")
    dimensions = [
        (axis, length)
        for axis, length in zip(series.axes.upper(), series.shape, strict=True)
        if axis in "YX" or length > 1
    ]
    if len(dimensions) > 3:
        raise ImageDecodeError(
            f"it is a stack of shape {series.shape} (axes {series.axes}); save one image per file"
        )
    axes, shape = zip(*dimensions, *[("S", 1)] * (3 - len(dimensions)), strict=True)
    channel_axis = _find_channel_axis(axes, shape)
    image_axes = sorted({0, 1, 2} - {channel_axis}, reverse="XY" in "".join(axes))
    order = *image_axes, channel_axis
    check_dimensions(*(shape[axis] for axis in order))
    with _raise_logged_errors():
        return series.asarray(maxworkers=1).reshape(shape).transpose(order)  # logs are captured per thread


def _find_channel_axis(axes: tuple[str, ...], shape: tuple[int, ...]) -> int:
    """Return the index of the axis that the metadata names as other than height and width.

    tifffile stores an array that is given without axes as QYX (Q: unknown), even if it is HWC.
    Only then does the shape decide.
    """
    for index, axis in enumerate(axes):
        if axis not in "YXHWQ":
            return index
    first, middle, last = shape
    is_channels_last = not has_channels_first(first, middle, last) and (last <= middle or first == middle)
    return 2 if is_channels_last else 0


def _convert_samples(samples: np.ndarray, page: TiffPage) -> np.ndarray:
    """Apply the palette, bit depth, polarity and associated alpha of `page` to HWC `samples`."""
    if page.photometric == PHOTOMETRIC.PALETTE:
        colors = np.asarray(page.colormap).T
        colors = colors >> 8 if colors.max() > 255 else colors  # some writers store 8-bit entries
        return colors.astype(np.uint8).take(samples[..., 0], axis=0)
    white = _get_white_level(page)
    if samples.dtype == bool or (samples.dtype == np.uint8 and white < 255):
        samples, white = (samples * (255 / white)).round().astype(np.uint8), 255
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        color_count = samples.shape[-1] - (page.extrasamples == (EXTRASAMPLE.UNASSALPHA,))
        inverted = ~samples if samples.dtype.kind == "i" else white - samples
        inverted[..., color_count:] = samples[..., color_count:]
        # Premultiplied MINISWHITE samples are already composited on white.
        return inverted[..., :-1] if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,) else inverted
    if page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):
        color, alpha = samples[..., :-1], samples[..., -1:]
        return (color if samples.dtype.kind == "f" else np.minimum(color, alpha)) + (white - alpha)
    return samples


def _get_white_level(page: TiffPage) -> int:
    dtype = np.dtype(page.dtype)
    if dtype.kind in "bf":
        return 1
    is_packed = isinstance(page.bitspersample, tuple)  # RGB565, which tifffile scales to 8 bits
    return np.iinfo(dtype.name).max if is_packed or dtype.kind == "i" else 2**page.bitspersample - 1


def _read_no_data(page: TiffPage) -> float | None:
    """Return GDAL_NODATA, converted like the samples. `page.nodata` is 0 for an absent or invalid tag."""
    try:
        value = float(str(page.tags.valueof("GDAL_NODATA")).replace(",", "."))
    except ValueError:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        sample = np.full((1, 1, 1), value).astype(page.dtype)
    is_representable = sample.dtype.kind == "f" or sample.item() == value
    is_remapped = page.photometric == PHOTOMETRIC.PALETTE or page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,)
    return float(_convert_samples(sample, page).item()) if is_representable and not is_remapped else None
