"""The commands that use a trained model."""

import io
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from triplegan.cli.options import Backbone, Bad, Device, Json, ModelPath, Seed, expand_data_options
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import escape_control_characters
from triplegan.utils.logging import warn

if TYPE_CHECKING:
    from triplegan.data import DataOptions, Dataset
    from triplegan.inference.model import Model

FEATURES_HELP = "inception, a DINOv2's name or directory, or none. Default: facebook/dinov2-small, inception."

app = Typer()


@app.command()
def predict(
    model: ModelPath,
    images: Annotated[Path, Argument(metavar="IMAGES", help="An image, a directory, or an .npz holding x.")],
    out: Annotated[str | None, Option(metavar="FILE.csv", help="Default: standard output.")] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Add a column per class.")] = False,
    min_confidence: Annotated[
        float, Option(min=0, max=1, metavar="P", help="Leave labels below P empty.")
    ] = 0,
    device: Device = "auto",
) -> None:
    """Classify images, as CSV."""
    from triplegan.cli.outputs import write_predictions

    if out and (out.endswith(("/", os.sep)) or Path(out).is_dir()):
        raise UserError(f"--out {out} is a directory. Pass a file, such as {Path(out, 'predictions.csv')}.")
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # the same table as with --out
    output = Path(out) if out else sys.stdout
    write_predictions(_load_model(model, device), images, output, probabilities, min_confidence)


@app.command()
def sample(
    model: ModelPath,
    out: Annotated[Path, Option(metavar="DIR", help="A new directory.")],
    classes: Annotated[list[str] | None, Option("--class", metavar="NAME", help="Default: all.")] = None,
    per_class: Annotated[int, Option(min=1, metavar="N")] = 16,
    seed: Seed = 0,
    bad: Bad = False,
    device: Device = "auto",
) -> None:
    """Generate images."""
    from triplegan.cli.outputs import write_sample_directory

    image_count = write_sample_directory(_load_model(model, device), out, classes or [], per_class, seed, bad)
    print(f"Wrote {image_count:,} images to {out}")


@app.command()
def figure(
    model: ModelPath,
    kind: Annotated[str, Argument(metavar="(grid|interpolation|neighbors)")],
    out: Annotated[Path, Option(metavar="FILE.png", help="A new file.")],
    data: Annotated[str | None, Option("--data", metavar="DATA", help="Default: the run's data.")] = None,
    seed: Seed = 0,
    bad: Bad = False,
    device: Device = "auto",
) -> None:
    """Draw samples by class and style, interpolations, or samples beside their nearest training images."""
    from triplegan.cli.outputs import write_figure
    from triplegan.data import DataOptions

    options = DataOptions(path=data) if data else None
    write_figure(_load_model(model, device), model, kind, out, options, seed, bad)
    print(f"Wrote {out}")


@app.command()
@expand_data_options
def evaluate(
    model: ModelPath,
    data: DataOptions,
    samples: Annotated[bool, Option("--samples", help="Score the generator too.")] = False,
    count: Annotated[int | None, Option(min=2, metavar="N", help="Samples to score. Default: 1000.")] = None,
    real_count: Annotated[
        int | None, Option(min=2, metavar="N", help="Real images. Default: --count.")
    ] = None,
    features: Annotated[list[str] | None, Option(metavar="NAME", help=FEATURES_HELP)] = None,
    inception_weights: Annotated[Path | None, Option(metavar="FILE.pth", help="Default: download.")] = None,
    judge: Annotated[Path | None, Option(metavar="MODEL", help="Reference classifier for samples.")] = None,
    bad: Bad = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score a model on DATA's test split, else its validation split, else the labels it has not seen."""
    from triplegan.inference.evaluation import evaluate_model, format_scores
    from triplegan.inference.metrics.generation import SampleOptions

    if not samples and any([count, real_count, features, inception_weights, judge, bad]):
        raise UserError(
            "--count, --real-count, --features, --inception-weights, --judge and --bad apply to the "
            "generator. Add --samples."
        )
    loaded, reference_model = _load_model(model, device), _load_model(judge, device) if judge else None
    options = SampleOptions(
        count or SampleOptions.count,
        real_count,
        features or (),
        inception_weights,
        reference_model,
        bad,
        seed,
    )
    scores = evaluate_model(loaded, _load_data(data, seed, loaded), options if samples else None)
    print(json.dumps(scores) if as_json else escape_control_characters(format_scores(scores)))


@app.command()
@expand_data_options
def suggest(
    data: DataOptions,
    count: Annotated[int, Option(min=1, metavar="N", help="Number of images to suggest.")],
    out: Annotated[Path, Option(metavar="FILE.csv", help="A new table. A contact sheet goes beside it.")],
    model: Annotated[Path | None, Option("--model", metavar="MODEL", help="Use its uncertainty.")] = None,
    backbone: Backbone = "auto",
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Select the images that are most worth labeling (active learning)."""
    from triplegan.labeling.label_table import LabelTable
    from triplegan.labeling.selection import select_images
    from triplegan.utils.devices import select_device

    table = LabelTable(out, data)
    loaded = _load_model(model, device) if model else None
    dataset = _load_data(data, seed, loaded)
    table.write(dataset, select_images(dataset, count, loaded, seed, backbone, select_device(device)))
    print(escape_control_characters(table.format_instructions(count, model)))


@app.command()
def export(model: ModelPath, out: Annotated[Path, Option(metavar="DIR", help="Output directory.")]) -> None:
    """Write the classifier and the generator as ONNX."""
    from triplegan.inference.onnx_export import export_onnx

    for path in export_onnx(_load_model(model, "cpu"), out):
        print(f"Wrote {path}")


def _load_data(options: DataOptions, seed: int, model: Model | None) -> Dataset:
    from triplegan.inference.inputs import load_inputs

    dataset = load_inputs(options, seed, model)
    for message in dataset.warnings:
        warn(message)
    if dataset.skipped:
        warn(f"{len(dataset.skipped):,} files cannot be read; `triplegan inspect` lists them.")
    return dataset


def _load_model(path: Path, device: str) -> Model:
    import torch

    from triplegan.inference.model import Model
    from triplegan.utils.devices import configure_malloc, get_thread_count, select_device

    configure_malloc()
    torch.set_num_threads(get_thread_count())
    return Model.load(path, select_device(device))
