"""A labelling model as the trainer sees it."""

import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqsmith.errors import ModelError
from seqsmith.modelfile import ModelFile
from seqsmith.nn.labelling import Encoder
from seqsmith.runtime import LABELLING_TYPES
from seqsmith.runtime.labelling.base import LabellingModel
from seqsmith.settings.labelling import ClassifierSettings, LabellingSettings
from seqsmith.tasks.batching import Buckets, longest_first, send
from seqsmith.tasks.labelling.examples import Examples
from seqsmith.tasks.labelling.feature_dropout import FeatureDropout
from seqsmith.tasks.labelling.outcomes import OUTCOMES
from seqsmith.text.labelling.metrics import per_label
from seqsmith.training.task import OUTCOMES_AT_ONCE, Batch, Loss, Outcome, Task

_VALIDATION_BATCH_TOKENS = 4096
_SAMPLES = 3
# Among models with the same score, the loss decides.
_TIE_BREAK = 1e-4
_LOSS, _COUNT = "nats", "loss_count"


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
        self._kind = LABELLING_TYPES[self._spec.task]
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
