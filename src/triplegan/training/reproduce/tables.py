"""The runs of each table. Published results are transcribed from the Triple-GAN paper."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from triplegan.recipes.presets import PRESETS

Column = tuple[str, int]  # a benchmark, and how many of its labels are kept


@dataclass(frozen=True)
class Entry:
    """One cell of a table: a preset, or else a method with automatically sized networks."""

    title: str
    data: str
    labels: int
    published: str = ""
    preset: str | None = None
    method: str | None = None
    regularizer: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def get_run_path(self, directory: Path, seed: int) -> Path:
        name = re.sub(r"[^a-z0-9]+", "-", self.title.lower()).strip("-")
        return directory / f"{self.data}-{self.labels}" / name / f"seed-{seed}"

    def get_method_name(self) -> str:
        return self.method or PRESETS[str(self.preset)]().method.name


@dataclass(frozen=True)
class Table:
    title: str
    entries: Sequence[Entry]
    seeds: int = 3
    time: str | None = None  # time budget per run, if no paper specifies a step count
    scores_samples: bool = False  # report Inception Score and FID instead of the error rate


def build_row(
    title: str, preset: str, published: Mapping[Column, str], settings: Mapping[str, Any] | None = None
) -> list[Entry]:
    """Return one entry per column of `published`. In `preset`, {} is replaced by the benchmark name."""
    return [
        Entry(title, data, labels, result, preset.format(data), settings=settings or {})
        for (data, labels), result in published.items()
    ]


def zip_results(columns: Sequence[Column], results: str) -> dict[Column, str]:
    return dict(zip(columns, results.replace("±", " ± ").split(", "), strict=True))


SVHN, CIFAR10, TINY = ("svhn", 1000), ("cifar10", 4000), ("tiny-imagenet", 1000)
TWO, THREE = [SVHN, CIFAR10], [SVHN, CIFAR10, TINY]
SIX = [("svhn", 250), ("svhn", 500), SVHN, ("cifar10", 1000), ("cifar10", 2000), CIFAR10]
SEVEN = [*SIX, TINY]
RESNET = [("cifar10", 1000), CIFAR10]
LOW_DATA = [SVHN, CIFAR10, ("tiny-imagenet", 2000)]

UNAUGMENTED = {"method.classifier.network.view.shift": 0, "method.classifier.network.view.mirror": False}
NO_ENTROPY = {"method.regularizer.entropy": 0}

TABLE_1 = [
    *build_row("CatGAN", "catgan-{}", zip_results([CIFAR10], "19.58±0.58")),
    *build_row("Improved-GAN", "improved-gan-{}", zip_results(THREE, "8.11±1.3, 18.63±2.32, 28.47±0.41")),
    *build_row("Triple-GAN-V1", "v1-{}", zip_results(THREE, "5.77±0.17, 16.99±0.36, 24.83±1.23")),
    *build_row("Bad GAN", "bad-gan-{}", zip_results(TWO, "4.25±0.03, 14.41±0.30")),
    *build_row(
        "Pi model",
        "pi-{}",
        zip_results(SIX, "10.36±0.94, 7.01±0.29, 5.73±0.16, 32.18±1.33, 23.92±1.07, 17.08±0.32"),
        UNAUGMENTED,
    ),
    *build_row("Pseudo-label", "pseudo-label-{}", zip_results(TWO, "7.62±0.29, 17.78±0.57"), UNAUGMENTED),
    *build_row("VAT", "vat-{}", zip_results(TWO, "5.77±0.32, 14.18±0.38"), UNAUGMENTED | NO_ENTROPY),
    *build_row("VAT with entropy", "vat-{}", zip_results(TWO, "4.28±0.10, 13.15±0.21"), UNAUGMENTED),
    *build_row(
        "Mean Teacher",
        "mean-teacher-{}-no-augmentation",
        zip_results(SEVEN, "5.82±0.87, 4.48±0.17, 5.39±0.12, 28.34±0.36, 21.24±0.79, 16.37±0.21, 20.67±1.36"),
    ),
    *build_row(
        "Triple-GAN-V2",
        "v2-{}-no-augmentation",
        zip_results(SEVEN, "4.19±0.62, 3.84±0.17, 3.96±0.15, 18.19±0.35, 14.74±0.89, 12.41±0.41, 17.40±1.06"),
    ),
]

TABLE_2 = [
    *build_row(
        "Pi model",
        "pi-{}",
        zip_results(SIX, "9.69±0.92, 6.83±0.66, 4.95±0.26, 27.36±1.20, 18.02±0.60, 13.20±0.27"),
    ),
    *build_row("VAT", "vat-{}", zip_results(TWO, "5.42±0.22, 11.36±0.34"), NO_ENTROPY),
    # The paper prints 10.55 under 1,000 labels, but has VAT on CIFAR-10 with 4,000 everywhere else.
    *build_row("VAT with entropy", "vat-{}", zip_results(TWO, "3.86±0.11, 10.55±0.05")),
    *build_row(
        "Mean Teacher",
        "mean-teacher-{}",
        zip_results(SEVEN, "4.89±0.28, 4.36±0.22, 4.48±0.17, 25.14±1.32, 18.05±0.45, 13.18±0.21, 19.07±0.42"),
    ),
    *build_row(
        "Triple-GAN-V2",
        "v2-{}",
        zip_results(SEVEN, "3.48±0.06, 3.61±0.26, 3.45±0.11, 15.00±0.57, 11.87±0.20, 10.01±0.16, 17.13±1.40"),
    ),
]

TABLE_3 = [
    *build_row("Mean Teacher", "mean-teacher-{}-resnet", zip_results(RESNET, "9.64±0.28, 6.61±0.17")),
    *build_row("Triple-GAN-V2", "v2-{}-resnet", zip_results(RESNET, "8.41±0.19, 6.54±0.08")),
]


def _build_ablation(
    title: str, preset: str, augmented: str, unaugmented: str, weight: float | None = None
) -> list[Entry]:
    settings = {} if weight is None else {"method.synthetic.value": weight}
    return [
        *build_row(title, preset, {CIFAR10: augmented}, settings),
        *build_row(f"{title}, unaugmented", preset, {CIFAR10: unaugmented}, {**settings, **UNAUGMENTED}),
    ]


TABLE_4 = [
    *_build_ablation("V2, alpha_P 10", "v2-{}", "11.97", "13.78", weight=10),
    *_build_ablation("V2, alpha_P 1", "v2-{}", "10.90", "13.10", weight=1),
    *_build_ablation("V2, alpha_P 0", "v2-{}", "13.68", "15.90", weight=0),
    *_build_ablation("V2", "v2-{}", "10.01", "12.41"),
    *_build_ablation("Mean Teacher", "mean-teacher-{}", "13.18", "16.37"),
    *_build_ablation("V2, entropy", "v2-{}-entropy", "12.98", "15.44"),
    *_build_ablation("Entropy alone", "entropy-{}", "18.23", "21.98"),
    *_build_ablation("V2, no R_U", "v2-{}-no-regularizer", "13.91", "17.88"),
    *_build_ablation("Labels alone", "supervised-{}", "21.48", "24.21"),
]

TABLE_5 = [
    *build_row("Improved-GAN", "improved-gan-{}", {CIFAR10: "IS 3.87"}),
    *build_row("Triple-GAN-V1", "v1-{}", {CIFAR10: "IS 5.08 ± 0.09"}),
    *build_row(
        "CGAN-PD", "cgan-{}", {("cifar10", 50_000): "IS 8.62, FID 17.5", CIFAR10: "IS 6.03, FID 42.3"}
    ),
    *build_row("Triple-GAN-V2", "v2-{}", {CIFAR10: "IS 8.51, FID 17.9"}),
]

TABLE_6 = [
    *build_row("Improved-GAN", "improved-gan-{}-low-data", {SVHN: "25.47"}),
    *build_row("DADA", "dada-{}", zip_results(LOW_DATA, "24.17, 33.57±0.46, 29.73±2.02")),
    *build_row("CNN", "cnn-{}-low-data", zip_results(LOW_DATA, "22.72±2.39, 46.10±3.18, 24.92±1.12")),
    *build_row(
        "Triple-GAN-V1", "v1-{}-low-data", zip_results(LOW_DATA, "21.44±1.95, 32.73±0.86, 20.67±1.84")
    ),
    *build_row(
        "Mean Teacher, unaugmented",
        "mean-teacher-{}-low-data-no-augmentation",
        zip_results(LOW_DATA, "11.68±0.36, 21.02±0.49, 17.00±0.53"),
    ),
    *build_row(
        "Triple-GAN-V2, unaugmented",
        "v2-{}-low-data-no-augmentation",
        zip_results(LOW_DATA, "11.08±0.27, 20.07±0.06, 16.27±1.29"),
    ),
    *build_row(
        "Mean Teacher",
        "mean-teacher-{}-low-data",
        zip_results(LOW_DATA, "11.08±0.40, 18.10±0.43, 15.93±1.67"),
    ),
    *build_row(
        "Triple-GAN-V2", "v2-{}-low-data", zip_results(LOW_DATA, "10.17±0.60, 17.34±0.26, 15.40±0.40")
    ),
]

CONVERGENCE = [
    entry
    for entry in TABLE_1
    if entry.title in ("Improved-GAN", "Triple-GAN-V1") and (entry.data, entry.labels) == SVHN
]

V1_ABLATION = [
    *build_row("Classifier alone", "v1-{}-classifier-only", {SVHN: "over 10", CIFAR10: "17.7"}),
    *build_row("V1 without Eq. 13", "v1-{}", {SVHN: "about 7.8"}, {"method.synthetic": 0}),
    *(entry for entry in TABLE_1 if entry.preset in ("v1-svhn", "v1-cifar10")),
]

# The paper shows this sweep only as a plot, so the unlabeled image counts are our choice.
V1_SWEEP = [
    Entry(f"{pool or 'All'} unlabeled", "svhn", labels, preset="v1-svhn", settings={"method.pool": pool})
    for labels in (500, 1000, 2000)
    for pool in (5000, 10_000, 20_000, 40_000, None)
]


def _build_ugan_entries(data: str, counts: Sequence[int]) -> list[Entry]:
    return [
        Entry(title, data, labels, preset=f"ugan-{data}{suffix}")
        for labels in counts
        for title, suffix in [("Triple-GAN", "-good-only"), ("Bad GAN", "-bad-only"), ("UGAN", "")]
    ]


GAMES = [
    ("Triple-GAN", "triple-gan", "entropy"),
    ("UGAN", "ugan", "entropy"),
    ("Bad GAN", "bad-gan", None),
    ("Improved-GAN", "improved-gan", None),
    ("CatGAN", "catgan", None),
    ("Labels alone", "classifier", "none"),
]
MNIST_GAMES = [
    Entry(title, "mnist", labels, method=method, regularizer=regularizer)
    for labels, games in [(100, GAMES), (20, GAMES[:3])]
    for title, method, regularizer in games
]

TABLES = {
    "table-1": Table("Triple-GAN's Table I: without augmentation", TABLE_1),
    "table-2": Table("Triple-GAN's Table II: with augmentation", TABLE_2),
    "table-3": Table("Triple-GAN's Table III: ResNet-26", TABLE_3),
    "table-4": Table("Triple-GAN's Table IV: ablations of V2", TABLE_4),
    "table-5": Table("Triple-GAN's Table V: quality of samples", TABLE_5, seeds=1, scores_samples=True),
    "table-6": Table("Triple-GAN's Table VI: the extreme low data regime", TABLE_6),
    "v1-convergence": Table("Triple-GAN's Appendix C: V1 beside Improved-GAN", CONVERGENCE),
    "v1-ablation": Table("Triple-GAN's Appendix C: ablations of V1", V1_ABLATION),
    "v1-sweep": Table("Triple-GAN's Appendix C: labeled against unlabeled images", V1_SWEEP, seeds=9),
    "ugan-mnist": Table(
        "UGAN beside Triple-GAN and Bad GAN on MNIST", _build_ugan_entries("mnist", (20, 50, 100, 200))
    ),
    "ugan-svhn": Table("UGAN beside Triple-GAN and Bad GAN on SVHN", _build_ugan_entries("svhn", [1000])),
    "ugan-cifar10": Table(
        "UGAN beside Triple-GAN and Bad GAN on CIFAR-10", _build_ugan_entries("cifar10", [4000])
    ),
    "mnist-games": Table(
        "The games at equal time, with automatically sized networks", MNIST_GAMES, time="2m"
    ),
}
