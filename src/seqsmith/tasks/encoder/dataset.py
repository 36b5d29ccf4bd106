"""What the four tasks do alike with their data: from a job to a task, afresh or from a model to fine-tune."""

import dataclasses
import hashlib
import json
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch

from seqsmith.data.columns import choices_to_remember
from seqsmith.data.findings import Row, Rows
from seqsmith.data.holdout import Holdout, apart
from seqsmith.data.labels import Spellings
from seqsmith.data.sources import counted
from seqsmith.data.tags import (
    Scheme,
    Sentence,
    Speller,
    chunks,
    misfits,
)
from seqsmith.data.tokens import Reader, words
from seqsmith.data.word_lists import read_word_list
from seqsmith.errors import DataError, warn
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.encoder.features import SLOTS, Features, Unit
from seqsmith.tasks.encoder.model import LabellingModel
from seqsmith.tasks.encoder.network import Encoder, network_type
from seqsmith.tasks.encoder.recipe import choose_recipe
from seqsmith.tasks.encoder.settings import LabellingSettings, PooledSettings
from seqsmith.tasks.encoder.spec import Architecture, LabellingSpec
from seqsmith.tasks.encoder.task import Examples, LabellingTask, NewLabels
from seqsmith.tasks.model import Sequences
from seqsmith.tasks.training import TaskDataset, copy_weights
from seqsmith.training.job import Job
from seqsmith.training.recipe import Resources, with_defaults

Settings = TypeVar("Settings", bound=LabellingSettings)

# A spec's architecture, until the recipe has chosen one.
_UNCHOSEN = Architecture("lstm", 0, 0)
# The share of the inputs; the fewest that can spare enough to judge a model by; the most to validate on.
HELD_OUT = 0.05, 100, 2000
_EXAMPLES_PROBED = 20  # of each new label
_SHOWN = 100  # characters of an example

Pooled = TypeVar("Pooled", bound=PooledSettings)

_TEXTS_SAMPLED = 1000


class LabellingDataset(TaskDataset[LabellingModel], Generic[Settings]):
    """A task's `_read` fills in `_spec`, `_train`, `_valid` and `_notes`."""

    noun: ClassVar[str]

    _train: Examples
    _valid: Examples | None
    _notes: list[str]  # the data's form, what was found in it, and an example

    def __init__(self, job: Job, settings: Settings, progress: Callable[[int, int], None]) -> None:
        super().__init__(job, settings)
        base, self._rules = self._parent, job.rules
        self._spec = base.spec if base else LabellingSpec(job.task, _UNCHOSEN, Features("word"))
        data, valid = apart(job.data, job.valid, job.rules)
        self._holdout = Holdout(
            settings.holdout, job.rules, base.file.header if base else None, has_valid=bool(valid)
        )
        self._new_labels: set[str] = set()  # of a model that is fine-tuned; for entities, their kinds
        self._read(dataclasses.replace(job, data=data, valid=valid), with_defaults(settings, **self._fixed))
        self._reading = choices_to_remember(settings)
        if (spellings := getattr(settings, "label_spellings", "auto")) != "auto":
            self._reading["label_spellings"] = spellings
        parts = [self._spec.to_header(), *(each.fingerprint() for each in (self._train, self._valid) if each)]
        digest = hashlib.sha256(json.dumps([*parts, self._other_content()]).encode()).hexdigest()[:32]
        self._identify(digest, self.noun, len(self._train), len(self._valid or ()))

    def _fixed_by(self, parent: LabellingModel) -> dict[str, Any]:
        spec = parent.spec
        return spec.architecture.as_settings() | {"unit": spec.features.unit, "scheme": spec.scheme}

    def describe(self) -> list[str]:
        form, found, example = self._notes
        held_out = self._holdout.describe(counted(len(self._valid), self.noun) if self._valid else None)
        features = self._spec.features
        tokens = counted(int(self._train.sizes.sum()), {"word": "word", "char": "character"}[features.unit])
        lines = [
            form,
            f"training on {counted(len(self._train), self.noun)} of {tokens}; {held_out}",
            f"{found}; {counted(len(features.names), 'feature')}",
            f"example: {example}",
        ]
        if base := self._parent:
            new = len(features) - len(base.spec.features), len({*self._spec.labels} - {*base.spec.labels})
            lines.append(
                f"fine-tuning, with {counted(new[0], 'new feature')} and {counted(new[1], 'new label')}"
            )
        return lines

    def rows(self) -> Rows:
        parts = [*self._train.items, *self._holdout.overlap], self._valid.items if self._valid else []
        train, valid = ((row for item in part for row in self._rows(item)) for part in parts)
        return Rows(self.noun, train, valid)

    def recipe(self, settings: Settings, resources: Resources) -> Settings:
        return choose_recipe(
            self._spec, self._train, self._valid, with_defaults(settings, **self._fixed), resources
        )

    def task(self, settings: Settings, device: torch.device) -> LabellingTask:
        spec = dataclasses.replace(self._spec, architecture=Architecture.of(settings), reading=self._reading)
        network = network_type(spec.task)(spec, settings.dropout, settings.weight_dropout or 0.0)
        with torch.no_grad():
            self._start(network, settings)
        if self._parent:
            copy_weights(network, _relabelled(self._parent, spec.labels))
            _start_as_unknown(network, len(self._parent.spec.features.names))
        probe = NewLabels(self._new_labels, self._examples_of_new_labels())
        task = LabellingTask(
            self._train, self._valid, network.to(device), settings, self._show, self._holdout.header(), probe
        )
        is_same = not self._parent or spec.labels == self._parent.spec.labels
        task.parent_competes = self._holdout.is_fair_to_parent and is_same
        return task

    def _read(self, job: Job, settings: Settings) -> None:
        raise NotImplementedError

    def _rows(self, item: Any) -> list[Row]:
        raise NotImplementedError

    def _show(self, model: Any, item: Any) -> str:
        raise NotImplementedError

    def _start(self, network: Encoder, settings: Settings) -> None:
        """Sets what does not begin at random."""

    def _other_content(self) -> str:
        """A hash of what training depends on, and neither the spec nor the examples hold."""
        return ""

    def _spellings(self, given: Spellings) -> tuple[Spellings, Sequence[str]]:
        """How to treat labels that are spelt alike, and the spellings that win."""
        if self._rules.labels:
            return "keep" if given == "keep" else "merge", self._rules.labels
        return given, self._spec.labels

    def _account_for_labels(self, found: set[str], drop: bool, kind_of: Callable[[str], str] = str) -> None:
        """Training wipes out a label of the parent that no example has, so it must go or be given."""
        old = {kind_of(label) for label in self._spec.labels} - {""}
        self._new_labels = found - old - {""} if self._parent else set()
        if not (missing := sorted(old - found)) or self._rules.labels:
            return
        if not drop:
            raise DataError(
                f"the data has no example of {counted(len(missing), 'label')} that the model of --from "
                f"knows, and would forget: {', '.join(map(repr, missing)):.200}. Give its earlier training "
                "data with the new or, if those labels are no longer wanted, add --drop-labels"
            )
        kept = tuple(label for label in self._spec.labels if kind_of(label) not in missing)
        self._spec = dataclasses.replace(self._spec, labels=kept)

    def _examples_of_new_labels(self) -> list[Any]:
        examples: dict[str, list[Any]] = {label: [] for label in sorted(self._new_labels)}
        for item in self._train.items if examples else ():
            for label in examples.keys() & self._rows(item)[0].labels:
                examples[label].append(item)
        return [item for own in examples.values() for item in own[:_EXAMPLES_PROBED]]

    def _learn(
        self,
        texts: Sequence[Sequence[str]],
        labels: Sequence[str],
        unit: Unit,
        most_features: int,
        queries: int = 0,
        **details: Any,
    ) -> None:
        """A model that is fine-tuned keeps its features and labels in their places."""
        spacing = unit == "char" and any(token[0] == " " for text in texts for token in text)
        features = self._spec.features if self._parent else Features(unit, spacing=spacing)
        self._spec = dataclasses.replace(
            self._spec,
            features=features.extended(texts, most_features, self._rules.min_count, queries),
            labels=tuple(dict.fromkeys([*self._spec.labels, *labels])),
            **details,
        )


def _relabelled(base: LabellingModel, labels: Sequence[str]) -> ModelFile:
    """Its weights for these labels. A new one starts as the average label."""
    numbers = {label: number for number, label in enumerate(base.spec.labels)}
    rows, tensors = np.array([numbers.get(label, len(numbers)) for label in labels]), dict(base.file.tensors)
    for name in tensors.keys() & {"output.weight", "output.bias"}:
        tensors[name] = np.concatenate([tensors[name], tensors[name].mean(axis=0, keepdims=True)])[rows]
    if "transitions" in tensors:  # index 0 is a sentence's start or end
        tags = np.append(0, rows + 1)
        tensors["transitions"] = np.pad(tensors["transitions"], (0, 1), "mean")[np.ix_(tags, tags)]
    return ModelFile(base.file.header, tensors)


@torch.no_grad()
def _start_as_unknown(network: Encoder, old_count: int) -> None:
    """A new feature begins as what the model took it for, so that it reads new words as it did before."""
    features = network.spec.features
    slots = [SLOTS[features.unit].index(name.partition(":")[0]) for name in features.names[old_count:]]
    network.embedding[features.slots + old_count :] = network.embedding[slots]


def shortened(text: str) -> str:
    return text if len(text) <= _SHOWN else text[:_SHOWN] + "..."


class _ChainDataset(LabellingDataset[Settings]):
    noun = "sentence"

    def _split(
        self, train: list[Sentence], valid: list[Sentence], scheme: Scheme, settings: Settings
    ) -> tuple[list[Sentence], list[Sentence]]:
        """With legal tags, and none too long."""
        train = _in_pieces(train, scheme, settings.longest, set(self._spec.labels))
        valid = _in_pieces(valid, scheme, settings.longest, {*self._spec.labels, *_tags_of(train)})
        return self._holdout.split(
            train, lambda each: "".join(each.tokens), *HELD_OUT, lambda each: each.tags, valid=valid
        )

    def _encode(self, train: list[Sentence], valid: list[Sentence]) -> None:
        numbers = {tag: number for number, tag in enumerate(self._spec.labels)}

        def encode(sentences: list[Sentence]) -> Examples:
            ids = Sequences(*self._spec.features.encode([sentence.tokens for sentence in sentences]))
            tags = np.array(
                [numbers.get(tag, 0) for sentence in sentences for tag in sentence.tags], np.int32
            )
            # A sentence with an unknown tag has no loss, but still counts in the scores.
            known = np.array([numbers.keys() >= set(sentence.tags) for sentence in sentences], np.float32)
            return Examples(sentences, {"ids": ids}, {"weight": known}, Sequences(tags, ids.lengths))

        self._train, self._valid = encode(train), encode(valid) if valid else None


def _tags_of(sentences: Sequence[Sentence]) -> set[str]:
    return {tag for sentence in sentences for tag in sentence.tags}


def _in_pieces(sentences: list[Sentence], scheme: Scheme, longest: int, known: set[str]) -> list[Sentence]:
    """Mended tags are spelt like the `known` ones. A tag that the scheme cannot have stays, and is wrong."""
    every = known | _tags_of(sentences)
    odd = misfits(scheme, every)
    speller = Speller(scheme, every - odd)

    def legal(tags: list[str]) -> list[str]:
        return speller.tags(chunks(tags), len(tags)) if scheme != "plain" and odd.isdisjoint(tags) else tags

    def pieces(sentence: Sentence) -> Iterator[Sentence]:
        tokens, tags, place = sentence
        start = 0
        while len(tokens) - start > longest:
            # Between entities, if one leaves room.
            last = chunks(tags[start : start + longest + 1])[-1:] if scheme != "plain" else []
            size = last[0].start if last and last[0].start and last[0].end > longest else longest
            yield Sentence(tokens[start : start + size], legal(tags[start : start + size]), place)
            start += size
        yield Sentence(tokens[start:], legal(tags[start:]), place)

    if mended := [sentence.place for sentence in sentences if legal(sentence.tags) != sentence.tags]:
        warn(
            f"mended the tags of {counted(len(mended), 'sentence')} that {scheme.upper()} does not allow, as "
            f"conlleval reads them; the first is at {mended[0]}"
        )
    if long := [sentence.place for sentence in sentences if len(sentence.tokens) > longest]:
        warn(
            f"split {counted(len(long), 'sentence')} longer than --longest {longest}; the first is at "
            f"{long[0]}"
        )
    return [piece for sentence in sentences for piece in pieces(sentence)]


class _PooledDataset(LabellingDataset[Pooled]):
    def _learn_from(
        self, texts: Sequence[str], labels: Sequence[str], settings: Pooled, queries: int = 0
    ) -> None:
        sample = texts[:: len(texts) // _TEXTS_SAMPLED + 1]
        # Names, codes and addresses have too few words to go by.
        short = statistics.median(len(words(text)) for text in sample) <= 2
        unspaced = statistics.median(len(text.split()) for text in sample) == 1 and all(
            map(str.isascii, sample)
        )
        unit: Unit = settings.unit or ("char" if short or unspaced else "word")
        listed = read_word_list(Path(settings.stop_words), settings.encoding) if settings.stop_words else []
        stop_words = tuple(dict.fromkeys([*self._spec.phrases, *listed]))
        self._fixed |= {"unit": unit}
        self._reader, self._longest = Reader(unit, stop_words), settings.longest
        self._tokens: dict[str, list[str]] = {}
        tokens = self._tokenise(texts)
        if not any(tokens):
            raise DataError("no word is left in any text without those of --stop-words. Give a shorter list")
        self._learn(tokens, labels, unit, settings.features, queries, phrases=stop_words)

    def _tokenise(self, texts: Sequence[str]) -> list[list[str]]:
        new = {text: self._reader(text) for text in dict.fromkeys(texts) if text not in self._tokens}
        if long := sum(len(tokens) > self._longest for tokens in new.values()):
            warn(
                f"training reads only the first {self._longest} tokens (--longest) of {counted(long, 'text')}"
            )
        self._tokens |= {text: tokens[: self._longest] for text, tokens in new.items()}
        return [self._tokens[text] for text in texts]

    def _ids(self, texts: Sequence[str]) -> Sequences:
        return Sequences(*self._spec.features.encode(self._tokenise(texts)))

    def _shown(self, text: str) -> str:
        return shortened(" ".join(repr(token) for token in self._tokens[text]))


def _evenly_spaced(text: str) -> str:
    """Texts that differ only in their white space have the same tokens."""
    return " ".join(text.split())
