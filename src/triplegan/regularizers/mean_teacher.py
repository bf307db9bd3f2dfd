import torch
import torch.nn.functional as F

from triplegan import losses
from triplegan.game import Losses, Step
from triplegan.regularizers.base import Regularizer, StudentOutputs
from triplegan.schedules import Ramp, Schedule
from triplegan.utils.settings import setting


class MeanTeacher(Regularizer):
    """Eq. 4 (Tarvainen and Valpola): consistency between the classifier and its EMA."""

    name: str = "mean-teacher"
    weight: Schedule = setting("α_U: weight of the consistency loss.", Ramp(value=10, end=0.4))
    heads: float = setting("Weight of the MSE between the logits of a classifier's two heads.", 0.0)

    def get_weights(self) -> dict[str, Schedule]:
        return {"unlabeled": self.weight} | ({"heads": self.heads} if self.heads else {})

    def penalties(self, step: Step, student: StudentOutputs) -> Losses:
        images, predictions = self.get_images(step), [student.unlabeled]
        if self.joint:  # the consistency loss then covers the labeled rows too
            images, predictions = torch.cat([student.images, images]), [student.labeled, *predictions]
        with torch.no_grad():
            target = step.teacher(images).logits
        logits = torch.cat([p.logits for p in predictions])
        auxiliary = torch.cat([p.logits if p.auxiliary is None else p.auxiliary for p in predictions])
        head_loss = {"heads": F.mse_loss(logits, auxiliary)} if self.heads else {}
        return {"unlabeled": losses.consistency_loss(auxiliary, target), **head_loss}
