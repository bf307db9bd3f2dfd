"""Replay each phase's forward and backward pass as a CUDA graph, which avoids kernel launches.

Sampling, all-reduce and optimizer steps stay outside the graphs, because capture freezes Python numbers.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from triplegan.game import BatchProvider, Losses, TrainingBatch
from triplegan.training.trainer import Trainer, get_active_weights


class StaticBatchSource(BatchProvider):
    """Returns the same tensors in every step, and refills them in place from `data`."""

    def __init__(self, data: BatchProvider) -> None:
        self.data, self.position, self.pseudo_labels = data, 0, data.pseudo_labels
        self.classes, self.device, self.class_prior = data.classes, data.device, data.class_prior
        self.buffers: list[tuple[Callable[[], TrainingBatch], TrainingBatch]] = []

    def labeled_batch(self, count: int) -> TrainingBatch:
        return self._get_next_buffer(partial(self.data.labeled_batch, count))

    def unlabeled_batch(self, count: int) -> TrainingBatch:
        return self._get_next_buffer(partial(self.data.unlabeled_batch, count))

    def refill_buffers(self) -> None:
        self.position = 0
        for sample_batch, batch in self.buffers:
            for buffer, values in zip(batch, sample_batch(), strict=True):
                buffer.copy_(values)

    def _get_next_buffer(self, sample_batch: Callable[[], TrainingBatch]) -> TrainingBatch:
        if self.position == len(self.buffers):
            # A batch's indices are a view of the sampler's order, which refilling must not overwrite.
            self.buffers.append((sample_batch, TrainingBatch(*map(torch.clone, sample_batch()))))
        self.position += 1
        return self.buffers[self.position - 1][1]


class CapturedPhase(NamedTuple):
    graph: torch.cuda.CUDAGraph
    weights: dict[str, Tensor]
    gradients: list[Tensor | None]
    losses: Losses


class CudaGraphTrainer(Trainer):
    active_terms: Sequence[tuple[int, list[str]]] | None = None
    captured_phases: list[CapturedPhase]

    def step(self, progress: float) -> Losses:
        phases = self.get_active_phases(progress)
        active_terms = [(id(phase), list(get_active_weights(phase, progress))) for phase in phases]
        if active_terms != self.active_terms:  # an eager step warms up the kernels and allocates the buffers
            self.active_terms, self.captured_phases = active_terms, []
            self.static_data = StaticBatchSource(self.data)
            return self.run_step(self.static_data, progress)
        self.static_data.refill_buffers()
        if not self.captured_phases:
            self.capture_phases(progress)
        self.reseed()
        losses: Losses = {}
        for phase, captured in zip(phases, self.captured_phases, strict=True):
            for name, weight in get_active_weights(phase, progress).items():
                captured.weights[name].fill_(weight)
            captured.graph.replay()
            for parameter, gradient in zip(
                self.players[phase.player].parameters, captured.gradients, strict=True
            ):
                parameter.grad = gradient
            self.apply_gradients(phase, progress)
            losses |= captured.losses
        self.step_count += 1
        return losses

    def capture_phases(self, progress: float) -> None:
        """Capture without running. A shared memory pool lets a phase read an earlier phase's results."""
        step, pool = self.create_step_context(self.static_data), torch.cuda.graph_pool_handle()
        for phase in self.get_active_phases(progress):
            weights = {
                name: torch.zeros((), device=self.device) for name in get_active_weights(phase, progress)
            }
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool):
                losses = self.compute_gradients(phase, step, weights)
            gradients = [parameter.grad for parameter in self.players[phase.player].parameters]
            self.captured_phases.append(CapturedPhase(graph, weights, gradients, losses))

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        super().load_state_dict(state)
        self.active_terms = None  # captured graphs refer to the replaced persistent buffers
