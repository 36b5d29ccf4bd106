"""Fits a classifier's `calibration` to held-out examples; see native/models/classifier/calibration.h."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqsmith.tasks.calibration import Doubles, fit_logistic, fit_softmax, log_odds, log_softmax, sigmoid
from seqsmith.tasks.classifier.model import Classifier, Explanation

# Each is a prior's mean, which also stands where nothing is held out, and its spread.
_ALONE, _BESIDE, _BEHIND, _NETWORK = (4.0, 2.0), (2.0, 2.0), (1.0, 1.0), (0.5, 0.5)
_SCOPE = [9.0, 3.0, -2.5], [2.0, 1.0, 2.0]  # of familiarity, the top score, and 1
_SET = [1.0, 0.0, 0.0], [0.3, 3.0, 1.0]  # of the set's own log-odds, its being empty, and 1
_OFFSET_SPREAD, _THRESHOLD = 0.5, 0.3
_SOFTNESS, _OWN_SAY = 0.1, 0.1
_SURE = 0.9
_STRANGERS, _KIND_WEIGHTS = 500, (1, 0.3, 0.4)  # of the texts as they are, made longer, and out of scope
_UNKNOWN = "\u1678"  # a letter that no data is likely to have


class Evidence(NamedTuple):
    """What n-grams make of texts that they were not trained on."""

    scores: Doubles  # [texts, labels]
    familiarities: Doubles

    @classmethod
    def of(cls, models: Sequence[Classifier], parts: Sequence[Sequence[str]]) -> "Evidence":
        """Each model reads its own part."""
        found = (
            model.native.ngram_scores(texts, model.threads)
            for model, texts in zip(models, parts, strict=True)
        )
        return cls(*(np.concatenate(own, dtype=float) for own in zip(*found, strict=True)))

    def scope_features(self) -> Doubles:
        return np.stack([self.familiarities, self.scores.max(axis=1), np.ones(len(self.scores))], axis=1)


def fit_scope(
    models: Sequence[Classifier], parts: Sequence[Sequence[str]], held_out: Evidence
) -> list[float]:
    """There is no text of another kind at hand, so held-out texts are changed to stand in for it.

    One is out of scope if the words that tell its label are unknown ones, and stays in if it only gains some.
    """
    if not len(held_out.scores):
        return _SCOPE[0]
    strangers, longer = [], []
    for model, texts in zip(models, parts, strict=True):
        own = [text[:1000] for text in texts[: _STRANGERS // len(parts)]]
        strangers.append(list(map(_without_clues, own, model.predict(own, explain=True))))
        longer.append(
            [
                text + "".join(f" {_UNKNOWN * size}" for size in range(4, 5 + at % 3))
                for at, text in enumerate(own)
            ]
        )
    kinds = [
        own.scope_features()
        for own in (held_out, Evidence.of(models, longer), Evidence.of(models, strangers))
    ]
    sizes = np.array(list(map(len, kinds)))
    weights, is_inside = (
        np.repeat(np.array(_KIND_WEIGHTS) * sizes[0] / sizes, sizes),
        np.repeat([1, 1, 0], sizes),
    )
    return _rounded(fit_logistic(np.concatenate(kinds), is_inside, *_SCOPE, weights))


def _without_clues(text: str, explained: Explanation) -> str:
    for word in explained.words:
        text = text[: word.start] + _UNKNOWN * len(word.text) + text[word.end :]
    return text


class Calibrator:
    """`truths` is [examples, labels]. With no examples, the priors stand."""

    def __init__(
        self,
        truths: NDArray[np.uint8],
        is_multi: bool,
        ngrams: Evidence | None,
        scope: list[float] | None = None,
        *,
        ngrams_lead: bool = True,
    ) -> None:
        kept = truths.any(axis=1) | is_multi  # a single label that is unknown says nothing
        self._given, self._ngrams_lead = truths, ngrams_lead
        self._kept, self._truths, self._is_multi, self._scope = kept, truths[kept], is_multi, scope
        self._scores = ngrams.scores[kept] if ngrams else None
        self._scopes = (
            sigmoid(ngrams.scope_features()[kept] @ scope) if ngrams and scope else np.ones(kept.sum())
        )

    def with_evidence(self, ngrams: Evidence) -> "Calibrator":
        return Calibrator(self._given, self._is_multi, ngrams, self._scope, ngrams_lead=self._ngrams_lead)

    def priors(self, *, has_network: bool) -> dict[str, Any]:
        """The `calibration` that no example has changed."""
        truths = self._truths[:0]
        ngrams = None if self._scores is None else Evidence(self._scores[:0], np.zeros(0))
        return Calibrator(truths, self._is_multi, ngrams, ngrams_lead=self._ngrams_lead).fit(
            truths.astype("f") if has_network else None
        )[0]

    def fit(self, network: NDArray[np.float32] | None = None) -> tuple[dict[str, Any], Doubles]:
        """The header's `calibration`, and each example's loss."""
        parts: dict[str, tuple[Doubles, tuple[float, float]]] = {}
        if self._scores is not None:
            beside = _BESIDE if self._ngrams_lead else _BEHIND
            parts = (
                {"alone": (self._scores, _ALONE)} if network is None else {"ngrams": (self._scores, beside)}
            )
        if network is not None:
            parts["network"] = (
                network[self._kept].astype(float),
                _NETWORK if parts and self._ngrams_lead else (1.0, 0.3),
            )
        features = np.stack([values for values, _ in parts.values()], axis=2)
        prior, spread = zip(*(own for _, own in parts.values()), strict=True)
        weights, found, losses = (self._fit_sets if self._is_multi else self._fit_one)(
            features, prior, spread
        )
        found |= dict(zip(parts, _rounded(weights), strict=True)) | (
            {"scope": self._scope} if self._scope else {}
        )
        return found | (
            {"sure": _SURE} if len(parts) > 1 and self._ngrams_lead and not self._is_multi else {}
        ), losses

    def _fit_one(
        self, features: Doubles, prior: Sequence[float], spread: Sequence[float]
    ) -> tuple[Doubles, dict[str, Any], Doubles]:
        features, targets = features * self._scopes[:, None, None], self._truths.argmax(axis=1)
        weights = fit_softmax(features, targets, prior, spread).clip(min=0.01)
        return weights, {}, -log_softmax(features @ weights)[np.arange(len(targets)), targets]

    def _fit_sets(
        self, features: Doubles, prior: Sequence[float], spread: Sequence[float]
    ) -> tuple[Doubles, dict[str, Any], Doubles]:
        truths = self._truths
        flat = np.column_stack([features.reshape(truths.size, len(prior)), np.ones(truths.size)])
        *shared, bias = fit_logistic(flat, truths.ravel(), [*prior, 0], [*spread, 2])
        weights = np.clip(shared, 0.01, None)
        logits, offsets = features @ weights + bias, np.zeros(truths.shape[1])
        for _ in range(10):  # Newton's method, for each label alone
            chances = sigmoid(logits + offsets)
            curvature = (chances * (1 - chances)).sum(axis=0) + _OFFSET_SPREAD**-2
            offsets -= (((chances - truths).sum(axis=0) + offsets / _OFFSET_SPREAD**2) / curvature).clip(
                -1, 1
            )
        logits += offsets
        chances = sigmoid(logits)
        thresholds = _thresholds(logits, truths) if len(truths) else np.full(len(offsets), _THRESHOLD)
        chosen = chances >= thresholds
        own = log_odds(np.where(chosen, chances, 1 - chances).prod(axis=1))
        signs = np.stack([own, 1.0 - chosen.any(axis=1), np.ones(len(own))], axis=1)
        fitted = {
            "offsets": bias + offsets,
            "thresholds": thresholds,
            "set": fit_logistic(signs, (chosen == truths).all(axis=1), *_SET),
        }
        losses = np.logaddexp(0, np.where(truths, -logits, logits)).sum(axis=1)
        return weights, {name: _rounded(values) for name, values in fitted.items()}, losses


def _thresholds(logits: Doubles, truths: NDArray[np.uint8]) -> Doubles:
    """Each label's with the best F1.

    A rare label has few true examples to go by. So an example near a threshold counts as partly above it, and
    its own probability has a small say in whether it is true.
    """
    credit = (1 - _OWN_SAY) * truths + _OWN_SAY * sigmoid(logits)
    # Logits are counted in bins, a tenth wide, so that the work does not grow with the thresholds tried.
    grid, labels = np.arange(-80, 21) / 10, logits.shape[1]
    bins = (
        np.rint(10 * (logits.clip(grid[0], grid[-1]) - grid[0])).astype(int) + len(grid) * np.arange(labels)
    ).ravel()
    counts, right = (
        np.bincount(bins, own, labels * len(grid)).reshape(labels, -1) for own in (None, credit.ravel())
    )
    tried = grid[(grid >= -6) & (grid <= 0)]
    above = sigmoid((grid[:, None] - tried) / _SOFTNESS)
    scores = right @ above / (counts @ above + right.sum(axis=1, keepdims=True))
    return sigmoid(tried[scores.argmax(axis=1)])


def inherited(parent: Classifier, labels: Sequence[str], usual: Mapping[str, Any]) -> dict[str, Any]:
    """The parent's calibration, with the `usual` numbers for new labels."""
    own = {**usual, **(parent.file.header.get("calibration") or {})}
    for name in usual.keys() & {"offsets", "thresholds"}:
        old = dict(zip(parent.spec.labels, own[name], strict=False))
        own[name] = [old.get(label, value) for label, value in zip(labels, usual[name], strict=True)]
    return own


def _rounded(values: Doubles) -> list[float]:
    return [round(float(own), 4) for own in values]
