"""`--backbone`: whether to use pretrained features, at which resolution, and for how many images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from triplegan.data import UNLABELED, Dataset, Split
from triplegan.features.backbone_loading import (
    DEFAULT_BACKBONE,
    DEFAULT_RESOLUTION,
    load_backbone,
    set_resolution,
)
from triplegan.features.extraction import extract_split_features, measure_image_seconds
from triplegan.features.patches import extract_oriented_features
from triplegan.features.teacher import BackboneConfig, order_by_priority
from triplegan.game import Method
from triplegan.inference.model import Model
from triplegan.nets import hub
from triplegan.nets.frozen import FrozenClassifier
from triplegan.recipes.automatic import REGULARIZED_METHODS
from triplegan.recipes.invariances import detect_uniform_border
from triplegan.recipes.options import TrainOptions
from triplegan.recipes.overrides import is_in_sections, read_overrides
from triplegan.utils.devices import CPU, fork_rng
from triplegan.utils.errors import UserError
from triplegan.utils.logging import log_info, warn

RESOLUTIONS = (DEFAULT_RESOLUTION, 168, 140, 112)  # accuracy on objects falls steeply below 140
MIN_IMAGE_SIDE = 20  # smaller images hold too little of what a backbone has learned
MAX_IMAGE_COUNT = 8_000  # bounds the cost of the neighbor graphs, whatever the size of the pool
SUFFICIENT_IMAGE_COUNT = 1_500  # beyond this, a higher resolution helps more than a larger pool
EXTRACTION_TIME_FRACTION = 0.55
OVERHEAD_SECONDS = 20  # start-up, fitting the head, and the report
REPORT_IMAGE_COUNT = 128  # generated images that the report classifies
# `--steps` reads no clock. It plans with these typical timings of two CPU cores.
NOMINAL_STEP_SECONDS, NOMINAL_IMAGE_SECONDS, MIN_NOMINAL_SECONDS = 0.15, 0.045, 60
COMPARISON_IMAGE_COUNT = 200
BATCH_SIZE_KEYS = ("method.regularizer.labeled_batch", "method.regularizer.unlabeled_batch")


class BackbonePlan(NamedTuple):
    config: BackboneConfig
    seconds: float  # estimated extraction time


def get_backbone_source(options: TrainOptions, data: Dataset) -> str | None:
    """The pretrained model that a new run may use. Under `auto`, a chosen training method rules it out."""
    if options.backbone != "auto":
        return None if options.backbone == "none" else options.backbone
    keys = read_overrides(options.config, options.settings).keys() - BATCH_SIZE_KEYS
    is_customized = (
        options.preset
        or options.modules
        or options.start_from
        or options.method not in (None, *REGULARIZED_METHODS)
        or options.regularizer not in (None, "none")
        or any(is_in_sections(key, ["method.classifier", "method.regularizer"]) for key in keys)
    )
    return None if is_customized or max(data.original_size) < MIN_IMAGE_SIDE else DEFAULT_BACKBONE


def download_backbone(options: TrainOptions, data: Dataset) -> str | None:
    """`get_backbone_source`, once its weights are on disk. Under `auto`, a failed download gives None."""
    if source := get_backbone_source(options, data):
        try:
            hub.get_directory(source, "--backbone")
        except UserError as error:
            if options.backbone != "auto":
                raise
            warn(f"No pretrained features are used, because {str(error).removeprefix('--backbone ')}")
            return None
    return source


def plan_backbone(
    options: TrainOptions, data: Dataset, device: torch.device, initial_model: Model | None
) -> BackbonePlan | None:
    """None means training from scratch. A `--from` model keeps its backbone and its resolution."""
    replaces_classifier = (
        options.preset or isinstance(options.method, Method) or "classifier" in options.modules
    )
    if replaces_classifier or options.backbone == "none" or options.method == "cgan":
        return None
    if initial_model and initial_model.frozen_classifier:
        candidates = [initial_model.frozen_classifier]
    elif source := get_backbone_source(options, data):
        net = load_backbone(source, data, device)
        candidates = [set_resolution(net, resolution, data) for resolution in RESOLUTIONS]
    else:
        return None

    seconds, steps = options.get_budget()
    total_seconds = seconds or max(MIN_NOMINAL_SECONDS, (steps or 0) * NOMINAL_STEP_SECONDS)
    allowed_seconds = EXTRACTION_TIME_FRACTION * (total_seconds - OVERHEAD_SECONDS)
    label_count = int(np.count_nonzero(data.train.labels != UNLABELED))
    pool_limit = (
        0
        if options.regularizer == "none"
        else read_overrides(options.config, options.settings).get("method.pool")
    )
    max_count = min(
        len(data.train),
        MAX_IMAGE_COUNT,
        label_count + pool_limit if isinstance(pool_limit, int) else math.inf,
    )
    scored_count = len(data.val) + len(data.test) + REPORT_IMAGE_COUNT if seconds else 0
    min_count = get_min_image_count(data)
    for index, net in enumerate(candidates):
        image_seconds = NOMINAL_IMAGE_SECONDS * math.prod(net.config.input_size) / RESOLUTIONS[0] ** 2
        image_seconds = measure_image_seconds(net, data.format.channels) if seconds else image_seconds
        count = int(min(max_count, allowed_seconds / image_seconds - scored_count))
        if count >= (min(max_count, SUFFICIENT_IMAGE_COUNT) if index < 2 else min_count):
            break

    if options.backbone == "auto" and not initial_model:
        if count < min_count:
            log_info("Backbone: none, because the budget is too short to extract pretrained features.")
            return None
        if not _is_backbone_better(net, data):
            return None
    count = max(count, min_count)
    plan = BackbonePlan(
        BackboneConfig(network=net.config, image_count=count), (count + scored_count) * image_seconds
    )
    if seconds and plan.seconds + OVERHEAD_SECONDS > seconds:
        raise UserError(
            f"--time is too short for this backbone on this machine. Give at least --time "
            f"{5 * math.ceil((plan.seconds + OVERHEAD_SECONDS) / 4)}s, or use --backbone none."
        )
    return plan


def get_min_image_count(data: Dataset) -> int:
    """The fewest training images to extract features of: ten labels per class, where there are so many."""
    return int(data.train.count_labels(len(data.classes)).clip(max=10).sum())


def is_unlike_pretraining_data(data: Dataset) -> bool:
    """Thumbnails on a uniform background, such as digits, and multispectral images."""
    return data.format.channels not in (1, 3) or (
        max(data.original_size) <= 48 and detect_uniform_border(data.train)
    )


def _is_backbone_better(net: FrozenClassifier, data: Dataset) -> bool:
    """A sign test of pretrained against training-free patch features, by leave-one-out on the labels.

    The patch features stand in for training from scratch, which outperforms them. With few labels the
    test is inconclusive, and the kind of image decides.
    """
    class_count = min(len(data.classes), COMPARISON_IMAGE_COUNT // 4)
    order = order_by_priority(data.train)
    labels = data.train.labels[order]
    sample = data.train.take(order[(labels != UNLABELED) & (labels < class_count)][:COMPARISON_IMAGE_COUNT])
    views = extract_split_features(net, sample).split(list(net.config.view_widths), 1)
    with fork_rng(CPU):
        patch_views = extract_oriented_features(sample)
    pretrained, scratch = (_classify_leave_one_out(view_set, sample) for view_set in (views, patch_views))
    wins, losses = int((pretrained & ~scratch).sum()), int((scratch & ~pretrained).sum())
    z_score = (wins - losses) / math.sqrt(max(1, wins + losses))
    if z_score > (3 if is_unlike_pretraining_data(data) else -1.5):
        return True
    log_info(
        f"Backbone: none. Of {len(sample)} labels, left out in turn, pretrained features predict "
        f"{int(pretrained.sum())} and untrained ones {int(scratch.sum())}."
    )
    return False


def _classify_leave_one_out(views: Sequence[Tensor], sample: Split) -> Tensor:
    """Whether kernel ridge regression predicts each held-out label, on the best view or on all of them."""
    labels = torch.from_numpy(sample.labels)
    targets, identity = F.one_hot(labels).double(), torch.eye(len(labels))
    standardized = [F.normalize((view - view.mean(0)) / (view.std(0) + 1e-6)).double() for view in views]
    kernels = [features @ features.T for features in standardized]
    results = []
    for kernel in [*kernels, torch.stack(kernels).mean(0)]:
        inverse = torch.linalg.inv(kernel + 1 + 0.3 * identity)  # the constant is the intercept
        results.append((targets - inverse @ targets / inverse.diagonal()[:, None]).argmax(1) == labels)
    return max(results, key=lambda is_correct: int(is_correct.sum()))
