"""The sequence-to-sequence tasks, as the trainer sees them: their batches, losses and validation."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from seqsmith.data.conditions import as_marks
from seqsmith.data.tokenizers import UNIT_NOUNS, UNKNOWN
from seqsmith.errors import ModelError, SeqsmithWarning
from seqsmith.modelfile import ModelFile
from seqsmith.nn.ops import IGNORE, is_native, output_loss
from seqsmith.tasks.batching import BUCKET_GROWTH, Arrays, Buckets, Padder, longest_first, send
from seqsmith.tasks.calibration import fit_logistic
from seqsmith.tasks.model import Longs
from seqsmith.tasks.seq2seq.corpus import Examples, PairCorpus
from seqsmith.tasks.seq2seq.distortion import distort
from seqsmith.tasks.seq2seq.edits import COPY, Aligner, positions_read, spread, with_made_up_stems
from seqsmith.tasks.seq2seq.images import ImagePixels
from seqsmith.tasks.seq2seq.metrics import rates, tallies
from seqsmith.tasks.seq2seq.model import Seq2SeqModel
from seqsmith.tasks.seq2seq.network import Seq2SeqNetwork
from seqsmith.tasks.seq2seq.objective import (
    SCHEDULED,
    Objective,
)
from seqsmith.tasks.seq2seq.results import Prediction
from seqsmith.tasks.seq2seq.settings import Seq2SeqSettings
from seqsmith.tasks.seq2seq.spec import Seq2SeqSpec
from seqsmith.tasks.seq2seq.transducer import NativePass, TransducerNetwork
from seqsmith.training.task import OUTCOMES_AT_ONCE, Batch, DirectPass, Loss, Outcome, Task

_VALIDATION_BATCH_SYMBOLS = 4096
_SAMPLES = 3
# Among models with the same error, the loss decides.
_TIE_BREAK = 1e-4
# Widths of images are rounded up to this: PyTorch prepares its convolutions anew for each shape.
_WIDTH_STEP = 16
_MOST_CALIBRATED = 2000  # sources
_PRIOR = (1, 0, 0), (0.5, 1, 0.03)  # of the calibration: the model's own probability, and how far to doubt it
_NOISE = 0.01  # in a share of right outputs

Reference = tuple[Any, list[str]]  # an input, and all of its targets


class PairTask(Task):
    """The targets of `train` and `valid` are what the network writes: symbols, or edits."""

    beam: ClassVar[int | None]  # of validation; None for the model's own

    def __init__(
        self,
        corpus: PairCorpus,
        spec: Seq2SeqSpec,
        settings: Seq2SeqSettings,
        train: Examples,
        valid: Examples | None,
    ) -> None:
        self._corpus, self._spec, self._settings, self._valid = corpus, spec, settings, valid
        self._device = next(self.network.parameters()).device
        self._batches = Batches(
            train, settings, len(spec.conditions), fixed_shapes=self._device.type != "cpu"
        )
        self._references = _references(valid) if valid else {}
        self._model: Seq2SeqModel | None = None
        self.steps_per_epoch = self._batches.steps_per_epoch

    @abstractmethod
    def cross_entropy(self, batch: Batch) -> Tensor:
        """Summed, with no smoothing."""

    def hidden_matrices(self) -> Iterable[Tensor]:
        outer = ("source", "source.convolutions.0", "target", "conditions", "actions", "output")
        return [
            weight
            for name, weight in self.network.named_parameters()
            if weight.dim() == 2 and not name.endswith(("source.bands", *(f"{own}.weight" for own in outer)))
        ]

    def validation_batches(self) -> Iterator[Batch]:
        if not (valid := self._valid):
            return
        # The runtime decodes, so the metrics are those of the model as it ships.
        weights = {name: tensor.numpy(force=True) for name, tensor in self.network.state_dict().items()}
        self._model = None
        with suppress(ModelError):  # weights that are not finite; the loss tells the trainer
            self._model = Seq2SeqModel(
                ModelFile(self.header(), {**weights, **self.constants}), threads=torch.get_num_threads()
            )
        batches = Batches(valid, self._settings, len(self._spec.conditions))
        for rows in longest_first(valid.sizes, _VALIDATION_BATCH_SYMBOLS):
            yield send(batches.take(rows, rows), self._device) | {"row": torch.from_numpy(rows)}

    def measure(self, batch: Batch) -> Mapping[str, Tensor | int]:
        sums = {"nats": self.cross_entropy(batch), "symbols": (batch["target"] != IGNORE).sum()}
        firsts = [self._references[row] for row in batch["row"].tolist() if row in self._references]
        if not firsts or not self._model:
            return sums
        sources, references = zip(*firsts, strict=True)
        try:
            outputs = [own.output or "" for own in _predicted(self._model, sources, self.beam)]
        except ModelError:  # scores that overflow
            outputs = [""] * len(sources)
        return {**sums, **tallies(outputs, references, self._spec.target.tokens)}

    def metrics(self, sums: Mapping[str, float]) -> dict[str, float]:
        found = {"loss": sums["nats"] / sums["symbols"], "symbols": int(sums["symbols"])}
        if "outputs" not in sums:
            return found
        found |= rates(sums)
        name = self._settings.best_by.replace("-", "_")
        if name != "loss":
            error = 100 - found[name] if name == "bleu" else found[name]
            found["criterion"] = error + _TIE_BREAK * found["loss"]
        return found

    def header(self) -> dict[str, Any]:
        return self._spec.to_header() | self._corpus.holdout.header()

    def calibrated(self, model: ModelFile) -> ModelFile:
        held = _spread(self._references)
        with suppress(ModelError):  # scores that overflow
            if self._settings.from_ and self._settings.ngrams:  # a parent's may speak against the new pairs
                judged = held or _spread(_references(self._corpus.train))
                silent = ModelFile({**model.header, "ngram_weight": 0}, model.tensors)
                gain = self._judged(silent, judged)[1].mean() - self._judged(model, judged)[1].mean()
                model = silent if gain > _NOISE else model
            if held:
                return ModelFile(
                    {**model.header, "calibration": self._calibration(*self._judged(model, held))},
                    model.tensors,
                )
        return model

    def _judged(
        self, model: ModelFile, examples: list[Reference]
    ) -> tuple[list[Prediction], NDArray[np.bool_]]:
        """The predictions, and which are right."""
        target, loaded = self._spec.target, Seq2SeqModel(model, threads=torch.get_num_threads())
        found = _predicted(
            loaded, [source for source, _ in examples], self.beam if target.has_sentences else None
        )
        pairs = zip(found, examples, strict=True)
        return found, np.array(
            [target.tokens(own.output or "") in map(target.tokens, targets) for own, (_, targets) in pairs]
        )

    def _calibration(self, found: list[Prediction], right: NDArray[np.bool_]) -> dict[str, float]:
        """See Calibration in native/models/seq2seq/spec.h."""
        raw = np.array([own.probability for own in found])
        odds = np.log(np.maximum(raw, 1e-300)) - np.log1p(-raw)
        lengths = self._spec.target.encode([own.output or "" for own in found]).lengths - 1
        features = np.stack([odds, np.ones_like(odds), lengths], axis=1)
        slope, bias, length = fit_logistic(features[raw > 0], right[raw > 0], *_PRIOR).round(4).tolist()
        return {"slope": max(slope, 0), "bias": bias, "length": length}

    def outcomes(self, model: ModelFile) -> Iterator[Outcome]:
        if not (valid := self._corpus.valid):
            return
        loaded, tokens = Seq2SeqModel(model, threads=torch.get_num_threads()), self._spec.target.tokens
        rows = list(self._references)
        for first in range(0, len(rows), OUTCOMES_AT_ONCE):
            part = rows[first : first + OUTCOMES_AT_ONCE]
            predictions = loaded.predict([self._references[row][0] for row in part], beam=self.beam)
            for row, prediction in zip(part, predictions, strict=True):
                (source, targets), output = self._references[row], prediction.output or ""
                # As a share of the length, or the longest examples would always be the worst.
                error, nearest = min(
                    (Levenshtein.normalized_distance(tokens(output), tokens(each)), each) for each in targets
                )
                image = 255 - source.pixels.T if isinstance(source, ImagePixels) else None
                yield Outcome(valid.shown(row), nearest, output, error, image)

    def sample(self, model: ModelFile, step: int) -> str:
        examples = self._corpus.valid or self._corpus.train
        rows = np.random.default_rng(step).choice(len(examples), min(_SAMPLES, len(examples)), replace=False)
        found = _predicted(Seq2SeqModel(model, threads=1), list(map(examples.input, rows)), self.beam)
        return "\n".join(
            f"{examples.shown(row)}  ->  {own.output}" for row, own in zip(rows, found, strict=True)
        )


def _spread(references: Mapping[int, Reference]) -> list[Reference]:
    return list(references.values())[:: len(references) // _MOST_CALIBRATED + 1]


def _references(examples: Examples) -> dict[int, Reference]:
    """By the row at which each source first comes."""
    first_rows: dict[object, int] = {}
    references: dict[int, Reference] = {}
    for row, pair in enumerate(examples.pairs):
        source = examples.input(row)
        # Lists in different folders may give different images the same name.
        key = source if isinstance(source, str) else source.pixels.tobytes()
        if (first := first_rows.setdefault(key, row)) == row:
            references[row] = (source, [])
        references[first][1].append(pair.target)
    return references


def _predicted(model: Seq2SeqModel, inputs: Iterable[Any], beam: int | None) -> list[Prediction]:
    with warnings.catch_warnings(action="ignore", category=SeqsmithWarning):  # of unseen symbols and cuts
        return model.predict(inputs, beam=beam)


class AttentionTask(PairTask):
    network: Seq2SeqNetwork
    extras, beam = ("cross_entropy", *SCHEDULED), 1

    def __init__(
        self, corpus: PairCorpus, spec: Seq2SeqSpec, objective: Objective, settings: Seq2SeqSettings
    ) -> None:
        self.network, self._objective = objective.network, objective
        self.counted = UNIT_NOUNS[spec.target.unit] + "s"
        super().__init__(corpus, spec, settings, corpus.train, corpus.valid)

    def batch(self, step: int) -> Batch:
        arrays, settings = self._batches.batch(step), self._settings
        generator = np.random.default_rng([settings.seed, step, 1])
        if settings.augment:
            arrays["source"] = distort(arrays["source"], arrays["lengths"], settings.augment, generator)
        additions = self._objective.additions(arrays, step, step / self.steps_per_epoch, generator)
        return send(arrays | additions, self._device)

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        return self._objective.loss(batch)

    def cross_entropy(self, batch: Batch) -> Tensor:
        network, targets = self.network, batch["target"]
        ragged = network.ragged(targets)
        memory = network.encode(batch["source"], batch["lengths"], batch.get("conditions"))
        features = network.decode(network.shifted(targets), ragged, memory)
        return output_loss(features, *network.output_weights, ragged.flatten(targets))


class TransducerTask(PairTask):
    network: TransducerNetwork
    counted, beam = "edits", None

    def __init__(
        self,
        corpus: PairCorpus,
        spec: Seq2SeqSpec,
        network: TransducerNetwork,
        aligner: Aligner,
        settings: Seq2SeqSettings,
    ) -> None:
        def as_edits(examples: Examples) -> Examples:
            return replace(examples, targets=aligner.align(examples.sources, examples.targets))

        self.network, self.edits = network, as_edits(corpus.train)
        sources, actions = spread(self.edits.sources, self.edits.targets)
        copied = sources.values[positions_read(sources, actions)[actions.values == COPY]]
        # A few are unknown, so that a letter which training lacks is copied as readily.
        self._letters = np.pad(copied, (0, len(copied) // 30 + 1), constant_values=UNKNOWN)
        super().__init__(corpus, spec, settings, self.edits, as_edits(corpus.valid) if corpus.valid else None)

    def batch(self, step: int) -> Batch:
        arrays, settings = self._batches.batch(step), self._settings
        if settings.made_up:
            generator = np.random.default_rng([settings.seed, step, 1])
            arrays["source"] = with_made_up_stems(
                arrays["source"], arrays["target"], self._letters, settings.made_up, generator
            )
        return send(arrays, self._device)

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        return Loss(self.network.loss(batch), (batch["target"] != IGNORE).sum())

    def direct_pass(self, gradients: Mapping[Tensor, Tensor]) -> DirectPass | None:
        return NativePass(self.network, gradients) if is_native(next(iter(gradients))) else None

    def cross_entropy(self, batch: Batch) -> Tensor:
        return self.network.cross_entropy(batch)


class Batches:
    """A batch has `source`, its `lengths`, `target`, which is padded with IGNORE, and any `conditions`."""

    def __init__(
        self,
        examples: Examples,
        settings: Seq2SeqSettings,
        conditions: int = 0,
        *,
        fixed_shapes: bool = False,
    ) -> None:
        self._examples, self._fixed_shapes, self._marks = examples, fixed_shapes, conditions
        self._conditions = examples.conditions and Padder(examples.conditions, conditions)
        self._sources, self._targets = Padder(examples.sources, 0), Padder(examples.targets, IGNORE)
        # Convolutions cost as much on padding as on an image, so images are sorted more finely.
        growth = BUCKET_GROWTH if examples.sources.values.ndim == 1 else math.sqrt(BUCKET_GROWTH)
        self._buckets = Buckets(examples.sizes, settings.batch, settings.batch_tokens, settings.seed, growth)
        self.steps_per_epoch = self._buckets.steps_per_epoch

    def batch(self, step: int) -> Arrays:
        rows, bucket = self._buckets.rows(step)
        return self.take(rows, bucket if self._fixed_shapes else rows)

    def take(self, rows: Longs, pad_as: Longs) -> Arrays:
        """Padded to the longest of `pad_as`."""
        sources, targets = self._examples.sources, self._examples.targets
        steps = int(sources.lengths[pad_as].max())
        if sources.values.ndim > 1:
            steps = math.ceil(steps / _WIDTH_STEP) * _WIDTH_STEP
        padded = self._conditions.take(rows) if self._conditions else None
        return {
            **({} if padded is None else {"conditions": as_marks(padded, self._marks + 1)[:, :-1].copy()}),
            "source": self._sources.take(rows, steps),
            "lengths": sources.lengths[rows],
            "target": self._targets.take(rows, int(targets.lengths[pad_as].max())),
        }
