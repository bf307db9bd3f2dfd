"""Training a table's entries for several seeds, each in a regular run directory."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

from triplegan.data import DataOptions
from triplegan.game import Method
from triplegan.inference.inputs import load_inputs
from triplegan.inference.metrics import extractors
from triplegan.inference.metrics.generation import SampleOptions, compute_sample_scores
from triplegan.inference.model import Model
from triplegan.recipes.options import TrainOptions, require_choice
from triplegan.recipes.overrides import read_overrides
from triplegan.training import pipeline
from triplegan.training.reproduce.results import SAMPLE_SCORES_FILE_NAME, ReproductionConfig, write_results
from triplegan.training.reproduce.tables import TABLES, Entry
from triplegan.training.run_directory import RunDirectory
from triplegan.utils.devices import CPU, select_device
from triplegan.utils.errors import Interrupted, TrainingError, UserError
from triplegan.utils.files import require_empty_path, write_bytes
from triplegan.utils.logging import log_info, warn

# The file pattern that identifies each benchmark's directory.
MARKER_FILES = {
    "mnist": "train-images*",
    "svhn": "train_32x32.mat",
    "cifar10": "data_batch_1*",
    "tiny-imagenet": "val/val_annotations.txt",
}
PROTOCOL = SampleOptions(count=5000, real_count=50_000, features=["inception"])  # as in the paper
EVALUATION_COUNT = 100  # per run of the published length


def reproduce_table(
    table: str,
    directory: Path,
    data: Path | None = None,
    time: str | None = None,
    steps: int | None = None,
    seeds: int | None = None,
    overrides: Sequence[str] | Mapping[str, Any] = (),
) -> str:
    """Train the runs of `table` that are missing from `directory`, and return the table as text."""
    require_choice("The table", table, TABLES)
    definition = TABLES[table]
    time = definition.time if time is None and steps is None else time
    TrainOptions(time=time, steps=steps)  # validates the budget before any output is written
    config = ReproductionConfig(table, time, steps, read_overrides(None, overrides))
    sources = _find_datasets({entry.data for entry in definition.entries}, data)
    if definition.scores_samples:
        extractors.load_inception(None, CPU)  # fail before training if the weights are unavailable
    _initialize_output_directory(directory, config)

    seeds = seeds or definition.seeds
    # Seeds are the outer loop, so that an interrupted table has every row.
    runs = list(product(range(seeds), [entry for entry in definition.entries if entry.data in sources]))
    for number, (seed, entry) in enumerate(runs, 1):
        run = RunDirectory(entry.get_run_path(directory, seed))
        source = DataOptions(path=sources[entry.data], keep_labels=entry.labels)
        log_info(f"Run {number} of {len(runs)}: {run.path}")
        try:
            if not run.config_file.exists():
                pipeline.train(source, _build_train_options(entry, config, seed), run.path)
            elif not run.summary_file.exists():
                pipeline.resume(run.path)
            if definition.scores_samples and not (run.path / SAMPLE_SCORES_FILE_NAME).exists():
                _score_samples(run, source, seed)
        except TrainingError as error:
            warn(f"{run.path} is left out of the table. {error}")
        except Interrupted as interruption:
            message = "Stopped and saved. Run the same command again to resume."
            raise Interrupted(message, interruption.signal) from None
        text = write_results(directory, config, seeds)
    return text


def _find_datasets(names: set[str], root: Path | None) -> dict[str, str]:
    """Return the DATA argument of each available benchmark."""
    if root is None:
        return {name: name for name in names}
    sources = {}
    for name in sorted(names):
        # Prefer directories named after the benchmark, because Fashion-MNIST has MNIST's file names.
        paths = [root / name, root / name.upper(), root, *sorted(root.glob("*/"))]
        paths = [path for parent in paths for path in (parent, parent / "raw", parent / "unpacked")]
        if match := next((path for path in paths if any(path.glob(MARKER_FILES[name]))), None):
            sources[name] = str(match)
    missing = " or ".join(sorted(names - sources.keys()))
    if not sources:
        raise UserError(
            f"--data {root} holds no {missing}. Unpack the original files there, or omit --data to download."
        )
    if missing:
        warn(f"--data {root} holds no {missing}, so those rows are not run.")
    return sources


def _initialize_output_directory(directory: Path, config: ReproductionConfig) -> None:
    """Bind `directory` to `config`, so that runs with different options are never averaged."""
    file = directory / "terms.json"
    content = json.dumps(asdict(config), indent=2, sort_keys=True, default=str).encode()
    if not file.exists():
        require_empty_path(directory)
    elif file.read_bytes() != content and any(directory.glob("*/*/seed-*/config.json")):
        raise UserError(
            f"{directory} holds runs of another table, budget or --set. "
            f"Pass the options listed in {file}, or choose another --out."
        )
    write_bytes(file, content)


def _build_train_options(entry: Entry, config: ReproductionConfig, seed: int) -> TrainOptions:
    def is_applicable(key: str, entry: Entry) -> bool:
        section, _, rest = key.partition(".")
        fields = Method.get_class(entry.get_method_name()).model_fields
        return section != "method" or rest.partition(".")[0] in fields

    # Skip overrides that apply only to other entries. One that applies to no entry is kept, and rejected.
    entries = TABLES[config.table].entries
    changes = {
        key: value
        for key, value in config.changes.items()
        if is_applicable(key, entry) or not any(is_applicable(key, other) for other in entries)
    }
    evaluations = {} if config.time or config.steps else {"evaluations": EVALUATION_COUNT}
    return TrainOptions(
        time=config.time,
        steps=config.steps,
        seed=seed,
        method=entry.method,
        regularizer=entry.regularizer,
        preset=entry.preset,
        backbone="none",
        settings={"baseline": False, "calibration_holdout": 0, **evaluations, **entry.settings, **changes},
    )


def _score_samples(run: RunDirectory, source: DataOptions, seed: int) -> None:
    model = Model.load(run.path, select_device("auto"))
    (scores,) = compute_sample_scores(model, load_inputs(source, seed, model), PROTOCOL)["distances"]
    run.write_json(SAMPLE_SCORES_FILE_NAME, scores)
