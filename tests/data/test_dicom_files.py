import sys

import imagecodecs
import numpy as np
import pytest

from triplegan.data import DataOptions, load_dataset
from triplegan.data.decoders.base import ImageDecodeError
from triplegan.data.decoders.dispatch import decode_image

pydicom = pytest.importorskip("pydicom")


@pytest.fixture
def write_dicom(tmp_path):
    def write_file(samples, photometric="MONOCHROME2", bits=12, name="a.dcm", syntax=None, **elements):
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        dataset.set_pixel_data(samples, photometric, bits)
        dataset.update(elements)
        if syntax:
            dataset.file_meta.TransferSyntaxUID = syntax
        dataset.save_as(tmp_path / name, enforce_file_format=True)
        return tmp_path / name

    return write_file


def test_equal_modality_values_give_equal_pixels(tmp_path, create_noise, write_dicom):
    values = 2 * create_noise(8, 9, high=1000, dtype=np.uint16)
    write_dicom(values, name="unscaled.dcm")
    write_dicom(values.astype(np.int16), name="signed.DCM")
    write_dicom(values // 2 + 512, name="rescaled.dicom", RescaleSlope=2, RescaleIntercept=-1024)
    write_dicom(4095 - values, "MONOCHROME1", name="inverted.dcm")
    transform, group = pydicom.Dataset(), pydicom.Dataset()
    transform.update({"RescaleSlope": 2, "RescaleIntercept": 0})
    group.PixelValueTransformationSequence = [transform]
    write_dicom(values // 2, name="enhanced.dcm", SharedFunctionalGroupsSequence=[group])
    data = load_dataset(DataOptions(path=tmp_path))
    assert data.train.pixels.shape == (5, 8, 9, 1)
    assert np.allclose(data.format.to_values(data.train.pixels / 65535)[..., 0], values, atol=0.1)


def test_8_bit_monochrome1_is_inverted(create_noise, write_dicom):
    samples = create_noise(8, 8)
    values = decode_image(write_dicom(samples, "MONOCHROME1", 8)).values
    assert values.dtype == np.uint8 and np.array_equal(values[..., 0], 255 - samples)


@pytest.mark.parametrize(("photometric", "color"), [("RGB", (255, 0, 0)), ("YBR_FULL", (76, 85, 255))])
def test_color_is_rgb(write_dicom, photometric, color):
    path = write_dicom(np.full((8, 8, 3), color, np.uint8), photometric, 8)
    assert np.allclose(decode_image(path).values, (255, 0, 0), atol=1)


def test_palette_is_applied(write_dicom):
    elements = {}
    for channel, level in {"Red": 65535, "Green": 300, "Blue": 0}.items():
        elements[f"{channel}PaletteColorLookupTableDescriptor"] = [2, 0, 16]
        elements[f"{channel}PaletteColorLookupTableData"] = np.array([0, level], "<u2").tobytes()
    path = write_dicom(np.eye(8, dtype=np.uint8), "PALETTE COLOR", 8, **elements)
    assert decode_image(path).values[0, :2].tolist() == [[65535, 300, 0], [0, 0, 0]]


def test_padding_range_becomes_the_rescaled_no_data_value(write_dicom):
    samples = np.array([[-2000, -1990, -1989, 24]], np.int16)
    padding = {"PixelPaddingValue": -2000, "PixelPaddingRangeLimit": -1990}
    picture = decode_image(write_dicom(samples, RescaleSlope=1, RescaleIntercept=-1024, **padding))
    assert picture.no_data == -3024
    assert picture.values.ravel().tolist() == [-3024, -3024, -3013, -1000]


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (
            "JPEGLosslessSV1",
            lambda samples: imagecodecs.jpeg8_encode(samples, lossless=True, bitspersample=12),
        ),
        ("JPEGLSLossless", imagecodecs.jpegls_encode),
        ("HTJ2KLossless", lambda samples: imagecodecs.htj2k_encode(samples, reversible=True)),
    ],
)
def test_compressed_signed_samples(create_noise, write_dicom, syntax, encode):
    samples = create_noise(32, 32, high=4095, dtype=np.int16) - 2048
    pixel_data = pydicom.encaps.encapsulate([bytes(encode(samples.view(np.uint16) & 4095))])
    path = write_dicom(samples, syntax=getattr(pydicom.uid, syntax), PixelData=pixel_data)
    assert np.array_equal(decode_image(path).values[..., 0], samples)


def test_multi_frame_file_is_refused(create_noise, write_dicom):
    with pytest.raises(ImageDecodeError, match="3 frames; save one frame per file"):
        decode_image(write_dicom(create_noise(3, 8, 8), bits=8))


def test_missing_extra_is_named(create_noise, write_dicom, monkeypatch):
    path = write_dicom(create_noise(8, 8), bits=8)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(ImageDecodeError, match="'dicom' extra"):
        decode_image(path)
