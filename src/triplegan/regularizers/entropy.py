from triplegan import losses
from triplegan.game import Losses, Step
from triplegan.regularizers.base import Regularizer, StudentOutputs
from triplegan.schedules import Schedule
from triplegan.utils.settings import setting


class Entropy(Regularizer):
    """Eq. 2: entropy minimization on unlabeled images, with a class balance loss (R_B)."""

    name: str = "entropy"
    weight: Schedule = setting("α_U: weight of the entropy.", 0.3)
    balance: Schedule = setting("Weight of the class balance loss R_B.", 1e-3)

    def get_weights(self) -> dict[str, Schedule]:
        return {"unlabeled": self.weight, "balance": self.balance}

    def penalties(self, step: Step, student: StudentOutputs) -> Losses:
        logits = student.unlabeled.logits
        return {"unlabeled": losses.entropy(logits), "balance": losses.class_balance_loss(logits)}
