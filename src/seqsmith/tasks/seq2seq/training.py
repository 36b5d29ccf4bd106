"""A sequence-to-sequence model as the trainer sees it: its data set, loss and metrics."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from seqsmith.data.columns import choices_to_remember
from seqsmith.data.findings import Row, Rows
from seqsmith.data.tokenizers import UNIT_NOUNS, UNKNOWN
from seqsmith.errors import DataError, ModelError, SeqsmithWarning
from seqsmith.modelfile import ModelFile
from seqsmith.nn.ops import output_loss
from seqsmith.tasks.batching import longest_first, send
from seqsmith.tasks.seq2seq import metrics
from seqsmith.tasks.seq2seq.batches import Batches, Cutter, Examples, PairCorpus, distort
from seqsmith.tasks.seq2seq.data import Pair
from seqsmith.tasks.seq2seq.images import are_images
from seqsmith.tasks.seq2seq.model import Seq2SeqModel
from seqsmith.tasks.seq2seq.network import Seq2SeqNetwork
from seqsmith.tasks.seq2seq.objective import (
    SCHEDULED,
    Objective,
    learn_vectors,
    neighbour_table,
    read_vectors,
)
from seqsmith.tasks.seq2seq.recipe import choose_recipe, reads_sentences
from seqsmith.tasks.seq2seq.search import ImagePixels
from seqsmith.tasks.seq2seq.settings import SearchSettings, Seq2SeqSettings
from seqsmith.tasks.seq2seq.spec import LENGTH_MARGIN, Architecture, Seq2SeqSpec
from seqsmith.tasks.training import TaskDataset, copy_weights
from seqsmith.training.job import Job
from seqsmith.training.recipe import Resources, with_defaults
from seqsmith.training.task import OUTCOMES_AT_ONCE, Batch, Loss, Outcome, Task

_VALIDATION_BATCH_SYMBOLS = 4096
_SAMPLES = 3
# Among models with the same error, the loss decides.
_TIE_BREAK = 1e-4

_BEAM = 5
_DECIDED_BY_THE_DATA = ("source_unit", "target_unit", "decompose", "image_height")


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
                image = 255 - source.pixels.T if isinstance(source, ImagePixels) else None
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
    return ImagePixels(values[start : start + lengths[row]])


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


class Seq2SeqDataset(TaskDataset[Seq2SeqModel]):
    def __init__(self, job: Job, settings: Seq2SeqSettings, progress: Callable[[int, int], None]) -> None:
        super().__init__(job, settings)
        base = self._parent
        self._corpus = corpus = PairCorpus(job, with_defaults(settings, **self._fixed), base)
        names = [pair.source for pair in corpus.train.pairs]
        if base and corpus.source and not settings.source_unit and are_images(names):
            raise DataError(
                f"the sources are images, but the model of --from reads text. Give a model of images or, "
                f"to learn from the names of the files, add --source-unit {corpus.source.unit}"
            )
        self._fixed |= {name: getattr(corpus.settings, name) for name in _DECIDED_BY_THE_DATA}
        self._vectors = (
            read_vectors(Path(settings.vectors), corpus.target, settings.encoding)
            if settings.vectors
            else None
        )
        self.misaligned = corpus.misaligned
        self._identify(corpus.fingerprint(), "pair", len(corpus.train), len(corpus.valid or ()))
        self.identity["content of --vectors"] = (
            "none" if self._vectors is None else hashlib.sha256(self._vectors.numpy().data).hexdigest()[:12]
        )

    def _fixed_by(self, parent: Seq2SeqModel) -> dict[str, Any]:
        return _fixed_by(parent)

    def describe(self) -> list[str]:
        lines = self._corpus.describe()
        if self._parent:
            source, target = np.subtract(self._symbol_counts(), self._parent.spec.symbol_counts)
            lines.append(
                f"fine-tuning, with {source:,} new symbols in the source and {target:,} in the target"
            )
        return lines

    def rows(self) -> Rows:
        corpus = self._corpus

        def row(pair: Pair) -> Row:
            folder = pair.file.parent if pair.file and not corpus.source else None
            return Row(pair.source, pair.target, place=pair.place, origin=folder)

        train = [*corpus.train.pairs, *corpus.holdout.overlap]
        return Rows("pair", map(row, train), map(row, corpus.valid.pairs if corpus.valid else ()))

    def recipe(self, settings: Seq2SeqSettings, resources: Resources) -> Seq2SeqSettings:
        return choose_recipe(self._corpus, with_defaults(settings, **self._fixed), resources)

    def task(self, settings: Seq2SeqSettings, device: torch.device) -> Seq2SeqTask:
        corpus, shape = self._corpus, Architecture.of(settings)
        network = Seq2SeqNetwork(
            shape,
            *self._symbol_counts(),
            corpus.target.end,
            dropout=settings.dropout,
            weight_dropout=settings.weight_dropout or 0.0,
        )
        counts = np.bincount(corpus.train.targets.values, minlength=len(corpus.target))
        ratio = self._length_ratio()
        if self._parent:
            copy_weights(network, self._parent.file)
            ratio = max(ratio, self._parent.spec.length_ratio)
        else:
            _start_from_the_data(network, counts)
        network.to(device)
        neighbours: tuple[Tensor, Tensor] | None = None
        if settings.token_smoothing:
            vectors = (
                learn_vectors(corpus.train.targets, len(counts)) if self._vectors is None else self._vectors
            )
            ids, probabilities = neighbour_table(vectors, counts, corpus.target.end, settings)
            neighbours = ids.to(device), probabilities.to(device)
        # With no penalty, a search favours short sentences; a word has one right answer, the likeliest.
        decoding = SearchSettings(beam=_BEAM, length_penalty=1.0 if reads_sentences(corpus) else 0.0)
        spec = Seq2SeqSpec(
            shape, corpus.source, corpus.target, ratio, decoding, choices_to_remember(settings)
        )
        task = Seq2SeqTask(corpus, spec, network, Objective(network, settings, neighbours), settings)
        # A parent that cannot write all the targets is no answer, however few of them validation holds.
        can_write_all = not self._parent or len(corpus.target) == len(self._parent.spec.target)
        task.parent_competes = corpus.holdout.is_fair_to_parent and can_write_all
        return task

    def _symbol_counts(self) -> tuple[int, int]:
        return len(self._corpus.source or ()), len(self._corpus.target)

    def _length_ratio(self) -> float:
        """Enough for all but a few freak pairs, and for longer sources than any that were seen."""
        sources, targets = self._corpus.train.sources.positions, self._corpus.train.targets.lengths
        usual, rare = (
            np.quantile(targets / sources, 0.95),
            np.quantile((targets - LENGTH_MARGIN) / sources, 0.999),
        )
        return round(float(max(usual, rare)), 3)


@torch.no_grad()
def _start_from_the_data(network: Seq2SeqNetwork, target_counts: Any) -> None:
    # Otherwise the first steps bend the hidden layers into doing the output bias's job.
    network.output_weights[1].copy_(torch.from_numpy(np.log((target_counts + 0.5) / target_counts.sum())))
    if not network.shape.image_height:  # it may never be trained, and should then say nothing
        network.get_parameter("source.weight")[UNKNOWN] = 0


def _fixed_by(base: Seq2SeqModel) -> dict[str, Any]:
    spec = base.spec
    source = (
        {"source_unit": spec.source.unit, "decompose": spec.source.decompose}
        if spec.source
        else {"source_unit": "image"}
    )
    return {
        "input_feeding": False,
        **spec.architecture.as_settings(),
        **source,
        "target_unit": spec.target.unit,
    }
