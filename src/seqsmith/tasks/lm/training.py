"""A language model as the trainer sees it: its data set, its starting weights and its loss."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqsmith.data.findings import Row, Rows
from seqsmith.data.holdout import SHORTEST_PASSAGE, Holdout, apart
from seqsmith.data.sources import counted
from seqsmith.data.tokenizers import UNIT_NOUNS
from seqsmith.errors import SeqsmithWarning, warn
from seqsmith.modelfile import ModelFile
from seqsmith.nn.ops import IGNORE, is_native
from seqsmith.nn.recurrent import Layout
from seqsmith.tasks.lm.batches import LONGEST_ITEM, Text, Windows
from seqsmith.tasks.lm.data import Corpus, Split, load_corpus
from seqsmith.tasks.lm.model import LanguageModel
from seqsmith.tasks.lm.network import LanguageNetwork
from seqsmith.tasks.lm.recipe import architecture_of, choose_recipe, item_lengths
from seqsmith.tasks.lm.settings import GenerationSettings, LanguageModelSettings
from seqsmith.tasks.lm.spec import LanguageModelSpec
from seqsmith.tasks.training import TaskDataset, copy_weights
from seqsmith.training.job import Job
from seqsmith.training.recipe import Resources, with_defaults
from seqsmith.training.task import Batch, Loss, Task

_SAMPLED_ITEMS = 5

_COUNTED_SYMBOLS = 1 << 21
_CALIBRATION_SYMBOLS = 512

_MOST_SYMBOLS = 10_000_000  # of each split; the lines are held in memory


class LanguageTask(Task):
    network: LanguageNetwork

    def __init__(
        self,
        corpus: Corpus,
        spec: LanguageModelSpec,
        network: LanguageNetwork,
        settings: LanguageModelSettings,
        device: torch.device,
        provenance: Mapping[str, Any] = {},
    ) -> None:
        self._header = {**spec.to_header(), **provenance}
        self._spec, self._settings = spec, settings
        self._windows = Windows(corpus.train, settings, device)
        self._valid = Text(corpus.valid, device) if corpus.valid else None
        self.network = network.to(device)
        self.steps_per_epoch = self._windows.steps_per_epoch
        self.counted = UNIT_NOUNS[spec.vocabulary.unit] + "s"

    def batch(self, step: int) -> Batch:
        return self._windows.batch(step)

    def initial_carry(self) -> Batch:
        return {"state": self.network.zero_state(self._settings.batch)} if self._windows.carried else {}

    def loss(self, batch: Batch, carry: Batch) -> Loss:
        symbols, padded = batch["symbols"], self._spec.lines
        state = carry["state"] * batch["keep"][:, None, None, None] if carry else None
        total, state = self.network.loss(symbols, state, padded=padded)
        count = _targets(symbols) if padded else symbols[:, 1:].numel()
        return Loss(total, count, {"state": state} if carry else {})

    def hidden_matrices(self) -> Iterable[Tensor]:
        lookup = (
            None if self._spec.architecture.embedding else "0.input_weight"
        )  # one-hot: an embedding itself
        return [
            weight
            for name, weight in self.network.layers.named_parameters()
            if weight.dim() == 2 and name != lookup
        ]

    def validation_batches(self) -> Iterator[Batch]:
        if self._valid:
            longest = max(self._settings.window, LONGEST_ITEM)
            for symbols in self._valid.validation_batches(self._settings.valid_symbols, longest):
                yield {"symbols": symbols}

    def measure(self, batch: Batch) -> Mapping[str, Tensor]:
        return {
            "nats": self.network.loss(batch["symbols"], padded=True)[0],
            "symbols": _targets(batch["symbols"]),
        }

    def metrics(self, sums: Mapping[str, float]) -> dict[str, float]:
        return {"loss": sums["nats"] / sums["symbols"], "symbols": int(sums["symbols"])}

    def header(self) -> dict[str, Any]:
        return self._header

    def sample(self, model: ModelFile, step: int) -> str:
        count = _SAMPLED_ITEMS if self._spec.lines else 1
        with warnings.catch_warnings(action="ignore", category=SeqsmithWarning):  # of items cut short
            return "\n".join(
                LanguageModel(model, threads=1).generate(
                    count=count, length=self._settings.sample_length, seed=step
                )
            )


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
        # The end of running text is held out whatever it says, so no parent is known not to have read it.
        parent = self._parent.file.header if self._parent and settings.lines else None
        self._holdout = Holdout(job.given.get("holdout"), job.rules, parent, has_valid=bool(job.valid))
        self._has_valid = bool(job.valid)
        share, limit = self._holdout.bounds(settings.holdout)
        self._corpus = corpus = load_corpus(
            *apart(job.data, job.valid, job.rules),
            unit=settings.unit,
            lines=settings.lines,
            holdout=share,
            holdout_limit=limit,
            encoding=settings.encoding,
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
        return rows_of(self._corpus)

    def recipe(self, settings: LanguageModelSettings, resources: Resources) -> LanguageModelSettings:
        novelty = frequencies(self._corpus)[len(self._parent.spec.vocabulary) :].sum() if self._parent else 1
        return choose_recipe(self._corpus, with_defaults(settings, **self._fixed), resources, float(novelty))

    def task(self, settings: LanguageModelSettings, device: torch.device) -> LanguageTask:
        corpus, vocabulary = self._corpus, self._corpus.vocabulary
        architecture = architecture_of(settings)
        network = LanguageNetwork(
            architecture,
            len(vocabulary),
            dropout=settings.dropout,
            weight_dropout=settings.weight_dropout,
            init=settings.init,
        )
        # A text begins as a line does.
        start = vocabulary.newline or corpus.most_frequent
        if self._parent:
            inherit(network, self._parent, corpus)
            start = self._parent.spec.start
        elif settings.init == "standard":
            start_from_frequencies(network, corpus)
        if settings.lines:
            _warn_of_cuts("training", corpus.train, settings.window)
            if corpus.valid:
                _warn_of_cuts("validation", corpus.valid, max(settings.window, LONGEST_ITEM))
        decoding = GenerationSettings(length=max(500, 2 * settings.window) if settings.lines else 500)
        spec = LanguageModelSpec(architecture, vocabulary, settings.lines, start, decoding)
        task = LanguageTask(corpus, spec, network, settings, device, self._holdout.header())
        task.parent_competes = self._holdout.is_fair_to_parent if settings.lines else self._has_valid
        return task


def _warn_of_cuts(use: str, split: Split, limit: int) -> None:
    if cut := sum(int((lengths > limit).sum()) for lengths in item_lengths(split)):
        warn(f"{use} reads only the first {limit:,} symbols of {counted(cut, 'line')}; raise --window")


def frequencies(corpus: Corpus) -> NDArray[np.float64]:
    """Each symbol's share of the training text's beginning; never 0."""
    counts = np.bincount(corpus.train.ids[:_COUNTED_SYMBOLS], minlength=len(corpus.vocabulary)) + 0.5
    shares: NDArray[np.float64] = counts / counts.sum()
    return shares


@torch.no_grad()
def start_from_frequencies(network: LanguageNetwork, corpus: Corpus) -> None:
    """Otherwise the first steps bend the hidden layers into doing the output bias's job."""
    network.output_bias.copy_(torch.from_numpy(np.log(frequencies(corpus))))


@torch.no_grad()
def inherit(network: LanguageNetwork, base: LanguageModel, corpus: Corpus) -> None:
    """Old symbols keep their ids and weights. A new one starts as the average symbol, at its frequency."""
    copy_weights(network, base.file)
    known = len(base.spec.vocabulary)
    if known == len(corpus.vocabulary):
        return
    # A trained model puts the average symbol far below the likely ones; the new biases make up for that.
    ids = torch.from_numpy(corpus.train.ids[:_CALIBRATION_SYMBOLS].astype(np.int64))
    layout = Layout(1, len(ids), None, native=is_native(network.output_bias))
    logits = network.logits(network.eval()(ids, layout)[0])
    network.train()
    handicap = (logits[:, :known].logsumexp(dim=1) - logits[:, known]).mean()
    shares = frequencies(corpus)
    network.output_bias[known:] += handicap + torch.from_numpy(np.log(shares[known:] / shares[:known].sum()))


def rows_of(corpus: Corpus) -> Rows:
    running = corpus.train.starts is None

    def lines(split: Split | None) -> Iterator[Row]:
        text = corpus.vocabulary.decode(split.ids[:_MOST_SYMBOLS]) if split else ""
        shortest = SHORTEST_PASSAGE if running else 1
        return (Row(line) for line in text.split("\n") if len(line) >= shortest)

    scope = [f"lines of {SHORTEST_PASSAGE} characters or more"] if running else []
    if any(len(split.ids) > _MOST_SYMBOLS for split in (corpus.train, corpus.valid) if split):
        scope.append(f"the first {_MOST_SYMBOLS:,} symbols of each part")
    train, compared = [*lines(corpus.train), *map(Row, corpus.overlap)], ", in ".join(scope)
    if running and not train:
        compared += ", but there are none. If each line is an item of its own, give --lines"
    return Rows("line" if running else "item", train, lines(corpus.valid), compared)
