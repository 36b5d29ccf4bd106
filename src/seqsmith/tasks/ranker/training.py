"""A ranker's network and data set."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqsmith.data.findings import Row
from seqsmith.data.sources import counted
from seqsmith.errors import DataError, warn
from seqsmith.tasks.batching import Arrays
from seqsmith.tasks.encoder.dataset import _evenly_spaced, _PooledDataset, shortened
from seqsmith.tasks.encoder.model import keys_of
from seqsmith.tasks.encoder.network import (
    Batch,
    Encoder,
)
from seqsmith.tasks.encoder.spec import JOINT_UNITS, SIMILARITY_TERMS, LabellingSpec
from seqsmith.tasks.encoder.task import Examples
from seqsmith.tasks.ranker.data import Judgement, by_query, read_judgements
from seqsmith.tasks.ranker.model import Ranker, overlaps, rarity_of, terms_of
from seqsmith.tasks.ranker.settings import RankerSettings
from seqsmith.training.job import Job

# A few queries say little about a ranking, and it takes few to fill a file.
_HELD_OUT_QUERIES = 0.1, 20, 500
# A ranker starts as this multiple of BM25 over its bound, the fourth overlap, and learns what to add.
_BM25_WEIGHT, _BM25_PLACE = 8.0, -4


class RankerNetwork(Encoder):
    """The similarity qᵀMa has M = QᵀA, so that each text is encoded without the other."""

    rarity: Tensor

    def __init__(self, spec: LabellingSpec, rate: float = 0.0, weight_dropout: float = 0.0) -> None:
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


class RankerDataset(_PooledDataset[RankerSettings]):
    noun = "pair"

    def _read(self, job: Job, settings: RankerSettings) -> None:
        how = settings.encoding, settings.query_column, settings.candidate_column, settings.label_column
        pairs, form = read_judgements(job.data, *how)
        if len({pair.relevant for pair in pairs}) < 2:
            raise DataError(
                f"{'every' if pairs[0].relevant else 'no'} pair has a label above 0, so there is nothing to "
                "learn. Give relevant candidates the label 1, and others 0"
            )
        train = by_query(pairs)
        valid = by_query(read_judgements(job.valid, *how)[0]) if job.valid else []
        # Whole queries, so that validation asks new ones.
        train, valid = self._holdout.split(
            train, lambda group: group[0].query, *_HELD_OUT_QUERIES, valid=valid
        )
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
        if self._parent:
            old = self._parent.file.tensors["rarity"]
            # A new word counts as if among the larger set of candidates. Row 0 is a word that none holds.
            self._rarity = np.concatenate([old, rarity[len(old) :] + max(old[0] - rarity[0], 0)])
        else:
            self._spec = dataclasses.replace(self._spec, usual_length=round(max(float(lengths.mean()), 1), 2))

    def _encode(self, groups: list[list[Judgement]]) -> Examples:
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

    def _rows(self, item: list[Judgement] | None) -> list[Row]:
        return [
            Row(_evenly_spaced(f"{pair.query} | {pair.candidate}"), pair.relevant, place=pair.place)
            for pair in item or ()
        ]

    def _show(self, model: Ranker, item: list[Judgement]) -> str:
        best = model.index(pair.candidate for pair in item).top(item[0].query, 1)[0]
        return f"{shortened(item[0].query)}  ->  {shortened(best.text)} ({best.score:.2f})"
