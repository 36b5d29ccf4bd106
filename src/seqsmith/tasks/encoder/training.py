"""From a job to the trainer's task, afresh or from a parent model. Tasks subclass `chain` or `pooled`."""

import dataclasses
import hashlib
import json
import statistics
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqsmith.data.findings import Row, Rows
from seqsmith.data.holdout import Holdout, apart
from seqsmith.data.labels import Spellings
from seqsmith.data.records import choices_to_remember
from seqsmith.data.scratch import Spooled, batched
from seqsmith.data.sources import counted
from seqsmith.errors import DataError, ModelError
from seqsmith.machine import release_memory
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.batching import Arrays, Buckets, longest_first, send
from seqsmith.tasks.encoder.examples import Examples
from seqsmith.tasks.encoder.features import SLOTS, Features, TextRows, Unit
from seqsmith.tasks.encoder.finetuning import refuse_scarce, relabelled, start_as_unknown
from seqsmith.tasks.encoder.model import EncoderModel, per_label
from seqsmith.tasks.encoder.network import Encoder
from seqsmith.tasks.encoder.recipe import Recipe, Tuning
from seqsmith.tasks.encoder.settings import EncoderSettings
from seqsmith.tasks.encoder.spec import Architecture, EncoderSpec
from seqsmith.tasks.training import TaskDataset, copy_weights
from seqsmith.training.job import Job
from seqsmith.training.recipe import Resources, with_defaults
from seqsmith.training.task import OUTCOMES_AT_ONCE, Batch, Loss, Outcome, Task

Settings = TypeVar("Settings", bound=EncoderSettings)

# A spec's architecture, until the recipe has chosen one.
_UNCHOSEN = Architecture("lstm", 0, 0)
# The share of the inputs; the fewest that can spare enough to score a model by; the most to validate on.
HELD_OUT = 0.05, 100, 2000
_EXAMPLES_PROBED = 20  # of each new label
_SHOWN = 100  # characters of an example

# A feature that was seen n times has 1 + this / n chances of being dropped.
_RARE = 3.0
# A factor on the chances. New text has many unknown words and pairs of characters, but few unknown shapes.
_SLOT_FACTORS = {"word": {"w": 3.0, "k": 0.2}, "char": {"k": 0.2, "b": 3.0}}
_VALIDATION_BATCH_TOKENS = 1024  # about a training batch, so that validation takes no more memory
_SAMPLES = 3
# Among models with the same score, the loss decides.
_TIE_BREAK = 1e-4
_LOSS, _COUNT = "nats", "loss_count"


class EncoderDataset(TaskDataset[EncoderModel[Any, Any]], ABC, Generic[Settings]):
    """A task's `_read` fills in `spec`, `train`, `valid` and `_notes`."""

    model_type: ClassVar[type[EncoderModel[Any, Any]]]
    noun: ClassVar[str]
    tuning: Tuning

    train: Examples
    valid: Examples | None
    _notes: list[str]  # the data's form, what was found in it, and an example

    def __init__(self, job: Job, settings: Settings, progress: Callable[[int, int], None]) -> None:
        super().__init__(job, settings)
        parent, self._rules = self._parent, job.rules
        blank = self.model_type.spec_type(job.task, _UNCHOSEN, Features("word"))
        self.spec = parent.spec if parent else blank
        data, valid = apart(job.data, job.valid, job.rules)
        self._holdout = Holdout(
            settings.holdout, job.rules, parent.file.header if parent else None, has_valid=bool(valid)
        )
        # Entities count by their kinds. A label is new if the parent lacks it.
        self._label_counts: Counter[str] = Counter()
        self.new_labels: set[str] = set()
        self._read(dataclasses.replace(job, data=data, valid=valid), with_defaults(settings, **self._fixed))
        if self.valid:  # validation looks them up by length
            self.valid.items = Spooled(self.valid.items, chunk=1)
        self._reading = choices_to_remember(settings)
        if (spellings := getattr(settings, "label_spellings", "auto")) != "auto":
            self._reading["label_spellings"] = spellings
        parts = [self.spec.to_header(), *(each.fingerprint() for each in (self.train, self.valid) if each)]
        digest = hashlib.sha256(json.dumps([*parts, self._other_content()]).encode()).hexdigest()[:32]
        self._identify(digest, self.noun, len(self.train), len(self.valid or ()))

    def describe(self) -> list[str]:
        form, found, example = self._notes
        held_out = self._holdout.describe(counted(len(self.valid), self.noun) if self.valid else None)
        features = self.spec.features
        tokens = counted(int(self.train.sizes.sum()), {"word": "word", "char": "character"}[features.unit])
        lines = [
            form,
            f"training on {counted(len(self.train), self.noun)} of {tokens}; {held_out}",
            f"{found}; {counted(len(features.names), 'feature')}",
            f"example: {example}",
        ]
        if parent := self._parent:
            new = len(features) - len(parent.spec.features), len({*self.spec.labels} - {*parent.spec.labels})
            lines.append(
                f"fine-tuning, with {counted(new[0], 'new feature')} and {counted(new[1], 'new label')}"
            )
        return lines

    def rows(self) -> Rows:
        parts = chain(self.train.items, self._holdout.overlap), self.valid.items if self.valid else []
        train, valid = ((row for item in part for row in self._rows(item)) for part in parts)
        return Rows(self.noun, train, valid)

    def recipe(self, settings: Settings, resources: Resources) -> Settings:
        valid_tokens = int(self.valid.sizes.sum()) if self.valid else 0
        recipe = Recipe(self.spec, self.tuning, self.train.sizes, valid_tokens, resources)
        return recipe.choose(with_defaults(settings, **self._fixed))

    def task(self, settings: Settings, device: torch.device) -> "EncoderTask":
        release_memory()  # of reading and counting
        spec, parent = dataclasses.replace(self.spec, architecture=Architecture.of(settings)), self._parent
        with torch.no_grad():
            network = self._network(spec, settings)
            if parent:
                copy_weights(network, relabelled(parent, spec.labels))
                start_as_unknown(network, len(parent.spec.features.names))
        # For `eval`, and for a run that fine-tunes this model.
        notes = {"reading": self._reading, "label_counts": dict(self._label_counts), **self._holdout.header()}
        header = spec.to_header() | {key: value for key, value in notes.items() if value}
        task = EncoderTask(self, network.to(device), settings, header)
        has_same_labels = not parent or spec.labels == parent.spec.labels
        task.parent_competes = self._holdout.is_fair_to_parent and has_same_labels
        return task

    @abstractmethod
    def show(self, model: Any, item: Any) -> str:
        """A model's result for one of the examples' items, in words."""

    @abstractmethod
    def outcomes(self, model: Any, items: Sequence[Any]) -> Iterator[Outcome]: ...

    def error(self, rates: Mapping[str, float], settings: Settings) -> float:
        """The lowest makes the best model."""
        return 100 - next(iter(rates.values()))

    def dropout_chances(self) -> NDArray[np.float64]:
        """How many chances each feature has of being dropped."""
        features = self.spec.features
        counts = self.train.texts["ids"].counts(features)
        chances: NDArray[np.float64] = 1 + _RARE / counts.sum(axis=0).clip(min=1)
        for slot, factor in _SLOT_FACTORS[features.unit].items():
            chances[counts[SLOTS[features.unit].index(slot)] > 0] *= factor
        return chances

    def examples_of_new_labels(self) -> list[Any]:
        examples: dict[str, list[Any]] = {label: [] for label in sorted(self.new_labels)}
        for item in self.train.items if examples else ():
            for label in examples.keys() & self._rows(item)[0].labels:
                if len(examples[label]) < _EXAMPLES_PROBED:
                    examples[label].append(item)
        return list(chain(*examples.values()))

    @abstractmethod
    def _read(self, job: Job, settings: Settings) -> None: ...

    @abstractmethod
    def _rows(self, item: Any) -> list[Row]: ...

    @abstractmethod
    def _network(self, spec: Any, settings: Settings) -> Encoder:
        """With its first weights."""

    def _fixed_by(self, parent: EncoderModel[Any, Any]) -> dict[str, Any]:
        spec: EncoderSpec = parent.spec
        return spec.architecture.as_settings() | {"unit": spec.features.unit, "scheme": spec.scheme}

    def _other_content(self) -> str:
        """A hash of what training depends on, and neither the spec nor the examples hold."""
        return ""

    def _spellings(self, given: Spellings) -> tuple[Spellings, Sequence[str]]:
        """How to treat labels that are spelt alike, and the spellings that win."""
        if self._rules.labels:
            return "keep" if given == "keep" else "merge", self._rules.labels
        return given, self.spec.labels

    def _account_for_labels(
        self, counts: Counter[str], drop: bool, kind_of: Callable[[str], str] = str
    ) -> None:
        """Training wipes out a label of the parent that has too few examples, so it must go or be given."""
        self._label_counts = counts
        if not self._parent:
            return
        old = set(map(kind_of, self.spec.labels)) - {""}
        self.new_labels = counts.keys() - old
        if not self._rules.guards_parent:
            return
        if (missing := sorted(old - counts.keys())) and not drop:
            raise DataError(
                f"the data has no example of {counted(len(missing), 'label')} that the model of --from "
                f"knows, and would forget: {', '.join(map(repr, missing)):.200}. Give its earlier training "
                "data with the new or, if those labels are no longer wanted, add --drop-labels"
            )
        kept = tuple(label for label in self.spec.labels if kind_of(label) not in missing)
        self.spec = dataclasses.replace(self.spec, labels=kept)
        if self.new_labels:
            refuse_scarce(counts, old & counts.keys(), self.new_labels, self._parent.file.header)

    def _learn(
        self,
        texts: Sequence[Sequence[str]],
        labels: Sequence[str],
        unit: Unit,
        most_features: int,
        sides: Sequence[TextRows] = (),
        **details: Any,
    ) -> None:
        """A parent model's features and labels keep their ids."""
        spacing = unit == "char" and any(token[0] == " " for text in texts for token in text)
        features = self.spec.features if self._parent else Features(unit, spacing=spacing)
        self.spec = dataclasses.replace(
            self.spec,
            features=features.extended(texts, most_features, self._rules.min_count, sides),
            labels=tuple(dict.fromkeys([*self.spec.labels, *labels])),
            **details,
        )


class EncoderTask(Task):
    network: Encoder

    def __init__(
        self, data: EncoderDataset[Any], network: Encoder, settings: EncoderSettings, header: dict[str, Any]
    ) -> None:
        self.network, self._data, self._settings, self._header = network, data, settings, header
        self._device = network.embedding.device
        self._buckets = Buckets(data.train.sizes, settings.batch, settings.batch_tokens, settings.seed)
        chances = data.dropout_chances()
        self._dropout_rates = (1 - (1 - settings.feature_dropout) ** chances).astype(np.float32)
        self._probes = data.examples_of_new_labels()
        self._model: EncoderModel[Any, Any] | None = None  # that is being validated
        self.steps_per_epoch = self._buckets.steps_per_epoch
        self.counted = "examples" if network.spec.architecture.pool else "tokens"

    def batch(self, step: int) -> Batch:
        rows, bucket = self._buckets.rows(step)
        arrays = self._data.train.take(rows, rows if self._device.type == "cpu" else bucket)
        if self._settings.feature_dropout:
            self._drop_features(arrays, np.random.default_rng([self._settings.seed, step, 1]))
        return send(arrays, self._device)

    def _drop_features(self, batch: Arrays, generator: np.random.Generator) -> None:
        slots = self._data.spec.features.slots
        for name in self._data.train.texts:
            # Only real positions draw, so that the padding changes nothing.
            real = np.arange(batch[name].shape[1]) < batch[f"{name}_lengths"][:, None]
            ids = batch[name][real]
            draws = generator.random(ids.shape, np.float32)
            dropped = draws[:, :slots] < self._dropout_rates[ids[:, :slots]]
            ids[:, :slots] = np.where(dropped, np.arange(slots), ids[:, :slots])
            ids[:, slots:] *= draws[:, slots:] >= self._settings.feature_dropout  # a word's vector
            batch[name][real] = ids

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        return Loss(*self.network.loss(batch))

    def statistics(self) -> Iterable[Tensor]:
        return ()  # its buffers are constant, and may be large

    def hidden_matrices(self) -> Iterable[Tensor]:
        body = (*self.network.layers.parameters(), *self.network.convolutions.parameters())
        return [weight for weight in body if weight.dim() == 2]

    def validation_batches(self) -> Iterator[Batch]:
        if not (valid := self._data.valid):
            return
        release_memory()  # the steps' buffers make room for copies of the weights
        # The runtime predicts, so the metrics are those of the model as it ships.
        weights = {name: tensor.numpy(force=True) for name, tensor in self.network.state_dict().items()}
        self._model = None
        with suppress(ModelError):  # weights that are not finite; the loss tells the trainer
            self._model = self._data.model_type(
                ModelFile(self._header, weights), threads=torch.get_num_threads()
            )
        for rows in longest_first(valid.sizes, _VALIDATION_BATCH_TOKENS):
            yield send(valid.take(rows, rows), self._device) | {"row": torch.from_numpy(rows)}

    def measure(self, batch: Batch) -> Mapping[str, Tensor | float]:
        total, count = self.network.loss(batch)
        sums: dict[str, Tensor | float] = {_LOSS: total, _COUNT: count}
        if self._model and (valid := self._data.valid):
            items = valid.items_at(batch["row"].tolist())
            with suppress(ModelError):  # scores that overflow
                sums |= self._model.tallies(items)
        return sums

    def metrics(self, sums: Mapping[str, float]) -> dict[str, float]:
        found = {"loss": sums[_LOSS] / max(sums[_COUNT], 1), "symbols": int(sums[_COUNT])}
        if rates := self._data.model_type.rates(sums) if len(sums) > len(found) else {}:
            error = self._data.error(rates, self._settings)
            if self._model and self._probes:  # validation may lack a new label, and would not miss it
                each = per_label(self._model.tallies(self._probes))
                error += statistics.fmean(100 - each[label]["recall"] for label in self._data.new_labels)
            found |= rates | {"criterion": error + _TIE_BREAK * found["loss"]}
        self._model = None  # a copy of the weights
        release_memory()
        return found

    def header(self) -> dict[str, Any]:
        return self._header

    def outcomes(self, model: ModelFile) -> Iterator[Outcome]:
        if valid := self._data.valid:
            loaded = self._data.model_type(model, threads=1)
            for items in batched(valid.items, OUTCOMES_AT_ONCE):
                yield from self._data.outcomes(loaded, items)

    def sample(self, model: ModelFile, step: int) -> str:
        items = (self._data.valid or self._data.train).items
        rows = np.random.default_rng(step).choice(len(items), min(_SAMPLES, len(items)), replace=False)
        loaded = self._data.model_type(model, threads=1)
        return "\n".join(self._data.show(loaded, items[row]) for row in rows)


def shortened(text: str) -> str:
    return text if len(text) <= _SHOWN else text[:_SHOWN] + "..."
