"""UGAN, reconstructed from its paper's prose and its first author's Triple-GAN settings."""

from typing import NamedTuple

from triplegan.game import Method, Player
from triplegan.losses import Logistic
from triplegan.methods import UGAN, BadGAN, TripleGANMethod
from triplegan.nets.base import NetworkConfig
from triplegan.nets.dcgan import ConvolutionD, DeconvolutionG, LabelAppendingG
from triplegan.nets.mnist import DigitC, PerceptronD, PerceptronG
from triplegan.nets.thirteen import ThirteenLayers
from triplegan.optimizers import Adam
from triplegan.recipes.presets import base
from triplegan.recipes.presets.base import RECALIBRATION_BATCHES, Preset, build_lr_decay, build_preset
from triplegan.recipes.presets.v1 import CIFAR10_CLASSIFIER, EPOCHS
from triplegan.regularizers import Entropy
from triplegan.schedules import StepSchedule


class Hyperparameters(NamedTuple):
    classifier: NetworkConfig  # none normalizes its logits, which would erase the real/fake signal
    generator: LabelAppendingG
    discriminator: NetworkConfig
    gan_lr: float
    classifier_lr: float
    synthetic: float  # λ₀
    batch: int  # size of C's labeled batch, and of its unlabeled batch
    bad_batch: int


HYPERPARAMETERS = {
    "mnist": Hyperparameters(
        # A large head std gives the logits the scale that the author's batch norm would.
        DigitC(noise=0.3, slope=0.2, padded=True, norm_first=False, head=0.3),
        PerceptronG(lowest=-1, norm_first=False),
        PerceptronD(input_noise=0.2, noise=0.2, slope=0.2),
        gan_lr=1e-3,
        classifier_lr=3e-4,
        synthetic=0.1,
        batch=100,
        bad_batch=100,
    ),
    "svhn": Hyperparameters(
        ThirteenLayers(
            halving="stride",
            summary="max",
            slope=0.2,
            input_dropout=0.2,
            start="gaussian",
            norm=None,
            fitted_logits=0.1,
        ),
        DeconvolutionG(lowest=-1, norm_first=False),
        ConvolutionD(padded=True),
        gan_lr=3e-4,
        classifier_lr=3e-4,
        synthetic=0.03,
        batch=50,
        bad_batch=20,
    ),
    "cifar10": Hyperparameters(
        CIFAR10_CLASSIFIER.replace(slope=0.2, summary="max", normalized_logits=False),
        DeconvolutionG(lowest=-1, norm_first=False, weight_norm=False),
        ConvolutionD(padded=True, weight_norm=False),
        gan_lr=3e-4,
        classifier_lr=3e-3,
        synthetic=0.3,
        batch=50,
        bad_batch=10,
    ),
}


def build_ugan(data: str) -> Preset:
    triple_gan, batch = _build_triple_gan(data, entropy_weight=0.1), HYPERPARAMETERS[data].bad_batch
    fields = {**dict(triple_gan), "name": "ugan"}
    method = UGAN(**fields, bad_generator=_build_bad_generator(triple_gan), bad_batch=batch)
    return _build_preset("UGAN", data, method)


def build_good_only(data: str) -> Preset:
    method = _build_triple_gan(data, entropy_weight=1e-6)
    return _build_preset("Triple-GAN with UGAN's networks", data, method)


def build_bad_only(data: str) -> Preset:
    triple_gan, batch = _build_triple_gan(data, entropy_weight=0.1), HYPERPARAMETERS[data].batch
    generator = _build_bad_generator(triple_gan)
    method = BadGAN(classifier=triple_gan.classifier, generator=generator, batch=batch, power=1, balance=1e-3)
    return _build_preset("Bad GAN with UGAN's networks", data, method)


def _build_preset(title: str, data: str, method: Method) -> Preset:
    return build_preset(title, data, EPOCHS * base.count_epoch_steps(data, 100), method)


def _build_bad_generator(method: TripleGANMethod) -> Player:
    return method.generator.replace(network=method.generator.network.replace(conditional=False))


def _build_triple_gan(data: str, entropy_weight: float) -> TripleGANMethod:
    params = HYPERPARAMETERS[data]
    batch = params.batch
    optimizer = Adam(rate=build_lr_decay(params.gan_lr), beta1=0.5)
    c_optimizer = Adam(rate=build_lr_decay(params.classifier_lr, 0.99), beta1=0.5)
    return TripleGANMethod(
        classifier=Player(network=params.classifier, optimizer=c_optimizer, refresh=RECALIBRATION_BATCHES),
        generator=Player(network=params.generator, optimizer=optimizer, refresh=RECALIBRATION_BATCHES),
        discriminator=Player(network=params.discriminator, optimizer=optimizer),
        regularizer=Entropy(labeled_batch=batch, unlabeled_batch=batch, weight=entropy_weight, joint=False),
        objective=Logistic(),
        fooling=0.5,
        adversarial=0.005,
        synthetic=StepSchedule(at=0.2, after=params.synthetic),
        true_pairs=20,
        pseudo_pairs=80,
        classifier_pairs=batch,
        classifier_labels="argmax",
        share="samples",
    )
