"""Reads a language model's data, and builds its task: afresh, or from a model to fine-tune."""

import dataclasses
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from seqsmith.errors import ModelError, SettingError, warn
from seqsmith.job import Job
from seqsmith.modelfile import find_model
from seqsmith.nn.lm import LanguageNetwork
from seqsmith.runtime import load_model
from seqsmith.runtime.lm import LanguageModel
from seqsmith.runtime.lm_spec import LanguageModelSpec
from seqsmith.settings.lm import GenerationSettings, LanguageModelSettings
from seqsmith.settings.schema import flag
from seqsmith.tasks.lm.recipe import architecture_of, choose_recipe, item_lengths
from seqsmith.tasks.lm.task import LanguageTask
from seqsmith.text.corpus import Split, load_corpus
from seqsmith.training.recipe import Resources, with_defaults

_COUNTED_SYMBOLS = 1 << 21


class LanguageDataset:
    def __init__(
        self, job: Job, settings: LanguageModelSettings, progress: Callable[[int, int], None]
    ) -> None:
        self._base = _open_base(settings, job.out) if settings.from_ else None
        self._fixed = _fixed_by(self._base) if self._base else {"unit": "char", "lines": False}
        settings = with_defaults(settings, **self._fixed)
        self._corpus = corpus = load_corpus(
            job.data,
            job.valid,
            unit=settings.unit,
            lines=settings.lines,
            holdout=settings.holdout,
            encoding=settings.encoding,
            vocabulary_size=settings.vocabulary_size,
            base=self._base.spec.vocabulary if self._base else None,
            progress=progress,
        )
        self.encoding_seconds = corpus.encoding_seconds
        self.identity = {
            "data": corpus.fingerprint,
            "number of training symbols": len(corpus.train.ids),
            "number of validation symbols": len(corpus.valid.ids) if corpus.valid else 0,
            "--from model": hashlib.sha256(self._base.file.to_bytes()).hexdigest()[:12]
            if self._base
            else "none",
        }

    def describe(self) -> list[str]:
        lines = self._corpus.describe()
        if self._base:
            added = len(self._corpus.vocabulary) - len(self._base.spec.vocabulary)
            lines.append(f"fine-tuning: {added:,} new symbol(s) get new rows")
        return lines

    def recipe(self, settings: LanguageModelSettings, resources: Resources) -> LanguageModelSettings:
        return choose_recipe(self._corpus, with_defaults(settings, **self._fixed), resources)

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
            _inherit(network, self._base)
            start = self._base.spec.start
        elif settings.init == "standard":
            _start_from_frequencies(network, corpus.train)
        if settings.lines:
            cut = sum(int((lengths > settings.window).sum()) for lengths in item_lengths(corpus.train))
            if cut:
                warn(
                    f"{cut:,} line(s) are trained on their first {settings.window:,} symbols only; "
                    "raise --window"
                )
        decoding = GenerationSettings(length=max(500, 2 * settings.window) if settings.lines else 500)
        spec = LanguageModelSpec(architecture, vocabulary, settings.lines, start, decoding)
        return LanguageTask(corpus, spec, network, settings, device)


def _fixed_by(base: LanguageModel) -> dict[str, Any]:
    spec = base.spec
    return dataclasses.asdict(spec.architecture) | {"unit": spec.vocabulary.unit, "lines": spec.lines}


def _open_base(settings: LanguageModelSettings, out: Path) -> LanguageModel:
    assert settings.from_
    if find_model(settings.from_).resolve().parent in (out.resolve(), out.resolve() / "checkpoints"):
        raise SettingError(
            f"--from {settings.from_} lies in the run folder and could be lost; use another --out"
        )
    base = load_model(settings.from_)
    if base.file.is_int8:
        raise ModelError(
            f"{settings.from_} is in int8, which cannot be trained; give the fp32 model it came from"
        )
    for name, value in _fixed_by(base).items():
        if getattr(settings, name) not in (None, value):
            raise SettingError(f"{flag(name)} is {value} in the model of --from, and cannot change; drop it")
    return base


@torch.no_grad()
def _start_from_frequencies(network: LanguageNetwork, train: Split) -> None:
    """Otherwise the first steps bend the hidden layers into doing the output bias's job."""
    counts = np.bincount(train.ids[:_COUNTED_SYMBOLS], minlength=len(network.output_bias)) + 0.5
    network.output_bias.copy_(torch.from_numpy(np.log(counts / counts.sum())))


@torch.no_grad()
def _inherit(network: LanguageNetwork, base: LanguageModel) -> None:
    """Old symbols keep their ids and weights. A new one starts as the average symbol, and a rare one."""
    for name, parameter in network.named_parameters():
        old = base.file.tensors[name]
        growth = [(0, now - then) for now, then in zip(parameter.shape, old.shape, strict=True)]
        parameter.copy_(torch.from_numpy(np.pad(old, growth, "minimum" if name == "output_bias" else "mean")))
