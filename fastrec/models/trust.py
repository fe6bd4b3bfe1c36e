"""How far to trust what a network adds to the biases, judged on ratings it was not trained on."""

import numpy as np

from fastrec.kernels.layout import Array

# Equally likely candidates. They crowd towards 0, so weak evidence leaves the biases almost alone.
_CANDIDATES = 1.5 * np.linspace(0, 1, 400) ** 4


def draw_probe(count: int, rng: np.random.Generator) -> Array:
    """The rising positions of the ratings to set aside: a tenth of few, under 1% of a million."""
    return np.sort(rng.choice(count, min(count // 10, int(8 * count**0.5)), replace=False))


def estimate_trust(residuals: Array, corrections: Array) -> float:
    """The posterior mean of t in residuals = t * corrections + Gaussian noise."""
    residuals, corrections = residuals.astype(np.float64), corrections.astype(np.float64)
    with np.errstate(invalid="ignore"):  # a diverged fit is the trainer's to report
        errors = (
            np.sum(residuals**2)
            - 2 * _CANDIDATES * np.sum(residuals * corrections)
            + _CANDIDATES**2 * np.sum(corrections**2)
        )
        evidence = -len(residuals) / 2 * np.log(np.maximum(errors, 1e-12))
        odds = np.exp(evidence - evidence.max())
    return float(np.sum(odds * _CANDIDATES) / np.sum(odds))
