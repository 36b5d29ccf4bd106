"""A classifier's network and data set."""

import dataclasses
import hashlib
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from seqsmith.data.findings import Row
from seqsmith.data.holdout import folds_of
from seqsmith.data.labels import require_two_labels
from seqsmith.data.reader import read_valid
from seqsmith.data.records import Reading
from seqsmith.data.scratch import Spooled, batched, column, concatenated, select
from seqsmith.data.sources import counted
from seqsmith.errors import DataError, SettingError, warn
from seqsmith.settings import nearest
from seqsmith.tasks.classifier.corpus import has_label_sets, read_classified
from seqsmith.tasks.classifier.data import Classified
from seqsmith.tasks.classifier.interface import NETWORK_SETTINGS, ClassifierSettings
from seqsmith.tasks.classifier.model import Classifier
from seqsmith.tasks.classifier.ngrams import (
    Ngrams,
    NgramTrainer,
    as_marks,
    names_as_examples,
    sample_of,
    with_ngrams,
)
from seqsmith.tasks.classifier.probe import fit_probe
from seqsmith.tasks.classifier.task import ClassifierTask, LinearTask, Probes
from seqsmith.tasks.encoder.examples import Encoded, Examples
from seqsmith.tasks.encoder.model import unknown_labels
from seqsmith.tasks.encoder.network import Encoder
from seqsmith.tasks.encoder.pooled import PooledDataset, evenly_spaced
from seqsmith.tasks.encoder.pretrained.frozen import Pieces
from seqsmith.tasks.encoder.pretrained.recipe import Plan
from seqsmith.tasks.encoder.recipe import Tuning
from seqsmith.tasks.encoder.spec import PooledSpec
from seqsmith.tasks.encoder.training import FEW_EXAMPLES, HELD_OUT, shortened
from seqsmith.tasks.model import Longs
from seqsmith.training.job import Job
from seqsmith.training.recipe import Resources, complete, with_defaults
from seqsmith.training.task import Batch, Outcome, Task

_LABELS_SHOWN = 8
_WANTS_NETWORK = *NETWORK_SETTINGS, "arch", "steps", "epochs", "batch", "rate", "optimizer"
LABELS_WITHOUT_DOUBT = 50  # any more need two examples each on average, or the column is probably wrong
_FEWEST_TO_FOLD, _FOLDS = 10, 5


class ClassifierNetwork(Encoder):
    label_smoothing = 0.0

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits = self.encode(batch)
        smoothing, wanted = self.label_smoothing if self.training else 0.0, batch["label"]
        if wanted.dim() == 1:
            losses = F.cross_entropy(logits, wanted, reduction="none", label_smoothing=smoothing)
        else:
            targets = wanted.to(logits.dtype) * (1 - smoothing) + smoothing / wanted.shape[1]
            losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(dim=1)
        return (losses * batch["weight"]).sum(), batch["weight"].count_nonzero()


class ClassifierDataset(PooledDataset[ClassifierSettings]):
    model_type, noun, tuning = Classifier, "example", Tuning(usual_epochs=24)
    plan = Plan(
        batch=32,
        fewest_epochs=1.5,
        most_epochs=3,
        rate=1e-4,
        new_rate=3e-3,
        fewest_to_tune=500,
        average=0.4,
        probes=True,
    )
    _parent: Classifier | None

    def _read(self, job: Job, settings: ClassifierSettings) -> None:
        train, valid, form = self._read_examples(job, settings)
        self._may_drop_network = not (
            self._parent or any(getattr(settings, name) is not None for name in _WANTS_NETWORK)
        )
        may_fold = (
            self._rules.counts_ngrams
            and not (valid or self._parent or self._teacher)
            and settings.holdout is None
        )
        is_few = may_fold and settings.ngram_features != 0 and len(train) < FEW_EXAMPLES
        is_linear = settings.arch == "linear" or (
            is_few and self._may_drop_network and not settings.tuned_layers
        )
        if not (is_folded := is_few and is_linear):
            strata = (labels[0] if labels else "" for labels in column(train, "labels"))
            train, valid = self._holdout.split(
                train,
                attrgetter("text"),
                *self._held_out_share(len(train)),
                attrgetter("labels"),
                strata,
                valid=valid,
            )
        train = train if self._is_multi else _one_label_each(train)
        self._folds = _folds(train) if is_folded else None
        train, sureness = self._with_taught(train, valid)
        counts = Counter(chain.from_iterable(column(train, "labels")))
        if len(counts.keys() - set(self.spec.labels)) > max(len(train) / 2, LABELS_WITHOUT_DOUBT):
            raise DataError(
                f"{len(train):,} examples have {len(counts):,} different labels, such as "
                f"{next(iter(counts))!r:.80}. Name the right columns with --text-column and --label-column, "
                "or give more examples of each label"
            )
        self._account_for_labels(counts, settings.drop_labels)
        self._fixed |= {"multi_label": self._is_multi} | (
            {} if not is_linear else {"tuned_layers": 0} if self.spec.pretrained else {"arch": "linear"}
        )
        tokens = self._choose_tokens(column(train, "text"), settings)
        self._learn(
            [] if is_linear or self.spec.pretrained else tokens,
            sorted(counts),
            self._fixed["unit"],
            settings.features,
        )
        if not self.spec.labels:
            raise DataError("no example has a label, so there is nothing to learn. Check the labels' column")
        if not self._is_multi or all(column(train, "labels")):
            require_two_labels(self.spec.labels, "example")
        unknown_labels(
            (label for example in valid for label in example.labels), self.spec.labels, "validation"
        )
        weights = _class_weights(counts, settings, self.new_labels if self._rules.guards_parent else set())
        self.train, self.valid = self._encode(train, tokens, weights), None
        if sureness:
            self.train.columns["weight"] = self.train.columns["weight"] * np.pad(
                np.array(sureness, np.float32), (len(train) - len(sureness), 0), constant_values=1
            )
        if valid:
            tokens = self._tokenize(column(valid, "text"))
            self.valid = self._encode(valid, tokens, dict.fromkeys(self.spec.labels, 1.0) | weights)
        self._notes = [form, *self._summary(train, counts)]

    def _held_out_share(self, count: int) -> tuple[float, int, int]:
        """A student has the teacher's answers to train on, and only the true ones to validate on."""
        share, fewest, most = HELD_OUT
        return (min(max(200 / count, share), 0.25), 20, most) if self._teacher else (share, fewest, most)

    def _with_taught(
        self, train: Sequence[Classified], valid: Sequence[Classified]
    ) -> tuple[Sequence[Classified], list[float]]:
        """And the teacher's probability of each of its answers."""
        if not (teacher := self._teacher):
            return train, []
        if teacher.model.is_multi_label != self._is_multi:
            raise SettingError(
                "of --teacher and the data, only one is multi-label. Give a teacher of this data"
            )
        known = set(chain.from_iterable(column(train, "labels")))
        teacher.require_labels(teacher.model.spec.labels, known)
        sureness = []

        def answers() -> Iterator[Classified]:
            for part in teacher.questions(chain(column(train, "text"), column(valid, "text"))):
                found = teacher.model.predict([text for text, _ in part], min_probability=0)
                for (text, place), (output, probability, _) in zip(part, found, strict=True):
                    labels = tuple(own for own in (output if self._is_multi else [output]) if own in known)
                    if labels or self._is_multi:
                        sureness.append(1.0 if self._is_multi else max(probability, 0.01))
                        yield Classified(text, labels, place)

        with self._off_the_clock():
            return Spooled(chain(train, answers())), sureness

    def _sample(self, count: int, seed: int) -> Longs:
        return np.flatnonzero(sample_of(self.train.items, self.spec.labels, count, seed))

    def _inputs(self) -> Iterator[tuple[Examples, str, Sequence[Any]]]:
        return ((own, "ids", column(own.items, "text")) for own in self._all_examples())

    def _summary(self, train: Sequence[Classified], counts: Counter[str]) -> tuple[str, str]:
        """The labels, and an example."""
        commonest = ", ".join(
            f"{label[:40]!r} ({count:,})" for label, count in counts.most_common(_LABELS_SHOWN)
        )
        found = f"{counted(len(counts), 'label')}: {commonest}{', ...' * (len(counts) > _LABELS_SHOWN)}"
        if self._is_multi:
            sizes = Counter(min(len(labels), 2) for labels in column(train, "labels"))
            found += f"; multi-label, with several in {counted(sizes[2], 'example')} and none in {sizes[0]:,}"
        text, labels, _ = train[0]
        return found, f"{self._shown(text)} -> {list(labels) if self._is_multi else labels[0]!r}"

    def _read_examples(
        self, job: Job, settings: ClassifierSettings
    ) -> tuple[Sequence[Classified], Sequence[Classified], str]:
        spellings, usual = self._spellings(settings.label_spellings)
        reading = Reading.of(**vars(settings) | {"label_spellings": spellings})
        asked = settings.multi_label if self._rules.finds_label_sets else False
        train, form = read_classified(job.data, reading, usual, asked)
        self._is_multi = has_label_sets(train) if asked is None else asked
        if not job.valid:
            return train, (), form
        known = {*usual, *chain.from_iterable(column(train, "labels"))}
        read = partial(read_classified, reading=reading.validation, known=known, multi_label=self._is_multi)
        return train, read_valid(read, job.valid, job.data)[0], form

    def _encode(
        self, examples: Sequence[Classified], tokens: Sequence[list[str]], weights: dict[str, float]
    ) -> Examples:
        numbers = {label: number for number, label in enumerate(self.spec.labels)}

        def targets(part: list[tuple[str, ...]]) -> NDArray[Any]:
            if self._is_multi:
                return as_marks(part, numbers)
            return np.array([numbers.get(labels[0], 0) for labels in part], np.int64)

        def weight(labels: tuple[str, ...]) -> float:
            """An example with an unknown label has no loss, but still counts in the scores."""
            return (
                max((weights.get(own, 1) for own in labels), default=1)
                if self._is_multi
                else weights.get(labels[0], 0)
            )

        labels, own_weights = concatenated(
            (targets(part), np.fromiter(map(weight, part), np.float32))
            for part in batched(column(examples, "labels"))
        )
        texts = {"ids": Encoded.of(tokens, self.spec.features)}
        return Examples(examples, texts, {"label": labels, "weight": own_weights})

    def _fixed_by(self, parent: Any) -> dict[str, Any]:
        without = {} if parent.info()["ngrams"] else {"ngram_features": 0}
        return super()._fixed_by(parent) | {"multi_label": parent.is_multi_label, **without}

    def _other_content(self) -> str:
        """The n-grams read more of a text than the network's ids tell."""
        digest = hashlib.sha256()
        for text in chain(*(column(own.items, "text") for own in (self.train, self.valid) if own)):
            digest.update(f"{evenly_spaced(text)}\n".encode())
        return digest.hexdigest() if self._rules.counts_ngrams else ""

    def _held_out(self) -> str:
        return super()._held_out() if self._folds is None else f"cross-validating in {_FOLDS} folds"

    def recipe(self, settings: ClassifierSettings, resources: Resources) -> ClassifierSettings:
        if settings.ngram_features == 0 and self._parent and self._parent.info()["ngrams"]:
            raise SettingError("the model of --from has n-grams, and keeps them; drop --ngram-features 0")
        settings, seconds = with_ngrams(
            with_defaults(settings, **self._fixed), self.train.sizes, len(self.spec.labels), resources
        )
        if settings.arch == "linear":
            return complete(with_defaults(settings, epsilon=1e-8), 0, 1)
        if resources.seconds is not None:
            resources = dataclasses.replace(
                resources, seconds=max(resources.seconds - seconds, resources.seconds / 4)
            )
        return super().recipe(
            with_defaults(settings, label_smoothing=0.0 if self._is_multi or self.spec.pretrained else 0.05),
            resources,
        )

    def task(self, settings: ClassifierSettings, device: torch.device) -> Task:
        if settings.arch != "linear" and (settings.tuned_layers != 0 or not self._may_drop_network):
            return super().task(settings, device)
        self.frozen = self._freeze(settings, device)
        spec = dataclasses.replace(self.spec, architecture=self._architecture(settings))
        ngrams = self._ngrams(self._header(spec), settings)
        return LinearTask(self, ngrams, self._probes(settings) if self.frozen else None)

    def _task(self, network: Encoder, settings: ClassifierSettings, header: dict[str, Any]) -> Task:
        ngrams, is_probed = self._ngrams(header, settings), bool(self.frozen and not self._parent)
        for name, own in self._probes(settings).whole.items() if is_probed else ():
            network.get_parameter(name).detach().copy_(torch.from_numpy(own))
        task = ClassifierTask(self, network, settings, ngrams, self._may_drop_network and not self.frozen)
        task.starts_trained = is_probed and bool(self.valid)
        return task

    def _probes(self, settings: ClassifierSettings) -> Probes:
        assert self.frozen
        assert self.spec.pretrained
        rows, numbers = self.trained_rows(settings), {own: at for at, own in enumerate(self.spec.labels)}
        named = list(names_as_examples(self.spec.labels))
        windows = [self.train.pieces["ids"].windows[row] for row in rows]
        windows += Pieces(self.spec.pretrained, column(named, "text"), are_tokens=False).windows
        labels = [*(own.labels for own in self.train.items_at(rows.tolist())), *column(named, "labels")]
        vectors, marks = self.frozen.vectors(windows), torch.from_numpy(as_marks(labels, numbers)).float()
        weights = torch.from_numpy(
            np.append(self.train.columns["weight"][rows], np.ones(len(named), np.float32))
        )
        whole = fit_probe(vectors, marks, weights, is_multi=self._is_multi)
        if self._folds is None:
            return Probes(whole, [whole])
        folds = torch.from_numpy(np.append(self._folds[rows], np.full(len(named), -1)))
        kept = (folds != fold for fold in range(_FOLDS))
        return Probes(
            whole,
            [fit_probe(vectors[own], marks[own], weights[own], is_multi=self._is_multi) for own in kept],
        )

    def _ngrams(self, header: dict[str, Any], settings: ClassifierSettings) -> Ngrams:
        trainer = NgramTrainer(header, settings, self._parent, self._rules.min_count)
        weights = self.train.columns["weight"]
        if self._folds is not None:
            return trainer.cross_validated(self.train.items, weights, self._folds)
        # Beside a network, the trainer lets the parent compete.
        may_stay = settings.arch == "linear" and self._parent is not None and self._parent_competes
        return trainer.validated(self.train.items, weights, self.valid.items if self.valid else [], may_stay)

    def _network(self, spec: PooledSpec, settings: ClassifierSettings) -> Encoder:
        network = ClassifierNetwork(spec, settings.dropout, settings.weight_dropout)
        network.label_smoothing = settings.label_smoothing
        if self._is_multi:  # each label starts at its share of the examples
            shares = [(self._label_counts[label] + 0.5) / (len(self.train) + 1) for label in spec.labels]
            network.get_parameter("output.bias").copy_(torch.tensor(shares).logit())
        return network

    def error(self, rates: Mapping[str, float], settings: ClassifierSettings) -> float:
        # Weights are given so that rare labels count, which they hardly do in accuracy.
        return 100 - rates["macro_f1" if settings.class_weights or self._is_multi else "accuracy"]

    def _rows(self, item: Classified) -> list[Row]:
        return [Row(evenly_spaced(item.text), tuple(sorted(item.labels)), item.labels, item.place)]

    def show(self, model: Classifier, item: Classified) -> str:
        output, probability, _ = model.predict(item.text)
        return f"{shortened(item.text)}  ->  {_listed(output)} ({probability:.2f})"

    def outcomes(self, model: Classifier, items: Sequence[Classified]) -> Iterator[Outcome]:
        results = model.predict([example.text for example in items])
        for (text, labels, _), (output, probability, _) in zip(items, results, strict=True):
            is_right = set(output) == set(labels) if self._is_multi else output in labels
            wanted = _listed(labels) if self._is_multi else " or ".join(labels)
            error = 0 if is_right else 1 + probability  # the surer, the worse
            yield Outcome(text, wanted, f"{_listed(output)} ({probability:.0%})", error)


def _one_label_each(examples: Sequence[Classified]) -> Sequence[Classified]:
    if not (several := select(examples, np.fromiter(map(len, column(examples, "labels")), int) > 1)):
        return examples
    warn(
        f"without --multi-label, {counted(len(several), 'example')} with several labels count "
        f"once for each; the first is at {several[0].place}"
    )
    return Spooled(example._replace(labels=(label,)) for example in examples for label in example.labels)


def _folds(examples: Sequence[Classified]) -> Longs | None:
    folds = folds_of(column(examples, "text"), column(examples, "labels"), len(examples))
    return folds % _FOLDS if folds.max() + 1 >= _FEWEST_TO_FOLD else None


def _listed(output: str | Sequence[str]) -> str:
    return output if isinstance(output, str) else ", ".join(output) or "no label"


def _class_weights(counts: Counter[str], settings: ClassifierSettings, new: set[str]) -> dict[str, float]:
    """Scaled so that the average example has a weight of 1. `new` are the labels that fine-tuning adds."""
    named = settings.named_weights()
    for label in sorted(named.keys() - counts.keys()):
        guess = nearest(label, counts)
        raise SettingError(
            f"--class-weights names {label!r}, which no example has; "
            + (f"did you mean {guess!r}?" if guess else f"the labels are such as {min(counts)!r}")
        )
    # A few rows of a new label would lose to what the model knows, so they weigh as much as a usual label.
    named = {label: max(statistics.median(counts.values()) / counts[label], 1) for label in new} | named
    balanced = settings.class_weights == "balanced"
    weights = {label: 1 / count if balanced else named.get(label, 1.0) for label, count in counts.items()}
    mean = sum(weights[label] * count for label, count in counts.items()) / counts.total()
    return {label: weight / mean for label, weight in weights.items()}
