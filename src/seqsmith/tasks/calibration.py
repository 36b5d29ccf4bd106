"""Fits a model's own odds to how often it is right, and measures how well probabilities hold."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

BINS = 10
_LEAST_PROBABILITIES = (0, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)

Doubles = NDArray[np.float64]


def fit_logistic(
    features: Doubles, right: ArrayLike, prior: ArrayLike, spread: ArrayLike, weights: ArrayLike = 1.0
) -> Doubles:
    """The likeliest weights under a normal prior, which decides where there are few examples."""
    signs, counts = 2 * np.asarray(right, float) - 1, np.asarray(weights, float)

    def derivatives(own: Doubles) -> tuple[Doubles, Doubles]:
        wrong = sigmoid(-signs * (features @ own))
        return -features.T @ (counts * signs * wrong), (features.T * counts * wrong * (1 - wrong)) @ features

    return _newton(
        lambda own: (counts * np.logaddexp(0, -signs * (features @ own))).sum(), derivatives, prior, spread
    )


def fit_softmax(
    features: Doubles,
    targets: NDArray[np.int64],
    prior: ArrayLike,
    spread: ArrayLike,
    offsets: Doubles | float = 0.0,
    weights: ArrayLike = 1.0,
) -> Doubles:
    """The same for a choice: `features` is [examples, options, weights], and `offsets` add to the logits."""
    rows, counts = np.arange(len(targets)), np.broadcast_to(np.asarray(weights, float), len(targets))
    flat = features.reshape(-1, features.shape[2])

    def logprobs(own: Doubles) -> Doubles:
        return log_softmax((flat @ own).reshape(features.shape[:2]) + offsets)

    def derivatives(own: Doubles) -> tuple[Doubles, Doubles]:
        chances = np.exp(logprobs(own))
        means = (chances[:, None] @ features)[:, 0]
        curvature = (flat.T * (chances * counts[:, None]).ravel()) @ flat - (means.T * counts) @ means
        return counts @ (means - features[rows, targets]), curvature

    return _newton(lambda own: -counts @ logprobs(own)[rows, targets], derivatives, prior, spread)


def _newton(
    loss: Callable[[Doubles], float],
    derivatives: Callable[[Doubles], tuple[Doubles, Doubles]],
    prior: ArrayLike,
    spread: ArrayLike,
) -> Doubles:
    """With steps that are halved until they gain."""
    mean, precision = np.asarray(prior, float), np.asarray(spread, float) ** -2.0
    weights, lowest = mean, loss(mean)
    for _ in range(50):
        gradient, curvature = derivatives(weights)
        gradient += precision * (weights - mean)
        step = np.linalg.solve(curvature + np.diag(precision), gradient)
        if not gradient @ step > 1e-6:
            break
        trials = (weights - step / 2**halvings for halvings in range(20))
        costs = ((loss(own) + precision @ (own - mean) ** 2 / 2, own) for own in trials)
        if (better := next((own for own in costs if own[0] < lowest), None)) is None:
            break
        lowest, weights = better
    return weights


def sigmoid(logits: ArrayLike) -> Doubles:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * np.asarray(logits, float)))


def log_softmax(logits: Doubles) -> Doubles:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))


def log_odds(probabilities: ArrayLike) -> Doubles:
    """As in native/models/model.h."""
    own = np.clip(probabilities, 1e-30, 1 - 1e-6)
    return np.asarray(np.log(own) - np.log1p(-own))


def trust_scores(probabilities: ArrayLike, right: ArrayLike, least: float = 0) -> dict[str, Any]:
    """How well the probabilities hold, and what each least probability would answer, and how well."""
    claimed, hits = np.asarray(probabilities, float), np.asarray(right, float)

    def above(floor: float) -> dict[str, Any]:
        kept = hits[claimed >= floor]
        accuracy = float(100 * kept.mean()) if len(kept) else None
        return {"min_probability": floor, "coverage": 100 * len(kept) / len(hits), "accuracy": accuracy}

    scores = {
        "mean_probability": round(float(claimed.mean()), 6),
        "calibration_error": round(float(np.abs(surplus(claimed, hits)).sum() / len(hits)), 6),
    }
    if least:
        scores |= {"coverage": above(least)["coverage"], "answered_accuracy": above(least)["accuracy"]}
    return scores | {"abstaining": list(map(above, sorted({*_LEAST_PROBABILITIES, least})))}


def surplus(probabilities: ArrayLike, right: ArrayLike) -> NDArray[np.float64]:
    """For each tenth of the range, the sum of the probabilities in it less the count of right answers."""
    claimed = np.asarray(probabilities, float)
    bins = np.minimum(claimed * BINS, BINS - 1).astype(int)
    return np.bincount(bins, claimed - np.asarray(right), BINS).astype(float)
