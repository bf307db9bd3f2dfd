"""The commands that read data and train."""

import itertools
import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from triplegan.cli.options import Backbone, Device, Json, Seed, Set, Steps, Time, expand_data_options
from triplegan.utils.formatting import escape_control_characters
from triplegan.utils.logging import warn

if TYPE_CHECKING:
    from triplegan.data import DataOptions

START_TIME = time.monotonic()
DEMO_TIME = "150s"
METHOD_HELP = "triple-gan (default), ugan, bad-gan, improved-gan, catgan, dada, cgan, classifier."
REGULARIZER_HELP = "fixmatch (default), mean-teacher, pi, vat, entropy, pseudo-label, none."

app = Typer()


@app.command()
def demo(out: Annotated[Path | None, Option(metavar="RUN", help="Default: a new directory.")] = None) -> None:
    """Learn digits from 100 labels, in under three minutes and offline."""
    from triplegan.data import DataOptions

    paths = (Path("triplegan-demo" + (f"-{number}" if number > 1 else "")) for number in itertools.count(1))
    output_directory = out or next(path for path in paths if not path.exists())
    train(DataOptions(path="demo", keep_labels=100), output_directory, duration=DEMO_TIME, backbone="none")


@app.command()
@expand_data_options
def inspect(data: DataOptions, seed: Seed = 0, as_json: Json = False) -> None:
    """Show how DATA is read, without training."""
    from triplegan.data import format_data_summary, load_dataset

    summary = load_dataset(data, seed).summarize()
    for message in summary["warnings"]:
        warn(message)
    print(json.dumps(summary) if as_json else escape_control_characters(format_data_summary(summary)))


def train(
    data: DataOptions,
    out: Annotated[Path, Option(metavar="RUN", help="A new directory for the model and the report.")],
    duration: Time = None,
    steps: Steps = None,
    seed: Seed = 0,
    device: Device = "auto",
    method: Annotated[str | None, Option(metavar="NAME", help=METHOD_HELP)] = None,
    regularizer: Annotated[str | None, Option(metavar="NAME", help=REGULARIZER_HELP)] = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="A recipe from `triplegan presets`.")] = None,
    backbone: Backbone = "auto",
    flips: Annotated[
        str, Option(metavar="KIND", help="Flip augmentation: auto, none, mirror, all.")
    ] = "auto",
    start_from: Annotated[
        Path | None, Option("--from", metavar="MODEL", help="Warm-start from MODEL.")
    ] = None,
    config: Annotated[Path | None, Option(metavar="FILE.toml", help="Settings to override.")] = None,
    settings: Set = None,
) -> None:
    """Train a classifier and a generator, for 10 minutes by default."""
    from triplegan.recipes.options import TrainOptions
    from triplegan.training import pipeline
    from triplegan.utils.devices import configure_malloc

    options = TrainOptions(
        time=duration,
        steps=steps,
        seed=seed,
        device=device,
        method=method,
        regularizer=regularizer,
        preset=preset,
        backbone=backbone,
        flips=flips,
        start_from=start_from,
        config=config,
        settings=settings or (),
    )
    configure_malloc()
    if pipeline.train(data, options, out, START_TIME).summary:
        _print_output_paths(out)


app.command()(expand_data_options(train))


@app.command()
def resume(run: Annotated[Path, Argument(metavar="RUN")]) -> None:
    """Finish a run that was stopped."""
    from triplegan.training import pipeline
    from triplegan.utils.devices import configure_malloc

    configure_malloc()
    if pipeline.resume(run, start_time=START_TIME).summary:
        _print_output_paths(run)


@app.command()
def reproduce(
    table: Annotated[str, Argument(metavar="TABLE", help="A table of the papers.")],
    out: Annotated[Path, Option(metavar="DIR", help="Directory of the runs. Pass it again to resume.")],
    data: Annotated[
        Path | None, Option(metavar="DIR", help="The benchmarks. Default: download them.")
    ] = None,
    duration: Time = None,
    steps: Steps = None,
    seeds: Annotated[int | None, Option(min=1, metavar="N", help="Runs of each row.")] = None,
    settings: Set = None,
) -> None:
    """Run the rows of a paper's table, and print them beside the published figures."""
    from triplegan.training.reproduce import reproduce_table
    from triplegan.utils.devices import configure_malloc

    configure_malloc()
    print(reproduce_table(table, out, data, duration, steps, seeds, settings or ()))


@app.command()
def presets(name: Annotated[str | None, Argument(metavar="[NAME]")] = None) -> None:
    """List the papers' recipes, or print one."""
    from triplegan.recipes.options import require_choice
    from triplegan.recipes.presets import PRESETS

    require_choice("The preset", name, PRESETS)
    if name:
        print(json.dumps(PRESETS[name]().to_dict(), indent=2))
        return
    width = max(map(len, PRESETS))
    for key, build_preset in PRESETS.items():
        preset = build_preset()
        command = f"triplegan train {preset.data} --keep-labels {preset.labels} --preset {key} --out RUN"
        print(f"{key:{width}}  {preset.description}\n{'':{width}}  {command}")


def _print_output_paths(path: Path) -> None:
    from triplegan.training.run_directory import RunDirectory

    run = RunDirectory(path)
    print(escape_control_characters(f"Model:  {run.model_file}\nReport: {run.report_file}"))
