"""Small trainers for every method, regularizer and preset."""

import numpy as np
import pytest
from synthetic import make_shapes

from triplegan.data import load_arrays
from triplegan.nets.base import InputSpec
from triplegan.nets.dcgan import ConvolutionD
from triplegan.recipes.automatic import METHODS, REGULARIZED_METHODS
from triplegan.recipes.config import ComputeConfig
from triplegan.recipes.options import TrainOptions
from triplegan.recipes.presets import scale_network_widths
from triplegan.recipes.resolver import resolve_config
from triplegan.regularizers import Regularizer
from triplegan.training.sampler import BatchSource
from triplegan.training.trainer import Trainer
from triplegan.utils.devices import CPU
from triplegan.utils.settings import Settings

REGULARIZERS = ["fixmatch", "mean-teacher", "pi", "vat", "entropy", "pseudo-label", "none"]
GAMES = [(method, None) for method in METHODS if method not in REGULARIZED_METHODS]
GAMES += [(method, regularizer) for method in REGULARIZED_METHODS for regularizer in REGULARIZERS]
parametrize_games = pytest.mark.parametrize(("method", "regularizer"), GAMES)


def build_trainer(method=None, regularizer=None, device=CPU, trainer_class=Trainer, compute=None, **settings):
    """A trainer with the automatic networks for 90 images of 8 x 8 pixels, 9 of them labeled."""
    images, labels = make_shapes(90, side=8)
    data = load_arrays(images, np.where(np.arange(90) < 9, labels, -1))
    regularizer_fields = Regularizer.get_class(regularizer or "fixmatch").model_fields
    if method in REGULARIZED_METHODS and "threshold" in regularizer_fields:
        settings["method.regularizer.threshold"] = 0  # an untrained classifier has low confidence
    options = TrainOptions(steps=10, method=method, regularizer=regularizer, settings=settings)
    config = resolve_config(options, data, None, CPU, None)
    batches = BatchSource(
        data.train.pixels, data.train.labels, config.shape, device, max_unlabeled_count=config.method.pool
    )
    trainer = trainer_class(config.method, config.shape, batches, 0, compute or ComputeConfig())
    if device.type != "meta":
        trainer.initialize()
    return trainer


def build_preset_trainer(preset, device=CPU, trainer_class=Trainer):
    """An uninitialized trainer for `preset`, with narrow networks and small batches of random images."""
    method = reduce_batch_sizes(scale_network_widths(preset.method, 1 / 32))
    networks = [player.network for player in method.get_players().values()]
    side = 24 if any(isinstance(network, ConvolutionD) and not network.padded for network in networks) else 16
    channels = 1 if preset.data == "mnist" or side > 16 else 3  # ZCA whitening is cubic in the input size
    shape = InputSpec(channels=channels, height=side, width=side, classes=3)
    pixels = np.random.default_rng(0).integers(256, size=(24, side, side, channels), dtype=np.uint8)
    labels = np.where(np.arange(24) < 9, np.arange(24) % 3, -1)
    batches = BatchSource(pixels, labels, shape, device, max_unlabeled_count=method.pool)
    return trainer_class(method, shape, batches)


def reduce_batch_sizes(settings):
    changes = {name: reduce_batch_sizes(value) for name, value in settings if isinstance(value, Settings)}
    changes |= {name: min(value, 4) for name, value in settings if name.endswith(("batch", "pairs"))}
    return settings.model_copy(update=changes)


def assert_same_state(first_trainer, second_trainer):
    first, second = first_trainer.state_dict(), second_trainer.state_dict()
    assert first.keys() == second.keys()
    assert [name for name in first if not first[name].equal(second[name])] == []
