"""The automatic recipe: networks, batches and augmentation for any method, from the data and the budget."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from triplegan import methods
from triplegan.game import EmaConfig, Method, Player
from triplegan.methods.vae_loss import VaeLoss
from triplegan.nets.backbones import Pretrained
from triplegan.nets.base import InputSpec
from triplegan.nets.compact import CompactC, CompactD, CompactG
from triplegan.nets.wrappers import Paired
from triplegan.optimizers import Adam, Muon
from triplegan.recipes.invariances import DatasetInvariances
from triplegan.recipes.sizing import ModelSize
from triplegan.regularizers import Distillation, Regularizer
from triplegan.regularizers.fixmatch import FixMatch
from triplegan.regularizers.none import SupervisedOnly
from triplegan.schedules import Linear

WARM_UP_EPOCHS = 100  # epochs over the labeled images before the regularizer starts


@dataclass(frozen=True)
class Recipe:
    shape: InputSpec
    size: ModelSize
    invariances: DatasetInvariances
    regularizer: Regularizer
    backbone: Pretrained | None = None  # of a stored fine-tuned model that --from continues

    def build_augmentations(self) -> dict[str, Any]:
        invariances, side = self.invariances, min(self.shape.height, self.shape.width)
        weak, fill = invariances.flips, "border" if invariances.has_uniform_border else "reflection"
        strong = weak.replace(shift=round(side / 10), fill=fill, cutout=0.5)
        if invariances.has_strokes:
            strong = strong.replace(shift=round(side / 14), rotate=15, stretch=0.15, elastic=0.15, cutout=0.4)
        elif invariances.has_isolated_objects:  # position and intensity carry class information
            strong = strong.replace(shift=round(side / 28), contrast=0.1, cutout=0.7)
        else:
            jitter = 1 - invariances.color_explained_variance / 2
            strong = strong.replace(brightness=0.2 * jitter, contrast=0.3 * jitter, color=0.4 * jitter)
        if invariances.is_rotation_invariant:
            strong = strong.replace(rotate=45, stretch=0.2)
        if invariances.is_small:  # augmenting D's real images keeps G from memorizing them
            weak = weak.replace(shift=round(side / 28), rotate=8, stretch=0.1, elastic=0.1, fill=fill)
        return {"weak": weak, "strong": strong}

    def build_classifier(self) -> Player:
        ema = EmaConfig(decay=0.98, warm_up=True)
        if self.backbone:
            optimizer = Adam(rate=build_lr_schedule(3e-4 if self.backbone.family == "resnet" else 5e-5, 0.3))
            return Player(network=self.backbone, optimizer=optimizer, average=ema, refresh=3)
        network = CompactC(width=self.size.width, grain=self.size.channel_multiple, pooled=True)
        muon = Muon(rate=build_lr_schedule(4e-3, 0.4), boost=6, decay=0.2)
        return Player(network=network, optimizer=muon, average=ema, refresh=20)

    def build_generator(self, conditional: bool = True) -> Player:
        size, ema = self.size, EmaConfig(decay=0.99, warm_up=True)
        network = CompactG(width=size.gan_width, grain=size.channel_multiple, conditional=conditional)
        optimizer = Adam(rate=build_lr_schedule(5e-3, 0.6), beta1=0.5, beta2=0.99)
        return Player(network=network, optimizer=optimizer, average=ema, refresh=10)

    def build_discriminator(self) -> Player:
        network = CompactD(width=self.size.gan_width, grain=self.size.channel_multiple)
        optimizer = Adam(rate=build_lr_schedule(4e-3, 0.6), beta1=0.5, beta2=0.99)
        return Player(network=network, optimizer=optimizer)

    def build_three_player_fields(self) -> dict[str, Any]:
        batch_size = self.size.batch_size
        vae_start = max(0.2, self.regularizer.start)  # G trains on C's pseudo-labels, so after its warm-up
        return self.build_augmentations() | {
            "classifier": self.build_classifier(),
            "generator": self.build_generator(),
            "discriminator": self.build_discriminator(),
            "regularizer": self.regularizer,
            "share": "passes",
            "batch": batch_size,
            "true_pairs": math.ceil(batch_size / 12),
            "pseudo_pairs": batch_size,
            "classifier_pairs": batch_size,
            "generated_labels": "balanced",
            "pretrain": max(0.35, round(vae_start + 0.1, 3)),
            "anchor": VaeLoss(start=vae_start, batch=batch_size),
            "agreement": 1.0,
            "guidance": 0.25,
            "advice": 0.3,
            "adversarial": Linear(points=((0.5, 0), (0.7, 0.01))),
            "synthetic": Linear(points=((0.7, 0), (0.8, 0.1))),
        }

    def build_two_player_fields(self, conditional: bool = False) -> dict[str, Any]:
        players = {"classifier": self.build_classifier(), "generator": self.build_generator(conditional)}
        return self.build_augmentations() | players | {"batch": self.size.batch_size}


def build_lr_schedule(peak: float, decay_start: float) -> Linear:
    """A short warm-up, `peak` until the progress `decay_start`, then linear decay."""
    return Linear(points=((0, peak / 10), (0.02, peak), (decay_start, peak), (1, peak / 50)))


def build_regularizer(
    name: str, size: ModelSize, label_count: int, invariances: DatasetInvariances
) -> Regularizer:
    """Unlabeled images help only once the labels are fitted, so more labels get more of the budget."""
    batch_size, epochs = size.batch_size, size.step_count * 4 * size.batch_size / label_count
    labeled_quarters = 1 if epochs > 500 else 2 if epochs > WARM_UP_EPOCHS else 3
    config = Regularizer.get_class(name)(  # type: ignore[call-arg]
        labeled_batch=labeled_quarters * batch_size,
        unlabeled_batch=(4 - labeled_quarters) * batch_size,
        start=min(0.5, WARM_UP_EPOCHS / epochs),
    )
    if isinstance(config, SupervisedOnly):
        labeled_batch_size = max(config.labeled_batch, 32)
        return config.replace(labeled_batch=labeled_batch_size, unlabeled_batch=batch_size, start=0)
    if isinstance(config, Distillation):  # the teacher's labels are available from the first step
        return config.replace(labeled_batch=batch_size, unlabeled_batch=2 * batch_size, start=0)
    if isinstance(config, FixMatch):
        # Stroke images have well-separated classes, so the confidence threshold may fall from 0.95 to 0.79.
        config = config.replace(rarity=0.4, lenience=0.16 if invariances.has_strokes else 0)
        if not invariances.has_isolated_objects:
            return config.replace(unlabeled_batch=min(config.unlabeled_batch, 2 * batch_size), candidates=3)
    return config


def _build_dada(recipe: Recipe) -> Method:
    fields, classifier = recipe.build_two_player_fields(conditional=True), recipe.build_classifier()
    fields["classifier"] = classifier.replace(network=Paired(network=classifier.network))
    return methods.DADA(**fields)


METHODS: dict[str, Callable[[Recipe], Method]] = {
    "triple-gan": lambda recipe: methods.TripleGANMethod(**recipe.build_three_player_fields()),
    "ugan": lambda recipe: methods.UGAN(
        **recipe.build_three_player_fields(),
        bad_generator=recipe.build_generator(conditional=False),
        bad_batch=recipe.size.batch_size,
    ),
    "bad-gan": lambda recipe: methods.BadGAN(**recipe.build_two_player_fields()),
    "improved-gan": lambda recipe: methods.ImprovedGAN(**recipe.build_two_player_fields()),
    "catgan": lambda recipe: methods.CatGAN(**recipe.build_two_player_fields()),
    "dada": _build_dada,
    "cgan": lambda recipe: methods.ConditionalGAN(
        **recipe.build_augmentations(),
        generator=recipe.build_generator(),
        discriminator=recipe.build_discriminator(),
        batch=2 * recipe.size.batch_size,
    ),
    "classifier": lambda recipe: methods.ClassifierOnly(
        **recipe.build_augmentations(), classifier=recipe.build_classifier(), regularizer=recipe.regularizer
    ),
}
REGULARIZED_METHODS = ("triple-gan", "ugan", "classifier")
