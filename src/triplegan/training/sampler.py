"""Batches as a function of (seed, rank, position), so that resuming needs only two counters."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from triplegan.game import BatchProvider, TrainingBatch
from triplegan.nets.base import InputSpec
from triplegan.nets.preprocessing import as_tensor, to_images
from triplegan.utils.devices import CPU


class InfiniteSampler:
    """Reshuffled epochs over `indices`."""

    def __init__(self, indices: np.ndarray, seed: tuple[int, ...], device: torch.device) -> None:
        self.indices, self.seed, self.device = indices, seed, device
        self.position = 0
        # Short lists are shuffled many epochs at a time, which makes host-to-device copies rare.
        self.epochs_per_block = math.ceil(2**14 / len(indices))
        self.block_index, self.block = -1, torch.empty(0)

    def take(self, count: int) -> Tensor:
        block_index, start = divmod(self.position, self.epochs_per_block * len(self.indices))
        if block_index != self.block_index:
            rng = np.random.default_rng([*self.seed, block_index])
            block = torch.from_numpy(rng.permuted(np.tile(self.indices, (self.epochs_per_block, 1)), axis=1))
            self.block_index = block_index
            self.block = block.ravel().to(self.device, non_blocking=self.device.type == "cuda")
        indices = self.block[start : start + count]
        self.position += len(indices)
        return indices if len(indices) == count else torch.cat([indices, self.take(count - len(indices))])


class BatchSource(BatchProvider):
    """The training images. As in the papers, unlabeled batches include the labeled images."""

    def __init__(
        self,
        pixels: np.ndarray,
        labels: np.ndarray,
        shape: InputSpec,
        device: torch.device,
        seed: int = 0,
        rank: int = 0,
        max_unlabeled_count: int | None = None,
        pseudo_labels: Tensor | None = None,
    ) -> None:
        self.classes, self.size = shape.classes, (shape.height, shape.width)
        self.device, self.seed = device, seed
        storage_device = device if _fits_on_device(pixels, device) else CPU
        self.pixels, self.labels = (
            as_tensor(pixels).to(storage_device),
            torch.tensor(labels, device=storage_device),
        )

        labeled, unlabeled = np.flatnonzero(labels >= 0), np.flatnonzero(labels < 0)
        if pseudo_labels is not None:  # images without features have none, and are left out
            self.pseudo_labels, unlabeled = (
                pseudo_labels.to(device),
                unlabeled[pseudo_labels.any(1).numpy()[unlabeled]],
            )
        unlabeled = np.random.default_rng(seed).permutation(unlabeled)[:max_unlabeled_count]
        self.pool = np.sort(np.concatenate([labeled, unlabeled]))
        self.samplers = {
            "labeled": InfiniteSampler(labeled, (seed, rank, 0), storage_device),
            "unlabeled": InfiniteSampler(self.pool, (seed, rank, 1), storage_device),
        }
        counts = np.bincount(labels[labeled], minlength=shape.classes)
        self.class_prior = torch.tensor(counts / counts.sum(), dtype=torch.float32, device=device)

    def set_labeled(self, indices: np.ndarray) -> None:
        """Draw labeled batches from the images `indices`, continuing at the same position."""
        previous = self.samplers["labeled"]
        self.samplers["labeled"] = InfiniteSampler(indices, previous.seed, previous.device)
        self.samplers["labeled"].position = previous.position

    def labeled_batch(self, count: int) -> TrainingBatch:
        return self._gather(self.samplers["labeled"].take(count))

    def unlabeled_batch(self, count: int) -> TrainingBatch:
        return self._gather(self.samplers["unlabeled"].take(count))

    def iterate_epoch(self, batch_size: int) -> Iterator[Tensor]:
        """One epoch over the pool, in a fixed shuffled order. The samplers do not advance."""
        order = torch.from_numpy(np.random.default_rng(self.seed).permutation(self.pool))
        for indices in order.to(self.pixels.device).tensor_split(max(1, len(order) // batch_size)):
            yield self._gather(indices).images

    def _gather(self, indices: Tensor) -> TrainingBatch:
        images = to_images(self.pixels.index_select(0, indices).to(self.device), self.size)
        return TrainingBatch(images, self.labels[indices].to(self.device), indices.to(self.device))


def _fits_on_device(pixels: np.ndarray, device: torch.device) -> bool:
    if device.type == "cuda":
        return pixels.nbytes < torch.cuda.mem_get_info(device)[0] / 2
    return not isinstance(pixels, np.memmap)
