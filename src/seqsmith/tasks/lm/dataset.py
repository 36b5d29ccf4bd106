"""Reads a language model's data, and builds its task: afresh, or from a model to fine-tune."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from seqsmith.errors import warn
from seqsmith.findings import Rows
from seqsmith.job import Job
from seqsmith.nn.lm import LanguageNetwork
from seqsmith.runtime.lm import LanguageModel
from seqsmith.runtime.lm_spec import LanguageModelSpec
from seqsmith.settings.lm import GenerationSettings, LanguageModelSettings
from seqsmith.tasks.fine_tuning import fingerprint, open_base
from seqsmith.tasks.lm.recipe import architecture_of, choose_recipe, item_lengths
from seqsmith.tasks.lm.rows import rows_of
from seqsmith.tasks.lm.starting_weights import frequencies, inherit, start_from_frequencies
from seqsmith.tasks.lm.task import LanguageTask
from seqsmith.tasks.lm.windows import LONGEST_ITEM
from seqsmith.text.corpus import Split, load_corpus
from seqsmith.text.holdout import Holdout, apart
from seqsmith.text.sources import counted
from seqsmith.training.recipe import Resources, with_defaults


class LanguageDataset:
    def __init__(
        self, job: Job, settings: LanguageModelSettings, progress: Callable[[int, int], None]
    ) -> None:
        self._base = open_base(LanguageModel, settings, job.out, _fixed_by)
        self._fixed = _fixed_by(self._base) if self._base else {"unit": "char", "lines": False}
        settings = with_defaults(settings, **self._fixed)
        # The end of running text is held out whatever it says, so no parent is known not to have read it.
        parent = self._base.file.header if self._base and settings.lines else None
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
            base=self._base.spec.vocabulary if self._base else None,
            rules=job.rules,
            progress=progress,
        )
        self.encoding_seconds, self._holdout.share = corpus.encoding_seconds, corpus.held_out
        self.identity = {
            "data": corpus.fingerprint,
            "number of training symbols": len(corpus.train.ids),
            "number of validation symbols": len(corpus.valid.ids) if corpus.valid else 0,
            "--from model": fingerprint(self._base),
        }

    def describe(self) -> list[str]:
        lines = self._corpus.describe(self._holdout)
        if self._base:
            added = len(self._corpus.vocabulary) - len(self._base.spec.vocabulary)
            lines.append(f"fine-tuning, with {counted(added, 'new symbol')}")
        return lines

    def rows(self) -> Rows:
        return rows_of(self._corpus)

    def recipe(self, settings: LanguageModelSettings, resources: Resources) -> LanguageModelSettings:
        novelty = frequencies(self._corpus)[len(self._base.spec.vocabulary) :].sum() if self._base else 1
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
        if self._base:
            inherit(network, self._base, corpus)
            start = self._base.spec.start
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


def _fixed_by(base: LanguageModel) -> dict[str, Any]:
    spec = base.spec
    return dataclasses.asdict(spec.architecture) | {"unit": spec.vocabulary.unit, "lines": spec.lines}
