"""A sequence-to-sequence model as the trainer sees it: its data set, and the task that it builds."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqsmith.data.conditions import symbols_of
from seqsmith.data.findings import Row, Rows
from seqsmith.data.records import choices_to_remember
from seqsmith.data.scratch import column, first_rows, occurrences
from seqsmith.data.tokenizers import UNKNOWN
from seqsmith.errors import DataError, warn
from seqsmith.tasks.model import Longs
from seqsmith.tasks.seq2seq.corpus import Examples, PairCorpus
from seqsmith.tasks.seq2seq.data import Pair
from seqsmith.tasks.seq2seq.distillation import Teacher, answered, made_up
from seqsmith.tasks.seq2seq.edits import (
    Aligner,
    count_graphones,
)
from seqsmith.tasks.seq2seq.images import are_images
from seqsmith.tasks.seq2seq.model import Seq2SeqModel
from seqsmith.tasks.seq2seq.network import Seq2SeqNetwork
from seqsmith.tasks.seq2seq.objective import (
    Objective,
    learn_vectors,
    neighbour_table,
    read_vectors,
)
from seqsmith.tasks.seq2seq.recipe import choose_recipe
from seqsmith.tasks.seq2seq.settings import SearchSettings, Seq2SeqSettings
from seqsmith.tasks.seq2seq.spec import LENGTH_MARGIN, Architecture, Seq2SeqSpec, positions_of, sample_of
from seqsmith.tasks.seq2seq.task import AttentionTask, PairTask, TransducerTask
from seqsmith.tasks.seq2seq.transducer import TransducerNetwork
from seqsmith.tasks.seq2seq.transducer_recipe import NGRAM_SYMBOLS
from seqsmith.tasks.training import TaskDataset, copy_weights
from seqsmith.training.job import Job
from seqsmith.training.recipe import Resources, with_defaults

_BEAM = 5
_PARENT_PAIRS = 5000


class Seq2SeqDataset(TaskDataset[Seq2SeqModel]):
    def __init__(self, job: Job, settings: Seq2SeqSettings, progress: Callable[[int, int], None]) -> None:
        super().__init__(job, settings)
        began, teach = time.monotonic(), Teacher(settings).pairs if settings.teacher else None
        self._corpus = corpus = PairCorpus(job, with_defaults(settings, **self._fixed), self._parent, teach)
        self.encoding_seconds = (time.monotonic() - began) * bool(teach)
        names = column(corpus.train.pairs, "source")
        if self._parent and corpus.source and not settings.source_unit and are_images(names):
            raise DataError(
                f"the sources are images, but the model of --from reads text. Give a model of images or, "
                f"to learn from the names of the files, add --source-unit {corpus.source.unit}"
            )
        if self._parent and (self._parent.native.lexicon() or self._parent.spec.decoding.min_probability):
            warn("the lexicon and least probability of --from are not kept; give them to `export` again")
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
            source, target, _ = np.subtract(self._corpus.symbol_counts, self._parent.spec.symbol_counts)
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
        if self._parent and (order := self._parent.spec.architecture.ngrams):
            settings = with_defaults(settings, ngrams=order)
        return choose_recipe(self._corpus, with_defaults(settings, **self._fixed), resources)

    def task(self, settings: Seq2SeqSettings, device: torch.device) -> PairTask:
        corpus, parent = self._corpus, self._parent
        spec = Seq2SeqSpec(
            Architecture.of(settings),
            corpus.source,
            corpus.target,
            max(_length_ratio(corpus.train), parent.spec.length_ratio if parent else 0),
            # With no penalty, a search favours short sentences; a word has one right answer, the likeliest.
            SearchSettings(beam=_BEAM, length_penalty=1.0 if corpus.target.has_sentences else 0.0),
            corpus.conditions,
            corpus.cases,
            corpus.copies,
            choices_to_remember(settings),
        )
        task = (self._transducer if settings.arch == "transducer" else self._attention)(
            spec, settings, device
        )
        # A parent that cannot write all the targets is no answer, however few of them validation holds.
        can_write_all = not parent or corpus.symbol_counts[1:] == parent.spec.symbol_counts[1:]
        task.parent_competes = corpus.holdout.is_fair_to_parent and can_write_all
        return task

    def _transducer(self, spec: Seq2SeqSpec, settings: Seq2SeqSettings, device: torch.device) -> PairTask:
        corpus, parent = self._corpus, self._parent
        network = TransducerNetwork(spec, settings.dropout, settings.weight_dropout, settings.label_smoothing)
        task = TransducerTask(corpus, spec, network.to(device), self._aligner(), settings)
        if parent:
            copy_weights(network, parent.file)
        else:
            counts = occurrences(task.edits.targets.values, 2 * len(spec.target))
            for member in network.all:
                _start_from(counts, member.output.bias)
        is_small = corpus.train.sizes.sum() < NGRAM_SYMBOLS  # too small to count anew
        if parent and is_small and settings.ngrams == parent.spec.architecture.ngrams > 0:
            task.constants = {"graphones": parent.file.tensors["graphones"]}
        elif settings.ngrams:
            owners = first_rows(column(corpus.train.pairs, "source"))
            task.constants = {
                "graphones": count_graphones(task.edits.sources, task.edits.targets, owners, settings.ngrams)
            }
        return task

    def _aligner(self) -> Aligner:
        """A few new pairs would align in their own way, so a parent adds some of its own."""
        corpus, parent = self._corpus, self._parent
        if not parent:
            return corpus.aligner
        assert corpus.source
        known = set(parent.spec.conditions)
        asked = (
            own
            for own in made_up(corpus.train.pairs, _PARENT_PAIRS, 0)
            if not known or symbols_of(own.condition) <= known
        )
        pairs = [*sample_of(corpus.train.pairs, _PARENT_PAIRS), *answered(parent, asked)]
        sources, targets = (
            corpus.source.encode(column(pairs, "source")),
            corpus.target.encode(column(pairs, "target")),
        )
        return Aligner(corpus.source, corpus.target, corpus.copies, sources, targets)

    def _attention(self, spec: Seq2SeqSpec, settings: Seq2SeqSettings, device: torch.device) -> PairTask:
        corpus, parent = self._corpus, self._parent
        network = Seq2SeqNetwork(spec, settings.dropout, settings.weight_dropout or 0.0)
        counts = corpus.target_counts()
        if parent:
            copy_weights(network, parent.file)
        else:
            _start_from(counts, network.target.bias)
            if corpus.source:  # it may never be trained, and should then say nothing
                nn.init.zeros_(network.get_parameter("source.weight")[UNKNOWN])
        network.to(device)
        neighbours: tuple[Tensor, Tensor] | None = None
        if settings.token_smoothing:
            vectors = (
                learn_vectors(corpus.train.targets, len(counts)) if self._vectors is None else self._vectors
            )
            ids, probabilities = neighbour_table(vectors, counts, corpus.target.end, settings)
            neighbours = ids.to(device), probabilities.to(device)
        return AttentionTask(corpus, spec, Objective(network, settings, neighbours), settings)

    def _fixed_by(self, parent: Seq2SeqModel) -> dict[str, Any]:
        source, target = parent.spec.source, parent.spec.target
        units: dict[str, Any] = (
            {"source_unit": source.unit, "decompose": source.decompose}
            if source
            else {"source_unit": "image"}
        )
        return {
            "input_feeding": False,
            **replace(parent.spec.architecture, ngrams=0).as_settings(),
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
def _start_from(counts: Longs, output_bias: Tensor | None) -> None:
    """Otherwise the first steps bend the hidden layers into doing the output bias's job."""
    assert output_bias is not None
    output_bias.copy_(torch.from_numpy(np.log((counts + 0.5) / counts.sum())))
