"""Calibration without a validation split, from labels that are held out for the first half of a run.

Halfway, a temperature is fitted on those labels, which gives the mean calibrated confidence on the pool.
The labels then join the training. The final temperature reproduces that mean confidence.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from triplegan.data import UNLABELED, Split, hash_images
from triplegan.data.subsets import draw_per_class, subsample_split
from triplegan.inference.calibration import calibrate_model, match_mean_confidence
from triplegan.inference.model import Model, get_diagnostic_image_count
from triplegan.recipes.config import Config
from triplegan.training.trainer import Trainer

HOLDOUT_END = 0.5  # progress
MIN_HOLDOUT_COUNT, MAX_HOLDOUT_COUNT = 4, 500
MEMORY_KEY = "calibration/mean_confidence"


def _select_labels(train: Split, fraction: float, seed: int, initial_model: Model | None) -> np.ndarray:
    """A mask of `fraction` of each class's labels, without duplicates and labels that were trained on."""
    labeled, labels = np.flatnonzero(train.labels != UNLABELED), np.full(len(train), UNLABELED)
    hashes = hash_images(train.take(labeled).pixels)
    distinct, counts = np.unique_counts(hashes)
    eligible = np.setdiff1d(distinct[counts == 1], initial_model.trained_on if initial_model else hashes[:0])
    rows = labeled[np.isin(hashes, eligible)]
    labels[rows] = train.labels[rows]
    quotas = np.bincount(labels[rows]) * min(fraction, MAX_HOLDOUT_COUNT / len(labeled))
    return draw_per_class(labels, quotas + 1e-6, seed)


@dataclass
class CalibrationHoldout:
    trainer: Trainer
    train: Split
    mask: np.ndarray
    create_model: Callable[[], Model]
    is_active: bool | None = None

    def update(self, progress: float) -> None:
        """Called before each step. The result is checkpointed, and the rest follows from `progress`."""
        is_active = progress < HOLDOUT_END
        if not is_active and MEMORY_KEY not in self.trainer.memory:
            model = calibrate_model(self.create_model(), self.train.take(self.mask))
            confidence = model.predict_probabilities(self._sample_pool(model)).max(1).mean()
            self.trainer.memory[MEMORY_KEY] = torch.tensor(confidence)
        if is_active != self.is_active:
            self.is_active = is_active
            self.trainer.data.set_labeled(
                np.flatnonzero((self.train.labels != UNLABELED) & ~(self.mask & is_active))
            )

    def calibrate(self, model: Model) -> Model:
        if MEMORY_KEY not in self.trainer.memory:  # a run of one step
            return model
        return match_mean_confidence(model, self._sample_pool(model), float(self.trainer.memory[MEMORY_KEY]))

    def _sample_pool(self, model: Model) -> Split:
        return subsample_split(self.train, get_diagnostic_image_count(model), self.train.labels == UNLABELED)


def create_holdout(
    config: Config,
    trainer: Trainer,
    train: Split,
    initial_model: Model | None,
    create_model: Callable[[], Model],
) -> CalibrationHoldout | None:
    """None if the holdout is disabled, or if there is no classifier, no pool or too few labels."""
    if not (config.calibration_holdout and "classifier" in trainer.players and UNLABELED in train.labels):
        return None
    mask = _select_labels(train, config.calibration_holdout, config.origin.seed, initial_model)
    return CalibrationHoldout(trainer, train, mask, create_model) if mask.sum() >= MIN_HOLDOUT_COUNT else None
