"""Triple-GAN-V2 with its authors' settings, and the baselines from their code base."""

from typing import Literal, NamedTuple

from triplegan.game import EmaConfig, Player
from triplegan.methods import ClassifierOnly, ConditionalGAN, TripleGANMethod
from triplegan.nets.augmentation import Augmentation
from triplegan.nets.projection import ProjectionD, ResNetG
from triplegan.nets.shake_shake import ShakeShake
from triplegan.nets.thirteen import ThirteenLayers
from triplegan.optimizers import SGD, Adam
from triplegan.recipes.presets.base import RECALIBRATION_BATCHES, Preset, build_preset, count_epoch_steps
from triplegan.regularizers import VAT, Entropy, MeanTeacher, Pi, PseudoLabel, Regularizer, SupervisedOnly
from triplegan.schedules import Cosine, Ramp, StepSchedule

Regime = Literal["semi-supervised", "low-data", "resnet"]


class Hyperparameters(NamedTuple):
    """The values that differ between the authors' runs."""

    steps: int
    pretrain_steps: int
    ramp_steps: int  # ramp-up of C's learning rate and of the consistency weight
    gan_start_step: int  # start of the 20,000-step ramp-up of the next two weights
    adversarial: float
    synthetic: float
    labeled_batch: int  # size of C's labeled batch
    labeled_pair_count: int  # among D's positives


HYPERPARAMETERS: dict[tuple[str, Regime], Hyperparameters] = {
    ("cifar10", "semi-supervised"): Hyperparameters(220_000, 20_000, 40_000, 50_000, 0.03, 3, 10, 10),
    ("svhn", "semi-supervised"): Hyperparameters(220_000, 20_000, 40_000, 50_000, 0.03, 3, 1, 10),
    ("tiny-imagenet", "semi-supervised"): Hyperparameters(100_000, 10_000, 15_000, 30_000, 0.03, 3, 20, 40),
    ("cifar10", "resnet"): Hyperparameters(100_000, 20_000, 1_000, 50_000, 0.03, 0.3, 256, 26),
    ("cifar10", "low-data"): Hyperparameters(150_000, 20_000, 40_000, 50_000, 0.03, 0.3, 10, 100),
    ("svhn", "low-data"): Hyperparameters(100_000, 20_000, 40_000, 50_000, 0.01, 0.01, 1, 100),
    ("tiny-imagenet", "low-data"): Hyperparameters(100_000, 10_000, 15_000, 50_000, 0.03, 0.03, 20, 100),
}

# Alternatives to Mean Teacher. The first two are the authors' ablations.
OTHER_REGULARIZERS: dict[str, Regularizer] = {
    "entropy": Entropy(labeled_batch=100, unlabeled_batch=100, balance=0, joint=False),
    "none": SupervisedOnly(labeled_batch=100),
    "pi": Pi(labeled_batch=64, unlabeled_batch=64),
    "vat": VAT(labeled_batch=64, unlabeled_batch=64),
    "pseudo-label": PseudoLabel(labeled_batch=64, unlabeled_batch=64),
}

GAN_OPTIMIZER = Adam(rate=1e-4, beta1=0, beta2=0.99)
GENERATOR = Player(network=ResNetG(), optimizer=GAN_OPTIMIZER)
DISCRIMINATOR = Player(network=ProjectionD(), optimizer=GAN_OPTIMIZER)


def build_triple_gan(
    data: str, regime: Regime = "semi-supervised", augment: bool = True, regularizer: str | None = None
) -> Preset:
    params, batch = HYPERPARAMETERS[data, regime], 256 if regime == "resnet" else 100
    baseline = _build_classifier(data, regime, augment, regularizer, params)
    use_bcr = regime == "low-data" or data == "tiny-imagenet"
    start, end = params.gan_start_step / params.steps, (params.gan_start_step + 20_000) / params.steps
    method = TripleGANMethod(
        classifier=baseline.classifier,
        regularizer=baseline.regularizer,
        pool=baseline.pool,
        generator=GENERATOR,
        discriminator=DISCRIMINATOR,
        adversarial=Ramp(value=params.adversarial, start=start, end=end),
        synthetic=Ramp(value=params.synthetic, start=start, end=end),
        d_steps=5,
        pretrain=params.pretrain_steps / params.steps,
        batch=batch,
        true_pairs=params.labeled_pair_count,
        pseudo_pairs=batch - params.labeled_pair_count,
        pseudo_batch=batch,
        pseudo_labeler="teacher" if regime == "resnet" else "student",
        classifier_pairs=batch,
        generated_labels="labeled",
        bcr=10 * use_bcr,
        bcr_view=_build_augmentation(data, 2 if data == "svhn" else 4) if use_bcr else Augmentation(),
    )
    title = "Triple-GAN-V2" + (f" with the regularizer '{regularizer}'" if regularizer else "")
    return build_preset(_format_title(title, regime, augment), data, params.steps, method)


def build_baseline(
    data: str, regime: Regime = "semi-supervised", augment: bool = True, regularizer: str | None = None
) -> Preset:
    """V2's pretraining, continued."""
    params = HYPERPARAMETERS[data, regime]._replace(steps=100_000 if data == "tiny-imagenet" else 150_000)
    if data == "cifar10" and regime != "resnet":
        params = params._replace(labeled_batch=8)
    title = f"V2's classifier with the regularizer '{regularizer}'" if regularizer else "Mean Teacher"
    method = _build_classifier(data, regime, augment, regularizer, params)
    return build_preset(_format_title(title, regime, augment), data, params.steps, method)


def build_conditional_gan(data: str) -> Preset:
    method = ConditionalGAN(generator=GENERATOR, discriminator=DISCRIMINATOR, batch=100, d_steps=5, pool=0)
    return build_preset("V2's generator and projection discriminator alone", data, 200_000, method)


def _build_classifier(
    data: str, regime: Regime, augment: bool, regularizer: str | None, params: Hyperparameters
) -> ClassifierOnly:
    view = _build_augmentation(data, 4 if regime == "resnet" else 2) if augment else Augmentation()
    if regime == "resnet":
        return _build_resnet(view, params)
    ramp_end, labeled = params.ramp_steps / params.steps, params.labeled_batch
    decay = StepSchedule(at=ramp_end, before=0.99, after=0.999)
    optimizer = Adam(rate=Ramp(value=3e-3, end=ramp_end), beta2=decay)
    weight = Ramp(value=50, end=ramp_end)
    mean_teacher = MeanTeacher(labeled_batch=labeled, unlabeled_batch=100 - labeled, weight=weight)
    return ClassifierOnly(
        classifier=Player(
            network=ThirteenLayers(zca=0.101 if data == "cifar10" else None, view=view),
            optimizer=Adam(rate=3e-3, beta1=0.5) if regularizer in ("entropy", "none") else optimizer,
            average=EmaConfig(decay=decay, warm_up=True, statistics="own"),
            refresh=count_epoch_steps(data, 100, low_data=True)
            if regime == "low-data"
            else RECALIBRATION_BATCHES,
        ),
        regularizer=OTHER_REGULARIZERS[regularizer] if regularizer else mean_teacher,
        pool=0 if regime == "low-data" else None,
    )


def _build_resnet(view: Augmentation, params: Hyperparameters) -> ClassifierOnly:
    return ClassifierOnly(
        classifier=Player(
            network=ShakeShake(view=view),
            optimizer=SGD(rate=Cosine(value=0.1, start=1 - 30_000 / params.steps), l2=2e-4),
            average=EmaConfig(decay=0.99, warm_up=True, statistics="own"),
            refresh=RECALIBRATION_BATCHES,
        ),
        regularizer=MeanTeacher(
            labeled_batch=params.labeled_batch,
            unlabeled_batch=256,
            joint=False,
            weight=Ramp(value=100, end=params.ramp_steps / params.steps),
            heads=0.01,
        ),
    )


def _build_augmentation(data: str, shift: int) -> Augmentation:
    return Augmentation(shift=shift, mirror=data != "svhn")


def _format_title(method: str, regime: Regime, augment: bool) -> str:
    return method + ", ResNet-26" * (regime == "resnet") + ", no augmentation" * (not augment)
