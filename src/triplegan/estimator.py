"""The scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import Any, Self

import numpy as np
from PIL import Image
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import nn

from triplegan.data import UNLABELED, DataOptions, Dataset, get_class_name, hash_images, stream_batches
from triplegan.game import Method
from triplegan.inference import figures
from triplegan.inference.evaluation import evaluate_model
from triplegan.inference.inputs import ArrayInputs, load_inputs
from triplegan.inference.metrics.generation import SampleOptions
from triplegan.inference.model import SAVED_PLAYERS, Model
from triplegan.inference.onnx_export import export_onnx
from triplegan.labeling.selection import select_images
from triplegan.recipes.options import TrainOptions
from triplegan.regularizers import Regularizer
from triplegan.training import pipeline
from triplegan.utils.devices import select_device
from triplegan.utils.errors import UserError
from triplegan.utils.logging import log_to_stderr, warn


class TripleGAN(ClassifierMixin, BaseEstimator):
    """A semi-supervised image classifier and a class-conditional generator, trained together.

    Parameters
    ----------
    time, steps : str or float, and int, optional
        Budget in wall time (seconds, or text such as "1h30m") or in steps. Default: "10m", or the preset's.
    random_state : int, RandomState or None, default=0
        Random seed.
    device : str, default="auto"
        PyTorch device, such as "cpu" or "cuda".
    method, regularizer : str or object, optional
        Names as for `triplegan train`, or a `Method` and a `Regularizer`. The default method is "triple-gan".
    preset : str, optional
        A paper's recipe, as listed by `triplegan presets`, instead of the automatic recipe.
    backbone : str, default="auto"
        "auto" uses frozen pretrained features where they help, and "none" trains from scratch.
        Any other value is the Hugging Face name or the directory of a pretrained model.
    flips : {"auto", "none", "mirror", "all"}, default="auto"
        Flips used in augmentation. "auto" selects them from the data.
    size : int or (int, int), optional
        Size that images are resized to, as `--size`.
    start_from : str or Path, optional
        Model file or run directory with the initial weights (warm start).
    config, settings : str or Path, and mapping, optional
        Overrides of settings: a TOML file, then values by the dotted keys of `--set`.
    out : str or Path, optional
        Run directory for the checkpoints, model and report. Without it, no run directory is written.
    classifier, generator, discriminator, bad_generator : nn.Module, optional
        Custom networks that replace the recipe's.
    verbose : bool, default=True
        Whether to write status messages and progress to stderr. Warnings are issued regardless.

    Attributes
    ----------
    classes_ : ndarray
        Class labels, in the column order of `predict_proba`.
    model_ : Model
        The trained networks and their metadata.
    """

    def __init__(
        self,
        *,
        time: str | float | None = None,
        steps: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        device: str = "auto",
        method: str | Method | None = None,
        regularizer: str | Regularizer | None = None,
        preset: str | None = None,
        backbone: str | Path | None = "auto",
        flips: str = "auto",
        size: int | tuple[int, int] | None = None,
        start_from: str | Path | None = None,
        config: str | Path | None = None,
        settings: Mapping[str, Any] | None = None,
        out: str | Path | None = None,
        classifier: nn.Module | None = None,
        generator: nn.Module | None = None,
        discriminator: nn.Module | None = None,
        bad_generator: nn.Module | None = None,
        verbose: bool = True,
    ) -> None:
        self.time, self.steps, self.random_state, self.device = time, steps, random_state, device
        self.method, self.regularizer, self.preset, self.backbone = method, regularizer, preset, backbone
        self.flips, self.size, self.start_from, self.config = flips, size, start_from, config
        self.settings, self.out, self.verbose = settings, out, verbose
        self.classifier, self.generator = classifier, generator
        self.discriminator, self.bad_generator = discriminator, bad_generator

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train a new model.

        Parameters
        ----------
        X : array, tensor, sequence of images or paths, str or Path
            Images, or the path of a data set (DATA).
        y : array-like, optional
            One label per image, where -1 or None means unlabeled. Omit it if `X` is a data set's path.
        """
        start_time = monotonic()
        options = TrainOptions(
            time=self.time,
            steps=None if self.steps is None else int(self.steps),
            seed=self._get_seed(),
            device=str(self.device),
            method=self.method,
            regularizer=self.regularizer,
            preset=self.preset,
            backbone=str(self.backbone or "auto"),
            flips=self.flips,
            start_from=_to_path(self.start_from),
            config=_to_path(self.config),
            settings=self.settings or {},
            modules=self._get_modules(),
        )
        with log_to_stderr(self.verbose):
            result = pipeline.train(self._create_inputs(X, y), options, _to_path(self.out), start_time)
        return self._set_fitted_model(result.model)

    def resume(self, X: Any, y: Any = None) -> Self:
        """Finish the interrupted run in `out`. `X` and `y` must be those that were passed to `fit`."""
        if self.out is None:
            raise UserError("resume requires the run directory: TripleGAN(out=...).resume(X, y).")
        inputs = self._create_inputs(X, y)
        arrays = inputs if isinstance(inputs, ArrayInputs) else None
        with log_to_stderr(self.verbose):
            return self._set_fitted_model(pipeline.resume(Path(self.out), arrays, self._get_modules()).model)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Class probabilities: one row per image of `X`, and columns in the order of `classes_`."""
        model, rows = self._get_model(), [np.empty((0, len(self.classes_)), np.float32)]
        for batch in stream_batches(X, model.input_format, 4 * model.batch_size):
            if batch.skipped:  # omitting its row would shift all later rows
                raise UserError(f"{batch.skipped[0].path} cannot be classified: {batch.skipped[0].reason}")
            rows.append(model.predict_probabilities(batch.pixels))
        return np.concatenate(rows)[:, self._class_order]

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each image of `X`."""
        indices = self.predict_proba(X).argmax(1)
        return self.classes_[indices]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy on the images `X` that have a label in `y`, weighted by `sample_weight`.

        Images whose labels the model was trained on are excluded, unless all were. A warning reports either.
        """
        model = self._get_model()
        split = _load_data(ArrayInputs(X, y), model, allow_skipped=sample_weight is None).train
        is_scored = split.labels != UNLABELED
        if not is_scored.any():
            raise UserError("y contains no label, so there is nothing to score.")
        is_seen = is_scored & np.isin(hash_images(split.pixels), model.trained_on)
        if is_seen.sum() == is_scored.sum():
            warn("The model was trained on all of these images, so this is its training accuracy.")
        elif is_seen.any():
            warn(f"{is_seen.sum():,} images are not scored, because the model was trained on them.")
            is_scored &= ~is_seen
        is_correct = model.predict_probabilities(split.take(is_scored)).argmax(1) == split.labels[is_scored]
        weights = None if sample_weight is None else np.asarray(sample_weight)[is_scored]
        return float(np.average(is_correct, weights=weights))

    def sample(
        self, n: int = 1, label: Any = None, *, random_state: int | None = None, bad: bool = False
    ) -> np.ndarray:
        """Generate images in the format of those passed to `fit`.

        Parameters
        ----------
        n : int, default=1
            Number of images.
        label : optional
            Class of the images. By default they cycle through `classes_`.
        random_state : int, optional
            Random seed. By default every call returns different images.
        bad : bool, default=False
            Whether to use UGAN's bad generator.
        """
        model = self._get_model()
        if n < 1:
            raise UserError(f"n must be at least 1, not {n}.")
        seed = int(np.random.default_rng().integers(2**31)) if random_state is None else random_state
        indices = self._class_order if label is None else model.get_class_index(get_class_name(label), bad)
        labels, images = np.resize(indices, n), np.empty((n, *model.metadata.image.shape), np.float32)
        for index in np.unique(labels).tolist():
            rows = labels == index
            images[rows] = np.concatenate(list(model.iterate_samples(index, int(rows.sum()), seed, bad)))
        return model.metadata.image.to_arrays(images)

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        samples: bool = False,
        count: int = SampleOptions.count,
        real_count: int | None = None,
        features: str | Sequence[str] = (),
        inception_weights: str | Path | None = None,
        judge: TripleGAN | None = None,
        bad: bool = False,
    ) -> dict[str, Any]:
        """The metrics of `triplegan evaluate --json`, for `X` and `y` as in `fit`, without training images.

        Parameters
        ----------
        samples, bad : bool, default=False
            Whether to compute sample metrics too, and whether to use UGAN's bad generator for them.
        count, real_count : int, optional
            Numbers of generated and real images to compare. `real_count` defaults to `count`.
        features, inception_weights : str or sequence of str, and str or Path, optional
            Feature extractors ("inception", a DINOv2 name or directory, "none"), and Inception's weight file.
        judge : TripleGAN, optional
            Fitted reference classifier that predicts the classes of the samples.
        """
        model, reference_model = self._get_model(), judge._get_model() if judge else None
        if min(count, real_count or 2) < 2:
            raise UserError("A distribution requires at least two images. Increase count or real_count.")
        names, weights = [features] if isinstance(features, str) else features, _to_path(inception_weights)
        options = SampleOptions(count, real_count, names, weights, reference_model, bad, self._get_seed())
        with log_to_stderr(self.verbose):
            data = _load_data(self._create_inputs(X, y), model)
            return evaluate_model(model, data, options if samples else None)

    def suggest(self, X: Any, y: Any = None, *, count: int) -> np.ndarray:
        """Select `count` unlabeled images to label (active learning), from `X` and `y` as in `fit`.

        Returns indices into `X`, or names if it is a path. After `fit`, uncertain images are preferred.
        """
        model, inputs = getattr(self, "model_", None), self._create_inputs(X, y)
        data = _load_data(inputs, model, allow_skipped=isinstance(inputs, DataOptions))
        with log_to_stderr(self.verbose):
            backbone, device = str(self.backbone or "auto"), select_device(str(self.device))
            indices = select_images(data, count, model, self._get_seed(), backbone, device)
        return indices if isinstance(inputs, ArrayInputs) else np.array(data.train.take(indices).names)

    def figure(
        self, kind: str = "grid", X: Any = None, *, random_state: int = 0, bad: bool = False
    ) -> Image.Image:
        """Draw samples, with `random_state` and `bad` as in `sample`.

        `kind` is "grid", "interpolation", or "neighbors", which requires the training images `X`.
        """
        model = self._get_model()
        train = None if X is None else _load_data(self._create_inputs(X, None), model).train
        return figures.draw_figure(model, kind, random_state, bad, train)

    def export(self, folder: str | Path) -> list[Path]:
        """Write `classifier.onnx` and `generator.onnx` to `folder`. Their metadata gives the class order."""
        return export_onnx(self._get_model(), Path(folder))

    def save(self, path: str | Path) -> None:
        """Write the model to the safetensors file `path`."""
        self._get_model().save(Path(path))

    @classmethod
    def load(cls, path: str | Path, device: str = "auto", **modules: nn.Module) -> Self:
        """Load the model file or run directory `path` on `device`, with its custom `modules` by player."""
        estimator = cls(device=device, **modules)  # type: ignore[arg-type]
        return estimator._set_fitted_model(Model.load(Path(path), select_device(device), modules))

    def _get_model(self) -> Model:
        check_is_fitted(self)
        return self.model_

    def _set_fitted_model(self, model: Model) -> Self:
        values = model.metadata.class_values
        is_mixed = len({isinstance(value, str) for value in values}) > 1
        # scikit-learn expects sorted classes, while a model stores them in order of first occurrence.
        self._class_order = np.arange(len(values)) if is_mixed else np.argsort(values, kind="stable")
        self.model_, self.classes_ = model, np.array(values, object if is_mixed else None)[self._class_order]
        return self

    def _get_seed(self) -> int:
        seed = self.random_state
        return int(seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31))

    def _create_inputs(self, X: Any, y: Any) -> pipeline.Inputs:
        size = self.size if isinstance(self.size, int | str | None) else "{}x{}".format(*self.size)
        if isinstance(X, str | Path) and y is None:
            return DataOptions(path=str(X), size=size and str(size))
        return ArrayInputs(X, y, size)

    def _get_modules(self) -> dict[str, nn.Module]:
        players = (*SAVED_PLAYERS, "discriminator")
        return {name: module for name in players if (module := getattr(self, name)) is not None}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.non_deterministic = self.steps is None  # a time budget makes the step count vary
        return tags


def _load_data(inputs: pipeline.Inputs, model: Model | None, allow_skipped: bool = True) -> Dataset:
    data = load_inputs(inputs, model=model)
    if data.skipped and not allow_skipped:  # omitting an image would shift all later indices and weights
        raise UserError(f"{data.skipped[0].path} cannot be read: {data.skipped[0].reason}. Remove it from X.")
    return data


def _to_path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path)
