"""No score includes an image whose label the model was trained on."""

import json

import numpy as np
import pytest
from run_files import read_json, read_model_bytes, read_summary
from synthetic import make_shapes

from triplegan import TripleGAN
from triplegan.training import pipeline

SHORT_RUN_PARAMETERS = {"steps": 2, "method": "classifier", "verbose": False}


def test_validation_split_keeps_all_copies_of_an_image_together(tmp_path):
    images, labels = make_shapes(90)
    copies = np.concatenate([images] * 3), np.concatenate([labels, labels, np.full(90, -1)])
    TripleGAN(out=tmp_path, **SHORT_RUN_PARAMETERS).fit(*copies)
    data = read_json(tmp_path, "data.json")
    validation, training = (
        {int(name) % 90 for name in data[key]} for key in ("validation_images", "labeled_images")
    )
    assert (len(validation), len(training), validation & training) == (12, 78, set())
    assert (data["validation"], data["unlabeled"]) == (24, 78)


@pytest.mark.filterwarnings("ignore:.*also occur in training")
@pytest.mark.parametrize(("split", "name"), [("test", "test"), ("val", "validation")])
def test_training_labels_of_a_model_and_its_ancestors_are_not_scored(tmp_path, split, name):
    images, labels = make_shapes(60)
    parent_run = None
    for generation in range(3):
        rows = slice(9 * generation, 9 * generation + 9)
        data = tmp_path / f"{generation}.npz"
        np.savez(
            data, x_train=images[rows], y_train=labels[rows], **{f"x_{split}": images, f"y_{split}": labels}
        )
        run = tmp_path / f"run{generation}"
        model, parent_run = TripleGAN(out=run, start_from=parent_run, **SHORT_RUN_PARAMETERS).fit(data), run
    expected_error = np.mean(model.predict(images[27:]) != labels[27:])
    for scores in (read_summary(run), model.evaluate(data)):
        assert (scores["count"], scores["excluded"]) == (33, {name: 27})
        assert scores["error"] == pytest.approx(expected_error)
    assert f"27 {name} images are not scored" in (run / "report.html").read_text()
    with pytest.warns(UserWarning, match="27 images are not scored"):
        assert model.score(images, labels) == pytest.approx(1 - expected_error)


def test_validation_split_of_training_copies_neither_calibrates_nor_scores(tmp_path):
    images, labels = make_shapes(9)
    np.savez(tmp_path / "data.npz", x_train=images, y_train=labels, x_val=images, y_val=labels)
    with pytest.warns(UserWarning, match="also occur in training"):
        TripleGAN(out=tmp_path / "run", **SHORT_RUN_PARAMETERS).fit(tmp_path / "data.npz")
    summary = read_summary(tmp_path / "run")
    assert (summary["error"], summary["temperature"], summary["excluded"]) == (None, None, {"validation": 9})


def test_score_on_only_training_labels_warns_of_training_accuracy():
    images, labels = make_shapes(9)
    model = TripleGAN(**SHORT_RUN_PARAMETERS).fit(images, labels)
    with pytest.warns(UserWarning, match="training accuracy"):
        assert model.score(images, labels) == np.mean(model.predict(images) == labels)


def test_run_whose_recorded_split_separates_identical_images_resumes(cli, tmp_path, monkeypatch):
    images, labels = make_shapes(150)
    rows = np.arange(180) % 150  # images 0 to 29 occur twice
    np.savez(tmp_path / "data.npz", x=images[rows], y=labels[rows])

    def split_by_index(data, seed, initial_model):
        """Like release 0.1.0, ignore duplicates: images 18 to 29 are in both splits."""
        return data.move_to_validation(np.isin(np.arange(180), range(18, 42)))

    run, options = tmp_path / "run", ["--method", "classifier", "--steps", 4, "--set", "checkpoint_every=2"]
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "split_validation", split_by_index)
        cli("train", tmp_path / "data.npz", "--out", run, *options)
    # Release 0.1.0 recorded the whole split, including the images that are now excluded from scores.
    record = read_json(run, "data.json") | {"validation_images": [str(index) for index in range(18, 42)]}
    (run / "data.json").write_text(json.dumps(record))
    expected_bytes = read_model_bytes(run)
    for name in ("summary.json", "model.safetensors", "checkpoints/step-0000004.safetensors"):
        (run / name).unlink()

    assert "Resuming at step 2" in cli("resume", run).stderr
    assert read_model_bytes(run) == expected_bytes
    summary = read_summary(run)
    assert (summary["count"], summary["excluded"]) == (12, {"validation": 12})
