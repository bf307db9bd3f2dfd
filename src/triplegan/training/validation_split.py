"""Which labeled images a run validates on, and which it must never be scored on."""

from itertools import batched

import numpy as np

from triplegan.data import UNLABELED, Dataset, hash_images
from triplegan.data.subsets import draw_per_class
from triplegan.inference.model import Model
from triplegan.utils.errors import UserError

MIN_LABELS_PER_CLASS = 50  # with fewer, every label is worth more in training
VALIDATION_FRACTION = 0.15
MAX_VALIDATION_COUNT = 2_000


def split_validation(data: Dataset, seed: int, initial_model: Model | None) -> Dataset:
    """Reuse the validation images of `initial_model`, or else draw some if every class has enough labels.

    All copies of an image leave training together. Labels that `initial_model` was trained on stay.
    """
    labels, class_count = data.train.labels, len(data.classes)
    has_enough_labels = data.train.count_labels(class_count).min() >= MIN_LABELS_PER_CLASS
    if len(data.val) or not (initial_model or has_enough_labels):
        return data
    hashes, labeled = hash_images(data.train.pixels), np.flatnonzero(labels != UNLABELED)
    if initial_model and (was_held_out := np.isin(hashes, initial_model.held_out))[labeled].any():
        split = data.move_to_validation(was_held_out)
        try:
            split.require_trainable()
        except UserError as error:
            raise UserError(f"Without the validation images of --from: {error}") from None
        return split
    if not has_enough_labels:
        return data
    distinct = labeled[np.unique(hashes[labeled], return_index=True)[1]]
    distinct_labels = np.full(len(labels), UNLABELED)
    distinct_labels[distinct] = labels[distinct]
    counts = np.bincount(labels[distinct], minlength=class_count)
    fraction = min(VALIDATION_FRACTION, MAX_VALIDATION_COUNT / counts.sum())
    drawn = hashes[draw_per_class(distinct_labels, np.maximum(1, (counts * fraction).round()), seed)]
    split = data.move_to_validation(
        np.isin(hashes, np.setdiff1d(drawn, initial_model.trained_on) if initial_model else drawn)
    )
    return split if split.train.count_labels(class_count).all() else data


def hash_training_labels(data: Dataset, initial_model: Model | None) -> np.ndarray:
    """The hashes of the labeled images that this run or any `--from` ancestor trains on."""
    chunks = batched(np.flatnonzero(data.train.labels != UNLABELED), 4096, strict=False)
    hashes = [hash_images(data.train.pixels[list(chunk)]) for chunk in chunks]
    return np.unique(np.concatenate(hashes + ([initial_model.trained_on] if initial_model else [])))
