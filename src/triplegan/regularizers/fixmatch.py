from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from triplegan import losses
from triplegan.game import Losses, Step, cache_per_step
from triplegan.regularizers.base import Regularizer, StudentOutputs
from triplegan.schedules import Linear, Schedule
from triplegan.utils.devices import disable_autocast
from triplegan.utils.settings import setting

PRIOR_WINDOW_SIZE = 1024  # recent pseudo-labels from which the pool's class prior is estimated


class PseudoLabels(NamedTuple):
    probabilities: Tensor  # after neighbor smoothing, sharpening and distribution alignment
    teacher_probabilities: Tensor  # before them
    confidence_mask: Tensor  # 1 where the confidence reaches the threshold


class FixMatch(Regularizer):
    """Sohn et al. (2020): the EMA teacher's confident predictions label strongly augmented images.

    Neighbor smoothing and distribution alignment limit confirmation bias.
    """

    name: str = "fixmatch"
    weight: Schedule = setting("α_U: weight of the unsupervised loss.", Linear(points=((0.02, 0), (0.1, 1))))
    threshold: float = setting("Confidence threshold for pseudo-labels.", 0.95, ge=0, le=1)
    sharpen: PositiveFloat = setting("Sharpening exponent.", 1.3)
    neighbors: NonNegativeInt = setting("Nearest neighbors that smooth a pseudo-label.", 8)
    memory: PositiveInt = setting("Memory bank size for the neighbor search.", 4096)
    balance: float = setting(
        "Distribution alignment strength; 1 enforces the labeled prior.", 0.75, ge=0, le=1
    )
    tolerance: PositiveFloat = setting("KL divergence between priors at which alignment decays by 1/e.", 0.1)
    lenience: float = setting("Threshold reduction while the class priors agree.", 0.0, ge=0, le=1)
    candidates: PositiveInt = setting("Oversampling factor for hard-example mining.", 1)
    rarity: NonNegativeFloat = setting("Exponent of logit adjustment and minority oversampling.", 0.0)

    @property
    def candidate_count(self) -> int:
        return self.candidates * self.unlabeled_batch

    def penalties(self, step: Step, student: StudentOutputs) -> Losses:
        (p, _, mask), rows = self.compute_pseudo_labels(step), self.sample_hard_examples(step)
        logits = student.unlabeled.logits - self.compute_class_weights(step).log()  # Menon et al. (2021)
        loss = losses.masked_cross_entropy(logits, p.argmax(1)[rows], mask[rows])
        return {"unlabeled": loss, "accepted": mask.mean()}

    def compute_class_weights(self, step: Step) -> Tensor:
        """The inverse class frequency to the power `rarity`, scaled to 1 for the majority class."""
        prior = step.data.class_prior
        return (prior.max() / prior).clamp(max=100).pow(self.rarity)

    def get_student_images(self, step: Step) -> Tensor:
        return self.get_images(step)[self.sample_hard_examples(step)]

    def get_pseudo_labels(self, step: Step) -> Tensor:
        return self.compute_pseudo_labels(step).probabilities

    @cache_per_step
    def sample_hard_examples(self, step: Step) -> Tensor | slice:
        """Rows of confident candidates, sampled in favor of those that the teacher alone is unsure of."""
        if self.candidates == 1:
            return slice(None)
        p, teacher_p, mask = self.compute_pseudo_labels(step)
        labels = p.argmax(1)
        uncertainty = 1 - losses.gather_by_label(teacher_p, labels)
        weights = (uncertainty + 1e-4).sqrt() * self.compute_class_weights(step)[labels] * mask + 1e-5
        return (weights / torch.empty_like(weights).exponential_()).topk(self.unlabeled_batch).indices

    @cache_per_step
    @torch.no_grad()
    def compute_pseudo_labels(self, step: Step) -> PseudoLabels:
        logits, features, _ = step.teacher(self.get_images(step))
        with disable_autocast(logits):
            teacher_p = logits.float().softmax(1)
            p = self.smooth_with_neighbors(step, teacher_p, features.float())
            p, prior_similarity = self.align_distribution(step, F.normalize(p.pow(self.sharpen) + 1e-12, p=1))
        threshold = self.threshold - self.lenience * prior_similarity
        return PseudoLabels(p, teacher_p, (p.amax(1) >= threshold).float())

    def smooth_with_neighbors(self, step: Step, p: Tensor, features: Tensor) -> Tensor:
        """The mean of `p` and of the predictions for the nearest features in the memory bank."""
        if not self.neighbors:
            return p
        features = F.normalize(features - features.mean(0))
        bank_features = step.remember("features", lambda: features.new_zeros(self.memory, features.shape[1]))
        bank_p = step.remember("beliefs", lambda: step.data.class_prior.repeat(self.memory, 1))
        nearest = (features @ bank_features.T).topk(min(self.neighbors, self.memory), sorted=False).indices
        smoothed = (p + bank_p[nearest].mean(1)) / 2
        _enqueue(bank_features, features)
        _enqueue(bank_p, p)
        return smoothed

    def align_distribution(self, step: Step, p: Tensor) -> tuple[Tensor, Tensor]:
        """`p` after unbalanced Sinkhorn steps toward the labeled prior, and the similarity of the priors."""
        prior = step.data.class_prior
        window = step.remember("recent", lambda: prior.repeat(PRIOR_WINDOW_SIZE, 1))
        _enqueue(window, p)
        # A small divergence is classifier drift. A large one is a long-tailed pool, which alignment harms.
        pool_prior = window.mean(0)
        sampling_divergence = (len(prior) - 1) / (2 * PRIOR_WINDOW_SIZE)
        divergence = (pool_prior * (pool_prior / (prior + 1e-9)).log()).sum() - sampling_divergence
        similarity = (-divergence.clamp(min=0) / self.tolerance).exp()
        scale = torch.ones_like(prior)
        for _ in range(5):
            scale = (prior / (window / (window @ scale)[:, None]).mean(0)).pow(self.balance * similarity)
        return F.normalize(p * scale, p=1), similarity


def _enqueue(queue: Tensor, rows: Tensor) -> None:
    queue.copy_(torch.cat([queue[len(rows) :], rows[-len(queue) :]]))
