"""Training-free features: convolution responses to whitened random patches (Coates et al., 2011)."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from triplegan.data import Split
from triplegan.data.subsets import subsample_split
from triplegan.nets.preprocessing import as_tensor, to_images
from triplegan.nets.whitening import compute_covariance_power

IMAGE_SIZE = 32
PATCH_SIZE = 5
FILTER_COUNT = 96
GRID_SIZE = 4
MAX_FIT_IMAGES = 500
VARIANCE_FLOOR = 0.01  # relative to the mean variance, so that whitening does not amplify noise
BATCH_SIZE = 100  # at IMAGE_SIZE


def extract_oriented_features(split: Split) -> tuple[Tensor, Tensor]:
    """Return texture features (globally pooled responses) and layout features (pooled per grid cell)."""
    weight, bias = _fit_filters(split, IMAGE_SIZE, FILTER_COUNT)
    pooled = []
    for images in _iterate_thumbnails(split, IMAGE_SIZE):
        responses = F.conv2d(images, weight, bias, stride=2)
        pooled.append(F.adaptive_avg_pool2d(torch.cat([responses, -responses], 1).relu_(), GRID_SIZE))
    cells = torch.cat(pooled)
    return cells.mean((2, 3)).sqrt(), cells.flatten(1).sqrt()


def extract_rotation_invariant_features(split: Split) -> Tensor:
    """Return fine and coarse texture features that are invariant to flips and 90° rotations.

    Without a canonical orientation, oriented features would split a class into many clusters.
    """
    fine = _extract_texture(split, 2 * IMAGE_SIZE, stride=2)
    return torch.cat([fine, _extract_texture(split, IMAGE_SIZE // 2, stride=1)], 1)


def _extract_texture(split: Split, size: int, stride: int) -> Tensor:
    weight, bias = _fit_filters(split, size, FILTER_COUNT // 3)
    rotated = [kernel.rot90(k, (2, 3)) for kernel in (weight, weight.mT) for k in range(4)]
    pooled = []
    for images in _iterate_thumbnails(split, size):
        responses = F.conv2d(images, torch.cat(rotated), bias.repeat(len(rotated)), stride)
        mean, positive = responses.mean((2, 3)), responses.relu_().mean((2, 3))
        pooled.append(torch.stack([positive, positive - mean], 2).view(len(images), len(rotated), -1))
    return torch.cat(pooled).relu().sqrt().mean(1)


def _iterate_thumbnails(split: Split, size: int) -> Iterator[Tensor]:
    for pixels in as_tensor(split.pixels).split(BATCH_SIZE * IMAGE_SIZE**2 // size**2):
        yield to_images(pixels, (size, size)).contiguous(memory_format=torch.channels_last)


def _fit_filters(split: Split, size: int, count: int) -> tuple[Tensor, Tensor]:
    """Return a convolution's weight and bias that correlate whitened patches with random ones of `split`."""
    images = torch.cat([*_iterate_thumbnails(subsample_split(split, MAX_FIT_IMAGES), size)])
    patches = F.unfold(images, PATCH_SIZE, stride=3).mT.flatten(0, 1)
    mean = patches.mean(0)
    whitening = compute_covariance_power(patches.T.cov(), -1 / 2, relative_floor=VARIANCE_FLOOR)
    filters = F.normalize((patches[torch.randint(len(patches), (count,))] - mean) @ whitening) @ whitening
    return filters.view(count, -1, PATCH_SIZE, PATCH_SIZE), -filters @ mean
