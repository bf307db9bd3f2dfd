"""Decode single-frame DICOM: grayscale in modality units (such as Hounsfield), color as RGB."""

from typing import IO, TYPE_CHECKING

import imagecodecs
import numpy as np

from triplegan.data.decoders.base import (
    DecodedImage,
    ImageDecodeError,
    check_dimensions,
    create_decoded_image,
)
from triplegan.utils.errors import import_extra

if TYPE_CHECKING:
    from pydicom import Dataset

# Transfer syntax UID -> imagecodecs function, where pydicom alone has no decoder.
GRAYSCALE_CODECS = {
    "1.2.840.10008.1.2.4.51": "jpeg8_decode",  # 12-bit JPEG
    "1.2.840.10008.1.2.4.57": "jpeg_decode",  # lossless JPEG
    "1.2.840.10008.1.2.4.70": "jpeg_decode",
    "1.2.840.10008.1.2.4.80": "jpegls_decode",
    "1.2.840.10008.1.2.4.81": "jpegls_decode",
    "1.2.840.10008.1.2.4.201": "jpeg2k_decode",  # High-Throughput JPEG 2000
    "1.2.840.10008.1.2.4.202": "jpeg2k_decode",
    "1.2.840.10008.1.2.4.203": "jpeg2k_decode",
}


def decode_dicom(file: IO[bytes]) -> DecodedImage:
    pydicom = import_extra("pydicom", "dicom", "Reading DICOM")
    dataset = pydicom.dcmread(file)
    if "Rows" not in dataset:
        raise ImageDecodeError("it is a DICOM file without an image")
    if (frame_count := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise ImageDecodeError(f"it is a DICOM file with {frame_count} frames; save one frame per file")
    check_dimensions(dataset.Rows, dataset.Columns, dataset.SamplesPerPixel)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return create_decoded_image(pydicom.pixels.apply_color_lut(dataset.pixel_array, dataset)[..., :3])
    if dataset.SamplesPerPixel > 1:
        return create_decoded_image(dataset.pixel_array)  # pydicom converts YCbCr to RGB
    _decompress_grayscale(dataset)
    samples = dataset.pixel_array
    if (padding := dataset.get("PixelPaddingValue")) is None:
        return create_decoded_image(_convert_samples(samples, dataset))
    range_limit = dataset.get("PixelPaddingRangeLimit")
    # The cast restores a negative value that was written with an unsigned value representation.
    limits = np.array([padding, padding if range_limit is None else range_limit]).astype(samples.dtype)
    samples = np.where((limits.min() <= samples) & (samples <= limits.max()), limits[0], samples)
    decoded = create_decoded_image(_convert_samples(samples, dataset))
    return decoded._replace(no_data=float(_convert_samples(limits, dataset)[0]))


def _decompress_grayscale(dataset: Dataset) -> None:
    """Replace pixel data in one of GRAYSCALE_CODECS by its uncompressed form, in place."""
    from pydicom import encaps, uid

    if codec_name := GRAYSCALE_CODECS.get(dataset.file_meta.TransferSyntaxUID):
        (frame,) = encaps.generate_frames(dataset.PixelData, number_of_frames=1)
        samples = getattr(imagecodecs, codec_name)(frame)
        dataset.PixelData = samples.astype(f"<u{dataset.BitsAllocated // 8}").tobytes()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian


def _convert_samples(samples: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Apply the modality transform, and invert MONOCHROME1 within the range of BitsStored.

    The result is float32 whether or not a file is rescaled, so that all files share one value
    range. Only unscaled 8-bit samples stay uint8.
    """
    from pydicom.pixels import apply_modality_lut

    transform = _find_modality_transform(dataset)
    values = apply_modality_lut(samples, transform)
    is_unscaled = np.array_equal(apply_modality_lut(np.arange(256), transform), np.arange(256))
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        level_count = 2**dataset.BitsStored
        stored_range = np.array([0, level_count - 1]) - dataset.PixelRepresentation * level_count // 2
        values = apply_modality_lut(stored_range, transform).sum(dtype=np.float64) - values
    is_8_bit = samples.dtype == np.uint8 and dataset.BitsStored == 8
    return values.astype(np.uint8 if is_8_bit and is_unscaled else np.float32)


def _find_modality_transform(dataset: Dataset) -> Dataset:
    """Enhanced DICOM stores the rescale slope and intercept in a functional group."""
    for keyword in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        for group in dataset.get(keyword, []):
            if transforms := group.get("PixelValueTransformationSequence"):
                return transforms[0]
    return dataset
