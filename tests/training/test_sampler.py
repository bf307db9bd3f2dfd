"""Batches carry the training-split indices of their images."""

import numpy as np
import pytest
import torch

from triplegan.nets.base import InputSpec
from triplegan.training.cuda_graphs import StaticBatchSource
from triplegan.training.sampler import BatchSource
from triplegan.utils.devices import CPU

INDICES = np.arange(40)
LABELS = np.where(INDICES % 4 == 1, INDICES % 3, -1)


def build_batch_source():
    """Every pixel of an image has the value of the image's index."""
    pixels = np.tile(INDICES.astype(np.uint8)[:, None, None, None], (1, 8, 8, 1))
    return BatchSource(pixels, LABELS, InputSpec(channels=1, height=8, width=8, classes=3), CPU)


def assert_indices_match(batch):
    pixel_values = ((batch.images + 1) * 127.5).mean((1, 2, 3)).round()
    assert pixel_values.tolist() == batch.indices.tolist()
    assert batch.labels.tolist() == LABELS[batch.indices.numpy()].tolist()


@pytest.mark.parametrize(
    ("method_name", "expected_indices"),
    [("labeled_batch", INDICES[LABELS >= 0]), ("unlabeled_batch", INDICES)],
)
def test_batch_carries_the_indices_of_its_images(method_name, expected_indices):
    sample_batch = getattr(build_batch_source(), method_name)
    for _ in range(2):
        epoch = sample_batch(len(expected_indices))
        assert_indices_match(epoch)
        assert sorted(epoch.indices.tolist()) == expected_indices.tolist()


def test_static_batch_source_refills_indices_in_place():
    reference, static = build_batch_source(), StaticBatchSource(build_batch_source())
    buffers = static.labeled_batch(7), static.unlabeled_batch(9)
    for _ in range(3):
        for buffer in buffers:
            assert_indices_match(buffer)
        expected = reference.labeled_batch(7), reference.unlabeled_batch(9)
        torch.testing.assert_close(buffers, expected, rtol=0, atol=0)
        static.refill_buffers()
        assert static.labeled_batch(7) is buffers[0]
        assert static.unlabeled_batch(9) is buffers[1]
