"""Triple-GAN-V1 with its authors' settings: 1,000 epochs, each one pass over the unlabeled images."""

import math

from triplegan.game import EmaConfig, Player
from triplegan.losses import Logistic
from triplegan.methods import ClassifierOnly, TripleGANMethod
from triplegan.nets.base import NetworkConfig
from triplegan.nets.dcgan import ConvolutionD, DeconvolutionG
from triplegan.nets.mnist import DigitC, PerceptronD, PerceptronG
from triplegan.nets.thirteen import ThirteenLayers
from triplegan.optimizers import Adam
from triplegan.recipes.presets import base
from triplegan.recipes.presets.base import RECALIBRATION_BATCHES, Preset, build_lr_decay, build_preset
from triplegan.regularizers import Entropy, Pi, Regularizer, SupervisedOnly
from triplegan.schedules import Linear, Ramp, StepSchedule

EPOCHS = 1000
TITLE = "Triple-GAN-V1"

SVHN_CLASSIFIER = ThirteenLayers(
    input_dropout=0.2, slope=0.2, start="gaussian", gains=None, norm_epsilon=1e-4, normalized_logits=True
)
CIFAR10_CLASSIFIER = ThirteenLayers(
    zca=1e-5, noise=0.15, start="gaussian", norm="mean-only", normalized_logits=True, fitted_logits=1
)


def build_mnist(label_count: int = 100) -> Preset:
    labeled_batch, unlabeled_batch = min(100, label_count), max(100, 10_000 // label_count)
    pretrain_steps = 30 * base.count_epoch_steps("mnist", 500) if label_count <= 100 else 0
    steps = pretrain_steps + EPOCHS * base.count_epoch_steps("mnist", unlabeled_batch)
    pretrain = pretrain_steps / steps
    epoch_300 = pretrain + 0.3 * (1 - pretrain)
    rate = build_lr_decay(1e-3, start=epoch_300)
    optimizer = Adam(
        rate=StepSchedule(at=pretrain, before=3e-4, after=rate),
        beta1=StepSchedule(at=pretrain, before=0.9, after=0.5),
        head_l2=2e-4,  # the gradient of 1e-4 ‖W‖²
    )
    regularizer = Entropy(labeled_batch=labeled_batch, unlabeled_batch=unlabeled_batch, joint=False)
    baseline = ClassifierOnly(classifier=_build_classifier(DigitC(), optimizer), regularizer=regularizer)
    method = _build_triple_gan(baseline, PerceptronG(), PerceptronD(), Adam(rate=rate, beta1=0.5)).replace(
        adversarial=0.5,
        synthetic=StepSchedule(at=epoch_300, after=0.1),
        pretrain=pretrain,
        pretrain_regularizer=regularizer.replace(unlabeled_batch=500, balance=0.3),
        true_pairs=max(label_count // 100, 1),
        pseudo_pairs=400,
    )
    return build_preset(TITLE, "mnist", steps, method, label_count)


def build_color(data: str, low_data: bool = False) -> Preset:
    baseline = build_baseline(data, low_data)
    assert isinstance(baseline.method, ClassifierOnly)
    pair_count = 200 if low_data else 20 if data == "svhn" else 40
    optimizer = Adam(rate=build_lr_decay(3e-4), beta1=0.5)
    method = _build_triple_gan(baseline.method, DeconvolutionG(), ConvolutionD(), optimizer).replace(
        adversarial=0.005,
        synthetic=StepSchedule(at=0.2, after=0.03 if data == "svhn" else 0.1),
        true_pairs=pair_count,
        pseudo_pairs=200 - pair_count,
    )
    return build_preset(TITLE, data, baseline.steps, method)


def build_baseline(data: str, low_data: bool = False) -> Preset:
    """V1's classifier without adversarial training."""
    regularizer: Regularizer
    if data == "svhn":
        batch, network, optimizer = 200, SVHN_CLASSIFIER, Adam(rate=build_lr_decay(3e-4), beta1=0.5)
        regularizer = Entropy(labeled_batch=batch, unlabeled_batch=batch, joint=False)
    else:
        batch = 100
        network = CIFAR10_CLASSIFIER if data == "cifar10" else CIFAR10_CLASSIFIER.replace(zca=None)
        momentum = [((251 + e) / EPOCHS, 0.5 + 0.4 * math.exp(-(e**2) / 200)) for e in range(0, 45, 4)]
        optimizer = Adam(rate=build_lr_decay(3e-3, 0.99), beta1=Linear(points=tuple(momentum)))
        weight = StepSchedule(at=1 / EPOCHS, after=Ramp(value=100, end=80 / EPOCHS))
        regularizer = Pi(labeled_batch=batch, unlabeled_batch=batch, joint=False, weight=weight)
    if low_data:
        regularizer = SupervisedOnly(labeled_batch=batch, unlabeled_batch=batch)
    classifier = _build_classifier(network, optimizer)
    method = ClassifierOnly(classifier=classifier, regularizer=regularizer, pool=0 if low_data else None)
    steps = EPOCHS * base.count_epoch_steps(data, batch, low_data)
    return build_preset("V1's classifier alone", data, steps, method)


def _build_classifier(network: NetworkConfig, optimizer: Adam) -> Player:
    ema = EmaConfig(decay=0.99, warm_up=True)
    return Player(network=network, optimizer=optimizer, average=ema, refresh=RECALIBRATION_BATCHES)


def _build_triple_gan(
    baseline: ClassifierOnly, generator: NetworkConfig, discriminator: NetworkConfig, optimizer: Adam
) -> TripleGANMethod:
    return TripleGANMethod(
        classifier=baseline.classifier,
        regularizer=baseline.regularizer,
        pool=baseline.pool,
        generator=Player(network=generator, optimizer=optimizer, refresh=RECALIBRATION_BATCHES),
        discriminator=Player(network=discriminator, optimizer=optimizer),
        objective=Logistic(),
        fooling=0.5,
        batch=200,
        classifier_pairs=baseline.regularizer.unlabeled_batch,
        classifier_labels="argmax",
        generated_labels="balanced",
        share="images",
    )
