import numpy as np
import pytest
import tifffile

from triplegan.data import (
    DataOptions,
    ImageFormat,
    format_data_summary,
    load_arrays,
    load_dataset,
    stream_batches,
)
from triplegan.utils.errors import UserError

BYTES = np.random.default_rng(0).integers(0, 256, (12, 16, 16)).astype(np.uint8)
SCALES = {
    "uint8": BYTES,
    "uint16": BYTES * np.uint16(257),
    "uint16 12-bit": (BYTES / 255 * 4095).round().astype(np.uint16),
    "uint16 8-bit": BYTES.astype(np.uint16),
    "int32 8-bit": BYTES.astype(np.int32),
    "float unit": BYTES / np.float32(255),
    "float signed": BYTES / 127.5 - 1,
    "float 8-bit": BYTES.astype(np.float32),
    "float 4080": BYTES * np.float32(16),
    "float standardized": (BYTES - np.float32(120)) / 60,
}
SENTINEL_CASES = [
    *(
        ("float unit", value)
        for value in (np.nan, -np.inf, -9999, -999.9, -3.4e38, 9.96921e36, -12345, 65535)
    ),
    ("float 4080", -999),
    ("uint16 12-bit", 65535),
    ("int32 8-bit", -32768),
]


@pytest.fixture(params=["array", "files"])
def create_source(request, tmp_path_factory):
    """Return the images unchanged, or as a list of TIFF files."""

    def write_files(images):
        directory = tmp_path_factory.mktemp("images")
        paths = [directory / f"{index}.tif" for index in range(len(images))]
        for path, image in zip(paths, images, strict=True):
            tifffile.imwrite(path, image)
        return paths

    return write_files if request.param == "files" else lambda images: images


def read_normalized(source, format):
    """The pixels that prediction uses, in [0, 1]. Raises if an image is skipped, as the estimator does."""
    (batch,) = stream_batches(source, format)
    if batch.skipped:
        raise UserError(batch.skipped[0].reason)
    return batch.pixels[..., 0] / np.iinfo(batch.pixels.dtype).max


@pytest.mark.parametrize("region", [np.s_[3, 5:6, 5:6], np.s_[:, :, :10]], ids=["pixel", "border"])
@pytest.mark.parametrize(("scale", "sentinel"), SENTINEL_CASES)
def test_no_data_is_excluded_from_range_and_filled(create_source, scale, sentinel, region):
    clean = load_arrays(SCALES[scale])
    images, is_missing = SCALES[scale].copy(), np.zeros(BYTES.shape, bool)
    images[region], is_missing[region] = sentinel, True
    source = create_source(images)
    data = load_arrays(source)
    assert (data.format.low, data.format.high) == (clean.format.low, clean.format.high)
    pixels = data.train.pixels[..., 0]
    assert np.array_equal(pixels[~is_missing], clean.train.pixels[..., 0][~is_missing])
    assert np.allclose(pixels[3][is_missing[3]], np.median(pixels[3][~is_missing[3]]), rtol=0.01)
    for format in (data.format, clean.format):
        assert np.array_equal(next(stream_batches(source, format)).pixels, data.train.pixels)


def test_declared_no_data_is_filled_and_stored(create_source, tmp_path):
    images = BYTES.astype(np.uint16) + 3000
    images[:, :4] = 0
    for index, image in enumerate(images):
        tifffile.imwrite(tmp_path / f"{index:02}.tif", image, extratags=[(42113, "s", 0, "0", True)])
    data = load_dataset(DataOptions(path=tmp_path))
    assert data.format.no_data == (0,) and data.train.pixels.min() == round(3000 / 4095 * 65535)
    assert np.array_equal(next(stream_batches(create_source(images), data.format)).pixels, data.train.pixels)


def test_masked_array_values_are_filled():
    images = np.ma.masked_equal(np.where(BYTES < 9, -5, SCALES["float unit"]), -5)
    data = load_arrays(images)
    assert (data.format.low, data.format.high) == (0, 1) and data.train.pixels.min() == 9 * 257


def test_image_without_valid_pixels_is_skipped(create_source):
    images = SCALES["float unit"].copy()
    images[2] = -9999
    data = load_arrays(create_source(images))
    assert (len(data.train), data.format.low) == (11, 0) and "no-data" in data.skipped[0].reason


@pytest.mark.parametrize(
    ("images", "expected_high"),
    [
        (np.where(BYTES > 128, 65535, 0).astype(np.uint16), 65535),
        (np.where(BYTES > 250, 65535, BYTES.astype(np.uint16)), 65535),
        (np.where(BYTES > 200, 65535, SCALES["uint16"]), 65535),
        (np.where(BYTES > 200, SCALES["uint16"], 0), 65535),
        (np.where((BYTES > 253) & (np.arange(12) % 2 == 0)[:, None, None], 5000, BYTES / 255), 5000),
    ],
    ids=["binary mask", "saturated spots", "saturated areas", "black background", "bright spots"],
)
def test_legitimate_extremes_are_kept(create_source, images, expected_high):
    data = load_arrays(create_source(images))
    assert (data.format.high, data.format.no_data) == (expected_high, ())
    for index in (0, 1):
        pixels = read_normalized(create_source(images[index : index + 1]), data.format)
        assert np.allclose(pixels, images[index] / expected_high, atol=1e-4)


@pytest.mark.parametrize("training_scale", SCALES)
def test_other_scale_is_converted_or_refused(create_source, training_scale):
    format = load_arrays(SCALES[training_scale]).format
    converted_scales = set()
    for scale, images in SCALES.items():
        try:
            pixels = read_normalized(create_source(images), format)
        except UserError as error:
            assert "convert them to that scale" in str(error)
        else:
            # Values of -1..1 are a plausible low-contrast input in the standardized range.
            if (training_scale, scale) != ("float standardized", "float signed"):
                assert np.allclose(pixels, BYTES / 255, atol=0.01), scale
            converted_scales.add(scale)
    assert training_scale in converted_scales


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize(
    ("training_scale", "scale"),
    [
        ("float 8-bit", "float unit"),
        ("float 4080", "uint16 12-bit"),
        ("uint8", "uint16 8-bit"),
        ("uint8", "uint16"),
        ("float signed", "uint8"),
    ],
)
def test_unambiguous_scale_is_converted(create_source, training_scale, scale, count):
    pixels = read_normalized(create_source(SCALES[scale][:count]), load_arrays(SCALES[training_scale]).format)
    assert np.allclose(pixels, BYTES[:count] / 255, atol=0.01)


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("brightness", [0, 0.02, 0.1])
@pytest.mark.parametrize(
    "scale", ["uint8", "uint16", "uint16 12-bit", "float unit", "float 8-bit", "float 4080"]
)
def test_dark_images_stay_dark(scale, brightness, count):
    images = (SCALES[scale][:count] * brightness).astype(SCALES[scale].dtype)
    pixels = read_normalized(images, load_arrays(SCALES[scale]).format)
    assert np.allclose(pixels, BYTES[:count] / 255 * brightness, atol=0.005)


def test_sparse_image_on_larger_scale_is_refused():
    with pytest.raises(UserError, match="run from 0 to 255"):
        read_normalized(np.where(BYTES > 250, BYTES, 0.0), load_arrays(SCALES["float unit"]).format)


@pytest.mark.parametrize(
    ("majority_scale", "minority_scale"),
    [
        ("float unit", "float 8-bit"),
        ("float 8-bit", "float unit"),
        ("uint16", "uint16 8-bit"),
        ("uint16 12-bit", "uint16"),
        ("float unit", "float signed"),
        ("uint8", "uint16 12-bit"),
    ],
)
def test_mixed_training_scales_are_refused(create_source, majority_scale, minority_scale):
    majority = SCALES[majority_scale]
    minority = SCALES[minority_scale][:2]
    minority = minority.astype(majority.dtype) if minority.dtype.kind == "f" else minority
    with pytest.raises(UserError, match=r"one scale|that scale"):
        load_arrays(create_source([*majority, *minority]))


def test_summary_shows_range_and_no_data():
    summary = load_arrays(np.where(BYTES == 7, -9999, SCALES["float unit"])).summarize()
    assert "Range:      0 to 1 (float32), no-data -9999\n" in format_data_summary(summary) + "\n"


def test_format_without_no_data_fields_is_valid():
    stored = {
        "height": 16,
        "width": 16,
        "channels": 1,
        "dtype": "float32",
        "low": 0,
        "high": 1,
        "layout": "absent",
    }
    assert ImageFormat(**stored) == load_arrays(SCALES["float unit"]).format
