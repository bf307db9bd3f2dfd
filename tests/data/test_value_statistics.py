import numpy as np
import pytest

from triplegan.data.pixels.no_data import measure_batch, measure_values


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint16", "float16", "float32"])
@pytest.mark.parametrize("side", [8, 80])
def test_batch_statistics_equal_those_of_single_images(create_noise, dtype, side):
    images = create_noise(8, side, side, 1).astype(float)
    images[0], images[1, :5], images[2] = 0, 0, -images[2] / 4
    images[3:7, 0, 1, 0] = -9999, 9999, np.nan, -5e7
    images[7], images[7, 0, 1] = 0, 5
    with np.errstate(all="ignore"):
        images = images.astype(dtype)
    expected = [measure_values(image, "x") for image in images]
    assert list(measure_batch(images, ["x"] * len(images))) == expected
