"""Distances between generated and real distributions, from one feature row per image."""

import numpy as np
from scipy.special import rel_entr, softmax

BLOCK_SIZE = 256


def compute_frechet_distance(a: np.ndarray, b: np.ndarray) -> float:
    """|μa − μb|² + tr(Σa + Σb − 2 (Σa Σb)^½), between Gaussians fitted to the rows (Heusel et al., 2017).

    With Σ = RᵀR, the root's trace is the sum of the singular values of Ra Rbᵀ. Unlike a matrix root,
    this is exact with fewer images than features.
    """
    a, b = a.astype(np.float64), b.astype(np.float64)
    root_a, root_b = (np.linalg.qr(x - x.mean(0), mode="r") / np.sqrt(len(x) - 1) for x in (a, b))
    mean_term = np.sum((a.mean(0) - b.mean(0)) ** 2)
    root_trace = np.linalg.norm(root_a @ root_b.T, "nuc")
    return max(0.0, float(mean_term + np.sum(root_a**2) + np.sum(root_b**2) - 2 * root_trace))


def compute_kernel_distance(a: np.ndarray, b: np.ndarray) -> float:
    """KID: the unbiased squared MMD under k(x, y) = (x·y / d + 1)³ (Bińkowski et al., 2018)."""
    a, b = a.astype(np.float64), b.astype(np.float64)

    def sum_kernel(products: np.ndarray) -> float:
        return float(np.sum((products / a.shape[1] + 1) ** 3))

    def sum_pairs(x: np.ndarray, y: np.ndarray) -> float:
        return sum(sum_kernel(x[start : start + BLOCK_SIZE] @ y.T) for start in range(0, len(x), BLOCK_SIZE))

    within = sum((sum_pairs(x, x) - sum_kernel(np.sum(x * x, 1))) / (len(x) * (len(x) - 1)) for x in (a, b))
    return within - 2 * sum_pairs(a, b) / (len(a) * len(b))


def compute_inception_score(logits: np.ndarray) -> float:
    """exp E KL(p(y|x) ‖ p(y)), in one split as in the Triple-GAN paper (Salimans et al., 2016)."""
    p = softmax(logits.astype(np.float64), axis=1)
    return float(np.exp(rel_entr(p, p.mean(0)).sum(1).mean()))
