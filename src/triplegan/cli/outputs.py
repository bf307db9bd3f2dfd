"""Output files of a model: predictions and samples, streamed in constant memory, and figures."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from triplegan.data import DataOptions, get_cache_directory, stream_batches, write_samples, write_table
from triplegan.inference import figures
from triplegan.inference.inputs import load_inputs
from triplegan.inference.model import Model
from triplegan.training.run_directory import RunDirectory
from triplegan.utils.errors import UserError
from triplegan.utils.files import require_empty_path, write_bytes, write_directory_atomically
from triplegan.utils.logging import log_info, warn

PREDICTION_COLUMNS = ["path", "label", "confidence"]


def write_predictions(
    model: Model, images: Path, output: Path | TextIO, probabilities: bool, min_confidence: float
) -> None:
    _ = model.classifier  # raises UserError before any output if the model has no classifier
    if isinstance(output, Path) and not _is_unmodified_table(output):
        require_empty_path(output)
    classes = model.metadata.classes
    stream = stream_batches(images, model.input_format, 4 * model.batch_size)

    def iterate_rows() -> Iterator[list[str]]:
        count = 0
        for batch in stream:
            for path, reason in batch.skipped:
                warn(f"{path} has no row: {reason}")
            for name, p in zip(batch.names, model.predict_probabilities(batch.pixels), strict=True):
                label_index, count = p.argmax(), count + 1
                confidence = f"{p[label_index]:.4f}"  # min_confidence applies to the rounded value
                label = classes[label_index] if float(confidence) >= min_confidence else ""
                yield [name, label, confidence, *(f"{value:.4f}" for value in p if probabilities)]
        if not count:
            raise UserError(f"No image in {images} could be read.")

    header = [*PREDICTION_COLUMNS, *(f"p({name})" for name in classes if probabilities)]
    write_table(output, header, iterate_rows())
    if isinstance(output, Path):
        with suppress(OSError):  # without the record, the table is never replaced
            write_bytes(_get_record_path(output), _hash_file(output))
    if model.metadata.temperature is None:
        log_info("Confidence is uncalibrated: this model had no held-out labels to fit it on.")


def _is_unmodified_table(path: Path) -> bool:
    """Whether `predict` wrote exactly this file. A table that the user has edited is never replaced."""
    record = _get_record_path(path)
    return path.is_file() and record.is_file() and record.read_bytes() == _hash_file(path)


def _get_record_path(table: Path) -> Path:
    return get_cache_directory() / "predictions" / hashlib.sha256(os.fsencode(table.resolve())).hexdigest()


def _hash_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def write_sample_directory(
    model: Model, output: Path, classes: Sequence[str], per_class: int, seed: int, bad: bool
) -> int:
    """Write samples and return their count. Unconditional samples go into the directory `unlabeled`."""
    names: Sequence[str | None] = [None]
    if classes or model.get_generator(bad).conditional:
        names = list(dict.fromkeys(classes)) or model.metadata.classes
    labels = [0 if name is None else model.get_class_index(name, bad) for name in names]
    with write_directory_atomically(output) as staging_directory:
        for name, label in zip(names, labels, strict=True):
            written_count = 0
            for images in model.iterate_samples(label, per_class, seed, bad):
                write_samples(staging_directory, name, images, model.metadata.image, written_count)
                written_count += len(images)
    return per_class * len(names)


def write_figure(
    model: Model, model_path: Path, kind: str, output: Path, data: DataOptions | None, seed: int, bad: bool
) -> None:
    """Write a PNG figure. For "neighbors", the run directory supplies the data and the augmentations."""
    if output.suffix.lower() != ".png":
        raise UserError(f"--out {output}: a figure is a PNG file. End its name with .png.")
    require_empty_path(output)
    model.get_generator(bad)  # raises UserError before loading data if the model has no generator
    train, augmentations = None, []
    if kind == "neighbors":
        run = RunDirectory(model_path if model_path.is_dir() else model_path.parent)
        if model_path in (run.path, run.model_file) and run.metrics_file.is_file():
            config = run.read_config()
            data = data or config.origin.data
            augmentations = figures.get_training_augmentations(config.method)
        if data is None:
            raise UserError(f"{model_path} does not record its training data. Pass --data DATA.")
        try:
            train = load_inputs(data, model=model).train
        except UserError as error:
            raise UserError(f"{error} If the training images have moved, pass --data DATA.") from None
    write_bytes(output, figures.encode_png(figures.draw_figure(model, kind, seed, bad, train, augmentations)))
