"""The data of classifiers and rankers."""

import dataclasses
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from seqsmith.errors import DataError, SettingError, warn
from seqsmith.findings import Row
from seqsmith.job import Job
from seqsmith.nn.labelling import ClassifierNetwork, Encoder, RankerNetwork
from seqsmith.runtime.labelling.classifier import Classifier
from seqsmith.runtime.labelling.overlap import keys_of, overlaps, rarity_of, terms_of
from seqsmith.runtime.labelling.ranker import Ranker
from seqsmith.runtime.labelling.spec import JOINT_UNITS
from seqsmith.runtime.seq2seq_engine import Sequences
from seqsmith.settings.labelling import ClassifierSettings, PooledSettings, RankerSettings
from seqsmith.settings.schema import nearest
from seqsmith.tasks.batching import Arrays
from seqsmith.tasks.labelling.dataset import HELD_OUT, LabellingDataset, shortened
from seqsmith.tasks.labelling.examples import Examples
from seqsmith.text.labelling.classified import Classified, read_classified, require_two_labels
from seqsmith.text.labelling.features import Unit
from seqsmith.text.labelling.judged import Judged, by_query, read_judged
from seqsmith.text.labelling.metrics import unknown_labels
from seqsmith.text.labelling.tokens import Reader, words
from seqsmith.text.labelling.word_lists import read_word_list
from seqsmith.text.sources import counted
from seqsmith.text.whole_files import read_valid

Settings = TypeVar("Settings", bound=PooledSettings)

_TEXTS_SAMPLED = 1000
_LABELS_SHOWN = 8
LABELS_WITHOUT_DOUBT = 50  # any more need two examples each on average, or the column is probably wrong
# A few queries say little about a ranking, and it takes few to fill a file.
_HELD_OUT_QUERIES = 0.1, 20, 500
# A ranker starts as this multiple of BM25 over its bound, the fourth overlap, and learns what to add.
_BM25_WEIGHT, _BM25_PLACE = 8.0, -4


class _PooledDataset(LabellingDataset[Settings]):
    def _learn_from(
        self, texts: Sequence[str], labels: Sequence[str], settings: Settings, queries: int = 0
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


class ClassifierDataset(_PooledDataset[ClassifierSettings]):
    noun = "example"

    def _read(self, job: Job, settings: ClassifierSettings) -> None:
        spellings, usual = self._spellings(settings.label_spellings)
        how = settings.encoding, settings.text_column, settings.label_column, spellings
        train, form = read_classified(job.data, *how, usual)
        if job.valid:
            known = {*usual, *(label for example in train for label in example.labels)}
            valid, _ = read_valid(lambda source: read_classified(source, *how, known), job.valid, job.data)
        else:
            train, valid = self._holdout.split(
                train,
                attrgetter("text"),
                *HELD_OUT,
                attrgetter("labels"),
                [example.labels[0] for example in train],
            )
        if several := [example.place for example in train if len(example.labels) > 1]:
            warn(
                f"a classifier gives one label, so {counted(len(several), 'example')} with several count "
                f"once for each; the first is at {several[0]}"
            )
            train = [example._replace(labels=(label,)) for example in train for label in example.labels]
        counts = Counter(example.labels[0] for example in train)
        if len(counts.keys() - set(self._spec.labels)) > max(len(train) / 2, LABELS_WITHOUT_DOUBT):
            raise DataError(
                f"{len(train):,} examples have {len(counts):,} different labels, such as "
                f"{train[0].labels[0]!r:.80}. Name the right columns with --text-column and --label-column, "
                "or give more examples of each label"
            )
        self._account_for_labels(set(counts), settings.drop_labels)
        self._learn_from([example.text for example in train], sorted(counts), settings)
        require_two_labels(self._spec.labels, "example")
        unknown_labels(
            (label for example in valid for label in example.labels), self._spec.labels, "validation"
        )
        weights = _class_weights(counts, settings, set() if self._rules.labels else self._new_labels)
        self._train = self._encode(train, weights)
        self._valid = self._encode(valid, dict.fromkeys(self._spec.labels, 1.0) | weights) if valid else None
        commonest = ", ".join(
            f"{label!r:.30} ({count:,})" for label, count in counts.most_common(_LABELS_SHOWN)
        )
        found = f"{counted(len(counts), 'label')}: {commonest}{', ...' * (len(counts) > _LABELS_SHOWN)}"
        self._notes = [form, found, f"{self._shown(train[0].text)} -> {train[0].labels[0]!r}"]

    def _encode(self, examples: list[Classified], weights: dict[str, float]) -> Examples:
        numbers = {label: number for number, label in enumerate(self._spec.labels)}
        labels = [example.labels[0] for example in examples]
        # An example with an unknown label has no loss, but still counts in the scores.
        columns: Arrays = {
            "label": np.array([numbers.get(label, 0) for label in labels], np.int64),
            "weight": np.array([weights.get(label, 0) for label in labels], np.float32),
        }
        return Examples(examples, {"ids": self._ids([example.text for example in examples])}, columns)

    def _start(self, network: Encoder, settings: ClassifierSettings) -> None:
        assert isinstance(network, ClassifierNetwork)
        network.label_smoothing = settings.label_smoothing

    def _rows(self, item: Classified) -> list[Row]:
        return [Row(_evenly_spaced(item.text), item.labels, item.labels, item.place)]

    def _show(self, model: Classifier, item: Classified) -> str:
        label, probability, _ = model.predict(item.text)
        return f"{shortened(item.text)}  ->  {label} ({probability:.2f})"


def _evenly_spaced(text: str) -> str:
    """Texts that differ only in their white space have the same tokens."""
    return " ".join(text.split())


def _class_weights(counts: Counter[str], settings: ClassifierSettings, new: set[str]) -> dict[str, float]:
    """Scaled so that the average example has a weight of 1. `new` are the labels that fine-tuning adds."""
    named = settings.named_weights()
    for label in sorted(named.keys() - counts.keys()):
        guess = nearest(label, counts)
        raise SettingError(
            f"--class-weights names {label!r}, which no example has; "
            + (f"did you mean {guess!r}?" if guess else f"the labels are such as {min(counts)!r}")
        )
    # A few rows of a new label would lose to what the model knows, so they weigh as much as a usual label.
    named = {label: max(statistics.median(counts.values()) / counts[label], 1) for label in new} | named
    balanced = settings.class_weights == "balanced"
    weights = {label: 1 / count if balanced else named.get(label, 1.0) for label, count in counts.items()}
    mean = sum(weights[label] * count for label, count in counts.items()) / counts.total()
    return {label: weight / mean for label, weight in weights.items()}


class RankerDataset(_PooledDataset[RankerSettings]):
    noun = "pair"

    def _read(self, job: Job, settings: RankerSettings) -> None:
        how = settings.encoding, settings.query_column, settings.candidate_column, settings.label_column
        pairs, form = read_judged(job.data, *how)
        if len({pair.relevant for pair in pairs}) < 2:
            raise DataError(
                f"{'every' if pairs[0].relevant else 'no'} pair has a label above 0, so there is nothing to "
                "learn. Give relevant candidates the label 1, and others 0"
            )
        train = by_query(pairs)
        if job.valid:
            valid = by_query(read_judged(job.valid, *how)[0])
        else:  # whole queries, so that validation asks new ones
            train, valid = self._holdout.split(train, lambda group: group[0].query, *_HELD_OUT_QUERIES)
        candidates = list(dict.fromkeys(pair.candidate for group in train for pair in group))
        self._learn_from([*(group[0].query for group in train), *candidates], [], settings, len(train))
        self._weigh_words(candidates)
        if valid and all(len({pair.relevant for pair in group}) == 1 for group in valid):
            warn(
                "no validation query has both a relevant candidate and another, so the loss picks the best "
                "model, and MAP is not measured"
            )
        self._train, self._valid = self._encode(train), self._encode(valid) if valid else None
        found = f"{len(train):,} {'query' if len(train) == 1 else 'queries'}, "
        found += counted(int(self._train.columns["label"].sum()), "relevant pair")
        query, candidate, relevant, _ = train[0][0]
        self._notes = [form, found, f"{self._shown(query)} | {self._shown(candidate)} -> {int(relevant)}"]

    def _weigh_words(self, candidates: Sequence[str]) -> None:
        """A model that is fine-tuned keeps the weights that it was trained with."""
        ids, lengths = self._ids(candidates)
        self._rarity = rarity = rarity_of(ids, lengths, len(self._spec.features))
        if self._base:
            old = self._base.file.tensors["rarity"]
            # A new word counts as if among the larger set of candidates. Row 0 is a word that none holds.
            self._rarity = np.concatenate([old, rarity[len(old) :] + max(old[0] - rarity[0], 0)])
        else:
            self._spec = dataclasses.replace(self._spec, usual_length=round(max(float(lengths.mean()), 1), 2))

    def _encode(self, groups: list[list[Judged]]) -> Examples:
        pairs = [pair for group in groups for pair in group]
        sides = {"query": [pair.query for pair in pairs], "candidate": [pair.candidate for pair in pairs]}
        texts = {name: self._ids(side) for name, side in sides.items()}
        queries, candidates = (
            terms_of(*texts[name], keys_of(self._tokenise(sides[name])), self._rarity) for name in sides
        )
        rows = np.arange(len(pairs)).repeat(2).reshape(-1, 2)
        columns: Arrays = {
            "label": np.array([pair.relevant for pair in pairs], np.float32),
            "weight": np.ones(len(pairs), np.float32),
            "overlaps": overlaps(queries, candidates, rows, self._spec.usual_length),
        }
        return Examples(
            [None if place else group for group in groups for place in range(len(group))],
            texts,
            columns,
        )

    def _start(self, network: Encoder, settings: RankerSettings) -> None:
        assert isinstance(network, RankerNetwork)
        network.rarity.copy_(torch.from_numpy(self._rarity))
        columns = self._train.columns
        share = (float(columns["label"].sum()) + 1) / (len(self._train) + 2)
        network.verdict[_BM25_PLACE] = _BM25_WEIGHT
        network.verdict[JOINT_UNITS] = 1  # the similarity's weight; from 0, its terms would be slow to learn
        network.verdict[-1] = math.log(share / (1 - share)) - _BM25_WEIGHT * float(
            columns["overlaps"][:, _BM25_PLACE + 1].mean()
        )

    def _rows(self, item: list[Judged] | None) -> list[Row]:
        return [
            Row(_evenly_spaced(f"{pair.query} | {pair.candidate}"), pair.relevant, place=pair.place)
            for pair in item or ()
        ]

    def _show(self, model: Ranker, item: list[Judged]) -> str:
        best = model.index(pair.candidate for pair in item).top(item[0].query, 1)[0]
        return f"{shortened(item[0].query)}  ->  {shortened(best.text)} ({best.score:.2f})"
