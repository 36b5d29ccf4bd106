"""Fits a classifier's n-grams, and chooses their cost on held-out examples or by cross-validation."""

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.scratch import batched, select
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.classifier.calibration import Calibrator, Evidence, fit_scope, inherited
from seqsmith.tasks.classifier.data import Classified
from seqsmith.tasks.classifier.interface import ClassifierSettings
from seqsmith.tasks.classifier.model import Classifier
from seqsmith.tasks.encoder.features import Features
from seqsmith.tasks.encoder.model import Floats
from seqsmith.tasks.encoder.spec import FORMAT_VERSION
from seqsmith.tasks.model import Longs
from seqsmith.training.recipe import Resources, with_defaults

# Each solution starts from the one before. Clean labels want a high cost, and noisy ones a low one.
_COSTS, _USUAL_COST, _PASSES = (0.03, 0.1, 0.3, 1.0, 3.0), 1.0, 3
_LEAST_GAIN = 0.01  # of the loss, for which a higher cost is tried
_MOST_JUDGED = 400_000  # held-out examples times labels; a rare label's threshold needs many
# These bound memory: the file's weights, the terms of all examples, and the dual variables.
_MOST_WEIGHTS, _MOST_FEATURES, _FEWEST_FEATURES = 4_000_000, 200_000, 5000
_MOST_LABELS = 2000  # each n-gram and each example has a number for every one
_STUDENT_WEIGHTS = 2_500_000  # it is wanted for being small
_MOST_TERMS, _MOST_DUALS = 12e6, 30e6
# On one core of 2023: to count a token's n-grams, and to solve for them with 16 labels.
_COUNTING_SECONDS, _SOLVING_SECONDS, _SHARE_OF_TIME = 0.7e-6, 1.2e-6, 0.5


class Ngrams(NamedTuple):
    header: dict[str, Any]  # of the whole model
    tensors: Mapping[str, NDArray[Any]]  # none with --ngram-features 0
    calibrator: Calibrator
    # Each part of the held-out examples, and n-grams that were trained without it.
    parts: Sequence[Sequence[Classified]]
    judges: Sequence[Classifier]
    are_parents: bool = False  # since the examples made them no better

    @property
    def texts(self) -> list[str]:
        return [example.text for part in self.parts for example in part]


def linear_header(header: Mapping[str, Any]) -> dict[str, Any]:
    """Of the same model without its network."""
    return {
        **{key: own for key, own in header.items() if key != "pretrained"},
        "architecture": {"arch": "linear"},
        "features": Features(header["features"]["unit"]).to_json(),
    }


def as_marks(label_sets: Sequence[Sequence[str]], numbers: Mapping[str, int]) -> NDArray[np.uint8]:
    """[examples, labels]"""
    marks = np.zeros((len(label_sets), len(numbers)), np.uint8)
    places = [
        (row, numbers[own]) for row, labels in enumerate(label_sets) for own in labels if own in numbers
    ]
    marks[tuple(np.array(places, int).reshape(-1, 2).T)] = 1
    return marks


def with_ngrams(
    settings: ClassifierSettings, sizes: Longs, labels: int, resources: Resources
) -> tuple[ClassifierSettings, float]:
    """Fills in their settings, and gives the seconds that they should take. `sizes` are in tokens."""
    if labels > _MOST_LABELS and settings.arch != "linear" and not settings.from_:
        settings = with_defaults(settings, ngram_features=0)
    weights = _STUDENT_WEIGHTS if settings.teacher else _MOST_WEIGHTS
    settings = with_defaults(
        settings, ngram_features=max(min(weights // labels, _MOST_FEATURES), _FEWEST_FEATURES)
    )
    if not settings.ngram_features:
        return settings, 0
    words = sizes / 5 + 1 if settings.unit == "char" else sizes
    blocks = -(-labels // 16)
    each = float(words.mean()) * (
        _COUNTING_SECONDS + _SOLVING_SECONDS * -(-blocks // torch.get_num_threads())
    )
    limits = [
        len(sizes),
        _MOST_TERMS / np.mean(2 * words + words.clip(max=24) ** 2 / 2),
        _MOST_DUALS / 16 / blocks,
    ]
    if resources.seconds is not None:
        limits.append(
            max(resources.seconds * (1 if settings.arch == "linear" else _SHARE_OF_TIME) / each, 2000)
        )
    settings = with_defaults(settings, ngram_examples=int(min(limits)))
    return settings, each * min(settings.ngram_examples, len(sizes))


class NgramTrainer:
    def __init__(
        self, header: dict[str, Any], settings: ClassifierSettings, parent: Classifier | None, min_count: int
    ) -> None:
        self._header, self._settings, self._parent, self._min_count = header, settings, parent, min_count
        self._numbers = {label: number for number, label in enumerate(header["labels"])}
        self._tokenizer = _core.TextTokenizer(True, tuple(header["phrases"]))
        self._threads = torch.get_num_threads()

    def validated(
        self, train: Sequence[Classified], weights: Floats, valid: Sequence[Classified], parent_competes: bool
    ) -> Ngrams:
        parts = [list(valid[:: len(valid) // max(_MOST_JUDGED // len(self._numbers), 200) + 1])]
        if not self._settings.ngram_features:
            return self._finished(None, parts, [])
        if len(train) > self._settings.ngram_examples:
            chosen = sample_of(train, list(self._numbers), self._settings.ngram_examples, self._settings.seed)
            train, weights = select(train, chosen), weights[chosen]
        judges, _ = self._best([self._svm(train, weights)], parts)
        if self._parent and parent_competes and self._loss([self._parent], parts) < self._loss(judges, parts):
            return self._finished(self._parent, parts, [self._parent])._replace(are_parents=True)
        return self._finished(judges[0], parts, judges)

    def cross_validated(self, examples: Sequence[Classified], weights: Floats, folds: Longs) -> Ngrams:
        """The n-grams that ship are trained on all the examples."""
        examples, numbers = list(examples), range(folds.max() + 1)
        parts = [select(examples, folds == fold) for fold in numbers]
        with ThreadPoolExecutor(self._threads) as pool:
            masks = [*(folds != fold for fold in numbers), folds >= 0]
            *svms, whole = pool.map(lambda kept: self._svm(select(examples, kept), weights[kept]), masks)
        judges, best = self._best(svms, parts)
        for cost in _COSTS[: _COSTS.index(best) + 1]:
            whole.solve(cost, _PASSES, self._threads)
        return self._finished(self._model(whole), parts, judges)

    def _svm(self, examples: Sequence[Classified], weights: Floats) -> _core.NgramSvm:
        old = {label: number for number, label in enumerate(self._parent.spec.labels)} if self._parent else {}
        columns = [old.get(label, -1) for label in self._numbers]
        svm = _core.NgramSvm(len(columns), self._parent.native if self._parent else None, columns)
        named = list(names_as_examples([label for label in self._numbers if label not in old]))
        for items, own in ((examples, weights), (named, np.ones(len(named), np.float32))):
            for number, part in enumerate(batched(items, 1024)):
                texts, labels, _ = zip(*part, strict=True)
                svm.add(self._tokenizer, texts, as_marks(labels, self._numbers), own[1024 * number :][:1024])
        svm.choose(self._settings.ngram_features, self._min_count)
        return svm

    def _model(self, svm: _core.NgramSvm) -> Classifier:
        stored, tensors = svm.result()
        return Classifier(
            ModelFile(linear_header(self._header) | {"ngrams": stored}, tensors), threads=self._threads
        )

    def _best(
        self, svms: Sequence[_core.NgramSvm], parts: Sequence[Sequence[Classified]]
    ) -> tuple[list[Classifier], float]:
        """The models at the best cost, and that cost."""
        best, lowest = (list[Classifier](), 0.0), np.inf
        for cost in _COSTS:
            with ThreadPoolExecutor(self._threads) as pool:
                threads = max(self._threads // len(svms), 1)
                list(pool.map(_core.NgramSvm.solve, svms, repeat(cost), repeat(_PASSES), repeat(threads)))
            if not any(parts):
                if cost == _USUAL_COST:
                    return list(map(self._model, svms)), cost
                continue
            models = list(map(self._model, svms))
            if (loss := self._loss(models, parts)) <= lowest:
                best = models, cost
            if loss >= lowest * (1 - _LEAST_GAIN):
                break
            lowest = loss
        return best

    def _loss(self, models: Sequence[Classifier], parts: Sequence[Sequence[Classified]]) -> float:
        evidence = Evidence.of(models, texts_of(parts))
        return float(Calibrator(self._truths(parts), self._settings.multi_label, evidence).fit()[1].sum())

    def _truths(self, parts: Sequence[Sequence[Classified]]) -> NDArray[np.uint8]:
        return as_marks([example.labels for part in parts for example in part], self._numbers)

    def _finished(
        self, shipped: Classifier | None, parts: Sequence[Sequence[Classified]], judges: Sequence[Classifier]
    ) -> Ngrams:
        truths, texts = self._truths(parts), texts_of(parts)
        evidence = Evidence.of(judges, texts) if judges else None
        # A pretrained encoder knows words that the n-grams do not, and should be asked about every text.
        leads = "pretrained" not in self._header
        scope = fit_scope(judges, texts, evidence) if evidence and leads else None
        calibrator = Calibrator(truths, self._settings.multi_label, evidence, scope, ngrams_lead=leads)
        header = self._header | (
            {"format_version": FORMAT_VERSION} if shipped or self._settings.multi_label else {}
        )
        # This stands in checkpoints, and in the model if nothing is held out.
        calibration = calibrator.priors(has_network=self._settings.arch != "linear")
        if shipped:
            header["ngrams"], calibration = shipped.file.header["ngrams"], calibrator.fit()[0] | calibration
        if self._parent:
            calibration = inherited(self._parent, list(self._numbers), calibration)
        return Ngrams(
            header | {"calibration": calibration},
            shipped.file.tensors if shipped else {},
            calibrator,
            parts,
            judges,
        )


def sample_of(
    examples: Sequence[Classified], labels: Sequence[str], count: int, seed: int
) -> NDArray[np.bool_]:
    """About `count` of them. Each label keeps its first examples, so that none is lost."""
    chosen = np.random.default_rng(seed).permutation(len(examples)) < count
    wanted = dict.fromkeys(labels, count // len(labels) // 20 + 1)
    for row, example in enumerate(examples):
        for label in wanted.keys() & example.labels:
            chosen[row], wanted[label] = True, wanted[label] - 1
            if not wanted[label]:
                del wanted[label]
        if not wanted:
            break
    return chosen


def texts_of(parts: Sequence[Sequence[Classified]]) -> list[list[str]]:
    return [[example.text for example in part] for part in parts]


def names_as_examples(labels: Sequence[str]) -> Iterator[Classified]:
    """A name such as card_arrival or PlayMusic tells much, where a label has few examples."""
    for label in labels:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", label).strip()
        if sum(map(str.isalpha, words)) > 3:
            yield Classified(words, (label,), "")
