"""Select the flips and rotations that suit the images' distribution and merge no classes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from triplegan.nets.augmentation import Augmentation
from triplegan.recipes.class_conflict import Thresholds, merges_classes
from triplegan.recipes.orientation import Descriptors, Transform, compute_descriptors

MIRROR, FLIP, TRANSPOSE = Transform(True, 180), Transform(True, 0), Transform(True, 90)
ROTATION_180, ROTATION_90, ANTITRANSPOSE = Transform(False, 180), Transform(False, 90), Transform(True, 270)
OBLIQUE_ROTATIONS = Transform(False, 45), Transform(False, 22.5)
REFLECTIONS: dict[Transform, Callable[[Tensor], Tensor]] = {
    MIRROR: lambda images: images.flip(3),
    FLIP: lambda images: images.flip(2),
    TRANSPOSE: lambda images: images.mT,
}
# By the kind of image: the likelier it is that orientation is the label, the less evidence rejects a flip.
TOP_DOWN_THRESHOLDS = Thresholds(significance_level=0.0002, min_effect_size=0.6)
AXIS_ALIGNED_THRESHOLDS = Thresholds(significance_level=0.001, min_effect_size=0.2)
AMBIGUOUS_THRESHOLDS = Thresholds(significance_level=0.05, min_effect_size=0.2)
MIN_AMBIGUOUS_LABEL_COUNT = 50  # per class, for the test to tell upright photographs from rotated ones
MIN_CONCLUSIVE_IMAGE_COUNT = 500  # in a smaller sample, a canonical orientation can go undetected
MAX_DIRECTION_BIAS = 0.3  # mean of a gradient harmonic, in standard deviations


@dataclass(frozen=True)
class ImageSample:
    thumbnails: Tensor  # NCHW, square
    grayscale: Tensor  # NHW, in the original aspect ratio
    labels: Tensor  # consecutive class indices; meaningful for labeled images only

    @cached_property
    def descriptors(self) -> Descriptors:
        return compute_descriptors(self.grayscale)

    @property
    def median_label_count(self) -> int:
        return int(self.labels.bincount().median())


def select_flips(
    pool: ImageSample, labeled: ImageSample, has_strokes: bool, is_background_smooth: bool, is_square: bool
) -> Augmentation:
    """The flips that `pool` makes plausible and that merge no classes of `labeled`."""

    def is_likely(flip: Transform) -> bool:
        return preserves_distribution(pool.thumbnails, flip)

    if not _is_axis_aligned(pool):
        # Top-down images: an asymmetry comes from the illumination or the framing, unless it is
        # only vertical and the background is not smooth, as with a sky.
        thresholds = TOP_DOWN_THRESHOLDS
        mirror = transpose = True
        flip = is_background_smooth or is_likely(FLIP) or not is_likely(MIRROR)
    elif has_strokes:
        return Augmentation()
    else:
        thresholds = AXIS_ALIGNED_THRESHOLDS
        mirror = not _has_direction_bias(pool, MIRROR) or is_likely(MIRROR)
        flip = is_likely(FLIP)
        transpose = flip and is_likely(TRANSPOSE)
        if flip and not is_background_smooth:
            # Axis-aligned scenes without a common top may be photographs labeled by their rotation.
            # A mirror then merges 90° with 270°, which is harder to detect than the rotation itself.
            thresholds = AMBIGUOUS_THRESHOLDS
            if not _has_direction_bias(pool, TRANSPOSE):
                mirror = mirror and preserves_classes(labeled, (ROTATION_90,), AXIS_ALIGNED_THRESHOLDS)
            if labeled.median_label_count < MIN_AMBIGUOUS_LABEL_COUNT:
                flip = False
                mirror = mirror and len(pool.thumbnails) < MIN_CONCLUSIVE_IMAGE_COUNT

    def is_safe(*transforms: Transform) -> bool:
        return preserves_classes(labeled, transforms, thresholds)

    # A flip is tested together with its compositions with the flips selected before it.
    mirror = mirror and is_safe(MIRROR)
    flip = flip and is_safe(FLIP) and (not mirror or is_safe(ROTATION_180))
    transpose = transpose and mirror and flip and is_square
    transpose = transpose and is_safe(TRANSPOSE, ANTITRANSPOSE, ROTATION_90)
    return Augmentation(mirror=mirror, flip=flip, transpose=transpose)


def preserves_classes(
    labeled: ImageSample, transforms: tuple[Transform, ...], thresholds: Thresholds = TOP_DOWN_THRESHOLDS
) -> bool:
    """Whether `transforms` merge no classes. False with one label per class, which permits no test."""
    return (
        labeled.median_label_count > 1
        and not any(
            merges_classes(descriptor, labeled.labels, transform, thresholds)
            for transform in transforms
            for descriptor in labeled.descriptors
        )
        and all(_preserves_neighbor_accuracy(labeled, flip) for flip in transforms if flip in REFLECTIONS)
    )


def preserves_distribution(thumbnails: Tensor, flip: Transform) -> bool:
    """If flipped images are as likely as the originals, half of them are nearer to the other images."""
    distances, _, flipped_distances, _ = _find_nearest_neighbors(thumbnails, flip)
    nearer_fraction = float((distances - flipped_distances).sign().mean()) / 2 + 0.5
    return nearer_fraction > 0.5 - min(0.1, max(0.035, 1.5 / math.sqrt(len(thumbnails))))


def _is_axis_aligned(pool: ImageSample) -> bool:
    """Whether edges prefer one or two directions, as under gravity. Illumination affects odd orders only."""
    harmonics = pool.descriptors.texture.moments[:, [2, 4]]
    return bool((harmonics.mean(0).abs() > MAX_DIRECTION_BIAS * harmonics.std(0, correction=0)).any())


def _has_direction_bias(pool: ImageSample, flip: Transform) -> bool:
    """Whether `flip` changes the distribution of gradient directions, as for objects that all face left."""
    texture = pool.descriptors.texture
    features = texture.get_features()
    mean_changes = (features - texture.get_features(flip)).mean(0) / 2
    return bool((mean_changes.abs() > MAX_DIRECTION_BIAS * features.std(0, correction=0) + 1e-4).any())


def _preserves_neighbor_accuracy(labeled: ImageSample, flip: Transform) -> bool:
    """Whether leave-one-out 1-NN accuracy is preserved with flipped copies. Covers multimodal classes."""
    distances, indices, flipped_distances, flipped_indices = _find_nearest_neighbors(labeled.thumbnails, flip)
    augmented_indices = torch.where(flipped_distances < distances, flipped_indices, indices)
    is_correct = (labeled.labels[indices] == labeled.labels).float()
    losses = is_correct - (labeled.labels[augmented_indices] == labeled.labels).float()
    standard_error = float(losses.std(correction=0)) / math.sqrt(len(losses))
    return float(losses.mean()) <= max(0.1, 3.5 * standard_error)


def _find_nearest_neighbors(thumbnails: Tensor, flip: Transform) -> tuple[Tensor, ...]:
    """The distance to each image's nearest other image and its index; then both for the flipped image."""
    images = F.avg_pool2d(thumbnails - thumbnails.mean((2, 3), keepdim=True), 2)
    references = F.normalize(images.flatten(1))
    flipped = F.normalize(REFLECTIONS[flip](images).flatten(1))
    return tuple(
        tensor
        for queries in (references, flipped)
        for tensor in torch.cdist(queries, references).fill_diagonal_(math.inf).min(1)
    )
