"""Fits a model's own odds to how often it is right, and measures how well probabilities hold."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

BINS = 10


def fit_logistic(
    features: NDArray[np.float64], right: ArrayLike, prior: ArrayLike, spread: ArrayLike
) -> NDArray[np.float64]:
    """The likeliest weights under a normal prior, which decides where there are few examples."""
    mean, precision = np.asarray(prior, float), np.asarray(spread, float) ** -2.0
    signs = 2 * np.asarray(right, float) - 1

    def cost(own: NDArray[np.float64]) -> float:
        return float(np.logaddexp(0, -signs * (features @ own)).sum() + precision @ (own - mean) ** 2 / 2)

    weights = mean
    for _ in range(50):  # Newton's method, with steps that are halved until they gain
        wrong = np.exp(-np.logaddexp(0, signs * (features @ weights)))
        gradient = precision * (weights - mean) - features.T @ (signs * wrong)
        step = np.linalg.solve((features.T * wrong * (1 - wrong)) @ features + np.diag(precision), gradient)
        trials = (weights - step / 2**halvings for halvings in range(20))
        limit = cost(weights) - 1e-9
        if (better := next((own for own in trials if cost(own) < limit), None)) is None:
            break
        weights = better
    return weights


def surplus(probabilities: ArrayLike, right: ArrayLike) -> NDArray[np.float64]:
    """For each tenth of the range, the sum of the probabilities in it less the count of right answers."""
    claimed = np.asarray(probabilities, float)
    bins = np.minimum(claimed * BINS, BINS - 1).astype(int)
    return np.bincount(bins, claimed - np.asarray(right), BINS).astype(float)
