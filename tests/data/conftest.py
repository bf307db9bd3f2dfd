import unicodedata

import numpy as np
import pytest
from label_tables import LABELS
from PIL import Image


@pytest.fixture
def create_noise():
    """Seeded random images: create_noise(count, height, width, channels, high=255, dtype=uint8)."""
    rng = np.random.default_rng(0)
    return lambda *shape, high=255, dtype=np.uint8: rng.integers(0, high, shape, dtype, endpoint=True)


@pytest.fixture
def write_images(tmp_path, create_noise):
    """Write a different 8 x 8 image at each relative path; return the directory."""

    def write(*names, root=tmp_path / "data"):
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(create_noise(8, 8, 3)).save(root / name)
        return root

    return write


@pytest.fixture(scope="module")
def table_root(tmp_path_factory):
    table_root = tmp_path_factory.mktemp("table")
    for pixel_value, name in enumerate([*LABELS, "a/duplicate.png", "b/duplicate.png"]):
        (table_root / name).parent.mkdir(exist_ok=True)
        Image.new("L", (8, 8), pixel_value).save(table_root / unicodedata.normalize("NFD", name))
    return table_root
