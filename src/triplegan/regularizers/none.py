from triplegan.game import Losses, Step
from triplegan.regularizers.base import Regularizer, compute_supervised_loss
from triplegan.schedules import Schedule


class SupervisedOnly(Regularizer):
    """No R_U: cross-entropy on the labeled images only."""

    name: str = "none"

    @property
    def student_image_count(self) -> int:
        return 0

    def get_weights(self) -> dict[str, Schedule]:
        return {}

    def compute_losses(self, step: Step) -> Losses:
        return {"supervised": compute_supervised_loss(step, self.labeled_batch)}
