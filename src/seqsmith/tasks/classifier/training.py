"""A classifier's network and data set."""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from seqsmith.data.findings import Row
from seqsmith.data.labels import require_two_labels
from seqsmith.data.reader import read_valid
from seqsmith.data.records import Reading
from seqsmith.data.scratch import Spooled, batched, column, concatenated, select
from seqsmith.data.sources import counted
from seqsmith.errors import DataError, SettingError, warn
from seqsmith.settings import nearest
from seqsmith.tasks.classifier.corpus import read_classified
from seqsmith.tasks.classifier.data import Classified
from seqsmith.tasks.classifier.interface import ClassifierSettings
from seqsmith.tasks.classifier.model import Classifier
from seqsmith.tasks.encoder.examples import Encoded, Examples
from seqsmith.tasks.encoder.model import unknown_labels
from seqsmith.tasks.encoder.network import Encoder
from seqsmith.tasks.encoder.pooled import PooledDataset, evenly_spaced
from seqsmith.tasks.encoder.recipe import Tuning
from seqsmith.tasks.encoder.spec import PooledSpec
from seqsmith.tasks.encoder.training import HELD_OUT, shortened
from seqsmith.training.job import Job
from seqsmith.training.recipe import Resources, with_defaults
from seqsmith.training.task import Batch, Outcome

_LABELS_SHOWN = 8
LABELS_WITHOUT_DOUBT = 50  # any more need two examples each on average, or the column is probably wrong


class ClassifierNetwork(Encoder):
    label_smoothing = 0.0

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits = self(batch["ids"], self.ragged(batch["ids"], batch["ids_lengths"])).to(self.embedding.dtype)
        smoothing = self.label_smoothing if self.training else 0.0
        losses = F.cross_entropy(logits, batch["label"], reduction="none", label_smoothing=smoothing)
        return (losses * batch["weight"]).sum(), batch["weight"].count_nonzero()


class ClassifierDataset(PooledDataset[ClassifierSettings]):
    model_type, noun, tuning = Classifier, "example", Tuning(usual_epochs=24)

    def _read(self, job: Job, settings: ClassifierSettings) -> None:
        spellings, usual = self._spellings(settings.label_spellings)
        reading = Reading.of(**vars(settings) | {"label_spellings": spellings})
        train, form = read_classified(job.data, reading, usual)
        valid: Sequence[Classified] = ()
        if job.valid:
            known = {*usual, *chain.from_iterable(column(train, "labels"))}
            valid, _ = read_valid(
                lambda source: read_classified(source, reading.validation, known), job.valid, job.data
            )
        strata = (labels[0] for labels in column(train, "labels"))
        train, valid = self._holdout.split(
            train, attrgetter("text"), *HELD_OUT, attrgetter("labels"), strata, valid=valid
        )
        if several := select(train, np.fromiter(map(len, column(train, "labels")), int) > 1):
            warn(
                f"a classifier gives one label, so {counted(len(several), 'example')} with several count "
                f"once for each; the first is at {several[0].place}"
            )
            train = Spooled(
                example._replace(labels=(label,)) for example in train for label in example.labels
            )
        counts = Counter(chain.from_iterable(column(train, "labels")))
        if len(counts.keys() - set(self.spec.labels)) > max(len(train) / 2, LABELS_WITHOUT_DOUBT):
            raise DataError(
                f"{len(train):,} examples have {len(counts):,} different labels, such as "
                f"{train[0].labels[0]!r:.80}. Name the right columns with --text-column and --label-column, "
                "or give more examples of each label"
            )
        self._account_for_labels(counts, settings.drop_labels)
        tokens = self._choose_tokens(column(train, "text"), settings)
        self._learn(tokens, sorted(counts), self._fixed["unit"], settings.features)
        require_two_labels(self.spec.labels, "example")
        unknown_labels(
            (label for example in valid for label in example.labels), self.spec.labels, "validation"
        )
        weights = _class_weights(counts, settings, self.new_labels if self._rules.guards_parent else set())
        self.train, self.valid = self._encode(train, tokens, weights), None
        if valid:
            tokens = self._tokenize(column(valid, "text"))
            self.valid = self._encode(valid, tokens, dict.fromkeys(self.spec.labels, 1.0) | weights)
        commonest = ", ".join(
            f"{label!r:.30} ({count:,})" for label, count in counts.most_common(_LABELS_SHOWN)
        )
        found = f"{counted(len(counts), 'label')}: {commonest}{', ...' * (len(counts) > _LABELS_SHOWN)}"
        self._notes = [form, found, f"{self._shown(train[0].text)} -> {train[0].labels[0]!r}"]

    def _encode(
        self, examples: Sequence[Classified], tokens: Sequence[list[str]], weights: dict[str, float]
    ) -> Examples:
        numbers = {label: number for number, label in enumerate(self.spec.labels)}
        # An example with an unknown label has no loss, but still counts in the scores.
        labels, own_weights = concatenated(
            (
                np.array([numbers.get(labels[0], 0) for labels in part], np.int64),
                np.array([weights.get(labels[0], 0) for labels in part], np.float32),
            )
            for part in batched(column(examples, "labels"))
        )
        texts = {"ids": Encoded.of(tokens, self.spec.features)}
        return Examples(examples, texts, {"label": labels, "weight": own_weights})

    def recipe(self, settings: ClassifierSettings, resources: Resources) -> ClassifierSettings:
        return super().recipe(with_defaults(settings, label_smoothing=0.05), resources)

    def _network(self, spec: PooledSpec, settings: ClassifierSettings) -> Encoder:
        network = ClassifierNetwork(spec, settings.dropout, settings.weight_dropout)
        network.label_smoothing = settings.label_smoothing
        return network

    def error(self, rates: Mapping[str, float], settings: ClassifierSettings) -> float:
        # Weights are given so that rare labels count, which they hardly do in accuracy.
        return 100 - rates["macro_f1" if settings.class_weights else "accuracy"]

    def _rows(self, item: Classified) -> list[Row]:
        return [Row(evenly_spaced(item.text), item.labels, item.labels, item.place)]

    def show(self, model: Classifier, item: Classified) -> str:
        label, probability, _ = model.predict(item.text)
        return f"{shortened(item.text)}  ->  {label} ({probability:.2f})"

    def outcomes(self, model: Classifier, items: Sequence[Classified]) -> Iterator[Outcome]:
        results = model.predict([example.text for example in items])
        for (text, labels, _), (label, probability, _) in zip(items, results, strict=True):
            error = 0 if label in labels else 1 + probability  # the surer, the worse
            yield Outcome(text, " or ".join(labels), f"{label} ({probability:.0%})", error)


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
