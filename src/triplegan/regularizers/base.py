"""What every regularizer shares: the batches, the classifier's pass over them, and Eq. 12."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from triplegan.game import Losses, Step, Term, cache_per_step
from triplegan.nets.base import Prediction, classify_concatenated
from triplegan.schedules import Progress, Schedule, StepSchedule
from triplegan.utils.settings import RegisteredConfig, setting


class StudentOutputs(NamedTuple):
    """This step's labeled batch, and the classifier's predictions for it and for the unlabeled batch."""

    images: Tensor
    labels: Tensor
    labeled: Prediction
    unlabeled: Prediction


class Regularizer(RegisteredConfig):
    """How the classifier learns from real images. A subclass defines `penalties`, R_U in the paper."""

    labeled_batch: PositiveInt = setting("Labeled batch size.", 32)
    unlabeled_batch: NonNegativeInt = setting("Unlabeled batch size.", 96)
    weight: Schedule = setting("α_U: weight of the unsupervised loss.", 1.0)
    start: Progress = setting("End of the supervised warm-up, which fills both batches with labels.", 0.0)
    joint: bool = setting("One forward pass for both batches, which then share batch statistics.", True)

    def penalties(self, step: Step, student: StudentOutputs) -> Losses:
        raise NotImplementedError

    def get_weights(self) -> dict[str, Schedule]:
        return {"unlabeled": self.weight}

    def build_terms(self) -> list[Term]:
        weights = {"supervised": 1.0, **self.get_weights()}
        if not self.start:
            return [Term(self.compute_losses, **weights)]
        delayed = {name: StepSchedule(at=self.start, after=weight) for name, weight in weights.items()}
        warm_up = Term(self.compute_warm_up_loss, warm_up=StepSchedule(at=self.start, before=1, after=0))
        return [warm_up, Term(self.compute_losses, **delayed)]

    def compute_warm_up_loss(self, step: Step) -> Losses:
        return {"warm_up": compute_supervised_loss(step, self.labeled_batch + self.unlabeled_batch)}

    def compute_losses(self, step: Step) -> Losses:
        student = self.get_student_outputs(step)
        supervised = F.cross_entropy(student.labeled.logits, student.labels)  # Eq. 12
        return {"supervised": supervised, **self.penalties(step, student)}

    @property
    def candidate_count(self) -> int:
        """Unlabeled images drawn per step."""
        return self.unlabeled_batch

    @property
    def student_image_count(self) -> int:
        """Unlabeled images that the student classifies per step."""
        return self.unlabeled_batch

    @cache_per_step
    def get_images(self, step: Step) -> Tensor:
        """This step's unlabeled batch, weakly augmented."""
        return step.weak(step.data.unlabeled(self.candidate_count))

    def get_student_images(self, step: Step) -> Tensor:
        return self.get_images(step)

    def augment_student_images(self, step: Step) -> Tensor:
        return step.strong(self.get_student_images(step))

    @cache_per_step
    def get_pseudo_labels(self, step: Step) -> Tensor:
        """The estimate of p(y|x) for `get_images`, without gradient."""
        with torch.no_grad():
            return step.teacher(self.get_images(step)).logits.softmax(1)

    @cache_per_step
    def get_student_outputs(self, step: Step) -> StudentOutputs:
        images, labels = step.data.labeled(self.labeled_batch)
        batches = step.strong(images), self.augment_student_images(step)
        outputs = (
            classify_concatenated(step.classifier, *batches) if self.joint else map(step.classifier, batches)
        )
        return StudentOutputs(images, labels, *outputs)


def compute_supervised_loss(step: Step, batch_size: int) -> Tensor:
    """Eq. 12 on a strongly augmented labeled batch."""
    images, labels = step.data.labeled(batch_size)
    return F.cross_entropy(step.classifier(step.strong(images)).logits, labels)
