"""A language model as the trainer sees it: its batches, its loss, its data set and its starting weights."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqsmith.data.findings import Row, Rows
from seqsmith.data.holdout import SHORTEST_PASSAGE, Holdout, apart
from seqsmith.data.records import Reading, choices_to_remember
from seqsmith.data.sources import counted
from seqsmith.data.tokenizers import UNIT_NOUNS
from seqsmith.errors import collect_warnings, warn
from seqsmith.modelfile import ModelFile
from seqsmith.nn.ops import IGNORE, array, is_native, optional_array
from seqsmith.nn.recurrent import Layout
from seqsmith.tasks.batching import longest_first
from seqsmith.tasks.lm.counting import Sample, count_ngrams, frequencies
from seqsmith.tasks.lm.data import Corpus, Split, load_corpus
from seqsmith.tasks.lm.model import LanguageModel
from seqsmith.tasks.lm.native_pass import NativePass
from seqsmith.tasks.lm.network import LanguageNetwork, State
from seqsmith.tasks.lm.ngrams import NgramTable
from seqsmith.tasks.lm.recipe import LONGEST_ITEM, choose_recipe, examples_per_epoch
from seqsmith.tasks.lm.settings import GenerationSettings, LanguageModelSettings
from seqsmith.tasks.lm.spec import Architecture, LanguageModelSpec, Longs
from seqsmith.tasks.training import TaskDataset, copy_weights
from seqsmith.training.job import Job
from seqsmith.training.recipe import Resources, with_defaults
from seqsmith.training.task import Batch, DirectPass, Loss, Task, row_count

# Validation reads running text as `eval --context 1024` does.
VALIDATION_CONTEXT = 1024
_VALIDATION_BATCH_SYMBOLS = 1 << 14
# A larger corpus stays in the host's memory map, and only each batch is sent to the GPU.
_MOST_SYMBOLS_ON_DEVICE = 1 << 28
_SHUFFLED_AT_ONCE = 1 << 14
_SAMPLED_ITEMS = 5
_CALIBRATION_SYMBOLS = 512
_CHECKED_SYMBOLS = 10_000_000  # of each split; `check` holds their lines in memory


class Text:
    """A corpus from which windows are cut, on the device if it fits."""

    def __init__(self, split: Split, device: torch.device) -> None:
        self.ids, self.starts, self.device = np.asarray(split.ids), split.starts, device
        resident = device.type != "cpu" and len(self.ids) <= _MOST_SYMBOLS_ON_DEVICE
        self._resident = torch.from_numpy(self.ids.astype(np.int32)).to(device) if resident else None

    def send(self, values: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(values).to(self.device, non_blocking=self.device.type == "cuda")

    def windows(self, firsts: Longs, steps: int, lengths: Longs | None = None) -> Tensor:
        """[windows, steps + 1]: inputs and, one further on, targets. IGNORE follows `lengths` targets."""
        if self._resident is None:
            offsets = np.arange(steps + 1)
            symbols = self.ids.take(firsts[:, None] + offsets, mode="wrap").astype(np.int64)
            if lengths is not None:
                symbols[offsets > lengths[:, None]] = IGNORE
            return self.send(symbols)
        ramp = torch.arange(steps + 1, device=self.device)
        found = self._resident[(self.send(firsts)[:, None] + ramp) % len(self.ids)].long()
        return found if lengths is None else found.masked_fill(ramp > self.send(lengths)[:, None], IGNORE)

    def items(self, numbers: Longs, most_steps: int) -> Tensor:
        assert self.starts is not None
        firsts = self.starts[numbers]
        lengths = np.minimum(self.starts[numbers + 1] - firsts, most_steps)
        steps = int(lengths.max())
        if self.device.type != "cpu":  # few shapes, so that each can have a CUDA graph
            steps = max(16, 1 << (steps - 1).bit_length())
        return self.windows(firsts, steps, lengths)

    def validation_batches(self, most_symbols: int, most_steps: int) -> Iterator[Tensor]:
        """All of the text or, past `most_symbols`, an evenly spread part of it."""
        targets = len(self.ids) - 1
        units = math.ceil(targets / VALIDATION_CONTEXT) if self.starts is None else len(self.starts) - 1
        kept = min(units, math.ceil(units * most_symbols / targets))
        numbers = np.arange(kept) * units // kept
        if self.starts is None:
            firsts = numbers * VALIDATION_CONTEXT
            lengths = np.minimum(targets - firsts, VALIDATION_CONTEXT)
        else:
            firsts = self.starts[numbers]
            lengths = np.minimum(self.starts[numbers + 1] - firsts, most_steps)
        for rows in longest_first(lengths, _VALIDATION_BATCH_SYMBOLS):
            yield self.windows(firsts[rows], int(lengths[rows[0]]), lengths[rows])


class Shuffle:
    """A new order of range(size) for each epoch."""

    def __init__(self, size: int, seed: int) -> None:
        self._size, self._seed = size, seed
        self._epoch, self._first, self._values = -1, 0, np.empty(0, np.int64)

    def take(self, epoch: int, first: int, count: int) -> Longs:
        """The values at `count` places from `first`. Those that follow are worked out along with them."""
        if epoch != self._epoch or not self._first <= first <= self._first + len(self._values) - count:
            places = np.arange(first, min(first + max(count, _SHUFFLED_AT_ONCE), self._size))
            self._epoch, self._first, self._values = epoch, first, self._permute(epoch, places)
        return self._values[first - self._first :][:count]

    def _permute(self, epoch: int, places: Longs) -> Longs:
        # A Feistel network permutes a power of four; values past the end go round again until they fit.
        half = np.uint64(max(2, math.ceil(self._size.bit_length() / 2)))
        mask = (np.uint64(1) << half) - np.uint64(1)
        keys = np.random.SeedSequence([self._seed, epoch]).generate_state(6, np.uint64)
        values = places.astype(np.uint64)
        pending = np.arange(len(values))
        while len(pending):
            left, right = values[pending] >> half, values[pending] & mask
            for key in keys:
                mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
                mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
                left, right = right, left ^ (mixed >> (np.uint64(64) - half))
            values[pending] = left << half | right
            pending = pending[values[pending] >= self._size]
        return values.astype(np.int64)


class Windows:
    """Which stretches of a corpus make up each batch. All is a function of the step, in level memory."""

    def __init__(
        self,
        split: Split,
        settings: LanguageModelSettings,
        device: torch.device,
        sample: Sample | None = None,
    ) -> None:
        self._text, self._sample, self._settings = Text(split, device), sample, settings
        examples = examples_per_epoch(split, settings)
        self._shuffle = Shuffle(examples, settings.seed)
        self.steps_per_epoch = examples // settings.batch  # a last, partial batch is left out
        self.carried = settings.windows == "carried" and not settings.lines

    def batch(self, step: int) -> dict[str, Tensor]:
        settings, text = self._settings, self._text
        if self.carried:
            rows = np.arange(settings.batch)
            # The streams start evenly spaced and go round and round the text. Each pass is a little
            # shorter than their spacing, so the borders of the windows move from epoch to epoch.
            firsts = (rows * len(text.ids) // settings.batch + step * settings.window) % len(text.ids)
            keep = np.random.default_rng([settings.seed, step]).random(settings.batch) >= settings.reset
            batch = {
                "symbols": text.windows(firsts, settings.window),
                "keep": text.send(keep.astype(np.float32)),
            }
        else:
            epoch, number = divmod(step, self.steps_per_epoch)
            chosen = self._shuffle.take(epoch, number * settings.batch, settings.batch)
            if text.starts is None:
                firsts = chosen * (1 if settings.windows == "offsets" else settings.window)
                batch = {"symbols": text.windows(firsts, settings.window)}
            else:
                firsts, batch = text.starts[chosen], {"symbols": text.items(chosen, settings.window)}
        if self._sample:
            places = firsts[:, None] + np.arange(batch["symbols"].shape[1] - 1)
            batch["counted"] = text.send(self._sample.leaves_out(places % len(text.ids)))
        return batch


class LanguageTask(Task):
    network: LanguageNetwork
    inherited: NgramTable | None = None  # of the model of --from

    def __init__(
        self,
        corpus: Corpus,
        sample: Sample | None,
        spec: LanguageModelSpec,
        network: LanguageNetwork,
        settings: LanguageModelSettings,
        device: torch.device,
        held_out: Mapping[str, float],
    ) -> None:
        self._header = {**spec.to_header(), **held_out}
        self._spec, self._settings = spec, settings
        self._windows = Windows(corpus.train, settings, device, sample)
        self._valid = Text(corpus.valid, device) if corpus.valid else None
        self.network = network.to(device)
        self._use(network.ngrams.table if network.ngrams else None)
        self.steps_per_epoch = self._windows.steps_per_epoch
        self.counted = UNIT_NOUNS[spec.vocabulary.unit] + "s"

    def batch(self, step: int) -> Batch:
        return self._windows.batch(step)

    def initial_carry(self) -> Batch:
        return self._as_carry(self.network.zero_state(self._settings.batch))

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        symbols, marks = batch["symbols"], batch.get("counted")
        if carry:
            keep = batch["keep"][:, None]
            state = State(carry["state"] * keep[..., None, None], carry.get("contexts", keep[:, :0]) * keep)
        else:
            state = self.network.zero_state(len(symbols))
        if is_native(state.recurrent) and not torch.is_grad_enabled():
            # PyTorch would hold every position's logits and n-grams at once.
            recurrent, contexts = map(array, state)
            nats = NativePass(self.network)(array(symbols), recurrent, contexts, optional_array(marks))
            total = torch.tensor(nats, dtype=torch.float64)
        else:
            total, state = self.network.loss(symbols, state, marks)
        count = _targets(symbols) if self._spec.lines else len(symbols) * (symbols.shape[1] - 1)
        return Loss(total, count, self._as_carry(state))

    def direct_pass(self, gradients: Mapping[Tensor, Tensor]) -> DirectPass | None:
        if not is_native(self.network.output_bias):
            return None
        native = NativePass(self.network, gradients)
        zeros = list(map(array, self.network.zero_state(self._settings.batch)))

        def run(batch: Batch, carry: Batch) -> tuple[float, int]:
            symbols, carried = array(batch["symbols"]), list(map(array, carry.values()))
            state = [own[: len(symbols)].copy() for own in zeros]
            for own, before in zip(state, carried, strict=False):
                np.multiply(before.T, array(batch["keep"]), out=own.T)
            total = native(symbols, state[0], state[1], optional_array(batch.get("counted")))
            for own, after in zip(state, carried, strict=False):
                after[:] = own if math.isfinite(total) else 0
            return total, int(np.count_nonzero(symbols[:, 1:] != IGNORE))

        return run

    def _as_carry(self, state: State) -> Batch:
        contexts = {"contexts": state.contexts} if self.network.ngrams else {}
        return {"state": state.recurrent, **contexts} if self._windows.carried else {}

    def hidden_matrices(self) -> Iterable[Tensor]:
        # With one-hot input, the first layer's input weights are an embedding.
        lookup = None if self._spec.architecture.embedding else "0.input_weight"
        weights = self.network.layers.named_parameters()
        return [weight for name, weight in weights if weight.dim() == 2 and name != lookup]

    def validation_batches(self) -> Iterator[Batch]:
        if self._valid:
            longest = max(self._settings.window, LONGEST_ITEM)
            for symbols in self._valid.validation_batches(self._settings.valid_symbols, longest):
                yield {"symbols": symbols}

    def measure(self, batch: Batch) -> Mapping[str, Tensor | float]:
        symbols, state = batch["symbols"], self.network.zero_state(row_count(batch))
        if is_native(state.recurrent):
            nats: Tensor | float = NativePass(self.network)(array(symbols), *map(array, state))
        else:
            nats = self.network.loss(symbols, state)[0]
        return {"nats": nats, "symbols": _targets(symbols)}

    def metrics(self, sums: Mapping[str, float]) -> dict[str, float]:
        return {"loss": sums["nats"] / sums["symbols"], "symbols": int(sums["symbols"])}

    @contextmanager
    def as_parent(self) -> Iterator[None]:
        own = self.network.ngrams.table if self.network.ngrams else None
        self._use(self.inherited)
        try:
            yield
        finally:
            self._use(own)

    def _use(self, table: NgramTable | None) -> None:
        if table is not None and self.network.ngrams:
            self.network.ngrams.use(table)
            self.constants = table.to_tensors()

    def header(self) -> dict[str, Any]:
        reading = choices_to_remember(self._settings)
        return self._header | ({"reading": reading} if reading else {})

    def sample(self, model: ModelFile, step: int) -> str:
        count = _SAMPLED_ITEMS if self._spec.lines else 1
        writer = LanguageModel(model, threads=1)
        with collect_warnings([]):  # of items cut short
            return "\n".join(writer.generate(count=count, length=self._settings.sample_length, seed=step))


def _targets(symbols: Tensor) -> Tensor:
    return (symbols[:, 1:] != IGNORE).sum()


class LanguageDataset(TaskDataset[LanguageModel]):
    memory_remedy = "Save it in a file, which is streamed; what comes from a pipe is held whole"

    def __init__(
        self, job: Job, settings: LanguageModelSettings, progress: Callable[[int, int], None]
    ) -> None:
        super().__init__(job, settings)
        self._fixed = self._fixed or {"unit": "char", "lines": False}
        settings = with_defaults(settings, **self._fixed)
        self._holdout = Holdout(
            job.given.get("holdout"),
            job.rules,
            self._parent.file.header if self._parent else None,
            has_valid=bool(job.valid),
            is_tail=not settings.lines,
        )
        share, limit = self._holdout.bounds(settings.holdout)
        self._corpus = corpus = load_corpus(
            *apart(job.data, job.valid, job.rules),
            unit=settings.unit,
            lines=settings.lines,
            holdout=share,
            holdout_limit=limit,
            reading=Reading.of(**vars(settings)),
            vocabulary_size=settings.vocabulary_size,
            base=self._parent.spec.vocabulary if self._parent else None,
            rules=job.rules,
            progress=progress,
        )
        self.encoding_seconds, self._holdout.share = corpus.encoding_seconds, corpus.held_out
        self._holdout.overlap = list(corpus.overlap)
        self._identify(
            corpus.fingerprint, "symbol", len(corpus.train.ids), len(corpus.valid.ids) if corpus.valid else 0
        )

    def _fixed_by(self, parent: LanguageModel) -> dict[str, Any]:
        spec = parent.spec
        return dataclasses.asdict(spec.architecture) | {"unit": spec.vocabulary.unit, "lines": spec.lines}

    def describe(self) -> list[str]:
        lines = self._corpus.describe(self._holdout)
        if self._parent:
            added = len(self._corpus.vocabulary) - len(self._parent.spec.vocabulary)
            lines.append(f"fine-tuning, with {counted(added, 'new symbol')}")
        return lines

    def rows(self) -> Rows:
        corpus = self._corpus
        running = corpus.train.starts is None

        def lines(split: Split | None) -> Iterator[Row]:
            text = corpus.vocabulary.decode(split.ids[:_CHECKED_SYMBOLS]) if split else ""
            shortest = SHORTEST_PASSAGE if running else 1
            return (Row(line) for line in text.split("\n") if len(line) >= shortest)

        scope = [f"lines of {SHORTEST_PASSAGE} characters or more"] if running else []
        if any(len(split.ids) > _CHECKED_SYMBOLS for split in (corpus.train, corpus.valid) if split):
            scope.append(f"the first {_CHECKED_SYMBOLS:,} symbols of each part")
        train, compared = [*lines(corpus.train), *map(Row, corpus.overlap)], ", in ".join(scope)
        if running and not train:
            compared += ", but there are none. If each line is an item of its own, give --lines"
        return Rows("line" if running else "item", train, lines(corpus.valid), compared)

    def recipe(self, settings: LanguageModelSettings, resources: Resources) -> LanguageModelSettings:
        novelty = frequencies(self._corpus)[len(self._parent.spec.vocabulary) :].sum() if self._parent else 1
        return choose_recipe(self._corpus, with_defaults(settings, **self._fixed), resources, float(novelty))

    def task(self, settings: LanguageModelSettings, device: torch.device) -> LanguageTask:
        corpus, vocabulary = self._corpus, self._corpus.vocabulary
        architecture = Architecture.of(settings)
        inherited = self._parent.ngrams if self._parent else None
        sample = Sample(corpus.train, vocabulary.row_keys) if architecture.ngrams else None
        table = count_ngrams(sample, architecture.ngrams, len(vocabulary), inherited) if sample else None
        network = LanguageNetwork(
            architecture,
            len(vocabulary),
            table,
            dropout=settings.dropout,
            weight_dropout=settings.weight_dropout,
            init=settings.init,
        )
        # A text begins as a line does.
        start = vocabulary.newline or corpus.most_frequent
        if self._parent:
            _inherit(network, self._parent, corpus)
            start = self._parent.spec.start
        elif settings.init == "standard":
            # Otherwise the first steps bend the hidden layers into doing the output bias's job.
            network.output_bias.data.copy_(torch.from_numpy(np.log(frequencies(corpus))))
        if settings.lines:
            _warn_of_cuts("training", corpus.train, settings.window)
            if corpus.valid:
                _warn_of_cuts("validation", corpus.valid, max(settings.window, LONGEST_ITEM))
        decoding = GenerationSettings(length=max(500, 2 * settings.window) if settings.lines else 500)
        spec = LanguageModelSpec(architecture, vocabulary, settings.lines, start, decoding)
        task = LanguageTask(corpus, sample, spec, network, settings, device, self._holdout.header())
        if inherited is not None:
            task.inherited = dataclasses.replace(inherited, vocabulary=len(vocabulary))
        task.parent_competes = self._holdout.is_fair_to_parent
        return task


def _warn_of_cuts(use: str, split: Split, limit: int) -> None:
    if cut := sum(int((lengths > limit).sum()) for lengths in split.item_lengths()):
        warn(f"{use} reads only the first {limit:,} symbols of {counted(cut, 'line')}; raise --window")


@torch.no_grad()
def _inherit(network: LanguageNetwork, parent: LanguageModel, corpus: Corpus) -> None:
    """Old symbols keep their ids and weights. A new one starts as the average symbol, at its frequency."""
    copy_weights(network, parent.file)
    known = len(parent.spec.vocabulary)
    if known == len(corpus.vocabulary):
        return
    # A trained model puts the average symbol far below the likely ones; the new biases make up for that.
    ids = torch.from_numpy(corpus.train.ids[:_CALIBRATION_SYMBOLS].astype(np.int64))
    layout = Layout(1, len(ids), None, native=is_native(network.output_bias))
    logits = network.plain_logits(network.eval()(ids[None], layout, network.zero_state(1))[0])
    network.train()
    handicap = (logits[:, :known].logsumexp(dim=1) - logits[:, known]).mean()
    shares = frequencies(corpus)
    network.output_bias[known:] += handicap + torch.from_numpy(np.log(shares[known:] / shares[:known].sum()))
