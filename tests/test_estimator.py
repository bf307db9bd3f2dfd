"""The scikit-learn estimator `TripleGAN`."""

import pickle
import random
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks
from synthetic import make_shapes
from torch import nn

from triplegan import TripleGAN, UserError
from triplegan.game import Method, Phase, Player, Term
from triplegan.recipes.presets import PRESETS
from triplegan.regularizers import Regularizer

IMAGES, LABELS = make_shapes(60)


def build_estimator(**parameters):
    return TripleGAN(**{"steps": 3, "verbose": False} | parameters)


@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_valid_tag_types",
        "check_no_attributes_set_in_init",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_mixin_order",
        "check_estimators_unfitted",
    ],
)
def test_scikit_learn_checks_without_data(check):
    getattr(estimator_checks, check)("TripleGAN", build_estimator())


@pytest.mark.parametrize(
    "check",
    [
        "check_estimators_fit_returns_self",
        "check_estimators_overwrite_params",
        "check_dont_overwrite_parameters",
        "check_dict_unchanged",
        "check_fit_score_takes_y",
        "check_fit_idempotent",
        "check_fit_check_is_fitted",
        "check_estimators_pickle",
        "check_pipeline_consistency",
        "check_readonly_memmap_input",
        "check_methods_sample_order_invariance",
    ],
)
def test_scikit_learn_checks_on_images(check, monkeypatch):
    # The checks generate tabular X and y. These two hooks substitute images and their labels.
    def replace_with_images(estimator, X, X_test=None, **options):
        images = make_shapes(len(X), side=8)[0].astype(np.float64) / 255
        return images if X_test is None else (images, make_shapes(len(X_test), side=8)[0] / 255)

    monkeypatch.setattr(estimator_checks, "_enforce_estimator_tags_X", replace_with_images)
    monkeypatch.setattr(estimator_checks, "_enforce_estimator_tags_y", lambda _, y: np.arange(len(y)) % 3)
    getattr(estimator_checks, check)("TripleGAN", build_estimator(steps=2, method="classifier"))


def test_cross_validation_in_a_pipeline_scores_only_labeled_images():
    pipeline = make_pipeline(
        FunctionTransformer(lambda x: x / 255), build_estimator(steps=40, method="classifier")
    )
    assert cross_val_score(pipeline, IMAGES, np.where(np.arange(60) < 30, LABELS, -1), cv=2).min() > 0.8


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x[..., 0],
        lambda x: x.astype(np.float32) / 127.5 - 1,
        lambda x: torch.from_numpy(x).permute(0, 3, 1, 2) / 255,
        lambda x: x.astype(np.uint16) * 257,
    ],
)
def test_samples_match_the_input_shape_and_dtype(convert):
    inputs = np.asarray(convert(IMAGES))
    samples = build_estimator().fit(convert(IMAGES), LABELS).sample(60, random_state=0)
    assert (samples.shape, samples.dtype) == (inputs.shape, inputs.dtype)
    assert samples.max() > inputs.max() / 4


@pytest.mark.parametrize("class_values", [[30, 4, 200], ["pear", "fig", "007"]])
def test_label_values_survive_save_and_load(class_values, tmp_path):
    labels = [class_values[label] if index < 30 else None for index, label in enumerate(LABELS)]
    build_estimator(steps=30, method="classifier").fit(IMAGES, labels).save(tmp_path / "model.safetensors")
    model = TripleGAN.load(tmp_path / "model.safetensors")
    assert model.classes_.tolist() == sorted(class_values)
    assert model.predict(IMAGES[:3]).tolist() == class_values
    assert model.classes_[model.predict_proba(IMAGES[:3]).argmax(1)].tolist() == class_values


def test_arrays_pil_images_and_paths_give_the_same_predictions(trained_run, data_directory):
    model, paths = TripleGAN.load(trained_run), sorted(data_directory.glob("test/*/*.png"))
    pil_images = [Image.open(path).copy() for path in paths]
    expected = model.predict_proba(np.stack(pil_images))
    for images in (paths, pil_images, data_directory / "test"):
        np.testing.assert_allclose(model.predict_proba(images), expected, atol=1e-6)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(paths), expected)


def test_global_random_state_and_thread_count_are_preserved(tmp_path):
    def get_random_state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = get_random_state()
    build_estimator(out=tmp_path / "run", settings={"compute.threads": 2}).fit(IMAGES, LABELS)
    TripleGAN.load(tmp_path / "run").sample(2)
    assert (get_random_state(), torch.get_num_threads()) == (before, 1)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_a_bar_in_a_terminal_and_log_lines_elsewhere(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    build_estimator(verbose=True).fit(IMAGES, LABELS)
    stderr = capsys.readouterr().err
    progress_lines = [line for line in stderr.split("\n") if "step 1," in line or "step 3," in line]
    assert (len(progress_lines), "\r" in stderr) == ((1, True) if is_terminal else (2, False))
    assert "100%" in progress_lines[-1]


def test_invalid_calls_raise_descriptive_errors(trained_run):
    with pytest.raises(NotFittedError):
        clone(TripleGAN.load(trained_run)).predict(IMAGES)
    with pytest.raises(UserError, match="no class 'square'"):
        TripleGAN.load(trained_run).sample(1, label="square")
    with pytest.raises(UserError, match="only one class"):
        build_estimator().fit(IMAGES, np.zeros(60))


class LinearGenerator(nn.Module):
    latent = 5

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 144)

    def forward(self, z, y):
        return self.layer(torch.cat([z, F.one_hot(y, 3)], 1)).tanh().view(-1, 1, 12, 12)


class LinearDiscriminator(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(147, 1)

    def forward(self, x, y):
        return self.layer(torch.cat([x.view(-1, 144), F.one_hot(y, 3)], 1))


def test_custom_modules_train_and_load(tmp_path):
    torch.manual_seed(0)
    modules = {"classifier": nn.Sequential(nn.Flatten(), nn.Linear(144, 3)), "generator": LinearGenerator()}
    initial_weight = modules["generator"].layer.weight.clone()
    model = build_estimator(steps=80, discriminator=LinearDiscriminator(), **modules).fit(IMAGES, LABELS)
    assert model.score(IMAGES, LABELS) > 0.7
    assert modules["generator"].layer.weight.equal(initial_weight)
    model.save(tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="your own module"):
        TripleGAN.load(tmp_path)
    assert np.array_equal(
        TripleGAN.load(tmp_path, **modules).sample(3, random_state=1), model.sample(3, random_state=1)
    )


def test_custom_regularizer_and_method_take_effect(tmp_path):
    class LogitPenalty(Regularizer):
        name: str = "logit-penalty"

        def penalties(self, step, student):
            return {"unlabeled": student.unlabeled.logits.square().mean()}

    class ShiftedLabelMethod(Method):
        name: str = "shifted-label"
        classifier: Player

        def phases(self):
            return [Phase("classifier", [Term(self.compute_shifted_loss, shifted=1.0)])]

        def compute_shifted_loss(self, step):
            x, y = step.data.labeled(16)
            return {"shifted": F.cross_entropy(step.classifier(x).logits, (y + 1) % 3)}

    assert (
        build_estimator(steps=30, regularizer=LogitPenalty(weight=100))
        .fit(IMAGES, LABELS)
        .predict_proba(IMAGES)
        .max()
        < 0.5
    )
    player = {"network": "compact-classifier", "optimizer": {"name": "adam", "rate": 0.01}, "refresh": 1}
    model = build_estimator(steps=30, method=ShiftedLabelMethod(classifier=player)).fit(IMAGES, LABELS)
    assert model.score(IMAGES, (LABELS + 1) % 3) > 0.9


@pytest.mark.parametrize(
    ("labels", "marker"),
    [
        *((np.array(["bird", "fish"] * 30), marker) for marker in (-1, None, np.nan)),
        *((np.array(["a", "b"] * 30), marker) for marker in (-1, None)),
        (np.array([b"cat", b"dog"] * 30), None),
        (torch.tensor([0, 1] * 30, dtype=torch.uint8), -1),
        (np.array([0, 1] * 30, np.uint16), np.int64(-1).astype(np.uint16)),
    ],
)
def test_unlabeled_marker_cast_into_the_label_dtype_is_refused(labels, marker):
    labels[6:] = marker
    with pytest.raises(UserError, match="is what -1, None or NaN becomes"):
        build_estimator().fit(IMAGES, labels)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array(["N", "Y", "Y"]), ["N", "Y"]),
        (np.array([0, 255, 255], np.uint8), [0, 255]),
        (np.array(["cat", "dog", ""]), ["cat", "dog"]),
        (np.ma.masked_equal([4, 5, 9], 9), [4, 5]),
        (["None", "crack", None], ["None", "crack"]),
    ],
)
def test_classes_that_resemble_an_unlabeled_marker_are_kept(labels, expected):
    assert build_estimator(method="classifier").fit(IMAGES[:3], labels).classes_.tolist() == expected


def test_boolean_classes_match_zero_and_one():
    model, (images, labels) = build_estimator(steps=30).fit(IMAGES, LABELS == 0), make_shapes(30, seed=1)
    assert model.score(images, (labels == 0).astype(int)) == model.score(images, labels == 0) > 0.9


@pytest.mark.parametrize("preset", ["v1-mnist", "ugan-mnist"])
def test_fitted_preset_pickles(preset):
    images, labels = make_shapes(12, side=28)
    settings = {
        f"method.{player}.network.scale": 0.05 for player in ("classifier", "generator", "discriminator")
    }
    model = build_estimator(steps=1, preset=preset, settings=settings).fit(images, labels)
    restored = pickle.loads(pickle.dumps(model))
    assert np.array_equal(restored.predict_proba(images), model.predict_proba(images))
    assert np.array_equal(restored.sample(3, random_state=0), model.sample(3, random_state=0))


def test_warnings_are_issued_when_not_verbose(capsys):
    with pytest.warns(UserWarning, match="have different labels"):
        build_estimator().fit(IMAGES[[0, 0, 1]], [0, 1, 1])
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("parameter", [{"regularizer": "vat"}, {"flips": "all"}, {"backbone": "name"}])
def test_method_object_refuses_parameters_that_it_would_ignore(parameter):
    with pytest.raises(UserError, match="A Method object sets its own"):
        build_estimator(method=PRESETS["v1-mnist"]().method, **parameter).fit(IMAGES, LABELS)
