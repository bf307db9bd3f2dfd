"""The automatic flips merge no classes, and are enabled for top-down images despite acquisition bias."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from triplegan.data import DataOptions, load_arrays, load_dataset
from triplegan.nets.augmentation import Augmentation
from triplegan.recipes.invariances import FLIPS, detect_invariances, format_augmentation
from triplegan.recipes.options import TrainOptions
from triplegan.recipes.resolver import resolve_config
from triplegan.utils.devices import CPU

IMAGE_COUNT = 600
SIZE = 24


def detect_from_arrays(images, labels, labels_per_class, flips="auto"):
    """`labels` cycle through the classes, so the labeled prefix is balanced."""
    is_labeled = np.arange(len(labels)) < labels_per_class * (labels.max() + 1)
    return detect_invariances(build_dataset(images, np.where(is_labeled, labels, -1)).train, flips)


def make_scenes():
    """Upright scenes: axis-aligned rectangles on a texture, slightly brighter at the top."""
    rng = np.random.default_rng(0)
    images = gaussian_filter(rng.normal(size=(IMAGE_COUNT, SIZE, SIZE)), (0, 1, 1))
    for image in images:
        for top, left in rng.integers(0, SIZE - 6, (6, 2)):
            image[top : top + rng.integers(4, 9), left : left + rng.integers(6, 16)] += rng.normal()
    return images + 0.3 * np.linspace(1, -1, SIZE)[:, None]


def make_objects(degrees, lengths, width=SIZE, offset=0.0, illumination=(0, 0)):
    """Triangles that point in the directions `degrees`, at jittered positions on a smooth background."""
    rng = np.random.default_rng(0)
    y, x = np.meshgrid(np.linspace(-1, 1, SIZE), np.linspace(-1, 1, width) * width / SIZE, indexing="ij")
    centers = offset * (1 + 1j) + rng.uniform(-0.2, 0.2, (len(degrees), 2)) @ [1, 1j]
    positions = (x + 1j * y - centers[:, None, None]) * np.exp(-1j * np.radians(degrees))[:, None, None]
    margin = np.minimum(
        positions.real + 0.4,
        0.35 * (1 - (positions.real + 0.4) / lengths[:, None, None]) - abs(positions.imag),
    )
    background = illumination[0] * x + illumination[1] * y
    return (margin * SIZE / 2).clip(-0.5, 0.5) + background + rng.normal(0, 0.02, margin.shape)


def make_stripes(degrees):
    rng = np.random.default_rng(0)
    labels = np.arange(IMAGE_COUNT) % len(degrees)
    angles = np.radians(np.array(degrees)[labels, None, None] + rng.normal(0, 3, (IMAGE_COUNT, 1, 1)))
    y, x = np.mgrid[:SIZE, :SIZE]
    frequencies, phases = rng.uniform(0.6, 1.6, angles.shape), rng.uniform(0, 7, angles.shape)
    stripes = np.sin(frequencies * (x * np.cos(angles) + y * np.sin(angles)) + phases)
    return stripes + rng.normal(0, 0.4, stripes.shape), labels


@pytest.mark.parametrize("labels_per_class", [5, 25, 150])
@pytest.mark.parametrize(
    ("quarter_turns", "merging_flips"),
    [
        ([0, 2], ["flip"]),
        ([1, 3], ["mirror"]),
        ([0, 1], ["transpose"]),
        ([0, 1, 2, 3], ["mirror", "flip", "transpose"]),
    ],
)
def test_rotation_classes_are_not_merged(quarter_turns, merging_flips, labels_per_class):
    labels = np.arange(IMAGE_COUNT) % len(quarter_turns)
    images = np.stack(
        [np.rot90(image, quarter_turns[label]) for image, label in zip(make_scenes(), labels, strict=True)]
    )
    flips = detect_from_arrays(images, labels, labels_per_class).flips
    assert [name for name in merging_flips if getattr(flips, name)] == []


def test_upright_scenes_are_mirrored():
    assert detect_from_arrays(make_scenes(), np.arange(IMAGE_COUNT) % 2, 25).flips == Augmentation(
        mirror=True
    )


@pytest.mark.parametrize(
    ("width", "expected"), [(SIZE, FLIPS["all"]), (32, Augmentation(mirror=True, flip=True))]
)
@pytest.mark.parametrize(
    ("offset", "illumination"), [(0, (0, 0)), (0.2, (0, 0)), (0, (0, 0.3)), (0.2, (0.2, 0.2))]
)
def test_top_down_objects_are_flipped_despite_acquisition_bias(offset, illumination, width, expected):
    labels = np.arange(IMAGE_COUNT) % 2
    degrees = np.random.default_rng(1).uniform(0, 360, IMAGE_COUNT)
    images = make_objects(degrees, 0.7 + 0.4 * labels, width, offset, illumination)
    assert detect_from_arrays(images, labels, 10).flips == expected


@pytest.mark.parametrize("image_count", [40, IMAGE_COUNT])
@pytest.mark.parametrize("labels_per_class", [1, 4])
def test_two_opposite_directions_among_many_classes_prevent_mirroring(labels_per_class, image_count):
    labels = np.arange(image_count) % 10
    degrees = np.where(labels < 2, 180 * labels, np.random.default_rng(1).uniform(0, 360, image_count))
    images = make_objects(degrees, np.where(labels < 2, 1.1, 0.4 + 0.05 * labels), illumination=(0, 0.2))
    assert not detect_from_arrays(images, labels, labels_per_class).flips.mirror


@pytest.mark.parametrize("labels_per_class", [5, 100])
def test_stripe_directions_are_not_merged(labels_per_class):
    assert not detect_from_arrays(*make_stripes([0, 90]), labels_per_class).flips.transpose
    assert detect_from_arrays(*make_stripes([45, 135]), labels_per_class).flips == Augmentation()
    assert not detect_from_arrays(*make_stripes([0, 45, 90, 135]), labels_per_class).flips.transpose
    for degrees in (25, 45):
        assert not detect_from_arrays(
            *make_stripes([0, degrees]), labels_per_class, "all"
        ).is_rotation_invariant


@pytest.mark.parametrize(
    ("weak", "strong", "expected"),
    [
        (Augmentation(), Augmentation(shift=2), "no flips; no continuous rotation"),
        (
            Augmentation(mirror=True, rotate=8),
            Augmentation(mirror=True),
            "horizontal flip; rotation by up to 8 degrees",
        ),
        (
            FLIPS["all"],
            FLIPS["all"].replace(rotate=45),
            "horizontal flip, vertical flip, 90-degree rotations; rotation by up to 45 degrees",
        ),
    ],
)
def test_format_augmentation_names_flips_rotation_and_override(weak, strong, expected):
    assert (
        format_augmentation(weak, strong)
        == f"Augmentation: {expected}. --flips none|mirror|all overrides the flips."
    )


def make_textures(count=1200, gradient=0.0):
    noise = np.random.default_rng(0).normal(size=(count, 16, 16))
    labels = np.arange(count) % 2
    textures = np.stack(
        [gaussian_filter(image, 1 + label, mode="wrap") for image, label in zip(noise, labels, strict=True)]
    )
    return textures + gradient * np.linspace(-1, 1, 16)[:, None], labels


def build_dataset(images, labels):
    return load_arrays((255 * (images - images.min()) / np.ptp(images)).astype(np.uint8), labels)


def detect_flips(images, labels, flips="auto"):
    return detect_invariances(build_dataset(images, labels).train, flips).flips


def test_digits_are_never_mirrored():
    for count in (10, 100):
        detected = detect_invariances(load_dataset(DataOptions(path="demo", keep_labels=count)).train)
        assert (detected.flips, detected.has_strokes) == (Augmentation(), True)


def test_textures_get_all_flips_unless_disabled():
    assert detect_flips(*make_textures()) == Augmentation(mirror=True, flip=True, transpose=True)
    assert detect_flips(*make_textures(), "none") == Augmentation()


def test_texture_flips_do_not_depend_on_the_labeled_subset():
    images, _ = make_textures(300)
    labels = np.where(np.arange(300) < 50, np.arange(300) % 5, -1)
    for seed in range(30):
        detected = detect_flips(images, np.random.default_rng(seed).permutation(labels))
        assert detected == Augmentation(mirror=True, flip=True, transpose=True)


def test_vertical_gradient_allows_only_horizontal_flips():
    assert detect_flips(*make_textures(gradient=0.3)) == Augmentation(mirror=True)


def test_flip_that_changes_the_class_is_disabled_for_a_symmetric_distribution():
    images, labels = make_textures()
    side_lit_images = images + np.where(labels, 0.5, -0.5)[:, None, None] * np.linspace(-1, 1, 16)
    assert not detect_flips(side_lit_images, labels).mirror


def test_continuous_rotation_is_disabled_if_it_merges_classes():
    def resolve_rotation(images, labels):
        return resolve_config(
            TrainOptions(steps=10, flips="all"), build_dataset(images, labels), None, CPU, None
        ).method.strong.rotate

    images, labels = make_textures()
    y, x = np.mgrid[-7.5:8, -7.5:8]
    crosses = np.stack([(abs(x) < 1) | (abs(y) < 1), abs(abs(x) - abs(y)) < 1.5])[labels]
    assert resolve_rotation(images, labels) == 45
    assert resolve_rotation(images + crosses, labels) == 0
