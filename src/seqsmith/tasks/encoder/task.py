"""What the trainer steps and validates, for any network over the encoder."""

import statistics
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqsmith.data.scratch import batched
from seqsmith.errors import ModelError
from seqsmith.machine import release_memory
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.batching import Arrays, Buckets, longest_first, send
from seqsmith.tasks.encoder.examples import Examples
from seqsmith.tasks.encoder.model import EncoderModel, per_label
from seqsmith.tasks.encoder.network import Encoder
from seqsmith.tasks.encoder.pretrained.spec import PREFIX
from seqsmith.tasks.encoder.settings import EncoderSettings
from seqsmith.tasks.model import Longs
from seqsmith.training.task import OUTCOMES_AT_ONCE, Batch, Loss, Outcome, Task

if TYPE_CHECKING:
    from seqsmith.tasks.encoder.training import EncoderDataset

_VALIDATION_BATCH_TOKENS = 1024  # about a training batch, so that validation takes no more memory
_SAMPLES = 3
LEAST_SHARE = 0.1  # of --time for the steps, where what precedes them is training too
# Among models with the same score, the loss decides.
_TIE_BREAK = 1e-4
_LOSS, _COUNT = "nats", "loss_count"


class Fit(NamedTuple):
    """What the held-out examples change in a model."""

    header: Mapping[str, Any] = {}
    tensors: Mapping[str, Any] = {}  # None removes one
    # The criterion is the error, plus this one, plus this multiple of the network's loss.
    error: float = 0.0
    loss_weight: float = _TIE_BREAK

    def applied(self, model: ModelFile) -> ModelFile:
        tensors = {name: own for name, own in {**model.tensors, **self.tensors}.items() if own is not None}
        return ModelFile({**model.header, **self.header}, tensors)


class EncoderTask(Task):
    network: Encoder

    def __init__(
        self, data: "EncoderDataset[Any]", network: Encoder, settings: EncoderSettings, header: dict[str, Any]
    ) -> None:
        self.network, self._data, self._settings, self._header = network, data, settings, header
        self._device = network.any_weight.device
        self._rows = data.trained_rows(settings)
        self._buckets = Buckets(
            data.train.sizes[self._rows], settings.batch, settings.batch_tokens, settings.seed
        )
        if data.frozen:
            self.constants, self.least_share = data.frozen.tensors, LEAST_SHARE
        chances = data.dropout_chances()
        self._dropout_rates = (1 - (1 - settings.feature_dropout) ** chances).astype(np.float32)
        self._probes = data.examples_of_new_labels()
        self._model: EncoderModel[Any, Any] | None = None  # that is being validated
        self._fit: Fit | None = None  # of the latest validation
        self._untouched: ModelFile | None = None  # the parent, while it is validated
        self.steps_per_epoch = self._buckets.steps_per_epoch
        self.counted = "examples" if data.pools else "tokens"

    def batch(self, step: int) -> Batch:
        rows, bucket = (self._rows[own] for own in self._buckets.rows(step))
        generator = np.random.default_rng([self._settings.seed, step, 1])
        return send(
            self._arrays(rows, rows if self._device.type == "cpu" else bucket, generator), self._device
        )

    def _arrays(self, rows: Longs, pad_as: Longs, generator: np.random.Generator) -> Arrays:
        arrays = self._data.train.take(rows, pad_as)
        self._drop_features(arrays, self._data.train.texts, generator)
        return arrays

    def _drop_features(self, batch: Arrays, texts: Iterable[str], generator: np.random.Generator) -> None:
        slots = self._data.spec.features.slots
        for name in texts if self._settings.feature_dropout else ():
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
        named, body = self.network.named_parameters(), ("layers.", "convolutions.", PREFIX)
        return [weight for name, weight in named if name.startswith(body) and weight.dim() == 2]

    def new_parameters(self) -> Iterable[Tensor]:
        named = self.network.named_parameters() if self._data.frozen else ()
        return [own for name, own in named if not name.startswith(PREFIX)]

    def remark(self, header: Mapping[str, Any]) -> str | None:
        return self._data.hint

    def validation_batches(self) -> Iterator[Batch]:
        if not (valid := self._data.valid):
            return
        release_memory()  # the steps' buffers make room for copies of the weights
        # The runtime predicts, so the metrics are those of the model as it ships.
        weights = {name: tensor.numpy(force=True) for name, tensor in self.network.state_dict().items()}
        self._model = self._fit = None
        with suppress(ModelError):  # weights that are not finite; the loss tells the trainer
            file = ModelFile(self._header, {**weights, **self.constants})
            self._fit = self._fit_of(file)
            self._model = self._opened(self._fit.applied(file))
        yield from self._held_out_batches(valid)

    def calibrated(self, model: ModelFile) -> ModelFile:
        with suppress(ModelError):  # scores that overflow
            return (self._fit or self._fit_of(model)).applied(model)
        return model

    @contextmanager
    def as_parent(self) -> Iterator[None]:
        parent = self._data.parent
        assert parent
        own, self._untouched = self.constants, parent.file
        self.constants = {name: parent.file.tensors[name] for name in own}
        try:
            yield
        finally:
            self.constants, self._untouched = own, None

    def _fit_of(self, model: ModelFile) -> Fit:
        fit = self._fitted(model)
        if not self._untouched:
            return fit
        return fit._replace(header={key: self._untouched.header.get(key) for key in fit.header}, tensors={})

    def _fitted(self, model: ModelFile) -> Fit:
        return Fit()

    def _opened(self, model: ModelFile) -> Any:
        return self._data.opened(model, torch.get_num_threads())

    def _held_out_batches(self, valid: Examples) -> Iterator[Batch]:
        for rows in longest_first(valid.sizes, _VALIDATION_BATCH_TOKENS):
            yield send(valid.take(rows, rows), self._device) | {"row": torch.from_numpy(rows)}

    def measure(self, batch: Batch) -> Mapping[str, Tensor | float]:
        total, count = self.network.loss(batch)
        sums: dict[str, Tensor | float] = {_LOSS: total, _COUNT: count}
        if self._model:
            with suppress(ModelError):  # scores that overflow
                sums |= self._tallies(batch)
        return sums

    def _tallies(self, batch: Batch) -> Mapping[str, float]:
        assert self._model
        assert self._data.valid
        return self._model.tallies(self._data.valid.items_at(batch["row"].tolist()))

    def metrics(self, sums: Mapping[str, float]) -> dict[str, float]:
        found = {"loss": sums[_LOSS] / max(sums[_COUNT], 1), "symbols": int(sums[_COUNT])}
        if rates := self._data.model_type.rates(sums) if len(sums) > len(found) else {}:
            error = self._data.error(rates, self._settings)
            if self._model and self._probes:  # validation may lack a new label, and would not miss it
                each = per_label(self._model.tallies(self._probes))
                error += statistics.fmean(100 - each[label]["recall"] for label in self._data.new_labels)
            fit = self._fit or Fit()
            found |= rates | {"criterion": error + fit.error + fit.loss_weight * found["loss"]}
        self._model = None  # a copy of the weights
        release_memory()
        return found

    def header(self) -> dict[str, Any]:
        return self._header

    def outcomes(self, model: ModelFile) -> Iterator[Outcome]:
        if valid := self._data.valid:
            loaded = self._data.opened(model)
            for items in batched(valid.items, OUTCOMES_AT_ONCE):
                yield from self._data.outcomes(loaded, items)

    def sample(self, model: ModelFile, step: int) -> str:
        return shown_sample(self._data, model, step)


def shown_sample(data: "EncoderDataset[Any]", model: ModelFile, step: int) -> str:
    items = (data.valid or data.train).items
    rows = np.random.default_rng(step).choice(len(items), min(_SAMPLES, len(items)), replace=False)
    loaded = data.opened(model)
    return "\n".join(data.show(loaded, items[row]) for row in rows)
