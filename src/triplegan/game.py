"""The parts of a method: players, the loss terms that they minimize, and the phases of a step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Literal, NamedTuple, cast

import torch
from pydantic import NonNegativeInt
from torch import Tensor

from triplegan.nets.augmentation import Augmentation
from triplegan.nets.base import Classifier, Discriminator, Generator, NetworkConfig, NetworkModule, Prediction
from triplegan.optimizers import Optimizer
from triplegan.schedules import Schedule
from triplegan.utils.settings import RegisteredConfig, Settings, setting

Losses = dict[str, Tensor]


class EmaConfig(Settings):
    decay: Schedule = setting("Decay of the exponential moving average (EMA) of the weights.")
    warm_up: bool = setting("EMA warm-up: average over at most the last tenth of the updates.", False)
    statistics: Literal["averaged", "own"] = setting("Source of the EMA's batch-norm statistics.", "averaged")


class Player(Settings):
    network: NetworkConfig = setting("Architecture.")
    optimizer: Optimizer = setting("Optimizer.")
    average: EmaConfig | None = setting("EMA of the weights: the teacher, and the saved model.", None)
    refresh: NonNegativeInt = setting("Batches for batch-norm recalibration before use.", 0)


class TrainingBatch(NamedTuple):
    images: Tensor
    labels: Tensor  # -1 for unlabeled images
    indices: Tensor  # rows of the training split


class BatchProvider:
    """Infinite shuffled batches."""

    classes: int
    device: torch.device
    class_prior: Tensor  # each class's fraction of the labeled images
    pseudo_labels: Tensor | None = None  # p(y|x) by image index, from a classifier on frozen features

    def labeled_batch(self, count: int) -> TrainingBatch:
        raise NotImplementedError

    def unlabeled_batch(self, count: int) -> TrainingBatch:
        raise NotImplementedError

    def labeled(self, count: int) -> tuple[Tensor, Tensor]:
        return self.labeled_batch(count)[:2]

    def unlabeled(self, count: int) -> Tensor:
        return self.unlabeled_batch(count).images


@dataclass
class Step:
    """Everything that a loss term may use during one training step."""

    data: BatchProvider
    nets: Mapping[str, NetworkModule]
    ema_nets: Mapping[str, NetworkModule]
    weak: Augmentation
    strong: Augmentation
    memory: dict[str, Tensor]
    cache: dict[object, Any] = field(default_factory=dict)

    @property
    def classifier(self) -> Classifier:
        return cast(Classifier, self.nets["classifier"])

    @property
    def teacher(self) -> Classifier:
        return cast(Classifier, self.ema_nets.get("classifier", self.classifier))

    @property
    def generator(self) -> Generator:
        return cast(Generator, self.nets["generator"])

    @property
    def discriminator(self) -> Discriminator:
        return cast(Discriminator, self.nets["discriminator"])

    def predict_in_eval_mode(self, x: Tensor) -> Prediction:
        """The teacher's prediction with running statistics. Batch statistics would hide a shift in `x`."""
        prediction = self.teacher.eval()(x)
        self.teacher.train()
        return prediction

    def uniform_labels(self, count: int) -> Tensor:
        return torch.randint(self.data.classes, (count,), device=self.data.device)

    def sample_noise(self, count: int, player: str = "generator") -> Tensor:
        return cast(Generator, self.nets[player]).sample_noise(count, self.data.device)

    def generate(self, labels: Tensor, player: str = "generator") -> Tensor:
        """G(z, y), with new noise."""
        return self.nets[player](self.sample_noise(len(labels), player), labels)

    def once[T](self, name: object, compute: Callable[[], T]) -> T:
        """Per-step cache: the result of `compute`, which runs at the first request for `name`."""
        if name not in self.cache:
            self.cache[name] = compute()
        return self.cache[name]

    def set_record(self, record: object) -> None:
        """Pass a typed record to the later phases of this step, replacing any of the same type."""
        self.cache[type(record)] = record

    def get_record[T](self, record_type: type[T]) -> T:
        return self.cache[record_type]

    def remember(self, name: str, initial: Callable[[], Tensor]) -> Tensor:
        """Persistent buffer: a tensor that lasts between steps and is checkpointed. Update it in place."""
        if name not in self.memory:
            self.memory[name] = initial()
        return self.memory[name]

    @contextmanager
    def enable_gradients(self, player: str) -> Iterator[None]:
        """Record gradients for the weights of `player`, which are frozen outside its own phase."""
        frozen = [p for p in self.nets[player].parameters() if not p.requires_grad]
        for parameter in frozen:
            parameter.requires_grad_(True)
        try:
            yield
        finally:
            for parameter in frozen:
                parameter.requires_grad_(False)


def cache_per_step[Owner, T](method: Callable[[Owner, Step], T]) -> Callable[[Owner, Step], T]:
    """Decorate a method whose result all terms of one step share."""
    return wraps(method)(lambda self, step: step.once(method, lambda: method(self, step)))


class Term:
    """Named losses and their weights. A loss without one is only logged; all-zero weights skip the term."""

    def __init__(self, losses: Callable[[Step], Losses], **weights: Schedule) -> None:
        self.losses = losses
        self.weights = weights


@dataclass(frozen=True)
class Phase:
    """`repeats` updates of one player on the sum of its terms, while start <= progress < stop."""

    player: str
    terms: Sequence[Term]
    repeats: int = 1
    start: float = 0.0
    stop: float = float("inf")


class Method(RegisteredConfig):
    """A game. Its `Player` fields are the players, and `phases` orders their updates within a step."""

    weak: Augmentation = setting("Weak augmentation, which preserves the data distribution.", Augmentation())
    strong: Augmentation = setting("Strong augmentation, which preserves only the class.", Augmentation())
    pool: NonNegativeInt | None = setting("Maximum unlabeled image count; 0 is the low-data regime.", None)

    def get_players(self) -> dict[str, Player]:
        return {name: value for name, value in self if isinstance(value, Player)}

    def check_settings(self) -> None:
        """Raise UserError for settings that contradict each other. Called before a new run only."""

    def phases(self) -> list[Phase]:
        raise NotImplementedError
