"""The papers' formulas, on tensors only. Equation numbers are the Triple-GAN paper's unless noted."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from triplegan.utils.settings import RegisteredConfig


def gather_by_label(per_class: Tensor, labels: Tensor) -> Tensor:
    """Each row's value at its label."""
    return per_class.gather(1, labels[:, None])[:, 0]


def entropy(logits: Tensor) -> Tensor:
    """Eq. 2: the mean of H(p) = −Σ_k p_k log p_k."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()


def log_mean_prediction(logits: Tensor) -> Tensor:
    """log p̄, where p̄ is the batch's mean prediction."""
    return logits.log_softmax(1).logsumexp(0) - math.log(len(logits))


def marginal_entropy(logits: Tensor) -> Tensor:
    """H(p̄): large when a batch uses all classes."""
    return entropy(log_mean_prediction(logits)[None])


def class_balance_loss(logits: Tensor) -> Tensor:
    """R_B = −(1/K) Σ_k log p̄_k."""
    return -log_mean_prediction(logits).mean()


def consistency_loss(logits: Tensor, other: Tensor) -> Tensor:
    """Eqs. 3 and 4: ‖p − p′‖², averaged over classes too, as in the authors' code."""
    return F.mse_loss(logits.softmax(1), other.softmax(1))


def kl_divergence(target: Tensor, logits: Tensor) -> Tensor:
    """KL(softmax(target) ‖ softmax(logits))."""
    return F.kl_div(logits.log_softmax(1), target.log_softmax(1), reduction="batchmean", log_target=True)


def expectation(probabilities: Tensor, per_class: Tensor) -> Tensor:
    """Eq. 16: E_x Σ_y p(y|x) f(x, y), with the label summed out exactly."""
    return (probabilities * per_class).sum(1).mean()


def masked_cross_entropy(logits: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
    """Cross-entropy on the rows where `mask` is 1, averaged over all rows (FixMatch, Eq. 4)."""
    return (F.cross_entropy(logits, targets, reduction="none") * mask).mean()


def real_class_loss(logits: Tensor) -> Tensor:
    """UGAN's L_C3 = −E log(1 − p(K+1|x)), with the fake class's logit fixed at 0."""
    return F.softplus(-logits.logsumexp(1)).mean()


def fake_class_loss(logits: Tensor) -> Tensor:
    """UGAN's L_C4 = −E log p(K+1|x), with the fake class's logit fixed at 0."""
    return F.softplus(logits.logsumexp(1)).mean()


def feature_matching_loss(real: Tensor, generated: Tensor, exponent: int) -> Tensor:
    """Eq. 7: |E f(x) − E f(G(z))| to the power `exponent`, averaged over features."""
    return (real.mean(0) - generated.mean(0)).abs().pow(exponent).mean()


def pull_away_loss(features: Tensor) -> Tensor:
    """Σ_{i≠j} cos²(f_i, f_j) / (N(N−1)): Bad GAN's proxy for the negative entropy of its samples."""
    count = len(features)
    normalized = F.normalize(features, dim=1)
    off_diagonal = 1 - torch.eye(count, device=features.device)
    return ((normalized @ normalized.T).square() * off_diagonal).sum() / (count * (count - 1))


def gaussian_kl_loss(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL(N(mean, variance) ‖ N(0, I)), per row."""
    return (mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2


class Objective(RegisteredConfig):
    """An adversarial objective: elementwise losses of the discriminator's raw scores d."""

    def compute_real_loss(self, d: Tensor) -> Tensor:
        """D's loss on a positive pair."""
        raise NotImplementedError

    def compute_fake_loss(self, d: Tensor) -> Tensor:
        """D's loss on a negative pair."""
        return self.compute_real_loss(-d)

    def compute_generator_loss(self, d: Tensor) -> Tensor:
        """The loss of the player that produced the pair: G, or C."""
        return self.compute_real_loss(d)


class Logistic(Objective):
    """Eq. 11's −log D and −log(1 − D), with the non-saturating −log D for G and C, as in V1's code."""

    name: str = "logistic"

    def compute_real_loss(self, d: Tensor) -> Tensor:
        return F.softplus(-d)


class Minimax(Logistic):
    """Algorithm 1 as printed: G and C minimize log(1 − D)."""

    name: str = "minimax"

    def compute_generator_loss(self, d: Tensor) -> Tensor:
        return -self.compute_fake_loss(d)


class Hinge(Objective):
    """V2's code: a margin for D, and a linear loss for G and C."""

    name: str = "hinge"

    def compute_real_loss(self, d: Tensor) -> Tensor:
        return F.relu(1 - d)

    def compute_generator_loss(self, d: Tensor) -> Tensor:
        return -d
