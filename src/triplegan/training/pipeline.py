"""A run from start to finish. `train`, `resume` and the estimator all call this module."""

import math
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from triplegan.data import UNLABELED, DataOptions, Dataset, format_data_summary, hash_images
from triplegan.inference.calibration import calibrate_model
from triplegan.inference.inputs import ArrayInputs, load_inputs
from triplegan.inference.model import Model, attach_modules
from triplegan.recipes.backbone_selection import download_backbone, get_backbone_source
from triplegan.recipes.config import Config
from triplegan.recipes.invariances import format_augmentation
from triplegan.recipes.options import TrainOptions
from triplegan.recipes.overrides import read_overrides
from triplegan.recipes.presets import PRESETS
from triplegan.recipes.resolver import resolve_config
from triplegan.training import report
from triplegan.training.baseline import get_baseline_config, train_baseline
from triplegan.training.budget import Budget
from triplegan.training.calibration_holdout import create_holdout
from triplegan.training.distributed import DistributedContext, init_distributed
from triplegan.training.loop import TrainingLoop, import_tensorboard
from triplegan.training.model_builder import build_model, build_trainer
from triplegan.training.report.summary_text import format_resolutions
from triplegan.training.run_directory import RunDirectory
from triplegan.training.teacher_training import train_teacher
from triplegan.training.time_estimates import check_time_budget, estimate_final_seconds
from triplegan.training.validation_split import hash_training_labels, split_validation
from triplegan.utils.devices import fork_rng, get_thread_count, select_device, use_device
from triplegan.utils.errors import OUT_OF_MEMORY_MESSAGE, TrainingError, UserError
from triplegan.utils.formatting import format_duration
from triplegan.utils.logging import log_info, log_to_stderr, warn

MAX_EXTRACTION_FRACTION = 0.65  # of --time

type Inputs = DataOptions | ArrayInputs


class TrainingResult(NamedTuple):
    model: Model
    summary: dict[str, Any] | None = None  # `summary.json`, if this process wrote it


def train(
    inputs: Inputs, options: TrainOptions, output_directory: Path | None, start_time: float | None = None
) -> TrainingResult:
    """Train a new model. `--time` counts from `start_time`, a value of `time.monotonic()`."""
    budget = Budget(*options.get_budget(), start_time or time.monotonic())
    read_overrides(options.config, options.settings)  # fail on these before the data is read
    device, run = select_device(options.device), RunDirectory(output_directory) if output_directory else None
    with _enter_session(device, get_thread_count()) as ranks:
        if run and ranks.is_main_process:
            run.require_unused()
        data, initial_model = _load_training_data(inputs, options, budget, device)
        log_info(format_data_summary(data.summarize()))
        for message in data.warnings:
            warn(message)
        with budget.pause():
            if get_backbone_source(options, data) and not download_backbone(options, data):
                options = replace(options, backbone="none")
        data_options = inputs if isinstance(inputs, DataOptions) else None
        config = resolve_config(options, data, data_options, device, initial_model)
        if ranks.size > 1:  # network sizes depend on a timing, so one rank decides for all
            text = ranks.broadcast_text(config.model_dump_json(serialize_as_any=True))
            config = _attach_modules(Config.model_validate_json(text), options.modules)
        return _run_training(config, data, initial_model, budget, device, ranks, run, is_resumed=False)


def resume(
    path: Path,
    arrays: ArrayInputs | None = None,
    modules: Mapping[str, nn.Module] | None = None,
    start_time: float | None = None,
) -> TrainingResult:
    """Finish the run at `path` from its newest undamaged checkpoint."""
    run = RunDirectory(path)
    config = _attach_modules(run.read_config(), modules or {})
    origin, device = config.origin, select_device(config.origin.device)
    budget = Budget(origin.time, origin.steps, start_time or time.monotonic())
    with _enter_session(device, config.compute.threads) as ranks, ExitStack() as stack:
        if run.summary_file.exists() and run.model_file.exists():
            log_info(f"{path} is finished already. Its report is {run.report_file}")
            return TrainingResult(Model.load(path, device, modules))
        if ranks.is_main_process:
            stack.enter_context(run.acquire_lock())
        if (inputs := arrays or origin.data) is None:
            raise UserError(f"{path} was trained on arrays. In Python, call TripleGAN(out=...).resume(X, y).")
        parent = run.initial_model_file if run.initial_model_file.exists() else origin.start_from
        options = TrainOptions(
            seed=origin.seed,
            preset=origin.preset,
            start_from=Path(parent) if parent else None,
            modules=modules or {},
        )
        for validation_names in (
            None,
            run.read_validation_names(),
        ):  # the recorded split may differ from today's
            data, initial_model = _load_training_data(inputs, options, budget, device, validation_names)
            if data.compute_fingerprint() == origin.fingerprint:
                return _run_training(config, data, initial_model, budget, device, ranks, run, is_resumed=True)
        raise UserError(
            f"The training images or labels in {origin.data.path if origin.data else 'the arrays'} have "
            f"changed since {path} was started. Restore them, or start a new run."
        )


def _load_training_data(
    inputs: Inputs,
    options: TrainOptions,
    budget: Budget,
    device: torch.device,
    validation_names: list[str] | None = None,
) -> tuple[Dataset, Model | None]:
    """The data set with its validation split, and the `--from` model. Downloads do not use up `budget`."""
    if isinstance(inputs, DataOptions):
        with budget.pause():
            inputs.download()
    if options.preset and inputs.size is None and (size := PRESETS[options.preset]().size):
        inputs = inputs.replace(size=str(size))
    initial_model = Model.load(options.start_from, device, options.modules) if options.start_from else None
    data = load_inputs(inputs, options.seed, initial_model)
    data.require_trainable()
    if validation_names is not None:
        data = data.move_to_validation(np.isin(data.train.names, validation_names))
    elif not (options.preset or getattr(inputs, "keep_labels", None)):
        data = split_validation(data, options.seed, initial_model)
    return data, initial_model


def _run_training(
    config: Config,
    data: Dataset,
    initial_model: Model | None,
    budget: Budget,
    device: torch.device,
    ranks: DistributedContext,
    run: RunDirectory | None,
    is_resumed: bool,
) -> TrainingResult:
    origin, trained_hashes = config.origin, hash_training_labels(data, initial_model)
    hashes, data = (trained_hashes, hash_images(data.val.pixels)), data.exclude_from_scores(trained_hashes)
    baseline_config = get_baseline_config(config, data) if run else None
    output, teacher = run if ranks.is_main_process else None, None
    if config.tensorboard:
        import_tensorboard()  # fail before anything is written
    log_info(format_resolutions(config, data))
    with ExitStack() as stack:
        if config.backbone:  # extraction is slow, so the run can be resumed from its start
            if output and not is_resumed:
                stack.enter_context(_create_run(output, config, initial_model))
            seconds = MAX_EXTRACTION_FRACTION * origin.time if origin.time and not is_resumed else math.inf
            deadline = budget.start_time + seconds
            teacher = train_teacher(
                config.backbone, data, initial_model, device, ranks, origin.seed, deadline
            )
            config = config.replace(backbone=teacher.config)
            if output:
                output.write_json(output.config_file.name, config.to_dict())

        trainer = build_trainer(config, data, device, ranks, initial_model, teacher)
        create_model = partial(build_model, trainer, config, data, *hashes)
        if origin.time:
            budget.reserved_seconds = estimate_final_seconds(
                create_model, data, teacher, bool(run), bool(baseline_config)
            )
            if not (is_resumed or teacher):
                check_time_budget(budget, trainer)
            budget.reserved_seconds += (baseline_config and baseline_config.origin.time) or 0
        if output and not (is_resumed or teacher):
            stack.enter_context(_create_run(output, config, initial_model))

        holdout = (
            None if teacher else create_holdout(config, trainer, data.train, initial_model, create_model)
        )
        loop = TrainingLoop(trainer, config, budget, run, before_step=holdout.update if holdout else None)
        if is_resumed:
            loop.restore()
        if output:
            _record_inputs(output, data)
            output.record_environment(device, config.compute.threads, ranks.size)
            evaluate = partial(report.evaluate_during_training, output, data=None if teacher else data)
            loop.evaluate = lambda: evaluate(create_model(), step=trainer.step_count)
        length = format_duration(origin.time) if origin.time else f"{origin.steps:,} steps"
        log_info(f"Training {origin.preset or config.method.name} for {length} on {device.type}.")
        log_info(format_augmentation(config.method.weak, config.method.strong))
        loop.train()

        model = holdout.calibrate(create_model()) if holdout else create_model()
        if teacher:
            model = model.attach_frozen_classifier(teacher.net, len(teacher.fit.validated_indices) > 0)
        model = calibrate_model(model, data.val)
        if output is None:
            return TrainingResult(model)
        model.save(output.model_file)
        baseline = train_baseline(baseline_config, data, device, initial_model) if baseline_config else None
        summary = report.write_report(output, config, model, data, baseline, teacher, budget)
        return TrainingResult(model, summary)


@contextmanager
def _create_run(run: RunDirectory, config: Config, initial_model: Model | None) -> Iterator[None]:
    run.require_unused()
    with run.acquire_lock():
        run.require_unused()  # another process may have started in between
        run.write_json(run.config_file.name, config.to_dict())
        if initial_model:
            initial_model.save(run.initial_model_file)
        yield


def _record_inputs(run: RunDirectory, data: Dataset) -> None:
    if not run.data_file.exists():
        labeled_names = list(compress(data.train.names, data.train.labels != UNLABELED))
        names = {"labeled_images": labeled_names, "validation_images": list(data.val.names)}
        run.write_json(run.data_file.name, data.summarize() | names)


@contextmanager
def _enter_session(device: torch.device, thread_count: int) -> Iterator[DistributedContext]:
    """Scope the threads, random state and process group, and translate out-of-memory errors."""
    try:
        with use_device(device, thread_count), fork_rng(device), torch.enable_grad(), ExitStack() as stack:
            ranks = stack.enter_context(init_distributed())
            if not ranks.is_main_process:
                stack.enter_context(log_to_stderr(False))
                stack.enter_context(warnings.catch_warnings(action="ignore"))
            yield ranks
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or "out of memory" in str(error) or "allocate memory" in str(error):
            raise TrainingError(
                f"{OUT_OF_MEMORY_MESSAGE}, the batch size (--set method.regularizer.unlabeled_batch=32 "
                "--set method.batch=16) or the width (--set method.classifier.network.width=16)."
            ) from error
        raise


def _attach_modules(config: Config, modules: Mapping[str, nn.Module]) -> Config:
    players = config.method.get_players()
    networks = attach_modules({name: player.network for name, player in players.items()}, modules)
    players = {name: player.replace(network=networks[name]) for name, player in players.items()}
    return config.replace(method=config.method.replace(**players))
