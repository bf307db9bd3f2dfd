"""Every setting of a run, with all automatic choices made. `config.json` stores it."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from triplegan import methods  # noqa: F401 (a stored config may name any of them)
from triplegan.data import DataOptions
from triplegan.features.teacher import BackboneConfig
from triplegan.game import Method
from triplegan.nets.base import InputSpec
from triplegan.utils.settings import Settings, setting
from triplegan.utils.tensor_files import FORMAT_VERSION


class RunOptions(Settings):
    """The command-line options that a run was started with. `--set` cannot change them."""

    data: DataOptions | None = setting("DATA and the data options; null for arrays passed in Python.")
    fingerprint: str = setting("Hash of the training and validation data.")
    seed: NonNegativeInt = setting("Random seed.")
    device: str = setting("Device name.")
    time: PositiveFloat | None = setting("Wall-time budget of the whole command, in seconds.")
    steps: PositiveInt | None = setting("Step budget, if there is no wall-time budget.")
    preset: str | None = setting("Preset name.", None)
    start_from: str | None = setting("Path of the initial model (warm start).", None)
    changed: tuple[str, ...] = setting("Keys overridden by --set and --config.", ())


class ComputeConfig(Settings):
    threads: PositiveInt = setting("CPU thread count.", 1)
    precision: Literal["fp32", "bf16"] = setting("Precision; bf16 is mixed precision (autocast).", "fp32")
    compile: bool = setting("Apply torch.compile to each network.", False)
    graphs: bool = setting("Replay each phase as a CUDA graph.", False)


class Config(Settings):
    format_version: int = setting("File format version.", FORMAT_VERSION)
    origin: RunOptions = setting("Command-line options.")
    shape: InputSpec = setting("Input shape at the working resolution.")
    method: Method = setting("The game and its players.")
    compute: ComputeConfig = setting("Threads, precision and compilation.")
    backbone: BackboneConfig | None = setting("Frozen pretrained backbone; null trains from scratch.", None)
    calibration_holdout: float = setting(
        "Fraction of the labels held out for the first half of a run, for calibration.", 0.0, ge=0, le=0.5
    )
    log_every: PositiveInt | None = setting("Logging interval in steps; null gives 200 records.", None)
    checkpoint_every: PositiveInt | None = setting("Checkpoint interval in steps; null is 30 seconds.", None)
    evaluations: int = setting("Evaluations during training, each with a sample grid.", 8, ge=0, le=1000)
    baseline: bool = setting("Train a short supervised baseline for the report.", True)
    tensorboard: bool = setting("Also log to TensorBoard.", False)
