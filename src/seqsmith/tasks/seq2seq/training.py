"""A sequence-to-sequence model as the trainer sees it: its data set, its task, and its batches."""

import hashlib
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from seqsmith.data.findings import Row, Rows
from seqsmith.data.records import choices_to_remember
from seqsmith.data.scratch import column
from seqsmith.data.tokenizers import UNIT_NOUNS, UNKNOWN
from seqsmith.errors import DataError, ModelError, SeqsmithWarning
from seqsmith.modelfile import ModelFile
from seqsmith.nn.ops import IGNORE, output_loss
from seqsmith.tasks.batching import BUCKET_GROWTH, Arrays, Buckets, Padder, longest_first, send
from seqsmith.tasks.model import Longs
from seqsmith.tasks.seq2seq.corpus import Examples, PairCorpus
from seqsmith.tasks.seq2seq.data import Pair
from seqsmith.tasks.seq2seq.images import ImagePixels, are_images
from seqsmith.tasks.seq2seq.model import Seq2SeqModel, rates, tallies
from seqsmith.tasks.seq2seq.network import Seq2SeqNetwork
from seqsmith.tasks.seq2seq.objective import (
    SCHEDULED,
    Objective,
    learn_vectors,
    neighbour_table,
    read_vectors,
)
from seqsmith.tasks.seq2seq.recipe import choose_recipe
from seqsmith.tasks.seq2seq.settings import BAND_HEIGHT, SearchSettings, Seq2SeqSettings
from seqsmith.tasks.seq2seq.spec import LENGTH_MARGIN, Architecture, Seq2SeqSpec, positions_of
from seqsmith.tasks.training import TaskDataset, copy_weights
from seqsmith.training.job import Job
from seqsmith.training.recipe import Resources, with_defaults
from seqsmith.training.task import OUTCOMES_AT_ONCE, Batch, Loss, Outcome, Task

_BEAM = 5
_VALIDATION_BATCH_SYMBOLS = 4096
_SAMPLES = 3
# Among models with the same error, the loss decides.
_TIE_BREAK = 1e-4
# Widths of images are rounded up to this: PyTorch prepares its convolutions anew for each shape.
_WIDTH_STEP = 16
_WOBBLE_SPACING = 8  # pixels between the points that move independently


class Seq2SeqDataset(TaskDataset[Seq2SeqModel]):
    def __init__(self, job: Job, settings: Seq2SeqSettings, progress: Callable[[int, int], None]) -> None:
        super().__init__(job, settings)
        self._corpus = corpus = PairCorpus(job, with_defaults(settings, **self._fixed), self._parent)
        names = column(corpus.train.pairs, "source")
        if self._parent and corpus.source and not settings.source_unit and are_images(names):
            raise DataError(
                f"the sources are images, but the model of --from reads text. Give a model of images or, "
                f"to learn from the names of the files, add --source-unit {corpus.source.unit}"
            )
        self._fixed |= corpus.chosen
        self.misaligned = corpus.misaligned
        self._identify(corpus.fingerprint(), "pair", len(corpus.train), len(corpus.valid or ()))
        self._vectors, digest = None, "none"
        if settings.vectors:
            self._vectors = read_vectors(Path(settings.vectors), corpus.target, settings.encoding)
            digest = hashlib.sha256(self._vectors.numpy().data).hexdigest()[:12]
        self.identity["content of --vectors"] = digest

    def describe(self) -> list[str]:
        lines = self._corpus.describe()
        if self._parent:
            source, target = np.subtract(self._corpus.symbol_counts, self._parent.spec.symbol_counts)
            lines.append(
                f"fine-tuning, with {source:,} new symbols in the source and {target:,} in the target"
            )
        return lines

    def rows(self) -> Rows:
        corpus = self._corpus

        def row(pair: Pair) -> Row:
            folder = pair.file.parent if pair.file and not corpus.source else None
            return Row(pair.source, pair.target, place=pair.place, origin=folder)

        train = chain(corpus.train.pairs, corpus.holdout.overlap)
        return Rows("pair", map(row, train), map(row, corpus.valid.pairs if corpus.valid else ()))

    def recipe(self, settings: Seq2SeqSettings, resources: Resources) -> Seq2SeqSettings:
        return choose_recipe(self._corpus, with_defaults(settings, **self._fixed), resources)

    def task(self, settings: Seq2SeqSettings, device: torch.device) -> "Seq2SeqTask":
        corpus, parent = self._corpus, self._parent
        spec = Seq2SeqSpec(
            Architecture.of(settings),
            corpus.source,
            corpus.target,
            max(_length_ratio(corpus.train), parent.spec.length_ratio if parent else 0),
            # With no penalty, a search favours short sentences; a word has one right answer, the likeliest.
            SearchSettings(beam=_BEAM, length_penalty=1.0 if corpus.has_sentences else 0.0),
            choices_to_remember(settings),
        )
        network = Seq2SeqNetwork(spec, settings.dropout, settings.weight_dropout or 0.0)
        counts = corpus.target_counts()
        if parent:
            copy_weights(network, parent.file)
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
        task = Seq2SeqTask(corpus, spec, Objective(network, settings, neighbours), settings)
        # A parent that cannot write all the targets is no answer, however few of them validation holds.
        can_write_all = not parent or len(corpus.target) == len(parent.spec.target)
        task.parent_competes = corpus.holdout.is_fair_to_parent and can_write_all
        return task

    def _fixed_by(self, parent: Seq2SeqModel) -> dict[str, Any]:
        source, target = parent.spec.source, parent.spec.target
        units: dict[str, Any] = (
            {"source_unit": source.unit, "decompose": source.decompose}
            if source
            else {"source_unit": "image"}
        )
        return {
            "input_feeding": False,
            **parent.spec.architecture.as_settings(),
            **units,
            "target_unit": target.unit,
        }


def _length_ratio(examples: Examples) -> float:
    """Enough for all but a few freak pairs, and for longer sources than any that were seen."""
    sources, targets = positions_of(examples.sources), examples.targets.lengths
    usual = np.quantile(targets / sources, 0.95)
    rare = np.quantile((targets - LENGTH_MARGIN) / sources, 0.999)
    return round(float(max(usual, rare)), 3)


@torch.no_grad()
def _start_from_the_data(network: Seq2SeqNetwork, target_counts: Any) -> None:
    # Otherwise the first steps bend the hidden layers into doing the output bias's job.
    network.output_weights[1].copy_(torch.from_numpy(np.log((target_counts + 0.5) / target_counts.sum())))
    if not network.shape.image_height:  # it may never be trained, and should then say nothing
        network.get_parameter("source.weight")[UNKNOWN] = 0


class Seq2SeqTask(Task):
    network: Seq2SeqNetwork
    extras = ("cross_entropy", *SCHEDULED)

    def __init__(
        self, corpus: PairCorpus, spec: Seq2SeqSpec, objective: Objective, settings: Seq2SeqSettings
    ) -> None:
        self._corpus, self._spec, self._objective, self._settings = corpus, spec, objective, settings
        self.network = network = objective.network
        self._device = network.target.weight.device
        self._batches = Batches(corpus.train, settings, fixed_shapes=self._device.type != "cpu")
        self._references = _references(corpus.valid) if corpus.valid else {}
        self._model: Seq2SeqModel | None = None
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
        batches = Batches(valid, self._settings)
        for rows in longest_first(valid.sizes, _VALIDATION_BATCH_SYMBOLS):
            yield send(batches.take(rows, rows), self._device) | {"row": torch.from_numpy(rows)}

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
        outputs = _greedy(Seq2SeqModel(model, threads=1), list(map(examples.input, rows)))
        pairs = (examples.pairs[row] for row in rows)
        return "\n".join(f"{pair.source}  ->  {output}" for pair, output in zip(pairs, outputs, strict=True))


def _references(examples: Examples) -> dict[int, tuple[Any, list[str]]]:
    """By the row at which each source first comes: its input, and all of its targets."""
    first_rows: dict[object, int] = {}
    references: dict[int, tuple[Any, list[str]]] = {}
    for row, pair in enumerate(examples.pairs):
        source = examples.input(row)
        # Lists in different folders may give different images the same name.
        key = source if isinstance(source, str) else source.pixels.tobytes()
        if (first := first_rows.setdefault(key, row)) == row:
            references[row] = (source, [])
        references[first][1].append(pair.target)
    return references


def _greedy(model: Seq2SeqModel, inputs: Iterable[Any]) -> list[str]:
    with warnings.catch_warnings(action="ignore", category=SeqsmithWarning):  # of unseen symbols and cuts
        return [prediction.output for prediction in model.predict(inputs, beam=1)]


class Batches:
    """A batch has `source`, its `lengths`, and `target`, which is padded with IGNORE."""

    def __init__(self, examples: Examples, settings: Seq2SeqSettings, *, fixed_shapes: bool = False) -> None:
        self._examples, self._fixed_shapes = examples, fixed_shapes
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
        return {
            "source": self._sources.take(rows, steps),
            "lengths": sources.lengths[rows],
            "target": self._targets.take(rows, int(targets.lengths[pad_as].max())),
        }


def distort(
    pixels: NDArray[np.uint8], widths: Longs, strength: float, generator: np.random.Generator
) -> NDArray[np.float32]:
    """[images, width, height] from 0 to 255 -> the same. Each image stays within its own width."""
    count, width, height = pixels.shape

    def uniform(limit: float, *shape: int) -> Tensor:
        values = generator.uniform(-limit, limit, (count, *(shape or (1, 1))))
        return torch.from_numpy(values.astype(np.float32)) * strength

    x = torch.arange(width)[None, :, None] + 0.5
    y = torch.arange(height)[None, None, :] + 0.5 - height / 2
    middle = torch.from_numpy(widths)[:, None, None] / 2
    knots = uniform(1.1, 2, width // _WOBBLE_SPACING + 2, height // _WOBBLE_SPACING + 1)
    wobble = F.interpolate(knots, (width, height), mode="bilinear", align_corners=True)
    # Where each pixel is taken from. Along the line it only shrinks, so that no letter is pushed out.
    from_x = (
        middle
        + (x - middle) * (1 + uniform(0.15).abs())
        + y * uniform(0.25 * BAND_HEIGHT / height)
        + wobble[:, 0]
    )
    from_y = y * uniform(0.18).exp() + uniform(2.0) + uniform(1.5) * (x - middle) / middle + wobble[:, 1]
    grid = torch.stack([2 * from_y / height, 2 * from_x / width - 1], dim=3)
    warped = F.grid_sample(torch.from_numpy(pixels)[:, None] / 255, grid, align_corners=False)

    # A blur and then a curve make strokes thinner or bolder.
    padded = F.pad(warped[:, 0], (1, 1, 1, 1))
    across = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    blurred = (across[:, :, :-2] + across[:, :, 1:-1] + across[:, :, 2:]) / 9
    soft = torch.lerp(warped[:, 0], blurred, uniform(1.0).abs().clamp(max=1))
    soft /= soft.amax(dim=(1, 2), keepdim=True).clamp(min=0.5)
    floor = uniform(0.35).clamp(min=0)
    curved = ((soft - floor) / (1 - floor) * (uniform(0.5) + 0.25 * strength).exp()).clamp(0, 1)
    noisy = curved + uniform(0.2).abs() * uniform(1.0, width, height)
    return (noisy.clamp(0, 1) * 255).numpy()
