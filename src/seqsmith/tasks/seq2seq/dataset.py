"""Reads a sequence-to-sequence model's data, and builds its task: afresh, or from a model to fine-tune."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqsmith.errors import DataError
from seqsmith.findings import Row, Rows
from seqsmith.job import Job
from seqsmith.nn.seq2seq import Seq2SeqNetwork
from seqsmith.runtime.seq2seq import Seq2SeqModel
from seqsmith.runtime.seq2seq_spec import LENGTH_MARGIN, Architecture, Seq2SeqSpec
from seqsmith.settings.seq2seq import SearchSettings, Seq2SeqSettings
from seqsmith.tasks.fine_tuning import copy_weights, fingerprint, open_base
from seqsmith.tasks.seq2seq.corpus import PairCorpus
from seqsmith.tasks.seq2seq.objective import Objective
from seqsmith.tasks.seq2seq.recipe import choose_recipe, reads_sentences
from seqsmith.tasks.seq2seq.similarity import learn_vectors, neighbour_table, read_vectors
from seqsmith.tasks.seq2seq.task import Seq2SeqTask
from seqsmith.text.columns import choices_to_remember
from seqsmith.text.images import are_images
from seqsmith.text.pairs import Pair
from seqsmith.text.units import UNKNOWN
from seqsmith.training.recipe import Resources, with_defaults

_BEAM = 5
_DECIDED_BY_THE_DATA = ("source_unit", "target_unit", "decompose", "image_height")


class Seq2SeqDataset:
    encoding_seconds = 0.0

    def __init__(self, job: Job, settings: Seq2SeqSettings, progress: Callable[[int, int], None]) -> None:
        self._base = base = open_base(Seq2SeqModel, settings, job.out, _fixed_by)
        self._fixed = _fixed_by(base) if base else {}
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
        self.identity = {
            "data": corpus.fingerprint(),
            "number of training pairs": len(corpus.train),
            "number of validation pairs": len(corpus.valid or ()),
            "--from model": fingerprint(base),
            "content of --vectors": "none"
            if self._vectors is None
            else hashlib.sha256(self._vectors.numpy().data).hexdigest()[:12],
        }

    def describe(self) -> list[str]:
        lines = self._corpus.describe()
        if self._base:
            source, target = np.subtract(self._symbol_counts(), self._base.spec.symbol_counts)
            lines.append(
                f"fine-tuning, with {source:,} new symbols in the source and {target:,} in the target"
            )
        return lines

    def rows(self) -> Rows:
        corpus = self._corpus

        def row(pair: Pair) -> Row:
            folder = pair.file.parent if pair.file and not corpus.source else None
            return Row(pair.source, pair.target, place=pair.place, origin=folder)

        return Rows(
            "pair", map(row, corpus.train.pairs), map(row, corpus.valid.pairs if corpus.valid else ())
        )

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
        if self._base:
            copy_weights(network, self._base.file)
            ratio = max(ratio, self._base.spec.length_ratio)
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
        can_write_all = not self._base or len(corpus.target) == len(self._base.spec.target)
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
