"""The two-player methods, whose classifier is also the discriminator, with their authors' settings."""

from triplegan.game import EmaConfig, Player
from triplegan.methods import DADA, BadGAN, CatGAN, ImprovedGAN
from triplegan.nets.complement import Encoder, PixelCNN
from triplegan.nets.dcgan import DeconvolutionG, LabelAppendingG
from triplegan.nets.mnist import PerceptronC, PerceptronG
from triplegan.nets.thirteen import ThirteenLayers
from triplegan.nets.wrappers import Paired
from triplegan.optimizers import Adam
from triplegan.recipes.presets.base import RECALIBRATION_BATCHES, Preset, build_preset, count_epoch_steps
from triplegan.schedules import Linear


def build_improved_gan(data: str, low_data: bool = False) -> Preset:
    is_mnist = data == "mnist"
    optimizer = Adam(rate=3e-3 if is_mnist else _build_linear_decay(3e-4), beta1=0.5)
    network = PerceptronC() if is_mnist else _build_color_classifier(data)
    ema = EmaConfig(decay=0.9999, warm_up=True)
    method = ImprovedGAN(
        classifier=Player(network=network, optimizer=optimizer, average=ema),
        generator=Player(network=_build_generator(data), optimizer=optimizer, refresh=RECALIBRATION_BATCHES),
        power=2 if is_mnist else 1,
        pool=0 if low_data else None,
    )
    epochs = {"mnist": 300, "svhn": 900}.get(data, 1200)
    steps = epochs * count_epoch_steps(data, method.batch, low_data)
    return build_preset("Improved-GAN", data, steps, method)


def build_bad_gan(data: str) -> Preset:
    generator = _build_generator(data).replace(norm_scale=True)
    if data == "mnist":
        steps = 2000 * count_epoch_steps(data, 100)
        c_optimizer = Adam(rate=_build_linear_decay(3e-3), beta1=0.5)
        optimizer = Adam(rate=_build_linear_decay(1e-3), beta1=0, beta2=0.9999)
        method = BadGAN(
            classifier=Player(network=PerceptronC(), optimizer=c_optimizer),
            generator=Player(network=generator, optimizer=optimizer, refresh=RECALIBRATION_BATCHES),
            entropy=0,
            pull_away=0,
            density=Player(network=PixelCNN(), optimizer=Adam(rate=1e-3)),
            density_ready=9000 / steps,
        )
        return build_preset("Bad GAN", data, steps, method)

    is_svhn = data == "svhn"
    dropout, spatial = (0.15, "always") if is_svhn else (0.2, "input")
    network = _build_color_classifier(data).replace(noise=0.05, input_dropout=dropout, whole_channels=spatial)
    c_rate = _build_linear_decay(1e-3, floor=0.1) if is_svhn else _build_linear_decay(6e-4)
    optimizer = Adam(rate=c_rate if is_svhn else _build_linear_decay(3e-4), beta1=0)
    method = BadGAN(
        classifier=Player(network=network, optimizer=Adam(rate=c_rate, beta1=0.5)),
        generator=Player(network=generator, optimizer=optimizer, refresh=RECALIBRATION_BATCHES),
        batch=64 if is_svhn else 100,
        power=1,
        entropy=0.1 * is_svhn,
        pull_away=0.8 * is_svhn,
        encoder=None if is_svhn else Player(network=Encoder(), optimizer=optimizer),
    )
    epochs = 900 if is_svhn else 1200
    return build_preset("Bad GAN", data, epochs * count_epoch_steps(data, method.batch), method)


def build_catgan(data: str) -> Preset:
    """Its author published no code, so the networks and the step count are Improved-GAN's."""
    improved = build_improved_gan(data)
    optimizer = Adam(rate=2e-4, beta1=0.5, beta2=0.9)
    players = {name: p.replace(optimizer=optimizer) for name, p in improved.method.get_players().items()}
    method = CatGAN.model_validate(players)
    return build_preset("CatGAN with Improved-GAN's networks", data, improved.steps, method)


def build_dada(data: str) -> Preset:
    optimizer = Adam(rate=3e-4, beta1=0.5)
    network = Paired(network=_build_color_classifier("cifar10").replace(noise=0.2, input_dropout=0))
    method = DADA(
        classifier=Player(network=network, optimizer=optimizer, average=EmaConfig(decay=0.999, warm_up=True)),
        generator=Player(network=DeconvolutionG(), optimizer=optimizer, refresh=RECALIBRATION_BATCHES),
    )
    return build_preset("DADA", data, 700 * count_epoch_steps(data, method.batch, low_data=True), method)


def _build_linear_decay(rate: float, floor: float = 0.0) -> Linear:
    """rate · min(1, 3(1 − progress)), but at least `floor` of it."""
    return Linear(points=((2 / 3, rate), (1 - floor / 3, floor * rate)))


def _build_color_classifier(data: str) -> ThirteenLayers:
    width = 64 if data == "svhn" else 96
    return ThirteenLayers(
        widths=(width, *[2 * width] * 4),
        halving="stride",
        slope=0.2,
        input_dropout=0.2,
        start="gaussian",
        gains="fixed",
        norm=None,
        fitted_logits=0.1,
    )


def _build_generator(data: str) -> LabelAppendingG:
    if data == "mnist":
        return PerceptronG(conditional=False, norm_scale=False)
    return DeconvolutionG(conditional=False, fitted_output=0.1)
