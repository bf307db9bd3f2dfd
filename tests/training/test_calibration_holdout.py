"""From scratch and without a validation split, confidence is calibrated on temporarily held-out labels."""

import numpy as np
import pytest
from run_files import read_model_bytes
from synthetic import make_shapes

from triplegan import TripleGAN
from triplegan.training.sampler import BatchSource

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PARAMETERS = {"method": "classifier", "verbose": False}


def test_memorized_random_labels_give_low_confidence_and_learnable_ones_high():
    images, labels = make_shapes(300)
    is_labeled, confidences = np.arange(300) < 75, {}
    for name, y in {"true": labels, "random": np.random.default_rng(0).permutation(labels)}.items():
        model = TripleGAN(steps=80, **PARAMETERS).fit(images, np.where(is_labeled, y, -1))
        confidences[name] = model.predict_proba(make_shapes(90, seed=1)[0]).max(1).mean()
    assert confidences["random"] < 0.5 < 0.85 < confidences["true"]


def test_a_fifth_of_the_labels_is_withheld_for_the_first_half_only(monkeypatch):
    batches, labeled_batch = [], BatchSource.labeled_batch

    def record_indices(self, count):
        batch = labeled_batch(self, count)
        batches.append(set(batch.indices.tolist()))
        return batch

    monkeypatch.setattr(BatchSource, "labeled_batch", record_indices)
    images, labels = make_shapes(60)
    TripleGAN(steps=6, **PARAMETERS).fit(images, np.where(np.arange(60) < 30, labels, -1))
    assert (len(set.union(*batches[:3])), len(set.union(*batches[3:]))) == (24, 30)


@pytest.mark.parametrize("step", [2, 3, 4])
def test_resume_is_exact_around_the_end_of_the_holdout(tmp_path, monkeypatch, step):
    monkeypatch.setattr("triplegan.training.checkpoints.MAX_CHECKPOINT_COUNT", 6)
    images, labels = make_shapes(60)
    labels[30:] = -1
    model = TripleGAN(steps=6, out=tmp_path, settings={"checkpoint_every": 1}, **PARAMETERS).fit(
        images, labels
    )
    expected = read_model_bytes(tmp_path)
    for path in [tmp_path / "summary.json", *sorted(tmp_path.glob("checkpoints/step-*"))[step:]]:
        path.unlink()
    assert model.resume(images, labels).model_.metadata.temperature
    assert read_model_bytes(tmp_path) == expected
