"""The papers' theorems, on four images and three classes. Every player is a table of logits."""

import math
from itertools import combinations

import pytest
import torch

from triplegan import losses

IMAGE_COUNT, CLASS_COUNT = 4, 3
OBJECTIVE = losses.Minimax()


def sample_logits(seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(IMAGE_COUNT, CLASS_COUNT, dtype=torch.float64, generator=generator)


# p(x, y), with labels that x does not determine
P = (sample_logits(0) / 2).flatten().softmax(0).view(IMAGE_COUNT, CLASS_COUNT)
P_X, P_Y = P.sum(1, keepdim=True), P.sum(0, keepdim=True)


def compute_p_c(c):
    return P_X * c.softmax(1)


def compute_p_g(g):
    return P_Y * g.softmax(0)


def compute_mixture(c, g, alpha):
    return alpha * compute_p_c(c) + (1 - alpha) * compute_p_g(g)


def compute_expectation(joint, values):
    """The exact expectation under a joint distribution."""
    return losses.expectation(IMAGE_COUNT * joint, values)


def compute_cross_entropy(joint, c):
    """Eq. 12 if `joint` is the data's, and Eq. 13 if it is G's."""
    marginal = joint.sum(1)
    return losses.masked_cross_entropy(c, joint / marginal[:, None], IMAGE_COUNT * marginal)


def compute_utility(c, g, d, alpha=0.5):
    """Eq. 11."""
    fake_term = compute_expectation(compute_mixture(c, g, alpha), OBJECTIVE.compute_generator_loss(d))
    return fake_term - compute_expectation(P, OBJECTIVE.compute_real_loss(d))


def compute_value(c, g, alpha=0.5):
    """V(C, G): the utility under the optimal D."""
    return compute_utility(c, g, (P / compute_mixture(c, g, alpha)).log(), alpha)


def minimize_loss(compute_loss, *tables):
    tables = [table.clone().requires_grad_() for table in tables]
    optimizer = torch.optim.LBFGS(
        tables, max_iter=300, tolerance_grad=1e-10, tolerance_change=1e-15, line_search_fn="strong_wolfe"
    )

    def closure():
        optimizer.zero_grad()
        total = compute_loss(*tables)
        total.backward()
        return total

    optimizer.step(closure)
    return [table.detach() for table in tables]


def find_equilibrium(seed, penalty=lambda c, g: 0):
    """Eq. 14 as in Algorithm 1: C and G alternate best responses, and only C minimizes Eq. 13."""
    c, g = sample_logits(seed), sample_logits(seed + 1)
    for _ in range(12):
        generated = compute_p_g(g)
        (c,) = minimize_loss(
            lambda c, g=g, generated=generated: (
                compute_value(c, g)
                + compute_cross_entropy(P, c)
                + 0.1 * compute_cross_entropy(generated, c)
                + penalty(c, g)
            ),
            c,
        )
        (g,) = minimize_loss(lambda g, c=c: compute_value(c, g) + penalty(c, g), g)
    return compute_p_c(c), compute_p_g(g)


def compute_distance(first, second):
    return (first - second).abs().max().item()


@pytest.mark.parametrize("alpha", [0.2, 0.5])
def test_lemma_1_optimal_discriminator(alpha):
    c, g = sample_logits(1), sample_logits(2)

    def compute_loss(d):
        fake_loss = compute_expectation(compute_mixture(c, g, alpha), OBJECTIVE.compute_fake_loss(d))
        return compute_expectation(P, OBJECTIVE.compute_real_loss(d)) + fake_loss

    (d,) = minimize_loss(compute_loss, sample_logits(3))
    assert compute_distance(d.sigmoid(), P / (P + compute_mixture(c, g, alpha))) < 1e-5


@pytest.mark.parametrize("alpha", [0.2, 0.5])
def test_lemma_2_game_determines_mixture_and_marginals_but_not_players(alpha):
    solutions = []
    for seed in (1, 3):
        c, g = sample_logits(seed), sample_logits(seed + 1)
        assert compute_value(c, g, alpha) > -math.log(4) + 1e-3
        c, g = minimize_loss(lambda c, g: compute_value(c, g, alpha), c, g)
        assert compute_value(c, g, alpha).item() == pytest.approx(-math.log(4), abs=1e-8)
        assert compute_distance(compute_mixture(c, g, alpha), P) < 1e-4
        assert compute_distance(compute_p_g(g).sum(1, keepdim=True), P_X) < 1e-4  # Corollary III.2.1
        assert compute_distance(compute_p_c(c).sum(0, keepdim=True), P_Y) < 1e-4
        solutions.append(compute_p_c(c))
    assert min(compute_distance(*pair) for pair in combinations([*solutions, P], 2)) > 0.01


@pytest.mark.parametrize("seed", [1, 3])
def test_theorem_3_unique_equilibrium_is_the_data_distribution(seed):
    assert max(compute_distance(joint, P) for joint in find_equilibrium(seed)) < 1e-4


def test_theorem_3_requires_eq_13_to_update_only_the_classifier():
    def compute_eq_14(c, g):
        return (
            compute_value(c, g) + compute_cross_entropy(P, c) + 0.1 * compute_cross_entropy(compute_p_g(g), c)
        )

    _, g = minimize_loss(compute_eq_14, P.log(), P.log())
    assert compute_distance(compute_p_g(g), P) > 0.01


def test_added_divergence_preserves_the_equilibrium():
    joints = find_equilibrium(1, lambda c, g: 0.1 * losses.kl_divergence(compute_p_g(g).log(), c))
    assert max(compute_distance(joint, P) for joint in joints) < 1e-4


def test_entropy_regularizer_shifts_the_equilibrium():
    classified, _ = find_equilibrium(1, lambda c, g: 0.3 * losses.entropy(c))
    assert compute_distance(classified, P) > 0.005


def test_ugan_bad_samples_preserve_the_conditional():
    p_bad = sample_logits(5)[:, 0].softmax(0)

    def compute_loss(c):
        rows = zip(P_X[:, 0], p_bad, c.split(1), strict=True)
        real_fake_loss = sum(
            real * losses.real_class_loss(row) + fake * losses.fake_class_loss(row)
            for real, fake, row in rows
        )
        return compute_cross_entropy(P, c) + 0.1 * compute_cross_entropy(P, c) + real_fake_loss / 2  # p_g = p

    (c,) = minimize_loss(compute_loss, sample_logits(1))
    assert compute_distance(compute_p_c(c), P) < 1e-5
    assert compute_distance((-c.logsumexp(1)).sigmoid(), p_bad / (p_bad + P_X[:, 0])) < 1e-5


def compute_em_divergences(c, labeled=P, pseudo_labels=lambda c: c.softmax(1)):
    """KL(p(y|x) ‖ p_c(y|x)) as C is refitted to the labeled pairs and to its pseudo-labeled pairs."""
    history = [losses.kl_divergence(P.log(), c).item()]
    for _ in range(5):
        positives = 0.2 * labeled + 0.8 * P_X * pseudo_labels(c)
        (c,) = minimize_loss(lambda c, positives=positives: compute_cross_entropy(positives, c), c)
        history.append(losses.kl_divergence(P.log(), c).item())
    return torch.tensor(history)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_ugan_em_decreases_the_kl_divergence(seed):
    assert (compute_em_divergences(sample_logits(seed)).diff() < 0).all()


def test_ugan_em_requires_soft_labels_and_an_unbiased_labeled_set():
    hard = compute_em_divergences(P.log(), pseudo_labels=lambda c: torch.eye(CLASS_COUNT)[c.argmax(1)])
    skewed = compute_em_divergences(P.log(), labeled=compute_p_c(sample_logits(7)))
    assert hard[-1] > hard[0] + 0.01
    assert skewed[-1] > skewed[0] + 0.01
