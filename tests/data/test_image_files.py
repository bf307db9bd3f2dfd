import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

from triplegan.data import DataOptions, ImageFormat, load_arrays, load_dataset, stream_batches, write_samples
from triplegan.data.decoders.base import ImageDecodeError
from triplegan.data.decoders.dispatch import decode_image
from triplegan.utils.errors import UserError

RGB = ImageFormat(height=8, width=8, channels=3)
deterministic = settings(max_examples=15, derandomize=True, deadline=None, database=None)


def read_pixels(path, format=None):
    return load_arrays([path], [0], format=format).train.pixels[0]


def encode_png(width, height, depth, color_type, rows, interlaced=False, **chunks):
    """Encode a PNG, including the variants that Pillow cannot write."""
    header = struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, interlaced)
    all_chunks = {
        "IHDR": header,
        **chunks,
        "IDAT": zlib.compress(b"".join(b"\0" + r for r in rows)),
        "IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body))
        + name.encode()
        + body
        + struct.pack(">I", zlib.crc32(name.encode() + body))
        for name, body in all_chunks.items()
    )


@deterministic
@given(st.integers(0, 2**32), st.integers(8, 15), st.integers(8, 15), st.sampled_from([1, 3]))
def test_identical_pixels_decode_identically_in_every_format(
    tmp_path_factory, seed, height, width, channel_count
):
    directory = tmp_path_factory.mktemp("containers")
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, channel_count), np.uint8)
    image = Image.fromarray(pixels.squeeze())
    for name in ("a.png", "b.BMP", "c.Tiff", "d.gif", "e.ppm"):
        image.save(directory / name)
    image.save(directory / "e.pnm")
    image.save(directory / "f.webp", lossless=True)
    image.save(directory / "g.tif", compression="tiff_lzw")
    image.save(directory / "misnamed.jpg", "PNG")
    image.convert("RGB").save(directory / "rgb.png")
    image.convert("RGB").convert("CMYK").save(directory / "cmyk.tif")
    image.convert("RGBA").save(directory / "opaque.png")
    image.convert("RGBA").save(directory / "opaque.tif")
    image.convert("RGBA").save(directory / "opaque-lzw.tif", compression="tiff_lzw")
    tifffile.imwrite(directory / "uint16.tif", pixels.squeeze() * np.uint16(257), byteorder=">")
    photometric = "rgb" if channel_count == 3 else "minisblack"
    tifffile.imwrite(directory / "float.tif", pixels.squeeze() / np.float32(255), photometric=photometric)
    data = load_dataset(DataOptions(path=directory))
    assert (len(data.train), data.format.shape) == (16, pixels.shape)
    assert (data.train.pixels == pixels).all()
    assert "float32, uint16" in data.warnings[0]


@pytest.mark.parametrize("depth", [8, 16])
@pytest.mark.parametrize(("color_type", "channel_count"), [(0, 1), (2, 3)])
def test_interlaced_png_is_decoded(tmp_path, depth, color_type, channel_count):
    pixels = np.random.default_rng(0).integers(0, 2**depth, (8, 8, channel_count)).astype(f">u{depth // 8}")
    adam7 = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    rows = [
        row.tobytes()
        for top, row_step, left, column_step in adam7
        for row in pixels[top::row_step, left::column_step]
    ]
    (tmp_path / "a.png").write_bytes(encode_png(8, 8, depth, color_type, rows, interlaced=True))
    assert (read_pixels(tmp_path / "a.png") == pixels).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, create_noise, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(create_noise(8, 12, 3)).save(path := tmp_path / f"a.{suffix}", exif=exif)
    with path.open("rb") as file:
        expected = np.asarray(ImageOps.exif_transpose(Image.open(file)))
    assert expected.shape[:2] == ((12, 8) if orientation > 4 else (8, 12))
    assert np.array_equal(read_pixels(path), expected)


def test_heic_is_decoded(tmp_path):
    pillow_heif = pytest.importorskip("pillow_heif")
    pillow_heif.from_pillow(Image.new("RGB", (16, 16), (200, 40, 90))).save(tmp_path / "a.HEIC")
    assert np.allclose(read_pixels(tmp_path / "a.HEIC"), (200, 40, 90), atol=4)


def test_transparency_is_composited_over_white(tmp_path):
    Image.new("RGBA", (8, 8), (255, 0, 0, 51)).save(tmp_path / "a.png")
    Image.new("RGBA", (8, 8), (255, 0, 0, 51)).save(tmp_path / "a.tif")
    (tmp_path / "key.png").write_bytes(encode_png(8, 8, 4, 0, [b"\x12" * 4] * 8, tRNS=b"\0\1"))
    assert (read_pixels(tmp_path / "a.png") == (255, 204, 204)).all()
    assert (read_pixels(tmp_path / "a.tif", RGB) == (255, 204, 204)).all()
    assert read_pixels(tmp_path / "key.png")[0, :2, 0].tolist() == [255, 34]


def test_one_bit_images_are_black_and_white(tmp_path):
    Image.fromarray(np.eye(8, dtype=bool)).save(tmp_path / "a.png")
    assert np.array_equal(read_pixels(tmp_path / "a.png")[..., 0], 255 * np.eye(8))


@pytest.mark.parametrize(("color_type", "channel_count"), [(0, 1), (2, 3)])
def test_twelve_bit_values_share_one_range(tmp_path, create_noise, color_type, channel_count):
    values = np.stack([create_noise(8, 8, channel_count, high=high, dtype=np.uint16) for high in (100, 4000)])
    for index, image in enumerate(values):
        (tmp_path / f"{index}.png").write_bytes(
            encode_png(8, 8, 16, color_type, [r.astype(">u2").tobytes() for r in image])
        )
    data = load_dataset(DataOptions(path=tmp_path))
    assert (data.format.low, data.format.high) == (0, 4095)
    assert np.array_equal(data.format.to_values(data.train.pixels / 65535), values)
    Image.new("L", (8, 8), 51).save(tmp_path / "byte.png")
    assert (read_pixels(tmp_path / "byte.png", data.format) == 51 * 257).all()


@pytest.mark.parametrize("channel_count", [4, 13])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_multichannel_tiff_in_every_layout(tmp_path, create_noise, channel_count, dtype):
    values = create_noise(16, 20, channel_count, high=np.iinfo(dtype).max, dtype=dtype)
    planes = values.transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "default.tif", values)
    tifffile.imwrite(tmp_path / "contig.tif", values, photometric="minisblack", planarconfig="contig")
    tifffile.imwrite(tmp_path / "planes.tif", planes, photometric="minisblack", planarconfig="separate")
    tifffile.imwrite(tmp_path / "pages.tif", planes, photometric="minisblack", compression="zlib")
    data = load_dataset(DataOptions(path=tmp_path))
    assert len(data.train) == 4 and (data.train.pixels == values).all()
    with pytest.raises(UserError, match=f"has {channel_count} "):
        read_pixels(tmp_path / "contig.tif", RGB)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(200, 150)] * 2, (200, 150)),
        ([(20, 30), (20, 30), (50, 10)], (20, 30)),
        ([(200, 150), (200, 150), (201, 150)], (128, 96)),
        ([(1200, 1600)], (96, 128)),
        ([(4, 4)], (8, 8)),
    ],
)
def test_default_size(tmp_path, sizes, expected):
    for index, (height, width) in enumerate(sizes):
        Image.new("L", (width, height), 90).save(tmp_path / f"{index}.jpg")
    data = load_dataset(DataOptions(path=tmp_path))
    assert data.format.shape == (*expected, 1) and (data.train.pixels == 90).all()


def test_one_color_image_outside_the_sample_makes_the_data_color(create_noise):
    images = [Image.new("L", (8, 8), 7) for _ in range(300)]
    images[1] = Image.new("RGB", (8, 8), (1, 2, 3))
    assert load_arrays(images).train.pixels[:2, 0, 0].tolist() == [[7, 7, 7], [1, 2, 3]]


def test_resizing_is_pillows_bilinear_filter(create_noise):
    images = create_noise(1, 64, 64, 3)
    expected = Image.fromarray(images[0]).resize((32, 16), Image.Resampling.BILINEAR)
    assert np.array_equal(load_arrays(images, size="16x32").train.pixels[0], expected)


@pytest.mark.parametrize("size", ["7", "257", "8x", "big"])
def test_invalid_size_is_refused(create_noise, size):
    with pytest.raises(UserError, match="--size"):
        load_arrays(create_noise(1, 8, 8), size=size)


def test_unreadable_files_are_skipped_with_a_reason(tmp_path):
    (tmp_path / "empty.png").touch()
    (tmp_path / "huge.png").write_bytes(encode_png(12_000, 12_000, 8, 0, []))
    tifffile.imwrite(tmp_path / "nan.tif", np.full((8, 8), np.nan, np.float32))
    (tmp_path / "script.jpg").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n")
    (batch,) = stream_batches(tmp_path, RGB)
    assert batch.pixels.shape == (0, 8, 8, 3)
    for skipped, expected_reason in zip(
        batch.skipped, ["empty", "too many", "NaN", "not an image"], strict=True
    ):
        assert expected_reason in skipped.reason


@pytest.mark.parametrize(
    ("channels", "dtype", "low", "high", "suffix"),
    [
        (1, "uint8", 0, 255, ".png"),
        (3, "uint8", 0, 255, ".png"),
        (1, "uint16", 0, 4095, ".png"),
        (3, "uint16", 0, 65535, ".tif"),
        (4, "uint8", 0, 255, ".tif"),
        (13, "uint16", 0, 16383, ".tif"),
        (1, "float32", -1, 1, ".tif"),
        (3, "float64", 0, 1, ".tif"),
    ],
)
def test_written_samples_round_trip(tmp_path, create_noise, channels, dtype, low, high, suffix):
    layout = "absent" if channels == 1 else "last"
    format = ImageFormat(height=8, width=9, channels=channels, dtype=dtype, low=low, high=high, layout=layout)
    normalized = create_noise(3, 8, 9, channels) / 255
    paths = write_samples(tmp_path, "cat", normalized[:2], format, 0) + write_samples(
        tmp_path, "cat", normalized[2:], format, 2
    )
    assert paths == [tmp_path / "cat" / f"0000{number}{suffix}" for number in range(3)]
    data = load_dataset(DataOptions(path=tmp_path))
    assert data.format == format
    assert np.allclose(data.train.pixels / np.iinfo(data.train.pixels.dtype).max, normalized, atol=2e-4)
    assert format.to_rgb(normalized).shape == (3, 8, 9, 3)


def test_class_names_stay_inside_the_output_directory_and_round_trip(tmp_path, create_noise):
    names = ["../x", "a/b", "a\\b", "CON", "nul.txt", "..", ".a", "b.", "50%", "a%2Fb", "é"]
    names += ["train", "test", "Unlabeled", "__MACOSX"]
    for name in names:
        (path,) = write_samples(tmp_path / "out", name, create_noise(1, 8, 8, 3) / 255, RGB, 0)
        assert path.resolve().parent.parent == (tmp_path / "out").resolve()
    assert not (tmp_path / "out" / "CON").exists() and (tmp_path / "out" / "50%").exists()
    assert load_dataset(DataOptions(path=tmp_path / "out")).summarize()["classes"] == dict.fromkeys(names, 1)


@pytest.mark.parametrize("name", ["a.avif", "misnamed.jpg"])
def test_avif_needs_no_extra(tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    Image.new("RGB", (16, 16), (200, 40, 90)).save(tmp_path / name, "AVIF")
    assert np.allclose(load_dataset(DataOptions(path=tmp_path)).train.pixels, (200, 40, 90), atol=4)


@pytest.mark.parametrize("max_value", [4095, 65535])
def test_16_bit_ppm_keeps_its_precision(tmp_path, create_noise, max_value):
    values = create_noise(8, 9, 3, high=max_value, dtype=np.uint16)
    header = f"\n# 1 2 3\n9 8\n{max_value}\n".encode()
    (tmp_path / "binary.ppm").write_bytes(b"P6" + header + values.astype(">u2").tobytes())
    (tmp_path / "plain.pnm").write_bytes(b"P3" + header + " ".join(map(str, values.flat)).encode())
    for name in ("binary.ppm", "plain.pnm"):
        assert np.array_equal(read_pixels(tmp_path / name), (values / max_value * 65535).round())


def test_16_bit_png_applies_transparency_and_orientation(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    rows = [struct.pack(">2H", 300, 301)]
    (tmp_path / "a.png").write_bytes(encode_png(2, 1, 16, 0, rows, tRNS=b"\1\x2c", eXIf=exif.tobytes()[6:]))
    assert decode_image(tmp_path / "a.png").values.tolist() == [[[65535]], [[301]]]


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
@pytest.mark.parametrize("exif", [bytes(range(1, 17)), b"II*\0", b"II*\0\x08\0\0\0\xff\xff"])
def test_corrupt_exif_is_ignored(tmp_path, create_noise, suffix, exif):
    image = Image.fromarray(create_noise(8, 12, 3))
    image.save(reference_path := tmp_path / f"reference.{suffix}")
    image.save(path := tmp_path / f"corrupt.{suffix}", exif=b"Exif\0\0" + exif, dpi=(72, 72))
    assert np.array_equal(read_pixels(path), read_pixels(reference_path))


def test_oversized_png_metadata_is_ignored_and_orientation_is_kept(tmp_path, create_noise):
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[274] = 3
    text.add_text("Comment", "x" * 2**21, zip=True)
    text.add_itxt("XML:com.adobe.xmp", "x" * 2**21, zip=True)
    values = create_noise(8, 8, 3)
    Image.fromarray(values).save(tmp_path / "a.png", icc_profile=bytes(2**21), pnginfo=text, exif=exif)
    assert np.array_equal(read_pixels(tmp_path / "a.png"), values[::-1, ::-1])


@pytest.mark.parametrize("format_name", ["png", "ppm", "tiff"])
def test_truncated_16_bit_file_is_refused(tmp_path, create_noise, format_name):
    values = create_noise(32, 32, 3, high=65535, dtype=np.uint16)
    if format_name == "ppm":
        data = b"P6 32 32 65535 " + values.tobytes()
    else:
        data = getattr(imagecodecs, f"{format_name}_encode")(values)
    (path := tmp_path / f"a.{format_name}").write_bytes(data)
    assert decode_image(path).size == (32, 32)
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(ImageDecodeError):
        decode_image(path)
