"""A trained ranker: its spec, its predictions and their measures."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from seqsmith import _core
from seqsmith.data.records import Reading
from seqsmith.data.scratch import column
from seqsmith.data.sources import Data, Texts, as_source, is_frame, without_nulls
from seqsmith.errors import DataError, SettingError, warn
from seqsmith.machine import INPUTS_AT_ONCE, in_chunks
from seqsmith.modelfile import Shapes
from seqsmith.settings import whole_number
from seqsmith.tasks.encoder.model import EncoderModel, Tallies
from seqsmith.tasks.encoder.spec import PooledSpec
from seqsmith.tasks.model import as_list, takes_frames
from seqsmith.tasks.ranker.corpus import each_query, is_faq, read_candidates, read_judgements
from seqsmith.tasks.ranker.data import Judgement, JudgementReader, QueryReader
from seqsmith.tasks.ranker.metrics import mean_scores, ranking_tallies, search_scores

# An encoding: the terms of the bilinear similarity, then those of the hidden layer.
SIMILARITY_TERMS, JOINT_UNITS = 32, 32


class RankerSpec(PooledSpec):
    """It has no labels, and its `usual_length` is that of the candidates."""

    @property
    def heads(self) -> dict[str, int]:
        return dict.fromkeys(
            () if self.pretrained else ("query", "candidate"), SIMILARITY_TERMS + JOINT_UNITS
        )

    def shapes(self) -> Shapes:
        return self.encoder_shapes() | {
            "rarity": (len(self.features),),
            "joint": (JOINT_UNITS, 1 + _core.OVERLAPS),
            "verdict": (JOINT_UNITS + _core.OVERLAPS + 2,),
        }


class Match(NamedTuple):
    output: float  # the probability that the candidate is relevant; 0 if either text is empty

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


class Hit(NamedTuple):
    text: str  # the answer
    score: float  # the probability that it is right
    number: int  # its position among the candidates, from 0
    question: str | None  # of that answer's questions, the one that is most like the query
    line: int | None  # in the file of candidates


class Retrieval(NamedTuple):
    output: list[Hit] | None  # the best first; None if none reaches `min_probability`
    probability: float  # the best one's score

    def to_json(self) -> dict[str, Any]:
        hits = None if self.output is None else [hit._asdict() for hit in self.output]
        return self._asdict() | {"output": hits}


_MATCH, _RETRIEVAL = _core.Form(Match), _core.Form(Retrieval, output=_core.Form(Hit))


class Candidates:
    """Texts that have been encoded once, to be searched by any number of queries."""

    def __init__(self, model: "Ranker", native: _core.Candidates) -> None:
        self._search, self.native = partial(model._ask, partial(model.native.search, native)), native

    def search(self, queries: Iterable[str], **settings: Any) -> list[Retrieval]:
        """The settings are `n_best` and `min_probability`."""
        return self._search(queries, _RETRIEVAL, **settings)

    def top(self, query: str, k: int = 3, *, min_probability: float | None = None) -> list[Hit]:
        """The best first; among equals, the earliest. Empty texts match nothing."""
        count = whole_number("k", k, least=1)
        return self.search([query], n_best=count, min_probability=min_probability)[0].output or []


class Ranker(EncoderModel[_core.Ranker, RankerSpec]):
    task, reader, native_type, spec_type = "ranker", JudgementReader, _core.Ranker, RankerSpec

    @property
    def candidates(self) -> Candidates | None:
        """Those that `export` stored."""
        return Candidates(self, stored) if (stored := self.native.stored()) else None

    def reader_for(self, settings: Mapping[str, Any], reading: Reading) -> type[JudgementReader]:
        return QueryReader if self.candidates else JudgementReader

    @takes_frames
    def predict(self, inputs: Any, **settings: Any) -> Any:
        """A `Match` for each (query, candidate), or for both in one string with a tab between them.

        If the model has `candidates`, a string is a query, which gets a `Retrieval`. It then takes
        `n_best` and `min_probability`.
        """
        match inputs:
            case tuple([str(query), str()]) if "\t" not in query:
                return self._predict([inputs], _MATCH, **settings)[0]
        if self.candidates:
            given = [inputs] if isinstance(inputs, str) else as_list(inputs)
            if all(isinstance(own, str) for own in given):
                found = self.candidates.search(given, **settings)
                return found[0] if isinstance(inputs, str) else found
            inputs = given
        return self._predict(inputs, _MATCH, **settings)

    def index(self, candidates: Any, **reading: Any) -> Candidates:
        """Of texts or (question, answer) pairs: a list, a DataFrame, or the `Path` of a file."""
        if isinstance(candidates, str):
            raise DataError("the candidates are one string; give a list of them, or a Path")
        if isinstance(candidates, os.PathLike) or is_frame(candidates):
            source = as_source(candidates)
            chosen = {name: own for name, own in reading.items() if own is not None}
            remembered = Reading.recalled(self.file.header, **chosen)
            candidates = read_candidates(source if isinstance(source, Texts) else source[0], remembered)
        return Candidates(self, self.native.index(as_list(without_nulls(candidates)), self._call({})))

    def with_candidates(self, candidates: Any, **reading: Any) -> Self:
        """A model that holds these, as `index` takes them, and answers queries."""
        indexed = self.index(candidates, **reading).native
        if not len(encodings := indexed.encodings()):
            raise DataError("every candidate is empty; give some with text")
        listed = json.dumps(indexed.entries(), ensure_ascii=False, separators=(",", ":")).encode(
            errors="backslashreplace"
        )
        return self.amended(
            {"candidates": np.frombuffer(listed, np.uint8), "candidates.encodings": encodings}
        )

    def evaluate(
        self, data: Data, *, candidates: Any = None, min_probability: float | None = None, **reading: Any
    ) -> dict[str, Any]:
        """MAP and MRR, from 0 to 1. Labelled pairs are ranked among their own query's rows.

        Where there are `candidates`, given or stored, each query searches all of them. Data with only right
        answers is otherwise searched among its own.
        """
        pairs, _ = read_judgements(as_source(data), Reading.recalled(self.file.header, **reading))
        index = (
            self.candidates
            if candidates is None
            else self.index(Path(candidates) if isinstance(candidates, str) else candidates)
        )
        if index or is_faq(pairs):
            least = self.info().get("min_probability", 0) if min_probability is None else min_probability
            return search_scores(
                index or self.index(dict.fromkeys(column(pairs, "candidate"))), each_query(pairs), least
            )
        if min_probability is not None:
            raise SettingError("--min-probability is for a search; add --candidates FILE, or drop it")
        sums = self.tallies(each_query(pairs))
        counts = {name: int(sums.get(name, 0)) for name in ("queries", "skipped_queries")}
        if not counts["queries"]:
            raise DataError(
                "no query has both a relevant candidate and another, so there is no ranking to measure"
            )
        if skipped := counts["skipped_queries"]:
            total = sum(counts.values())
            warn(f"left out {skipped:,} of {total:,} queries, whose candidates all have one label")
        return self.rates(sums) | counts

    def tallies(self, examples: Iterable[Sequence[Judgement]]) -> Tallies:
        """Each example is all the pairs of one query."""
        sums: Counter[str] = Counter()
        for part in in_chunks(examples, len, INPUTS_AT_ONCE, INPUTS_AT_ONCE):
            pairs = (pair[:2] for group in part for pair in group)
            logits = iter(self._ask(self.native.logits, pairs, None))
            for group in part:
                sums.update(ranking_tallies([next(logits) for _ in group], [pair.relevant for pair in group]))
        return sums

    @classmethod
    def rates(cls, sums: Tallies) -> dict[str, float]:
        if not sums.get("queries"):
            return {}
        return mean_scores(sums)
