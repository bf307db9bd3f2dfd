"""Each function in `losses`, compared with its equation written with loops and probabilities."""

import math
from statistics import mean

import pytest
import torch
from torch.distributions import Normal

from triplegan import losses

N, K = 5, 3
A, B = 2 * torch.randn(2, N, K, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
LABELS, MASK = torch.tensor([2, 0, 1, 1, 2]), torch.tensor([1.0, 0, 1, 0, 1])
ROWS, CLASSES = range(N), range(K)


def compute_softmax(row):
    return [math.exp(value) / sum(map(math.exp, row)) for value in row]


def compute_entropy(distribution):
    return -sum(probability * math.log(probability) for probability in distribution)


def compute_cosine(u, v):
    return math.fsum(s * t for s, t in zip(u, v, strict=True)) / math.hypot(*u) / math.hypot(*v)


a, b = A.tolist(), B.tolist()
p, q = [compute_softmax(row) for row in a], [compute_softmax(row) for row in b]
p_mean = [mean(p[i][k] for i in ROWS) for k in CLASSES]
p_fake = [compute_softmax([*row, 0])[K] for row in a]  # a (K + 1)-way softmax
mean_difference = [mean(a[i][k] for i in ROWS) - mean(b[i][k] for i in ROWS) for k in CLASSES]

EQUATIONS = [
    (losses.gather_by_label, (A, LABELS), [a[i][LABELS[i]] for i in ROWS]),
    (losses.entropy, (A,), mean(map(compute_entropy, p))),
    (losses.log_mean_prediction, (A,), [math.log(probability) for probability in p_mean]),
    (losses.marginal_entropy, (A,), compute_entropy(p_mean)),
    (losses.class_balance_loss, (A,), -sum(map(math.log, p_mean)) / K),
    (losses.consistency_loss, (A, B), mean(math.dist(p[i], q[i]) ** 2 for i in ROWS) / K),
    (
        losses.kl_divergence,
        (A, B),
        sum(p[i][k] * math.log(p[i][k] / q[i][k]) for i in ROWS for k in CLASSES) / N,
    ),
    (losses.expectation, (A.softmax(1), B), sum(p[i][k] * b[i][k] for i in ROWS for k in CLASSES) / N),
    (
        losses.masked_cross_entropy,
        (A, LABELS, MASK),
        -sum(math.log(p[i][LABELS[i]]) for i in ROWS if MASK[i]) / N,
    ),
    (losses.real_class_loss, (A,), -mean(math.log(1 - probability) for probability in p_fake)),
    (losses.fake_class_loss, (A,), -mean(map(math.log, p_fake))),
    (losses.feature_matching_loss, (A, B, 1), mean(map(abs, mean_difference))),
    (losses.feature_matching_loss, (A, B, 2), math.hypot(*mean_difference) ** 2 / K),
    (
        losses.pull_away_loss,
        (A,),
        mean(compute_cosine(a[i], a[j]) ** 2 for i in ROWS for j in ROWS if i != j),
    ),
    (
        losses.gaussian_kl_loss,
        (A, B),
        torch.distributions.kl_divergence(Normal(A, (B / 2).exp()), Normal(0, 1)).sum().item() / N,
    ),
]


@pytest.mark.parametrize(
    ("loss_function", "inputs", "expected"), EQUATIONS, ids=[case[0].__name__ for case in EQUATIONS]
)
def test_loss_matches_its_equation(loss_function, inputs, expected):
    assert loss_function(*inputs).tolist() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("d", [-3.0, -0.4, 0.0, 0.7, 2.5])
def test_adversarial_objectives_match_their_equations(d):
    D = 1 / (1 + math.exp(-d))
    for objective, expected in [
        (losses.Logistic(), [-math.log(D), -math.log(1 - D), -math.log(D)]),
        (losses.Minimax(), [-math.log(D), -math.log(1 - D), math.log(1 - D)]),
        (losses.Hinge(), [max(0, 1 - d), max(0, 1 + d), -d]),
    ]:
        functions = objective.compute_real_loss, objective.compute_fake_loss, objective.compute_generator_loss
        actual = [loss_function(torch.tensor(d)).item() for loss_function in functions]
        assert actual == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "loss_function",
    [
        losses.entropy,
        losses.marginal_entropy,
        losses.class_balance_loss,
        losses.real_class_loss,
        losses.fake_class_loss,
    ],
)
def test_loss_and_gradient_are_finite_when_probabilities_underflow(loss_function):
    logits = torch.tensor([[500.0, -500, 0], [400, -300, 0]], requires_grad=True)
    loss = loss_function(logits)
    assert loss.isfinite()
    assert torch.autograd.grad(loss, logits)[0].isfinite().all()
