"""Pixel-space comparison of generated and real images, independent of any network.

Images are NHWC values in [0, 1], and a distance is the root mean square (RMS) of two images' difference.
"""

import numpy as np
import torch

from triplegan.data import Split

BLOCK_VALUES = 2**20


def normalize_pixels(pixels: np.ndarray) -> np.ndarray:
    """Stored pixels as values in [0, 1]."""
    return np.asarray(pixels, np.float32) / np.iinfo(pixels.dtype).max


def quantize_pixels(images: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Values in [0, 1] as stored pixels."""
    return (images * np.iinfo(dtype).max).round().astype(dtype)


def find_nearest(
    images: np.ndarray, pixels: np.ndarray, candidate_indices: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's nearest neighbor in `pixels[candidate_indices]` as (indices, distances)."""
    candidate_indices = np.arange(len(pixels)) if candidate_indices is None else candidate_indices
    queries = torch.from_numpy(images.reshape(len(images), -1))
    indices, distances = np.zeros(len(images), int), np.full(len(images), np.inf)
    block_size = max(16, BLOCK_VALUES // queries.shape[1])
    for start in range(0, len(candidate_indices), block_size):
        block = candidate_indices[start : start + block_size]
        candidates = torch.from_numpy(normalize_pixels(pixels[block])).flatten(1)
        minima, positions = (t.numpy() for t in torch.cdist(queries, candidates).min(1))
        is_closer = minima < distances
        indices[is_closer], distances[is_closer] = block[positions[is_closer]], minima[is_closer]
    return indices, distances / np.sqrt(queries.shape[1])


def _compute_pairwise_rms(images: np.ndarray) -> float:
    """Return the RMS distance between pairs of `images`."""
    return float(np.sqrt(2 * images.var(0, ddof=1).mean()))


def compute_diversity(samples: np.ndarray, label: int | None, real: Split) -> float | None:
    """Return the pairwise distance of `samples` relative to real images of class `label`; 0 is collapse.

    All real images are the reference if `label` is None or has fewer than two of them.
    """
    members = np.flatnonzero(real.labels == label)
    pixels = real.pixels[members] if len(members) >= 2 else real.pixels
    reference = _compute_pairwise_rms(normalize_pixels(pixels)) if min(len(pixels), len(samples)) >= 2 else 0
    return _compute_pairwise_rms(samples) / reference if reference > 1e-4 else None
