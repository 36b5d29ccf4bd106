"""A sequence-to-sequence model as the trainer sees it."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from seqsmith.errors import ModelError, SeqsmithWarning
from seqsmith.modelfile import ModelFile
from seqsmith.nn.ops import output_loss
from seqsmith.nn.seq2seq import Seq2SeqNetwork
from seqsmith.runtime.seq2seq import Seq2SeqModel
from seqsmith.runtime.seq2seq_engine import Ink
from seqsmith.runtime.seq2seq_spec import Seq2SeqSpec
from seqsmith.settings.seq2seq import Seq2SeqSettings
from seqsmith.tasks.batching import longest_first, send
from seqsmith.tasks.seq2seq.augmentation import distort
from seqsmith.tasks.seq2seq.batches import Batches, Cutter
from seqsmith.tasks.seq2seq.corpus import Examples, PairCorpus
from seqsmith.tasks.seq2seq.objective import SCHEDULED, Objective
from seqsmith.text import metrics
from seqsmith.text.units import UNIT_NOUNS
from seqsmith.training.task import OUTCOMES_AT_ONCE, Batch, Loss, Outcome, Task

_VALIDATION_BATCH_SYMBOLS = 4096
_SAMPLES = 3
# Among models with the same error, the loss decides.
_TIE_BREAK = 1e-4


class Seq2SeqTask(Task):
    network: Seq2SeqNetwork
    extras = ("cross_entropy", *SCHEDULED)

    def __init__(
        self,
        corpus: PairCorpus,
        spec: Seq2SeqSpec,
        network: Seq2SeqNetwork,
        objective: Objective,
        settings: Seq2SeqSettings,
    ) -> None:
        self._corpus, self._spec, self._objective, self._settings = corpus, spec, objective, settings
        self._device = network.target.weight.device
        self._batches = Batches(corpus.train, settings, fixed_shapes=self._device.type != "cpu")
        self._references = _references(corpus.valid) if corpus.valid else {}
        self._model: Seq2SeqModel | None = None
        self.network = network
        self.steps_per_epoch = self._batches.steps_per_epoch
        self.counted = UNIT_NOUNS[spec.target.unit] + "s"

    def batch(self, step: int) -> Batch:
        arrays, settings = self._batches.batch(step), self._settings
        generator = np.random.default_rng([settings.seed, step, 1])
        if settings.augment:
            arrays["source"] = distort(arrays["source"], arrays["lengths"], settings.augment, generator)
        additions = self._objective.additions(arrays, step, step / self.steps_per_epoch, generator)
        return send(arrays | additions, self._device)

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        return self._objective.loss(batch)

    def hidden_matrices(self) -> Iterable[Tensor]:
        outer = ("source.weight", "source.bands", "source.convolutions.0.weight", "target.weight")
        return [
            weight
            for name, weight in self.network.named_parameters()
            if weight.dim() == 2 and name not in outer
        ]

    def validation_batches(self) -> Iterator[Batch]:
        valid = self._corpus.valid
        if not valid:
            return
        # The runtime decodes, so the metrics are those of the model as it ships.
        weights = {name: tensor.numpy(force=True) for name, tensor in self.network.state_dict().items()}
        self._model = None
        with suppress(ModelError):  # weights that are not finite; the loss tells the trainer
            self._model = Seq2SeqModel(ModelFile(self.header(), weights), threads=torch.get_num_threads())
        cutter = Cutter(valid)
        for rows in longest_first(valid.sizes, _VALIDATION_BATCH_SYMBOLS):
            yield send(cutter.take(rows, rows), self._device) | {"row": torch.from_numpy(rows)}

    def measure(self, batch: Batch) -> Mapping[str, Tensor | int]:
        network, targets = self.network, batch["target"]
        ragged = network.ragged(targets)
        features = network.decode(
            network.shifted(targets), ragged, network.encode(batch["source"], batch["lengths"])
        )
        sums = {
            "nats": output_loss(features, *network.output_weights, ragged.flatten(targets)),
            "symbols": ragged.lengths.sum(),
        }
        firsts = [self._references[row] for row in batch["row"].tolist() if row in self._references]
        if not firsts or not self._model:
            return sums
        sources, references = zip(*firsts, strict=True)
        try:
            outputs = _greedy(self._model, sources)
        except ModelError:  # scores that overflow
            outputs = [""] * len(sources)
        return {**sums, **metrics.tallies(outputs, references, self._spec.target.tokens)}

    def metrics(self, sums: Mapping[str, float]) -> dict[str, float]:
        found = {"loss": sums["nats"] / sums["symbols"], "symbols": int(sums["symbols"])}
        if "outputs" not in sums:
            return found
        found |= metrics.rates(sums)
        name = self._settings.best_by.replace("-", "_")
        if name != "loss":
            error = 100 - found[name] if name == "bleu" else found[name]
            found["criterion"] = error + _TIE_BREAK * found["loss"]
        return found

    def header(self) -> dict[str, Any]:
        return self._spec.to_header() | self._corpus.holdout.header()

    def outcomes(self, model: ModelFile) -> Iterator[Outcome]:
        if not (valid := self._corpus.valid):
            return
        loaded, tokens = Seq2SeqModel(model, threads=torch.get_num_threads()), self._spec.target.tokens
        rows = list(self._references)
        for first in range(0, len(rows), OUTCOMES_AT_ONCE):
            part = rows[first : first + OUTCOMES_AT_ONCE]
            predictions = loaded.predict([self._references[row][0] for row in part], beam=1)
            for row, (output, *_) in zip(part, predictions, strict=True):
                source, targets = self._references[row]
                # As a share of the length, or the longest examples would always be the worst.
                error, nearest = min(
                    (Levenshtein.normalized_distance(tokens(output), tokens(each)), each) for each in targets
                )
                image = 255 - source.pixels.T if isinstance(source, Ink) else None
                yield Outcome(valid.pairs[row].source, nearest, output, error, image)

    def sample(self, model: ModelFile, step: int) -> str:
        examples = self._corpus.valid or self._corpus.train
        rows = np.random.default_rng(step).choice(len(examples), min(_SAMPLES, len(examples)), replace=False)
        outputs = _greedy(Seq2SeqModel(model, threads=1), [_input(examples, row) for row in rows])
        pairs = (examples.pairs[row] for row in rows)
        return "\n".join(f"{pair.source}  ->  {output}" for pair, output in zip(pairs, outputs, strict=True))


def _input(examples: Examples, row: int) -> Any:
    """As `predict` takes it."""
    values, lengths = examples.sources
    if values.ndim == 1:
        return examples.pairs[row].source
    start = lengths[:row].sum()
    return Ink(values[start : start + lengths[row]])


def _references(examples: Examples) -> dict[int, tuple[Any, list[str]]]:
    """By the row at which each source first comes: its input, and all of its targets."""
    first_rows: dict[object, int] = {}
    references: dict[int, tuple[Any, list[str]]] = {}
    for row, pair in enumerate(examples.pairs):
        source = _input(examples, row)
        # Lists in different folders may give different images the same name.
        key = source if isinstance(source, str) else source.pixels.tobytes()
        if (first := first_rows.setdefault(key, row)) == row:
            references[row] = (source, [])
        references[first][1].append(pair.target)
    return references


def _greedy(model: Seq2SeqModel, inputs: Iterable[Any]) -> list[str]:
    with warnings.catch_warnings(action="ignore", category=SeqsmithWarning):  # of unseen symbols and cuts
        return [prediction.output for prediction in model.predict(inputs, beam=1)]
