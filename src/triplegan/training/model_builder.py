"""From a `Config` to a trainer, and from a trainer to a `Model`."""

import numpy as np
import torch

from triplegan.data import Dataset
from triplegan.features.teacher import Teacher
from triplegan.inference.model import SAVED_PLAYERS, Model, ModelMetadata
from triplegan.nets.augmentation import Augmentation
from triplegan.recipes.config import Config
from triplegan.recipes.resolver import get_inherited_nets
from triplegan.regularizers import Distillation
from triplegan.training.cuda_graphs import CudaGraphTrainer
from triplegan.training.distributed import DistributedContext
from triplegan.training.sampler import BatchSource
from triplegan.training.trainer import Trainer


def build_trainer(
    config: Config,
    data: Dataset,
    device: torch.device,
    ranks: DistributedContext,
    initial_model: Model | None,
    teacher: Teacher | None = None,
) -> Trainer:
    method, shape, seed = config.method, config.shape, config.origin.seed
    torch.set_num_threads(config.compute.threads)
    is_distilled = isinstance(getattr(method, "regularizer", None), Distillation)
    pseudo_labels = teacher.get_pseudo_labels(data.train.labels) if teacher and is_distilled else None
    batches = BatchSource(
        data.train.pixels, data.train.labels, shape, device, seed, ranks.rank, method.pool, pseudo_labels
    )
    # A run that started on a GPU may be resumed without one.
    trainer_class = CudaGraphTrainer if config.compute.graphs and device.type == "cuda" else Trainer
    trainer = trainer_class(method, shape, batches, seed, config.compute, ranks)
    trainer.initialize(get_inherited_nets(method, initial_model) if initial_model else None)
    return trainer


def build_model(trainer: Trainer, config: Config, data: Dataset, *hashes: np.ndarray) -> Model:
    """A snapshot of the trainer's networks. `hashes` are those of the training and validation images."""
    players = config.method.get_players()
    networks = {name: players[name].network.strip_source() for name in SAVED_PLAYERS if name in players}
    flips = config.method.weak.get_flips()
    if any(network.get_backbone() for network in networks.values()):
        flips = Augmentation(mirror=flips.mirror)  # four passes of a backbone would outlast training
    metadata = ModelMetadata(
        method=config.method.name,
        classes=data.classes,
        class_values=data.class_values,
        image=data.format,
        shape=config.shape,
        networks=networks,
        view=flips,
    )
    return Model(
        metadata, {name: trainer.create_snapshot(name) for name in networks}, trainer.device, *hashes
    )
