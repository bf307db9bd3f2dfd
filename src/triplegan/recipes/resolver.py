"""Resolve a run's complete `Config` from its options and data."""

from collections.abc import Collection, Mapping
from typing import cast

import torch
from torch import nn

from triplegan.data import DataOptions, Dataset, Split
from triplegan.game import Method
from triplegan.inference.model import Model
from triplegan.methods import TripleGANMethod
from triplegan.nets.backbones import Pretrained
from triplegan.nets.base import InputSpec, NetworkConfig, NetworkModule
from triplegan.nets.wrappers import Custom
from triplegan.recipes.automatic import METHODS, Recipe, build_regularizer
from triplegan.recipes.backbone_selection import plan_backbone
from triplegan.recipes.config import ComputeConfig, Config, RunOptions
from triplegan.recipes.invariances import detect_invariances
from triplegan.recipes.options import TrainOptions
from triplegan.recipes.overrides import apply_overrides, is_in_sections, read_overrides
from triplegan.recipes.presets import PRESETS
from triplegan.recipes.sizing import ModelSize, get_working_shape, select_model_size
from triplegan.regularizers import Distillation, Regularizer
from triplegan.utils.devices import has_native_bf16
from triplegan.utils.errors import UserError
from triplegan.utils.logging import warn

CALIBRATION_HOLDOUT = 0.2


def resolve_config(
    options: TrainOptions,
    data: Dataset,
    data_options: DataOptions | None,
    device: torch.device,
    initial_model: Model | None,
) -> Config:
    """A preset or the automatic recipe; then `--from`, custom modules, `--config` and `--set`."""
    choice = PRESETS[options.preset]().method if options.preset else options.method
    is_automatic = not (isinstance(choice, Method) or options.modules)  # else keep resolution and precision
    bf16 = is_automatic and has_native_bf16(device)
    overrides, (seconds, steps) = read_overrides(options.config, options.settings), options.get_budget()
    plan = plan_backbone(options, data, device, initial_model)
    size = select_model_size(seconds and seconds - (plan.seconds if plan else 0), steps, device, data, bf16)
    shape = get_working_shape(data.format, len(data.classes), size.resolution if is_automatic else 256)
    if initial_model:
        shape = initial_model.metadata.shape.replace(classes=shape.classes)

    if isinstance(choice, Method):
        method = _set_networks(choice, initial_model, options.modules)
    else:
        inherited = initial_model.metadata.networks.get("classifier") if initial_model else None
        fine_tuned = cast(Pretrained | None, inherited and inherited.get_backbone())
        size = size._replace(batch_size=8) if fine_tuned and device.type == "cpu" else size
        recipe = _build_recipe(options, data.train, shape, size, fine_tuned, has_teacher=plan is not None)
        method = METHODS[choice or "triple-gan"](recipe)
        method = _set_networks(method, initial_model, options.modules)
        if isinstance(method, TripleGANMethod) and not method.generator.network.has_encoder:
            method = method.replace(anchor=None)  # the VAE loss requires an encoder

    origin = _build_run_options(options, data, data_options, tuple(overrides))
    compute = ComputeConfig(threads=torch.get_num_threads(), precision="bf16" if bf16 else "fp32")
    config = Config(origin=origin, shape=shape, method=method, compute=compute, baseline=not options.preset)
    holdout = CALIBRATION_HOLDOUT if is_automatic and not plan and not len(data.val) else 0
    config = apply_overrides(
        config.replace(backbone=plan and plan.config, calibration_holdout=holdout), overrides
    )
    if isinstance(getattr(config.method, "regularizer", None), Distillation) and not config.backbone:
        raise UserError("The regularizer 'distillation' needs a teacher. Pass --backbone NAME.")
    config.method.check_settings()
    if initial_model:
        _check_inheritance(config, initial_model, options.modules)
    if config.compute.graphs and device.type != "cuda":
        raise UserError("The setting compute.graphs needs a CUDA device. Remove it, or use --device cuda.")
    return config


def _build_recipe(
    options: TrainOptions,
    train: Split,
    shape: InputSpec,
    size: ModelSize,
    backbone: Pretrained | None,
    has_teacher: bool,
) -> Recipe:
    invariances, label_count = detect_invariances(train, options.flips), int((train.labels >= 0).sum())
    regularizer = options.regularizer or (
        "none" if label_count == len(train) else "distillation" if has_teacher else "fixmatch"
    )
    if not isinstance(regularizer, Regularizer):
        regularizer = build_regularizer(regularizer, size, label_count, invariances)
    return Recipe(shape, size, invariances, regularizer, backbone)


def _set_networks(method: Method, initial_model: Model | None, modules: Mapping[str, nn.Module]) -> Method:
    """`method` with the networks of `initial_model` that have the same interface, then with `modules`."""
    players = method.get_players()
    for name, network in initial_model.metadata.networks.items() if initial_model else ():
        if name in players and _get_interface(players[name].network) == _get_interface(network):
            method = method.replace(**{name: players[name].replace(network=network)})
    for name, module in modules.items():
        if name not in players:
            raise UserError(f"The method '{method.name}' has no {name}. Remove the parameter {name}.")
        network = Custom(role=name.removeprefix("bad_")).with_module(module)
        method = method.replace(**{name: players[name].replace(network=network)})
    return method


def _get_interface(network: NetworkConfig) -> tuple[bool, bool]:
    return getattr(network, "conditional", True), network.name == "paired"


def _build_run_options(
    options: TrainOptions, data: Dataset, data_options: DataOptions | None, overridden_keys: tuple[str, ...]
) -> RunOptions:
    seconds, steps = options.get_budget()
    return RunOptions(
        data=data_options and data_options.resolve_paths(),
        fingerprint=data.compute_fingerprint(),
        seed=options.seed,
        device=options.device,
        time=seconds,
        steps=steps,
        preset=options.preset,
        start_from=str(options.start_from.resolve()) if options.start_from else None,
        changed=overridden_keys,
    )


def get_inherited_nets(method: Method, initial_model: Model) -> dict[str, NetworkModule]:
    """The networks of `initial_model` whose weights initialize the players of `method`."""
    configs = {name: player.network.strip_source().to_dict() for name, player in method.get_players().items()}
    stored, nets = initial_model.metadata.networks, initial_model.nets
    return {name: nets[name] for name in nets if stored[name].strip_source().to_dict() == configs.get(name)}


def _check_inheritance(config: Config, initial_model: Model, custom_players: Collection[str]) -> None:
    """Reject settings under which the weights of `initial_model` would be discarded or would not fit."""
    metadata, players = initial_model.metadata, config.method.get_players()
    if (config.shape.height, config.shape.width) != (metadata.shape.height, metadata.shape.width):
        raise UserError(
            f"The networks of --from are built for {metadata.shape.height} x {metadata.shape.width} pixels. "
            "Remove the settings shape.height and shape.width, or train without --from."
        )
    if any(is_in_sections(key, ["backbone.network.extractor"]) for key in config.origin.changed):
        raise UserError("--from keeps its backbone. Remove the settings under backbone.network.extractor.")
    inherited = get_inherited_nets(config.method, initial_model)
    for name in [name for name in players if name in initial_model.nets and name not in inherited]:
        if keys := [key for key in config.origin.changed if is_in_sections(key, [f"method.{name}.network"])]:
            raise UserError(
                f"The setting {keys[0]} changes the {name} network, so the weights of --from would be "
                "discarded. Remove the setting, or train without --from."
            )
        if name == "classifier" and name not in custom_players:
            raise UserError(
                f"The classifier of --from was trained by '{metadata.method}', and its outputs do not fit "
                f"'{config.method.name}'. Use --method {metadata.method}, or train without --from."
            )
        warn(f"The {name} of --from does not fit this run, so a new one is trained.")
    if not inherited:
        raise UserError(f"--from holds no network that '{config.method.name}' can use. Train without --from.")
