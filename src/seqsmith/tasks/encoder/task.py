"""An encoder as the trainer sees it: its batches, feature dropout, loss and metrics."""

import hashlib
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqsmith.data.tags import Chunk, Sentence, chunks
from seqsmith.errors import ModelError
from seqsmith.modelfile import ModelFile
from seqsmith.tasks import find_task
from seqsmith.tasks.batching import Arrays, Buckets, Padder, longest_first, send
from seqsmith.tasks.classifier.data import Classified
from seqsmith.tasks.classifier.model import Classifier
from seqsmith.tasks.classifier.settings import ClassifierSettings
from seqsmith.tasks.encoder.features import SLOTS
from seqsmith.tasks.encoder.metrics import per_label
from seqsmith.tasks.encoder.model import LabellingModel
from seqsmith.tasks.encoder.network import Encoder
from seqsmith.tasks.encoder.settings import LabellingSettings
from seqsmith.tasks.encoder.spec import LabellingSpec
from seqsmith.tasks.model import Longs, Sequences
from seqsmith.tasks.ranker.data import Judgement
from seqsmith.tasks.ranker.model import Ranker
from seqsmith.tasks.segmenter.model import Segmenter
from seqsmith.tasks.tagger.model import Tagger
from seqsmith.training.task import OUTCOMES_AT_ONCE, Batch, Loss, Outcome, Task

# A feature that was seen n times has 1 + this / n chances of being dropped.
_RARE = 3.0
# A ranker counts queries instead: the words of one topic say nothing about the next.
_RARE_AMONG_QUERIES = 100.0
# A factor on the chances. New text has many unknown words and pairs of characters, but few unknown shapes.
_SLOT_FACTORS = {"word": {"w": 3.0, "k": 0.2}, "char": {"k": 0.2, "b": 3.0}}

_VALIDATION_BATCH_TOKENS = 4096
_SAMPLES = 3
# Among models with the same score, the loss decides.
_TIE_BREAK = 1e-4
_LOSS, _COUNT = "nats", "loss_count"


class Examples:
    """`texts` are feature ids [tokens, slots], `tags` has one id a token, and `columns` one value a row.

    `items` are the rows as the model's `tallies` takes them, or None for one that another row covers.
    """

    def __init__(
        self,
        items: Sequence[Any],
        texts: dict[str, Sequences],
        columns: Arrays,
        tags: Sequences | None = None,
    ) -> None:
        self.items, self.texts, self.columns = items, texts, columns
        self._sequences = texts | ({"tags": tags} if tags else {})
        self._padders = {name: Padder(sequences, 0) for name, sequences in self._sequences.items()}
        self.sizes: Longs = np.maximum(np.sum([text.lengths for text in texts.values()], axis=0), 1)

    def __len__(self) -> int:
        return len(self.items)

    def take(self, rows: Longs, pad_as: Longs) -> Arrays:
        """Padded to the longest of `pad_as`. Each text comes with NAME_lengths."""
        arrays = {name: column[rows] for name, column in self.columns.items()}
        arrays |= {f"{name}_lengths": text.lengths[rows] for name, text in self.texts.items()}
        for name, padder in self._padders.items():
            steps = max(int(self._sequences[name].lengths[pad_as].max()), 1)
            arrays[name] = padder.take(rows, steps).astype(np.int64)
        return arrays

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for array in (*self.columns.values(), *(array for own in self._sequences.values() for array in own)):
            digest.update(array.tobytes())
        return digest.hexdigest()


class FeatureDropout:
    def __init__(self, train: Examples, spec: LabellingSpec, rate: float) -> None:
        features = spec.features
        self._rate, self._slots, self._texts = rate, features.slots, list(train.texts)
        if spec.task == "ranker":
            chances = 1 + _RARE_AMONG_QUERIES / _queries_with(train, len(features)).clip(min=1)
        else:
            ids = train.texts["ids"].values[:, : self._slots]
            chances = 1 + _RARE / np.bincount(ids.ravel(), minlength=len(features)).clip(min=1)
            for slot, factor in _SLOT_FACTORS[features.unit].items():
                chances[np.unique(ids[:, SLOTS[features.unit].index(slot)])] *= factor
        self._rates = (1 - (1 - rate) ** chances).astype(np.float32)

    def apply(self, batch: Arrays, generator: np.random.Generator) -> None:
        slots = self._slots
        for name in self._texts if self._rate else ():
            # Only real positions draw, so that the padding changes nothing.
            real = np.arange(batch[name].shape[1]) < batch[f"{name}_lengths"][:, None]
            ids = batch[name][real]
            draws = generator.random(ids.shape, np.float32)
            dropped = draws[:, :slots] < self._rates[ids[:, :slots]]
            ids[:, :slots] = np.where(dropped, np.arange(slots), ids[:, :slots])
            ids[:, slots:] *= draws[:, slots:] >= self._rate  # a word's vector
            batch[name][real] = ids


def _queries_with(train: Examples, features: int) -> Longs:
    """How many queries have each feature, in their own text or a candidate's."""
    queries = np.cumsum([item is not None for item in train.items])
    sightings = [
        np.unique(queries.repeat(text.lengths)[:, None] * features + text.values)
        for text in train.texts.values()
    ]
    return np.bincount(np.unique(np.concatenate(sightings)) % features, minlength=features)


class NewLabels(NamedTuple):
    """Those that fine-tuning adds, with some of their training examples."""

    labels: Collection[str] = ()
    examples: Sequence[Any] = ()

    def unlearnt(self, model: LabellingModel) -> float:
        """From 0 to 100. Validation may hold no example of a new label, and would not miss it."""
        rates = per_label(model.tallies(self.examples))
        return statistics.fmean(100 - rates[label]["recall"] for label in self.labels)


class LabellingTask(Task):
    network: Encoder

    def __init__(
        self,
        train: Examples,
        valid: Examples | None,
        network: Encoder,
        settings: LabellingSettings,
        show: Callable[[Any, Any], str],
        provenance: Mapping[str, Any] = {},
        new_labels: NewLabels | None = None,
    ) -> None:
        """`show` puts a model's result for one of the examples' items into words."""
        self._train, self._valid, self._settings, self._show = train, valid, settings, show
        self._spec, self._device = network.spec, network.embedding.device
        self._kind = find_task(self._spec.task).model_type
        self._header, self._new_labels = {**self._spec.to_header(), **provenance}, new_labels
        self._buckets = Buckets(train.sizes, settings.batch, settings.batch_tokens, settings.seed)
        self._dropout = FeatureDropout(train, self._spec, settings.feature_dropout)
        self._model: LabellingModel | None = None
        self.network = network
        self.steps_per_epoch = self._buckets.steps_per_epoch
        self.counted = "examples" if self._spec.architecture.pool else "tokens"

    def batch(self, step: int) -> Batch:
        rows, bucket = self._buckets.rows(step)
        arrays = self._train.take(rows, rows if self._device.type == "cpu" else bucket)
        self._dropout.apply(arrays, np.random.default_rng([self._settings.seed, step, 1]))
        return send(arrays, self._device)

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        return Loss(*self.network.loss(batch))

    def statistics(self) -> Iterable[Tensor]:
        return ()  # its buffers are constant, and may be large

    def hidden_matrices(self) -> Iterable[Tensor]:
        body = (*self.network.layers.parameters(), *self.network.convolutions.parameters())
        return [weight for weight in body if weight.dim() == 2]

    def validation_batches(self) -> Iterator[Batch]:
        if not self._valid:
            return
        # The runtime predicts, so the metrics are those of the model as it ships.
        weights = {name: tensor.numpy(force=True) for name, tensor in self.network.state_dict().items()}
        self._model = None
        with suppress(ModelError):  # weights that are not finite; the loss tells the trainer
            self._model = self._kind(ModelFile(self._header, weights), threads=torch.get_num_threads())
        for rows in longest_first(self._valid.sizes, _VALIDATION_BATCH_TOKENS):
            yield send(self._valid.take(rows, rows), self._device) | {"row": torch.from_numpy(rows)}

    def measure(self, batch: Batch) -> Mapping[str, Tensor | float]:
        total, count = self.network.loss(batch)
        sums: dict[str, Tensor | float] = {_LOSS: total, _COUNT: count}
        if self._model and self._valid:
            with suppress(ModelError):  # scores that overflow
                sums |= self._model.tallies(
                    list(filter(None, map(self._valid.items.__getitem__, batch["row"].tolist())))
                )
        return sums

    def metrics(self, sums: Mapping[str, float]) -> dict[str, float]:
        found = {"loss": sums[_LOSS] / max(sums[_COUNT], 1), "symbols": int(sums[_COUNT])}
        if rates := self._kind.rates(sums) if len(sums) > len(found) else {}:
            # Weights are given so that rare labels count, which they hardly do in accuracy.
            weighted = isinstance(self._settings, ClassifierSettings) and self._settings.class_weights
            main = rates["macro_f1"] if weighted else next(iter(rates.values()))
            error = (1 if "map" in rates else 100) - main
            if self._model and self._new_labels and self._new_labels.labels:
                error += self._new_labels.unlearnt(self._model)
            found |= rates | {"criterion": error + _TIE_BREAK * found["loss"]}
        return found

    def header(self) -> dict[str, Any]:
        return self._header

    def outcomes(self, model: ModelFile) -> Iterator[Outcome]:
        if self._valid:
            loaded, items = self._kind(model, threads=1), list(filter(None, self._valid.items))
            for first in range(0, len(items), OUTCOMES_AT_ONCE):
                yield from OUTCOMES[self._spec.task](loaded, items[first : first + OUTCOMES_AT_ONCE])

    def sample(self, model: ModelFile, step: int) -> str:
        items = list(filter(None, (self._valid or self._train).items))
        rows = np.random.default_rng(step).choice(len(items), min(_SAMPLES, len(items)), replace=False)
        loaded = self._kind(model, threads=1)
        return "\n".join(self._show(loaded, items[row]) for row in rows)


def _tagged(model: Tagger, sentences: Sequence[Sentence]) -> Iterator[Outcome]:
    def spans(tags: Sequence[str]) -> list[Chunk]:
        plain = model.spec.scheme == "plain"
        return [Chunk(tag, place, place + 1) for place, tag in enumerate(tags)] if plain else chunks(tags)

    joint = " " if model.spec.features.unit == "word" else ""
    results = model.predict([sentence.tokens for sentence in sentences])
    for (tokens, tags, _), result in zip(sentences, results, strict=True):
        yield _differences(tokens, joint, spans(tags), spans(result.output))


def _segmented(model: Segmenter, sentences: Sequence[Sentence]) -> Iterator[Outcome]:
    def spans(words: Sequence[str]) -> list[Chunk]:
        return [Chunk("", *bounds) for bounds in pairwise([0, *accumulate(map(len, words))])]

    texts = ["".join(sentence.tokens) for sentence in sentences]
    for (tokens, tags, _), text, result in zip(sentences, texts, model.predict(texts), strict=True):
        wanted = ["".join(tokens[start:end]).replace(" ", "") for _, start, end in chunks(tags)]
        yield _differences("".join(wanted), "", spans(wanted), spans(result.output))._replace(given=text)


def _differences(tokens: Sequence[str], joint: str, wanted: list[Chunk], found: list[Chunk]) -> Outcome:
    """Only the spans that one side lacks: in a whole sentence they would be hard to find."""
    odd = set(wanted) ^ set(found)

    def spelt(spans: list[Chunk]) -> str:
        return " · ".join(
            joint.join(tokens[span.start : span.end]).strip() + (span.label and f"/{span.label}")
            for span in spans
            if span in odd
        )

    return Outcome(joint.join(tokens), spelt(wanted), spelt(found), len(odd))


def _classified(model: Classifier, examples: Sequence[Classified]) -> Iterator[Outcome]:
    results = model.predict([example.text for example in examples])
    for (text, labels, _), (label, probability, _) in zip(examples, results, strict=True):
        error = 0 if label in labels else 1 + probability  # the surer, the worse
        yield Outcome(text, " or ".join(labels), f"{label} ({probability:.0%})", error)


def _ranked(model: Ranker, queries: Sequence[Sequence[Judgement]]) -> Iterator[Outcome]:
    for pairs in queries:
        if len({pair.relevant for pair in pairs}) < 2:
            continue  # no order can be wrong
        scores = [match.output for match in model.predict([pair[:2] for pair in pairs])]
        # Among equals the relevant ones come last, as they do for MRR.
        order = sorted(zip(scores, pairs, strict=True), key=lambda scored: (-scored[0], scored[1].relevant))
        above, right = next((place, pair) for place, (_, pair) in enumerate(order) if pair.relevant)
        wanted = f"{right.candidate} (ranked {above + 1:,} of {len(pairs):,})"
        yield Outcome(right.query, wanted, order[0][1].candidate, above)


OUTCOMES: dict[str, Callable[[Any, Any], Iterator[Outcome]]] = {
    "tagger": _tagged,
    "segmenter": _segmented,
    "classifier": _classified,
    "ranker": _ranked,
}
