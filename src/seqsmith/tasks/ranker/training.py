"""A ranker's network and data set."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from seqsmith.data.findings import Row
from seqsmith.data.records import Reading
from seqsmith.data.scratch import batched, column, concatenated
from seqsmith.data.sources import counted
from seqsmith.errors import DataError, warn
from seqsmith.tasks.batching import Arrays
from seqsmith.tasks.encoder.examples import Encoded, Examples
from seqsmith.tasks.encoder.network import Encoder
from seqsmith.tasks.encoder.pooled import PooledDataset, evenly_spaced
from seqsmith.tasks.encoder.recipe import Tuning
from seqsmith.tasks.encoder.training import shortened
from seqsmith.tasks.ranker.corpus import by_query, read_judgements
from seqsmith.tasks.ranker.data import Judgement
from seqsmith.tasks.ranker.interface import RankerSettings
from seqsmith.tasks.ranker.model import (
    JOINT_UNITS,
    SIMILARITY_TERMS,
    Ranker,
    RankerSpec,
)
from seqsmith.tasks.ranker.overlaps import keys_of, overlaps, rarity_of, terms_of
from seqsmith.training.job import Job
from seqsmith.training.task import Batch, Outcome

# A few queries say little about a ranking, and it takes few to fill a file.
_HELD_OUT_QUERIES = 0.1, 20, 500
# A ranker starts as this multiple of BM25 over its bound, the fourth overlap, and learns what to add.
_BM25_WEIGHT, _BM25_INDEX = 8.0, -4
# A feature of n queries has 1 + this / n chances of being dropped: a topic's words say nothing of the next.
_RARE = 100.0
_OWN_ROW = slice(1)  # of a token's ids


class RankerNetwork(Encoder):
    """The similarity qᵀMa has M = QᵀA, so that each text is encoded without the other."""

    rarity: Tensor

    def __init__(self, spec: RankerSpec, rate: float = 0.0, weight_dropout: float | None = None) -> None:
        super().__init__(spec, rate, weight_dropout)
        shapes = spec.shapes()
        self.joint = nn.Parameter(torch.randn(shapes["joint"]))
        self.verdict = nn.Parameter(torch.zeros(shapes["verdict"]))
        self.register_buffer("rarity", torch.zeros(shapes["rarity"]))

    def logits(self, batch: Batch) -> Tensor:
        (asked, asked_units), (offered, offered_units) = (
            self(batch[side], self.ragged(batch[side], batch[f"{side}_lengths"]), side)
            .to(self.joint.dtype)
            .split([SIMILARITY_TERMS, JOINT_UNITS], dim=1)
            for side in ("query", "candidate")
        )
        inputs = torch.cat([(asked * offered).sum(dim=1, keepdim=True), batch["overlaps"]], dim=1)
        units = (asked_units + offered_units + inputs @ self.joint.T).tanh()
        return (torch.cat([units, inputs], dim=1) * self.verdict[:-1]).sum(dim=1) + self.verdict[-1]

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits = self.logits(batch)
        losses = F.binary_cross_entropy_with_logits(logits, batch["label"].to(logits.dtype), reduction="none")
        return (losses * batch["weight"]).sum(), batch["weight"].count_nonzero()


class RankerDataset(PooledDataset[RankerSettings]):
    model_type, noun = Ranker, "pair"

    def _read(self, job: Job, settings: RankerSettings) -> None:
        reading = Reading.of(**vars(settings))
        pairs, form = read_judgements(job.data, reading, draws=True)
        if len({pair.relevant for pair in pairs}) < 2:
            raise DataError(
                f"{'every' if pairs[0].relevant else 'no'} pair has a label above 0, so there is nothing to "
                "learn. Give relevant candidates the label 1, and others 0"
            )
        given = by_query(read_judgements(job.valid, reading.validation, draws=True)[0]) if job.valid else []
        # Whole queries, so that validation asks new ones.
        train, valid = self._holdout.split(
            by_query(pairs), lambda group: group[0].query, *_HELD_OUT_QUERIES, valid=given
        )
        queries = [group[0].query for group in train]
        candidates = list(dict.fromkeys(pair.candidate for group in train for pair in group))
        tokens = self._choose_tokens([*queries, *candidates], settings)
        # A stock answer is seen once for each query that it answers. Any other candidate is seen once.
        sides = [
            zip(queries, tokens, strict=False),
            zip(candidates, tokens[len(queries) :], strict=True),
            (
                (pair.query, self._tokens(pair.candidate))
                for group in train
                for pair in group
                if pair.relevant
            ),
        ]
        self._learn(tokens, [], self._fixed["unit"], settings.features, sides)
        self._weigh_words(Encoded.of(tokens[len(queries) :], self.spec.features))
        if valid and all(len({pair.relevant for pair in group}) == 1 for group in valid):
            warn(
                "no validation query has both a relevant candidate and another, so the loss picks the best "
                "model, and MAP is not measured"
            )
        self.train, self.valid = self._encode(train), self._encode(valid) if valid else None
        # It learns from the relevant pairs, and soon knows them by heart. And each query comes with many
        # candidates, so even one epoch repeats it.
        most_units = 4.5 * float(self.train.sizes[self.train.columns["label"] > 0].sum()) ** 0.31
        self.tuning = Tuning(5, widths=(2, 3), most_dropout=0.5, repetition=0.5, most_units=most_units)
        found = f"{len(train):,} {'query' if len(train) == 1 else 'queries'}, "
        found += counted(int(self.train.columns["label"].sum()), "relevant pair")
        query, candidate, relevant, _ = train[0][0]
        self._notes = [form, found, f"{self._shown(query)} | {self._shown(candidate)} -> {int(relevant)}"]

    def _weigh_words(self, candidates: Encoded) -> None:
        """A model that is fine-tuned keeps the weights that it was trained with."""
        ids, lengths = candidates.ids(candidates.values, _OWN_ROW), candidates.lengths
        self._rarity = rarity = rarity_of(ids, lengths, len(self.spec.features))
        if self._parent:
            old = self._parent.file.tensors["rarity"]
            # A new word counts as if among the larger set of candidates. Row 0 is a word that none holds.
            self._rarity = np.concatenate([old, rarity[len(old) :] + max(old[0] - rarity[0], 0)])
        else:
            self.spec = dataclasses.replace(self.spec, usual_length=round(max(float(lengths.mean()), 1), 2))

    def _encode(self, groups: Sequence[list[Judgement]]) -> Examples:
        pairs = [pair for group in groups for pair in group]
        texts, terms = {}, []
        for side in ("query", "candidate"):
            tokens = self._tokenize(column(pairs, side))
            texts[side] = own = Encoded.of(tokens, self.spec.features)
            (keys,) = concatenated([keys_of(part)] for part in batched(tokens))
            terms.append(terms_of(own.ids(own.values, _OWN_ROW), own.lengths, keys, self._rarity))
        queries, candidates = terms
        rows = np.arange(len(pairs)).repeat(2).reshape(-1, 2)
        columns: Arrays = {
            "label": np.array([pair.relevant for pair in pairs], np.float32),
            "weight": np.ones(len(pairs), np.float32),
            "overlaps": overlaps(queries, candidates, rows, self.spec.usual_length),
        }
        return Examples(groups, texts, columns, firsts=np.cumsum([0, *map(len, groups[:-1])]))

    def _network(self, spec: RankerSpec, settings: RankerSettings) -> Encoder:
        network, columns = RankerNetwork(spec, settings.dropout, settings.weight_dropout), self.train.columns
        share = (float(columns["label"].sum()) + 1) / (len(self.train) + 2)
        usual_bm25 = float(columns["overlaps"][:, _BM25_INDEX + 1].mean())
        network.rarity.copy_(torch.from_numpy(self._rarity))
        network.verdict[_BM25_INDEX] = _BM25_WEIGHT
        network.verdict[JOINT_UNITS] = 1  # the similarity's weight; from 0, its terms would be slow to learn
        network.verdict[-1] = math.log(share / (1 - share)) - _BM25_WEIGHT * usual_bm25
        return network

    def dropout_chances(self) -> NDArray[np.float64]:
        """By how many queries have each feature, in their own text or a candidate's."""
        features, groups = len(self.spec.features), self.train.items
        queries = np.arange(len(groups)).repeat(list(map(len, groups)))
        counts = np.zeros(features, np.int64)
        for slot in range(self.spec.features.slots):  # no two share a feature
            sightings = [
                queries.repeat(text.lengths)[:, None] * features
                + text.ids(text.values, slice(slot, slot + 1))
                for text in self.train.texts.values()
            ]
            counts += np.bincount(np.unique(np.concatenate(sightings)) % features, minlength=features)
        chances: NDArray[np.float64] = 1 + _RARE / counts.clip(min=1)
        return chances

    def error(self, rates: Mapping[str, float], settings: RankerSettings) -> float:
        return 1 - rates["map"]

    def _rows(self, item: list[Judgement]) -> list[Row]:
        return [
            Row(evenly_spaced(f"{pair.query} | {pair.candidate}"), pair.relevant, place=pair.place)
            for pair in item
        ]

    def show(self, model: Ranker, item: list[Judgement]) -> str:
        best = model.index(pair.candidate for pair in item).top(item[0].query, 1)[0]
        return f"{shortened(item[0].query)}  ->  {shortened(best.text)} ({best.score:.2f})"

    def outcomes(self, model: Ranker, items: Sequence[Sequence[Judgement]]) -> Iterator[Outcome]:
        for pairs in items:
            if len({pair.relevant for pair in pairs}) < 2:
                continue  # no order can be wrong
            scores = [match.output for match in model.predict([pair[:2] for pair in pairs])]
            # Among equals the relevant ones come last, as they do for MRR.
            order = sorted(zip(scores, pairs, strict=True), key=lambda each: (-each[0], each[1].relevant))
            above, right = next((rank, pair) for rank, (_, pair) in enumerate(order) if pair.relevant)
            wanted = f"{right.candidate} (ranked {above + 1:,} of {len(pairs):,})"
            yield Outcome(right.query, wanted, order[0][1].candidate, above)
