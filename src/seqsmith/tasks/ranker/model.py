"""A trained ranker: its spec, its predictions and their measures."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, overload

from seqsmith import _core
from seqsmith.data.records import Reading
from seqsmith.data.sources import Data, as_source
from seqsmith.errors import DataError, warn
from seqsmith.machine import INPUTS_AT_ONCE, in_chunks
from seqsmith.modelfile import Shapes
from seqsmith.settings import whole_number
from seqsmith.tasks.encoder.model import EncoderModel, Tallies
from seqsmith.tasks.encoder.spec import PooledSpec
from seqsmith.tasks.model import as_list, takes_frames
from seqsmith.tasks.ranker.corpus import each_query, read_judgements
from seqsmith.tasks.ranker.data import Judgement, JudgementReader

# An encoding: the terms of the bilinear similarity, then those of the hidden layer.
SIMILARITY_TERMS, JOINT_UNITS = 32, 32

Pair = str | Sequence[str]


class RankerSpec(PooledSpec):
    """It has no labels, and its `usual_length` is that of the candidates."""

    @property
    def heads(self) -> dict[str, int]:
        return dict.fromkeys(("query", "candidate"), SIMILARITY_TERMS + JOINT_UNITS)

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
    text: str
    score: float  # as a Match's output
    number: int  # its position among the candidates, from 0


_MATCH, _HITS = _core.Form(Match), _core.Form(Match, output=_core.Form(Hit))


class Candidates:
    """Texts that have been encoded once, to be searched by any number of queries."""

    def __init__(self, search: Callable[..., list[Any]]) -> None:
        self._search = search

    def top(self, query: str, k: int = 3) -> list[Hit]:
        """The best first; among equals, the earliest. Empty texts match nothing."""
        hits: list[Hit] = self._search([query], _HITS, n_best=whole_number("k", k, least=1))[0].output
        return hits


class Ranker(EncoderModel[_core.Ranker, RankerSpec]):
    task, reader, native_type, spec_type = "ranker", JudgementReader, _core.Ranker, RankerSpec

    @overload
    def predict(self, inputs: str | tuple[str, str], *, batch: int | None = None) -> Match: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, inputs: Iterable[Pair], *, batch: int | None = None) -> list[Match]: ...
    @takes_frames
    def predict(self, inputs: Any, *, batch: int | None = None) -> Any:
        """Each input is (query, candidate), or one string with a tab between them."""
        match inputs:
            case tuple([str(query), str()]) if "\t" not in query:
                return self._predict([inputs], _MATCH)[0]
        return self._predict(inputs, _MATCH, batch=batch)

    def index(self, candidates: Iterable[str]) -> Candidates:
        if isinstance(candidates, str):
            raise DataError("the candidates are one string; give a list of them")
        encoded = self.native.index(as_list(candidates), self._call({}))
        return Candidates(partial(self._ask, partial(self.native.search, encoded)))

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        """MAP and MRR, from 0 to 1, over the queries that have both relevant and other candidates."""
        pairs, _ = read_judgements(as_source(data), Reading.recalled(self.file.header, **reading), draws=True)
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
        return {
            "map": sums["average_precision"] / sums["queries"],
            "mrr": sums["reciprocal_rank"] / sums["queries"],
        }


def ranking_tallies(scores: Sequence[float], relevant: Sequence[bool]) -> Tallies:
    """Of one query. The order of candidates that tie has no effect.

    For precision they share the last of their ranks; for the reciprocal rank, the relevant ones come last.
    """
    if all(relevant) or not any(relevant):
        return {"skipped_queries": 1}
    rank = hits = 0
    precision = reciprocal = 0.0
    for _, tie in groupby(sorted(zip(scores, relevant, strict=True), reverse=True), key=lambda pair: pair[0]):
        own = [is_relevant for _, is_relevant in tie]
        rank, hits = rank + len(own), hits + sum(own)
        precision += sum(own) * hits / rank
        reciprocal = reciprocal or (1 / (rank - sum(own) + 1) if any(own) else 0)
    return {"queries": 1, "average_precision": precision / hits, "reciprocal_rank": reciprocal}
