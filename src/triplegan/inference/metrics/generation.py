"""Generator scores. Each records its feature space and its image count."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from triplegan.data import UNLABELED, Dataset, ImageFormat, Split, load_arrays
from triplegan.data.subsets import get_scored_split, select_labeled_first, subsample_labeled, subsample_split
from triplegan.inference.metrics import distributions, extractors, pixel_metrics
from triplegan.inference.metrics.extractors import Extractor
from triplegan.inference.metrics.pixel_metrics import compute_diversity, find_nearest, normalize_pixels
from triplegan.inference.model import Model
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_truncated_list
from triplegan.utils.logging import track_progress, warn

MAX_SEARCH_VALUES = 2**28  # pixel values of the training images in the nearest-neighbor search
MAX_COMPARED_IMAGES = 1000  # per side of a pixel-space comparison
BATCH_SIZE = 16


@dataclass(frozen=True)
class SampleOptions:
    count: int = 1000
    real_count: int | None = None  # defaults to the sample count
    features: Sequence[str] = ()  # "inception", a DINOv2's name or directory, or "none"
    inception_weights: Path | None = None
    judge: Model | None = None
    bad: bool = False
    seed: int = 0


def compute_sample_scores(model: Model, data: Dataset, options: SampleOptions) -> dict[str, Any]:
    samples = _generate_samples(model, options)
    held_out = get_scored_split(data)
    real = data.train if len(data.train) or not held_out else held_out[1]
    if len(real) < 2:
        raise UserError("--samples requires real images for comparison. Pass DATA with at least two.")
    scores = {
        "generator": "bad" if options.bad else "good",
        "count": len(samples),
        "in_class": _score_class_accuracy(model, samples, options.judge),
        "diversity": _score_diversity(model, samples, real),
        "nearest": _score_nearest(samples, real, held_out[1] if held_out and real is data.train else None),
    }
    real_subset = subsample_split(real, options.real_count or len(samples))
    nets = list(_load_extractors(options, model.device))  # fail before the slow extraction
    return scores | {"distances": [_score_distances(net, samples, real_subset, data.format) for net in nets]}


def _generate_samples(model: Model, options: SampleOptions) -> Split:
    """Generate equally many samples per class, identical to the quantized images that `sample` writes."""
    conditional = model.get_generator(options.bad).conditional
    class_count = len(model.metadata.classes) if conditional else 1
    per_class = max(2, -(-options.count // class_count))
    pixels = [
        pixel_metrics.quantize_pixels(images, model.metadata.image.pixel_dtype)
        for label in range(class_count)
        for images in model.iterate_samples(label, per_class, options.seed, options.bad)
    ]
    labels = np.arange(class_count).repeat(per_class) if conditional else np.full(per_class, UNLABELED)
    return Split(np.concatenate(pixels), labels, [""] * len(labels))


def _score_class_accuracy(model: Model, samples: Split, judge: Model | None) -> dict[str, Any] | None:
    """Return the fraction of samples that are classified as their requested class."""
    if samples.labels[0] == UNLABELED or (judge is None and "classifier" not in model.nets):
        return None
    reference, classes = judge or model, model.metadata.classes
    if unknown := [repr(name) for name in classes if name not in reference.metadata.classes]:
        class_list = format_truncated_list(unknown)
        raise UserError(f"--judge has no class {class_list}. Pass a model trained on the same classes.")
    pixels = samples.pixels
    if reference.metadata.image != model.metadata.image:
        arrays = model.metadata.image.to_arrays(normalize_pixels(pixels))
        converted = load_arrays(arrays, format=reference.metadata.image)
        if skipped := converted.skipped:
            raise UserError(f"--judge cannot read a sample: {skipped[0].reason}. Pass another model.")
        pixels = converted.train.pixels
    predicted = reference.predict_probabilities(pixels).argmax(1)
    is_correct = np.array(reference.metadata.classes)[predicted] == np.array(classes)[samples.labels]
    return {
        "judge": "independent" if judge and not _has_same_classifier(model, judge) else "own",
        "count": len(samples),
        "rate": float(is_correct.mean()),
        "per_class": {name: float(is_correct[samples.labels == k].mean()) for k, name in enumerate(classes)},
    }


def _has_same_classifier(model: Model, judge: Model) -> bool:
    if "classifier" not in model.nets:
        return False
    own, other = (list(source.classifier.parameters()) for source in (model, judge))
    return len(own) == len(other) and all(a.cpu().equal(b.cpu()) for a, b in zip(own, other, strict=True))


def _score_diversity(model: Model, samples: Split, real: Split) -> dict[str, Any]:
    reference = subsample_labeled(real, 5 * MAX_COMPARED_IMAGES)
    reference = reference if len(reference) >= 2 else subsample_split(real, MAX_COMPARED_IMAGES)
    ratios = {}
    for label in np.unique(samples.labels).tolist():
        images = normalize_pixels(samples.pixels[samples.labels == label])
        if label == UNLABELED:
            ratios["all"] = compute_diversity(images, None, reference)
        else:
            ratios[model.metadata.classes[label]] = compute_diversity(images, label, reference)
    measured = [ratio for ratio in ratios.values() if ratio is not None]
    mean = float(np.mean(measured)) if measured else None
    return {"features": "pixels", "count": len(samples), "ratio": mean, "per_class": ratios}


def _score_nearest(samples: Split, real: Split, held_out: Split | None) -> dict[str, Any]:
    """Detect memorization: samples much closer to the training images than held-out images are."""
    candidate_indices = select_labeled_first(real, MAX_SEARCH_VALUES)

    def compute_distances(split: Split) -> np.ndarray:
        images = normalize_pixels(subsample_split(split, MAX_COMPARED_IMAGES).pixels)
        return find_nearest(images, real.pixels, candidate_indices)[1]

    distances = compute_distances(samples)
    return {
        "features": "pixels",
        "count": len(distances),
        "real_count": len(candidate_indices),
        "median": float(np.median(distances)),
        "least": float(distances.min()),
        "held_out_median": float(np.median(compute_distances(held_out))) if held_out else None,
    }


def _load_extractors(options: SampleOptions, device: torch.device) -> Iterator[Extractor]:
    """Load the requested extractors or, if none is requested, the available default ones."""
    required = [*options.features, *["inception"] * (options.inception_weights is not None)]
    defaults = [] if options.features else [extractors.DINOV2, "inception"]
    for name in dict.fromkeys(defaults + required):
        try:
            if name == "inception":
                yield extractors.load_inception(options.inception_weights, device)
            elif name != "none":
                yield extractors.load_dinov2(name, device)
        except UserError as error:
            if name in required:
                raise
            warn(f"There are no scores on {name}. {error}")


@torch.no_grad()
def _score_distances(
    extractor: Extractor, samples: Split, real: Split, format: ImageFormat
) -> dict[str, Any]:
    outputs, total = [], len(samples) + len(real)
    with track_progress() as update_progress:
        for offset, split in [(0, samples), (len(samples), real)]:
            for start in range(0, len(split), BATCH_SIZE):
                images = normalize_pixels(split.pixels[start : start + BATCH_SIZE])
                rgb = torch.from_numpy(format.to_rgb(images))
                outputs.append([t.cpu().numpy() for t in extractor.extract(rgb.permute(0, 3, 1, 2))])
                update_progress((offset + start + len(rgb)) / total, f"features of {extractor.name}")
    features, *logits = map(np.concatenate, zip(*outputs, strict=True))
    generated, original = np.split(features, [len(samples)])
    scores: dict[str, Any] = {
        "features": extractor.name,
        "count": len(samples),
        "real_count": len(real),
        "frechet_distance": distributions.compute_frechet_distance(generated, original),
        "kid": distributions.compute_kernel_distance(generated, original),
    }
    if extractor.is_standard_inception:  # scores from other networks are not comparable with FID and IS
        scores["fid"] = scores["frechet_distance"]
        scores["inception_score"] = distributions.compute_inception_score(logits[0][: len(samples)])
    return scores
