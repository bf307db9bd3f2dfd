"""Seconds and peak memory of every command and estimator method, for increasing counts of 28 x 28 digits."""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measurement import Measurement, format_table, measure_command, run_triplegan
from PIL import Image

from triplegan import TripleGAN
from triplegan.data import DataOptions, load_dataset

STEP_COUNT = 30
TEST_IMAGE_COUNT = 1001


def generate_digits(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Demo digits sampled with replacement, with added noise so that there are no duplicates."""
    train, rng = load_dataset(DataOptions(path="demo"), 0).train, np.random.default_rng(count)
    rows = rng.integers(len(train), size=count)
    return train.pixels[rows] ^ rng.integers(0, 4, (count, 28, 28, 1), np.uint8), train.labels[rows]


def format_cost(measurement: Measurement) -> str:
    return f"{measurement.seconds:.1f} s, {measurement.gigabytes:.1f} GB"


def measure_cost(*arguments: object) -> str:
    return format_cost(run_triplegan(*arguments))


def measure_commands(count: int, directory: Path) -> Iterator[tuple[str, str]]:
    data, run = directory / "digits.npz", directory / "run"
    (x, y), (x_test, y_test) = generate_digits(count), generate_digits(TEST_IMAGE_COUNT)
    np.savez(data, x_train=x, y_train=np.where(np.arange(count) < 100, y, -1), x_test=x_test, y_test=y_test)
    np.savez(images := directory / "images.npz", x=x, y=y)
    yield "`inspect`", measure_cost("inspect", data)
    yield f"`train --steps {STEP_COUNT}`", measure_cost("train", data, "--out", run, "--steps", STEP_COUNT)
    seconds = [json.loads(line)["seconds"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    yield "one step of the whole game", f"{1000 * np.median(np.diff(seconds[-7:])):.0f} ms"
    (run / "summary.json").unlink()
    yield "`resume`, after the last step", measure_cost("resume", run)
    yield "`predict`", measure_cost("predict", run, images, "--out", directory / "predicted.csv")
    yield "`evaluate`", measure_cost("evaluate", run, images)
    yield "`suggest`", measure_cost("suggest", data, "--count", 50, "--out", directory / "suggested.csv")
    yield "`figure neighbors`", measure_cost("figure", run, "neighbors", "--out", directory / "figure.png")
    yield "`sample`", measure_cost("sample", run, "--out", directory / "samples", "--per-class", count // 10)
    os.sync()  # flush pending writes, which would slow down the next read
    yield "`inspect`, PNG files", measure_cost("inspect", directory / "samples")


def measure_methods(count: int, directory: Path) -> Iterator[tuple[str, str]]:
    (x, y), model = generate_digits(count), TripleGAN(steps=STEP_COUNT, verbose=False)
    sparse_labels = np.where(np.arange(count) < 100, y, -1)
    interrupted = TripleGAN(steps=STEP_COUNT, out=directory / "fitted", verbose=False).fit(x, sparse_labels)
    (directory / "fitted" / "summary.json").unlink()
    calls = {
        "fit": lambda: model.fit(x, sparse_labels),
        "resume": lambda: interrupted.resume(x, sparse_labels),
        "predict": lambda: model.predict(x),
        "predict_proba": lambda: model.predict_proba(x),
        "score": lambda: model.score(x, y),
        "evaluate": lambda: model.evaluate(x, y),
        "sample": lambda: model.sample(count),
        "suggest": lambda: model.suggest(x, sparse_labels, count=50),
        "figure": lambda: model.figure("neighbors", x),
        "export": lambda: model.export(directory / "exported"),
        "save": lambda: model.save(directory / "saved.safetensors"),
        "load": lambda: TripleGAN.load(directory / "saved.safetensors"),
    }
    for name, call in calls.items():
        start_time = time.monotonic()
        call()
        yield f"`TripleGAN.{name}`", f"{time.monotonic() - start_time:.2f} s"


def measure_fixed_sizes(directory: Path) -> Iterator[tuple[str, str]]:
    """Commands whose cost is independent of the data size, and the documented fixed-size cases."""
    run, jpeg_directory, (x, _) = directory / "run", directory / "jpeg", generate_digits(50_000)
    jpeg_directory.mkdir()
    for index, image in enumerate(x):
        rgb = np.dstack([image, image.transpose(1, 0, 2), ~image])
        Image.fromarray(rgb).save(jpeg_directory / f"{index}.jpg")
    yield "`--help`", measure_cost("--help")
    yield "`import torch`", format_cost(measure_command(sys.executable, "-c", "import torch"))
    yield "`inspect`, 50,000 JPEG files", measure_cost("inspect", jpeg_directory)
    samples = directory / "samples-10000"
    yield "`sample`, 10,000", measure_cost("sample", run, "--out", samples, "--per-class", 1000)
    yield "`predict`, 10,000 files", measure_cost("predict", run, samples)
    yield "`presets`", measure_cost("presets")
    yield "`figure grid`", measure_cost("figure", run, "grid", "--out", directory / "grid.png")
    yield "`export`", measure_cost("export", run, "--out", directory / "onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[1_000, 50_000, 500_000])
    counts, columns = parser.parse_args().counts, []
    with tempfile.TemporaryDirectory() as temporary_directory:
        for count in counts:
            (directory := Path(temporary_directory) / "work").mkdir()
            columns.append(dict(measure_commands(count, directory)) | dict(measure_methods(count, directory)))
            if count == counts[0]:
                print(
                    format_table(["Command", "Cost"], measure_fixed_sizes(directory)), end="\n\n", flush=True
                )
            shutil.rmtree(directory)
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print(format_table(["", *(f"{count:,} images" for count in counts)], rows))


if __name__ == "__main__":
    main()
