import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor

from triplegan import losses
from triplegan.game import Losses, Step
from triplegan.regularizers.base import Regularizer, StudentOutputs
from triplegan.schedules import Linear, Schedule
from triplegan.utils.devices import disable_autocast
from triplegan.utils.settings import setting


class VAT(Regularizer):
    """Virtual adversarial training (Miyato et al.): consistency under the worst-case small perturbation."""

    name: str = "vat"
    weight: Schedule = setting("α_U: weight of the VAT loss.", Linear(points=((0, 0), (0.4, 1))))
    entropy: Schedule = setting("Weight of entropy minimization.", 0.06)
    radius: PositiveFloat = setting("ε: L2 norm of the adversarial perturbation.", 6.0)
    probe: PositiveFloat = setting("ξ: finite-difference step. The published 1e-6 rounds off in fp32.", 1e-2)

    def get_weights(self) -> dict[str, Schedule]:
        return {"unlabeled": self.weight, "entropy": self.entropy}

    def penalties(self, step: Step, student: StudentOutputs) -> Losses:
        net = step.classifier
        x = net.preprocess(self.get_images(step))
        with disable_autocast(x):  # bf16 would round off a perturbation of norm ξ
            with torch.no_grad():
                target = net.classify(x).logits
            noise = (self.probe * _normalize_l2(torch.randn_like(x))).requires_grad_()
            (gradient,) = torch.autograd.grad(
                losses.kl_divergence(target, net.classify(x + noise).logits), noise
            )
        vat_loss = losses.kl_divergence(
            target, net.classify(x + self.radius * _normalize_l2(gradient)).logits
        )
        return {"unlabeled": vat_loss, "entropy": losses.entropy(student.unlabeled.logits)}


def _normalize_l2(x: Tensor) -> Tensor:
    return F.normalize(x.flatten(1), dim=1, eps=1e-30).view(x.shape)
