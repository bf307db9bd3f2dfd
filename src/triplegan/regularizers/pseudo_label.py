from triplegan import losses
from triplegan.game import Losses, Step
from triplegan.regularizers.base import Regularizer, StudentOutputs
from triplegan.schedules import Linear, Schedule
from triplegan.utils.settings import setting


class PseudoLabel(Regularizer):
    """Lee (2013): self-training on the classifier's confident predictions."""

    name: str = "pseudo-label"
    weight: Schedule = setting("α_U: weight of the pseudo-label loss.", Linear(points=((0, 0), (0.4, 1))))
    threshold: float = setting("Confidence threshold.", 0.95, ge=0, le=1)

    def penalties(self, step: Step, student: StudentOutputs) -> Losses:
        logits = student.unlabeled.logits
        confidence, labels = logits.detach().softmax(1).max(1)
        mask = (confidence >= self.threshold).float()
        return {"unlabeled": losses.masked_cross_entropy(logits, labels, mask), "accepted": mask.mean()}
