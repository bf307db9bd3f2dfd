"""The `Preset` class, and the constants and helpers that several papers' recipes share."""

from pydantic import PositiveInt

from triplegan.game import Method
from triplegan.nets.scaled import ScaledNetwork
from triplegan.schedules import Exponential
from triplegan.utils.settings import Settings, setting

DATASET_TITLES = {"mnist": "MNIST", "svhn": "SVHN", "cifar10": "CIFAR-10", "tiny-imagenet": "Tiny ImageNet"}
TRAIN_SIZES = {"mnist": 60_000, "svhn": 73_257, "cifar10": 50_000, "tiny-imagenet": 5_000}
LABEL_COUNTS = {"mnist": 100, "svhn": 1000, "cifar10": 4000, "tiny-imagenet": 1000}
LOW_DATA_LABEL_COUNTS = {"svhn": 1000, "cifar10": 4000, "tiny-imagenet": 2000}

# For batch-norm recalibration: in a shortened run, the running statistics lag behind the weights.
RECALIBRATION_BATCHES = 10


class Preset(Settings):
    """A paper's recipe."""

    description: str = setting("One-line summary.")
    data: str = setting("Name of the benchmark data set.")
    labels: PositiveInt = setting("Label count in the paper.")
    size: PositiveInt | None = setting("Resolution to which the images are resized.", None)
    steps: PositiveInt = setting("Step count in the paper.")
    method: Method = setting("The method, with its networks and optimizers.")


def build_preset(title: str, data: str, steps: int, method: Method, labels: int | None = None) -> Preset:
    low_data = method.pool == 0
    labels = labels or (LOW_DATA_LABEL_COUNTS if low_data else LABEL_COUNTS)[data]
    suffix = " and no other images" * low_data
    return Preset(
        description=f"{title}, on {DATASET_TITLES[data]} with {labels:,} labels{suffix}",
        data=data,
        labels=labels,
        size=32 if data == "tiny-imagenet" else None,
        steps=steps,
        method=method,
    )


def count_epoch_steps(data: str, batch_size: int, low_data: bool = False) -> int:
    return (LOW_DATA_LABEL_COUNTS if low_data else TRAIN_SIZES)[data] // batch_size


def build_lr_decay(rate: float, per_epoch: float = 0.995, start: float = 0.3) -> Exponential:
    """V1's and UGAN's learning rate: constant for 300 of 1,000 epochs, then times `per_epoch` in each."""
    return Exponential(value=rate, start=start, factor=per_epoch**700)


def scale_network_widths[S: Settings](settings: S, scale: float) -> S:
    """A method or preset with the width of each of its published networks multiplied by `scale`."""
    if isinstance(settings, ScaledNetwork):
        return settings.replace(scale=settings.scale * scale)
    children = {name: value for name, value in settings if isinstance(value, Settings)}
    return settings.model_copy(update={name: scale_network_widths(v, scale) for name, v in children.items()})
