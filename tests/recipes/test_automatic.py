"""The automatic recipe, and the loss terms that the default method adds to the published ones."""

import numpy as np
import pytest
import torch
from synthetic import make_shapes
from trainers import build_trainer

from triplegan.data import load_arrays
from triplegan.recipes.options import TrainOptions
from triplegan.recipes.resolver import resolve_config
from triplegan.recipes.sizing import select_model_size
from triplegan.regularizers.fixmatch import FixMatch, PseudoLabels
from triplegan.utils.devices import CPU


def compute_aligned_distribution(pool_prior):
    """The mean pseudo-label before and after distribution alignment, for classes drawn from `pool_prior`."""
    trainer, rng = build_trainer("classifier"), np.random.default_rng(0)
    logits = rng.normal(size=(1024, 3)) + 2 * np.eye(3)[rng.choice(3, 1024, p=pool_prior)]
    p = torch.tensor(logits, dtype=torch.float32).softmax(1)
    aligned, _ = FixMatch().align_distribution(trainer.create_step_context(trainer.data), p)
    return p.mean(0).numpy(), aligned.mean(0).numpy()


def test_distribution_alignment_reduces_slight_imbalance():
    before, after = compute_aligned_distribution([0.45, 0.33, 0.22])
    assert np.ptp(after) < 0.6 * np.ptp(before)


def test_distribution_alignment_preserves_long_tailed_prior():
    before, after = compute_aligned_distribution([0.96, 0.02, 0.02])
    assert after == pytest.approx(before, abs=0.03)


def test_label_count_increases_labeled_batch_size_and_warm_up():
    images, labels = make_shapes(3000, side=8)
    few_labels, many_labels = (
        resolve_config(TrainOptions(steps=1000), load_arrays(images, y), None, CPU, None).method.regularizer
        for y in (np.where(np.arange(3000) < count, labels, -1) for count in (15, 2900))
    )
    assert few_labels.labeled_batch < few_labels.unlabeled_batch
    assert many_labels.labeled_batch > many_labels.unlabeled_batch
    assert few_labels.start < 0.02 < 0.3 < many_labels.start


def test_warm_up_samples_no_unlabeled_image():
    trainer = build_trainer("classifier", **{"method.regularizer.start": 0.5})
    assert list(trainer.step(0.4)) == ["classifier/warm_up"]
    assert trainer.data.samplers["unlabeled"].position == 0
    assert "classifier/unlabeled" in trainer.step(0.5)
    assert trainer.data.samplers["unlabeled"].position > 0


def test_hard_example_sampling_prefers_confident_misclassified_images(monkeypatch):
    trainer = build_trainer("classifier")
    step, fixmatch = trainer.create_step_context(trainer.data), FixMatch(unlabeled_batch=100, candidates=9)
    easy, hard, rejected = [1.0, 0, 0], [0.4, 0.6, 0], [0.5, 0.5, 0]
    pseudo_labels = PseudoLabels(
        probabilities=torch.tensor([easy, easy, rejected]).repeat(300, 1),
        teacher_probabilities=torch.tensor([easy, hard, rejected]).repeat(300, 1),
        confidence_mask=torch.tensor([1.0, 1, 0]).repeat(300),
    )
    monkeypatch.setattr(FixMatch, "compute_pseudo_labels", lambda self, step: pseudo_labels)
    monkeypatch.setattr(FixMatch, "get_images", lambda self, step: torch.arange(900))
    torch.manual_seed(0)
    student_images = fixmatch.get_student_images(step)
    assert len(student_images.unique()) == 100
    assert (student_images % 3 == 1).sum() > 90
    assert not (student_images % 3 == 2).any()


def test_classifier_adversarial_loss_uses_student_images():
    trainer = build_trainer("triple-gan", **{"method.regularizer.candidates": 3})
    step, method = trainer.create_step_context(trainer.data), trainer.method
    step.discriminator.eval()
    method.compute_discriminator_loss(step)
    loss = method.compute_classifier_adversarial_loss(step)["adversarial"]
    student_images = method.regularizer.get_student_images(step)[: method.classifier_pairs]
    p = method.regularizer.get_student_outputs(step).unlabeled.logits[: len(student_images)].softmax(1)
    torch.testing.assert_close(
        loss, -(p * step.discriminator.score_all_classes(student_images)).sum(1).mean()
    )


def test_fully_labeled_data_disables_regularizer():
    method = resolve_config(
        TrainOptions(steps=1000), load_arrays(*make_shapes(90, side=8)), None, CPU, None
    ).method
    assert (method.name, method.regularizer.name) == ("triple-gan", "none")


def test_generator_training_starts_after_warm_up():
    images, labels = make_shapes(3000, side=8)
    data = load_arrays(images, np.where(np.arange(3000) < 2000, labels, -1))
    method = resolve_config(TrainOptions(steps=1000), data, None, CPU, None).method
    assert 0.2 < method.regularizer.start <= method.anchor.start < method.pretrain


@pytest.mark.parametrize(("flops", "seconds"), [(80e9, 90), (400e9, 60)])
def test_short_time_budget_reduces_batch_size_for_large_images(monkeypatch, flops, seconds):
    monkeypatch.setattr("triplegan.recipes.sizing.measure_flops", lambda device: flops)
    datasets = [load_arrays(*make_shapes(9, side)) for side in (28, 64)]
    assert [select_model_size(seconds, None, CPU, data, False).batch_size for data in datasets] == [32, 16]


@pytest.mark.parametrize(("bf16", "channels"), [(False, {16, 24, 48, 96}), (True, {16, 32, 48, 96})])
def test_batch_norm_channel_counts_match_simd_width(monkeypatch, bf16, channels):
    monkeypatch.setattr("triplegan.recipes.resolver.has_native_bf16", lambda device: bf16)
    config = resolve_config(
        TrainOptions(steps=1000, backbone="none"), load_arrays(*make_shapes(90, side=64)), None, CPU, None
    )
    for player in (config.method.classifier, config.method.generator):
        layers = player.network.build(config.shape).modules()
        assert {layer.num_features for layer in layers if isinstance(layer, torch.nn.BatchNorm2d)} == channels


def test_class_weights_increase_for_minority_classes():
    trainer = build_trainer("classifier")
    step = trainer.create_step_context(trainer.data)
    assert FixMatch(rarity=0.5).compute_class_weights(step).tolist() == [1, 1, 1]
    trainer.data.class_prior = torch.tensor([0.9, 0.1, 0])
    assert FixMatch(rarity=0.5).compute_class_weights(step).tolist() == pytest.approx([1, 3, 10])


@pytest.mark.parametrize(("pool_prior", "expected_mask"), [([1 / 3] * 3, 1), ([0.96, 0.02, 0.02], 0)])
def test_threshold_is_not_lowered_for_a_long_tailed_pool(pool_prior, expected_mask):
    # Without smoothing, sharpening and alignment, the pseudo-label is the teacher's prediction.
    fixmatch = FixMatch(threshold=0.95, lenience=0.16, neighbors=0, sharpen=1, balance=0)
    trainer, logits = build_trainer("classifier"), torch.tensor([[0.85, 0.1, 0.05]]).log()
    step = trainer.create_step_context(trainer.data)
    step.ema_nets = {"classifier": lambda images: (logits, logits, None)}
    fixmatch.align_distribution(step, torch.tensor(pool_prior).repeat(1024, 1))
    assert fixmatch.compute_pseudo_labels(step).confidence_mask.item() == expected_mask
