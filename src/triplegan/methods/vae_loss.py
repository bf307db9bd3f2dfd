from collections.abc import Callable

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from triplegan.game import Losses, Step, Term
from triplegan.losses import gaussian_kl_loss
from triplegan.schedules import Progress
from triplegan.utils.settings import Settings, setting


class VaeLoss(Settings):
    """G as the decoder of a conditional variational autoencoder too (Larsen et al., 2016).

    In a few hundred steps, adversarial training alone collapses G to one mode per class. Reconstructing
    real images under C's labels gives G their diversity, and the adversarial loss adds sharpness.
    """

    start: Progress = setting("Progress at which G starts to train on this loss during pretraining.", 0.0)
    batch: PositiveInt = setting("Batch size.", 32)
    redraw: NonNegativeFloat = setting("Reconstruction weight, on log MSE, which is contrast-invariant.", 3.0)
    prior: NonNegativeFloat = setting("KL weight, on KL(q(z|x, y) ‖ p(z)).", 0.05)

    def build_term(self, sample_pairs: Callable[[Step], tuple[Tensor, Tensor]]) -> Term:
        def compute_losses(step: Step) -> Losses:
            x, p_c = (part[: self.batch] for part in sample_pairs(step))
            y = p_c.argmax(1)
            mean, log_variance = step.generator.encode(x, y)
            z = mean + (log_variance / 2).exp() * torch.randn_like(mean)
            return {
                "redraw": (F.mse_loss(step.generator(z, y).float(), x) + 1e-6).log(),
                "prior": gaussian_kl_loss(mean, log_variance),
            }

        return Term(compute_losses, redraw=self.redraw, prior=self.prior)
