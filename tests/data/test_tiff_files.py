import logging

import numpy as np
import pytest
import tifffile
from PIL import Image

from triplegan.data.decoders.base import ImageDecodeError
from triplegan.data.decoders.dispatch import decode_image


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image.tif"


def create_no_data_tags(text):
    return [(42113, "s", 0, text, True)]


@pytest.mark.parametrize("shape", [(40, 16, 20), (40, 20, 16), (16, 16, 20)])
@pytest.mark.parametrize(
    "options",
    [
        {"metadata": None},
        {"metadata": {"axes": "ZYX"}},
        {"metadata": {"axes": "TYX"}, "imagej": True},
        {"metadata": {"axes": "ZYX"}, "ome": True},
    ],
)
def test_pages_are_channels_for_any_page_count(path, create_noise, shape, options):
    tifffile.imwrite(path, pages := create_noise(*shape), **options)
    assert np.array_equal(decode_image(path).values, pages.transpose(1, 2, 0))


@pytest.mark.parametrize(("axes", "order"), [("YXC", (0, 1, 2)), ("YCX", (0, 2, 1)), ("CXY", (2, 1, 0))])
def test_declared_axes_are_used(path, create_noise, axes, order):
    values = create_noise(8, 10, 30)
    tifffile.imwrite(path, values.transpose(order), metadata={"axes": axes})
    assert np.array_equal(decode_image(path).values, values)


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"imagej": True}, {"ome": True}])
def test_appended_pages_are_kept(path, create_noise, options):
    pages = create_noise(5, 8, 9)
    tifffile.imwrite(path, pages[0], **options)
    for page in pages[1:]:
        tifffile.imwrite(path, page, append="force")
    assert np.array_equal(decode_image(path).values, pages.transpose(1, 2, 0))


def test_thumbnails_overviews_and_masks_are_not_channels(path, create_noise):
    with tifffile.TiffWriter(path) as writer:
        writer.write(create_noise(5, 7, 3))
        writer.write(values := create_noise(16, 20, 3))
        writer.write(values[:12, :15], subfiletype=1)
        writer.write(np.ones((16, 20), bool), subfiletype=4, photometric="mask")
    assert np.array_equal(decode_image(path).values, values)


@pytest.mark.parametrize(
    ("shapes", "expected_message"),
    [
        ([(16, 16), (16, 20)], "pages differ in size"),
        ([(16, 16, 3)] * 2, "stack of 2 color"),
        ([(5, 16, 16)] * 2, "2 separate stacks"),
        ([(2, 5, 16, 16)], "stack of shape"),
    ],
)
def test_several_images_in_one_file_are_refused(path, create_noise, shapes, expected_message):
    for shape in shapes:
        tifffile.imwrite(path, create_noise(*shape), append=True)
    with pytest.raises(ImageDecodeError, match=f"{expected_message}.*one image per file"):
        decode_image(path)


def test_missing_pages_are_refused(path, create_noise):
    for page in create_noise(3, 32, 32):
        tifffile.imwrite(path, page, append=True)
    with tifffile.TiffFile(path) as tiff:
        last_page_offset = tiff.pages[2].offset
    path.write_bytes(path.read_bytes()[:last_page_offset])
    with pytest.raises(ImageDecodeError, match="truncated"):
        decode_image(path)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "packbits", "zstd"])
def test_miniswhite_is_inverted(path, create_noise, dtype, compression):
    white = np.iinfo(dtype).max
    values = create_noise(8, 9, high=white, dtype=dtype)
    tifffile.imwrite(path, values, photometric="miniswhite", compression=compression)
    assert np.array_equal(decode_image(path).values[..., 0], white - values)


@pytest.mark.parametrize("shape", [(32, 32), (32, 32, 3)])
@pytest.mark.parametrize("compression", ["png", "jpeg2000", "jpegxl", "lerc", "lzma"])
def test_imagecodecs_compressions_are_decoded(path, create_noise, shape, compression):
    tifffile.imwrite(path, values := create_noise(*shape), compression=compression)
    assert np.array_equal(decode_image(path).values.squeeze(), values)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("P", "tiff_lzw"), ("RGB", "jpeg"), ("YCbCr", "jpeg"), ("YCbCr", "tiff_lzw")],
)
def test_color_modes_match_pillow(path, create_noise, mode, compression):
    Image.fromarray(create_noise(16, 16, 3)).convert(mode).save(path, compression=compression)
    with Image.open(path) as image:
        assert (decode_image(path).values == np.asarray(image.convert("RGB"))).all()


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257), (np.float32, 1 / 255)])
def test_associated_alpha_is_composited_on_white(path, dtype, scale):
    premultiplied = (np.full((8, 8, 4), (51, 20, 0, 51)) * scale).astype(dtype)
    tifffile.imwrite(path, premultiplied, photometric="rgb", extrasamples=["assocalpha"])
    assert np.allclose(decode_image(path).values / scale, (255, 224, 204))


@pytest.mark.parametrize("has_references", [True, False])
def test_one_file_of_an_ome_set_is_read_alone(tmp_path, create_noise, has_references):
    references = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{z}.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(2)
    )
    planes = create_noise(2, 8, 9)
    for z, plane in enumerate(planes):
        description = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}"><Image><Pixels DimensionOrder="XYZCT" '
            'Type="uint8" SizeX="9" SizeY="8" SizeZ="2" SizeC="1" SizeT="1">'
            f"{references if has_references else '<TiffData/>'}</Pixels></Image></OME>"
        )
        tifffile.imwrite(tmp_path / f"{z}.tif", plane, description=description, metadata=None)
    for z, plane in enumerate(planes):
        assert np.array_equal(decode_image(tmp_path / f"{z}.tif").values, plane[..., None])


@pytest.mark.parametrize(
    ("dtype", "photometric", "text", "expected"),
    [
        (np.int16, "minisblack", "-9999", -9999),
        (np.uint8, "minisblack", "0", 0),
        (np.uint16, "miniswhite", "0", 65535),
        (np.float32, "minisblack", "-3.39999999999999996e+38", float(np.float32(-3.4e38))),
        (np.uint8, "minisblack", "-9999", None),
        (np.uint8, "minisblack", "none", None),
    ],
)
def test_declared_no_data_value(path, dtype, photometric, text, expected):
    tifffile.imwrite(
        path, np.ones((8, 8), dtype), photometric=photometric, extratags=create_no_data_tags(text)
    )
    assert decode_image(path).no_data == expected


def test_tifffile_log_is_suppressed_only_while_decoding(path, create_noise, caplog):
    tifffile.imwrite(path, create_noise(8, 8), extratags=create_no_data_tags("none"))
    with caplog.at_level(logging.WARNING):
        decode_image(path)
        assert not caplog.records
        tifffile.imread(path)
        assert "GDAL_NODATA" in caplog.text
