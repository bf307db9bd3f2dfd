from triplegan import losses
from triplegan.game import Losses, Step
from triplegan.regularizers.base import Regularizer, StudentOutputs
from triplegan.schedules import Ramp, Schedule
from triplegan.utils.settings import setting


class Pi(Regularizer):
    """Eq. 3 (Laine and Aila): consistency between two stochastic passes. Both get gradients."""

    name: str = "pi"
    weight: Schedule = setting("α_U: weight of the consistency loss.", Ramp(value=10, end=0.4))

    def penalties(self, step: Step, student: StudentOutputs) -> Losses:
        second_pass = step.classifier(self.augment_student_images(step))
        return {"unlabeled": losses.consistency_loss(student.unlabeled.logits, second_pass.logits)}
