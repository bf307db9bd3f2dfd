"""The properties of the training images that determine the automatic augmentation."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from triplegan.data import Split
from triplegan.nets.augmentation import Augmentation
from triplegan.nets.preprocessing import as_tensor, resize_images, to_images
from triplegan.recipes.flips import (
    OBLIQUE_ROTATIONS,
    REFLECTIONS,
    ImageSample,
    preserves_classes,
    preserves_distribution,
    select_flips,
)

FLIPS = {
    "auto": None,
    "none": Augmentation(),
    "mirror": Augmentation(mirror=True),
    "all": Augmentation(mirror=True, flip=True, transpose=True),
}
MAX_SAMPLE_SIZE = 2000
THUMBNAIL_SIZE = 28
MAX_GRAYSCALE_SIZE = 64


class DatasetInvariances(NamedTuple):
    flips: Augmentation
    is_rotation_invariant: bool  # rotations between the multiples of 90° preserve the class too
    has_strokes: bool  # sparse foreground on a uniform background, such as digits or sketches
    has_uniform_border: bool
    color_explained_variance: float  # the fraction of the variance of the mean color that the class explains
    is_small: bool  # few enough images for a generator to memorize

    @property
    def has_isolated_objects(self) -> bool:
        """Whole objects on a uniform background, as in product photographs."""
        return self.has_uniform_border and not self.has_strokes


def detect_invariances(train: Split, flip_option: str = "auto") -> DatasetInvariances:
    rng = np.random.default_rng(0)
    pool = _load_sample(train, np.arange(len(train)), rng)
    labeled = _load_sample(train, np.flatnonzero(train.labels >= 0), rng)

    is_background = _find_uniform_background(pool.thumbnails)
    has_uniform_border = _covers_border(is_background)
    has_strokes = has_uniform_border and float(is_background.float().mean()) > 0.7

    flips = FLIPS[flip_option]
    if flips is None:
        smooth_mask = _compute_background_mask(pool.thumbnails, _fit_border_plane(pool.thumbnails))
        is_background_smooth = has_uniform_border or _covers_border(smooth_mask)
        is_square = train.pixels.shape[1] == train.pixels.shape[2]
        flips = select_flips(pool, labeled, has_strokes, is_background_smooth, is_square)
    can_rotate = flips.transpose and preserves_classes(labeled, OBLIQUE_ROTATIONS)
    color_r2 = _compute_explained_variance(labeled.thumbnails.mean((2, 3)), labeled.labels)
    is_small = len(train) < MAX_SAMPLE_SIZE
    return DatasetInvariances(flips, can_rotate, has_strokes, has_uniform_border, color_r2, is_small)


def has_canonical_orientation(split: Split) -> bool:
    """Whether the images have a canonical orientation: some flip changes their distribution."""
    pool = _load_sample(split, np.arange(len(split)), np.random.default_rng(0))
    return not all(preserves_distribution(pool.thumbnails, flip) for flip in REFLECTIONS)


def detect_uniform_border(split: Split) -> bool:
    sample = _load_sample(
        split, np.arange(len(split))[:: max(1, len(split) // 200) | 1], np.random.default_rng(0)
    )
    return _covers_border(_find_uniform_background(sample.thumbnails))


def format_augmentation(weak: Augmentation, strong: Augmentation) -> str:
    """One line for the terminal that names the flips and the largest rotation of the two augmentations."""
    labels = {"mirror": "horizontal flip", "flip": "vertical flip", "transpose": "90-degree rotations"}
    names = [label for field, label in labels.items() if getattr(weak, field) or getattr(strong, field)]
    degrees = max(weak.rotate, strong.rotate)
    rotation = f"rotation by up to {degrees:g} degrees" if degrees else "no continuous rotation"
    flips = ", ".join(names) or "no flips"
    return f"Augmentation: {flips}; {rotation}. --flips none|mirror|all overrides the flips."


def _load_sample(split: Split, indices: np.ndarray, rng: np.random.Generator) -> ImageSample:
    """Up to `MAX_SAMPLE_SIZE` of the images at `indices`."""
    indices = np.sort(rng.permutation(indices)[:MAX_SAMPLE_SIZE])
    height, width = split.pixels.shape[1:3]
    scale = min(1, MAX_GRAYSCALE_SIZE / max(height, width))
    grayscale_size = math.ceil(scale * height), math.ceil(scale * width)
    thumbnails, grayscale = [], []
    for batch in np.array_split(indices, math.ceil(len(indices) / 100)):
        images = to_images(as_tensor(split.pixels[batch]), (height, width))
        thumbnails.append(resize_images(images, (THUMBNAIL_SIZE, THUMBNAIL_SIZE)))
        grayscale.append(resize_images(images.contiguous().mean(1, keepdim=True), grayscale_size)[:, 0])
    labels = torch.from_numpy(split.labels[indices]).unique(return_inverse=True)[1]
    return ImageSample(torch.cat(thumbnails), torch.cat(grayscale), labels)


def _find_uniform_background(thumbnails: Tensor) -> Tensor:
    return _compute_background_mask(thumbnails, _get_border(thumbnails).median(2).values[..., None, None])


def _get_border(images: Tensor) -> Tensor:
    return torch.cat([images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1]], -1)


def _fit_border_plane(thumbnails: Tensor) -> Tensor:
    """The least-squares plane through each channel's border pixels: a linear illumination gradient."""
    x = torch.linspace(-1, 1, THUMBNAIL_SIZE).expand(THUMBNAIL_SIZE, -1)
    basis = torch.stack([torch.ones_like(x), x, x.T])
    return torch.tensordot(_get_border(thumbnails) @ _get_border(basis).pinverse(), basis, 1)


def _compute_background_mask(images: Tensor, background: Tensor) -> Tensor:
    contrast = (images - background).abs().amax(1)
    # Relative to each image's own range, so that a low-contrast texture is not classified as background.
    return contrast <= 0.1 * contrast.amax((1, 2), keepdim=True)


def _covers_border(mask: Tensor) -> bool:
    return float(_get_border(mask).float().mean()) > 0.75


def _compute_explained_variance(values: Tensor, labels: Tensor) -> float:
    """The fraction of the variance of `values` that the consecutive `labels` explain (adjusted R²)."""
    membership = F.one_hot(labels).float()
    means = (membership.T @ values) / membership.sum(0)[:, None]
    degrees_of_freedom = len(values) - len(means)
    if degrees_of_freedom == 0:  # undefined with one label per class; 1 minimizes the color jitter
        return 1.0
    within_variance = (values - means[labels]).square().sum() / degrees_of_freedom
    return float((1 - within_variance / values.var(0).sum().clamp(min=1e-12)).clamp(0, 1))
