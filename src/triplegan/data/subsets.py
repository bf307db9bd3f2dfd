"""Deterministic subsets of a split, for evaluation and label sampling."""

import math

import numpy as np

from triplegan.data.dataset import Dataset, Split
from triplegan.data.labels import UNLABELED


def get_scored_split(data: Dataset) -> tuple[str, Split] | None:
    """The test split, else the validation split, with its name."""
    splits = {"test": data.test, "validation": data.val}
    return next(((name, split) for name, split in splits.items() if len(split)), None)


def sample_indices(count: int, limit: int) -> np.ndarray:
    """At most `limit` indices below `count`, sorted, and the same at every call.

    They are random, because a regular stride would miss classes that alternate periodically.
    """
    return np.sort(np.random.default_rng(0).choice(count, min(count, limit), replace=False))


def subsample_split(split: Split, limit: int, where: np.ndarray | None = None) -> Split:
    """A fixed subset of the images, or of those that a mask marks."""
    if where is None and len(split) <= limit:
        return split
    indices = np.arange(len(split)) if where is None else np.flatnonzero(where)
    return split.take(indices[sample_indices(len(indices), limit)])


def subsample_labeled(split: Split, limit: int) -> Split:
    return subsample_split(split, limit, split.labels != UNLABELED)


def select_labeled_first(split: Split, values: int) -> np.ndarray:
    """Indices of images with at most `values` values in total, labeled (most likely memorized) first."""
    order = np.random.default_rng(0).permutation(len(split))
    ranked = order[np.argsort(split.labels[order] == UNLABELED, kind="stable")]
    return np.sort(ranked[: values // math.prod(split.pixels.shape[1:])])


def draw_per_class(labels: np.ndarray, quotas: np.ndarray, seed: int) -> np.ndarray:
    """A mask of the first `quotas[k]` images of each class k after a seeded shuffle."""
    order = np.random.default_rng(seed % 2**64).permutation(len(labels))
    shuffled = labels[order]
    mask = np.zeros(len(labels), bool)
    for index, quota in enumerate(quotas):
        mask[order[shuffled == index][: int(quota)]] = True
    return mask
