"""The supervised baseline: the run's classifier and augmentation, trained briefly on the labels only."""

import math

import torch

from triplegan.data import Dataset
from triplegan.inference.model import Model
from triplegan.recipes.config import Config
from triplegan.training.budget import Budget
from triplegan.training.distributed import DistributedContext
from triplegan.training.loop import TrainingLoop
from triplegan.training.model_builder import build_model, build_trainer
from triplegan.utils.logging import log_info, log_to_stderr

BASELINE_TIME_FRACTION = 0.04
BASELINE_STEP_DIVISOR = 5


def get_baseline_config(config: Config, data: Dataset) -> Config | None:
    """None if the baseline is disabled, cannot be scored, or would be the run itself."""
    method, origin = config.method, config.origin
    players, regularizer = method.get_players(), getattr(method, "regularizer", None)
    is_supervised = len(players) == 1 and regularizer and regularizer.name == "none"
    if is_supervised or not (config.baseline and "classifier" in players and len(data.val) + len(data.test)):
        return None
    return config.replace(
        method={
            "name": "classifier",
            "classifier": players["classifier"],
            "regularizer": {
                "name": "none",
                "labeled_batch": regularizer.labeled_batch if regularizer else 32,
            },
            "weak": method.weak,
            "strong": method.strong,
            "pool": 0,
        },
        origin=origin.replace(
            time=origin.time and BASELINE_TIME_FRACTION * origin.time,
            steps=origin.steps and math.ceil(origin.steps / BASELINE_STEP_DIVISOR),
        ),
        backbone=None,
        compute=config.compute.replace(compile=False, graphs=False),
    )


def train_baseline(config: Config, data: Dataset, device: torch.device, initial_model: Model | None) -> Model:
    log_info("Training the quick labels-only baseline.")
    budget = Budget(config.origin.time, config.origin.steps)
    trainer = build_trainer(config, data, device, DistributedContext(), initial_model)
    with log_to_stderr(False):
        TrainingLoop(trainer, config, budget).train()
    return build_model(trainer, config, data)
