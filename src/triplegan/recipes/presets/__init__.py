"""The papers' recipes, by name."""

from collections.abc import Callable, Iterator
from functools import partial

from triplegan.recipes.presets import algorithm_1, two_player, ugan, v1, v2
from triplegan.recipes.presets.base import Preset, scale_network_widths

__all__ = ["PRESETS", "Preset", "scale_network_widths"]

Entries = Iterator[tuple[str, Callable[[], Preset]]]
COLOR_DATASETS = ("svhn", "cifar10", "tiny-imagenet")
CLASSIC_DATASETS = ("mnist", "svhn", "cifar10")


def _list_v1() -> Entries:
    yield "v1-mnist", v1.build_mnist
    yield "v1-mnist-algorithm-1", lambda: algorithm_1.build_literal_variant(v1.build_mnist())
    for data in COLOR_DATASETS:
        yield f"v1-{data}", partial(v1.build_color, data)
        yield f"v1-{data}-low-data", partial(v1.build_color, data, low_data=True)
        yield f"cnn-{data}-low-data", partial(v1.build_baseline, data, low_data=True)
    for data in ("svhn", "cifar10"):
        yield f"v1-{data}-classifier-only", partial(v1.build_baseline, data)


def _list_v2() -> Entries:
    for name, build_preset in (("v2", v2.build_triple_gan), ("mean-teacher", v2.build_baseline)):
        for data, regime in v2.HYPERPARAMETERS:
            stem = f"{name}-{data}" + ("" if regime == "semi-supervised" else f"-{regime}")
            yield stem, partial(build_preset, data, regime)
            if regime != "resnet":
                yield f"{stem}-no-augmentation", partial(build_preset, data, regime, augment=False)
    yield "v2-cifar10-algorithm-1", lambda: algorithm_1.build_literal_variant(v2.build_triple_gan("cifar10"))
    yield "v2-cifar10-entropy", partial(v2.build_triple_gan, "cifar10", regularizer="entropy")
    yield "v2-cifar10-no-regularizer", partial(v2.build_triple_gan, "cifar10", regularizer="none")
    yield "entropy-cifar10", partial(v2.build_baseline, "cifar10", regularizer="entropy")
    yield "supervised-cifar10", partial(v2.build_baseline, "cifar10", regularizer="none")
    for regularizer in ("pi", "vat", "pseudo-label"):
        for data in ("svhn", "cifar10"):
            yield f"{regularizer}-{data}", partial(v2.build_baseline, data, regularizer=regularizer)
    yield "cgan-cifar10", partial(v2.build_conditional_gan, "cifar10")


def _list_ugan() -> Entries:
    for data in CLASSIC_DATASETS:
        yield f"ugan-{data}", partial(ugan.build_ugan, data)
        yield f"ugan-{data}-good-only", partial(ugan.build_good_only, data)
        yield f"ugan-{data}-bad-only", partial(ugan.build_bad_only, data)


def _list_two_player() -> Entries:
    for data in ("mnist", *COLOR_DATASETS):
        yield f"improved-gan-{data}", partial(two_player.build_improved_gan, data)
    yield "improved-gan-svhn-low-data", partial(two_player.build_improved_gan, "svhn", low_data=True)
    for data in CLASSIC_DATASETS:
        yield f"bad-gan-{data}", partial(two_player.build_bad_gan, data)
    for data in ("mnist", "cifar10"):
        yield f"catgan-{data}", partial(two_player.build_catgan, data)
    for data in COLOR_DATASETS:
        yield f"dada-{data}", partial(two_player.build_dada, data)


PRESETS = dict(sorted([*_list_v1(), *_list_v2(), *_list_ugan(), *_list_two_player()]))
