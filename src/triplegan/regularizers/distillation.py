import torch.nn.functional as F
from torch import Tensor

from triplegan.game import Losses, Step, TrainingBatch, cache_per_step
from triplegan.regularizers.base import Regularizer, StudentOutputs


class Distillation(Regularizer):
    """Hinton et al. (2015): p_c(y|x) comes from the classifier on frozen features, and C imitates it.

    The game then needs no pass through the backbone, and G receives no gradient from it.
    """

    name: str = "distillation"

    @cache_per_step
    def get_batch(self, step: Step) -> TrainingBatch:
        return step.data.unlabeled_batch(self.unlabeled_batch)

    @cache_per_step
    def get_images(self, step: Step) -> Tensor:
        return step.weak(self.get_batch(step).images)

    def get_pseudo_labels(self, step: Step) -> Tensor:
        assert step.data.pseudo_labels is not None
        return step.data.pseudo_labels[self.get_batch(step).indices]

    def penalties(self, step: Step, student: StudentOutputs) -> Losses:
        return {"unlabeled": F.cross_entropy(student.unlabeled.logits, self.get_pseudo_labels(step))}
