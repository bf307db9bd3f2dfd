"""The geometry of shifts, flips and rotations."""

import pytest
import torch
import torch.nn.functional as F

from triplegan.nets.augmentation import Augmentation


def sample_outputs(augmentation, image):
    torch.manual_seed(0)
    return to_set(augmentation(image.expand(600, -1, -1, -1)))


def to_set(images):
    return {tuple(image.flatten().tolist()) for image in images}


@pytest.mark.parametrize(("fill", "padding"), [("zeros", "constant"), ("border", "replicate")])
def test_shifts_cover_the_whole_integer_range(fill, padding):
    image = torch.rand(1, 2, 6, 9)
    padded = F.pad(image, (2, 2, 2, 2), mode=padding)
    expected = to_set(padded[..., top : top + 6, left : left + 9] for top in range(5) for left in range(5))
    assert sample_outputs(Augmentation(shift=2, fill=fill), image) == expected


def test_flips_are_exact():
    image = torch.rand(1, 1, 5, 5)
    rotations = [image.rot90(k, (2, 3)) for k in range(4)]
    assert sample_outputs(Augmentation(), image) == to_set([image])
    assert sample_outputs(Augmentation(mirror=True), image) == to_set([image, image.flip(3)])
    assert sample_outputs(Augmentation(mirror=True, flip=True, transpose=True), image) == to_set(
        rotations + [rotation.mT for rotation in rotations]
    )


def test_rotation_is_rigid_on_non_square_images():
    image = torch.zeros(1, 1, 21, 41)
    image[..., 10, 26] = 1  # six pixels right of the center
    torch.manual_seed(0)
    peak_indices = Augmentation(rotate=90)(image.expand(200, -1, -1, -1)).flatten(1).argmax(1)
    rows, columns = peak_indices // 41 - 10, peak_indices % 41 - 20
    assert (torch.hypot(rows.float(), columns.float()) - 6).abs().max() < 0.75
    assert (rows.min(), rows.max()) == (-6, 6)
