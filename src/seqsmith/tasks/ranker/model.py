"""A trained ranker: its spec, its word overlaps, its predictions and their measures."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.records import Reading
from seqsmith.data.sources import Data, as_source
from seqsmith.data.tokenizers import utf8
from seqsmith.errors import DataError, warn
from seqsmith.machine import INPUTS_AT_ONCE, in_chunks
from seqsmith.modelfile import Shapes
from seqsmith.settings import whole_number
from seqsmith.tasks.encoder.features import Memo, form_of
from seqsmith.tasks.encoder.model import Floats, Packer, PooledModel, Tallies, finite
from seqsmith.tasks.encoder.spec import PooledSpec
from seqsmith.tasks.model import Longs, Score, as_text, takes_frames
from seqsmith.tasks.ranker.corpus import each_query, read_judgements
from seqsmith.tasks.ranker.data import Judgement, JudgementReader

# An encoding: the terms of the bilinear similarity, then those of the hidden layer.
SIMILARITY_TERMS, JOINT_UNITS = 32, 32
_QUERY, _CANDIDATE = range(2)  # the encoder's heads
_CANDIDATES_AT_ONCE = 4096
# A hash, since words that the model has never seen match too.
_KEYS = Memo(lambda token: hashlib.blake2b(utf8(form_of(token)), digest_size=8).digest())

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


class _Encoded(NamedTuple):
    vectors: Floats
    terms: _core.Terms


class Candidates:
    """Texts that have been encoded once, to be searched by any number of queries."""

    def __init__(self, texts: Sequence[str], logits: Callable[[str], Floats]) -> None:
        self._texts, self._logits = texts, logits
        self._numbers = np.flatnonzero([bool(text.strip()) for text in texts])

    def top(self, query: str, k: int = 3) -> list[Hit]:
        """The best first; among equals, the earliest. Empty texts match nothing."""
        k = whole_number("k", k, least=1)
        if not as_text(1, query).strip() or not len(self._numbers):
            return []
        logits = self._logits(query)
        costs = -logits[self._numbers]
        last = min(k, len(costs)) - 1
        near = np.flatnonzero(costs <= np.partition(costs, last)[last])
        best = self._numbers[near[np.argsort(costs[near], kind="stable")[:k]]].tolist()
        return [Hit(self._texts[number], _sigmoid(float(logits[number])), number) for number in best]


class Ranker(PooledModel):
    reader = JudgementReader
    task, spec_type = "ranker", RankerSpec

    @overload
    def predict(self, inputs: str | tuple[str, str], *, batch: int | None = None) -> Match: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, inputs: Iterable[Pair], *, batch: int | None = None) -> list[Match]: ...
    @takes_frames
    def predict(self, inputs: Any, *, batch: int | None = None) -> Match | list[Match]:
        """Each input is (query, candidate), or one string with a tab between them."""
        if isinstance(inputs, str) or (
            isinstance(inputs, tuple) and _is_pair(inputs) and "\t" not in inputs[0]
        ):
            return self._match([_as_pair(1, inputs)])[0]
        return self._in_parts(inputs, batch, _as_pair, self._match, self._size)

    def index(self, candidates: Iterable[str]) -> Candidates:
        if isinstance(candidates, str):
            raise DataError("the candidates are one string; give a list of them")
        texts: list[str] = []

        def encode(part: list[str]) -> list[_Encoded]:
            texts.extend(part)
            return [self._encode(part, _CANDIDATE)]

        parts = self._in_parts(candidates, _CANDIDATES_AT_ONCE, as_text, encode)

        def logits(query: str) -> Floats:
            asked = self._encode([query], _QUERY)
            pairs = np.zeros((max(len(part.vectors) for part in parts), 2), np.int64)
            pairs[:, 1] = np.arange(len(pairs))
            return np.concatenate([self._logits(asked, part, pairs[: len(part.vectors)]) for part in parts])

        return Candidates(texts, logits)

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
            logits = iter(self._in_parts(pairs, None, _as_pair, self._pair_logits, self._size))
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

    def _prepare(self) -> None:
        self.packer = _KeyedPacker(self.spec)
        self._matcher = _core.Matcher(self.file.in_fp32("joint"), self.file.tensors["verdict"])

    def _size(self, item: tuple[str, str]) -> int:
        return len(item[0]) + len(item[1])

    def _encode(self, texts: Iterable[str], head: int) -> _Encoded:
        ids, lengths, keys = split_keys(*self.packer(texts))
        terms = terms_of(ids, lengths, keys, self.file.tensors["rarity"])
        return _Encoded(self._run(ids, lengths, head), terms)

    def _logits(self, queries: _Encoded, candidates: _Encoded, pairs: Longs) -> Floats:
        shared = overlaps(queries.terms, candidates.terms, pairs, self.spec.usual_length)
        logits = np.empty(len(pairs), np.float32)
        are_finite = self._matcher.logits(
            queries.vectors, candidates.vectors, pairs, shared, logits, self.threads
        )
        return finite(logits if are_finite else None)

    def _pair_logits(self, pairs: list[tuple[str, str]]) -> list[float]:
        """A text that comes in several pairs is encoded once."""
        queries: dict[str, int] = {}
        candidates: dict[str, int] = {}
        rows = [
            (queries.setdefault(query, len(queries)), candidates.setdefault(candidate, len(candidates)))
            for query, candidate in pairs
        ]
        encoded = self._encode(queries, _QUERY), self._encode(candidates, _CANDIDATE)
        logits: list[float] = self._logits(*encoded, np.array(rows, np.int64)).tolist()
        return logits

    def _as_answered(self, number: int, item: object, answer: object) -> tuple[tuple[str, str], bool]:
        if answer not in (True, False):
            raise DataError(f"input {number:,} has the answer {answer!r:.80}; give true or false")
        return _as_pair(number, item), bool(answer)

    def _score(self, pairs: list[tuple[tuple[str, str], bool]]) -> list[Score]:
        scores = []
        for (texts, relevant), logit in zip(pairs, self._pair_logits([own for own, _ in pairs]), strict=True):
            logit = logit if all(map(str.strip, texts)) else -math.inf
            logprob = 0 - float(np.logaddexp(0, -logit if relevant else logit))
            scores.append(Score(logprob, [logprob]))
        return scores

    def _match(self, pairs: list[tuple[str, str]]) -> list[Match]:
        return [
            Match(_sigmoid(logit) if query.strip() and candidate.strip() else 0.0)
            for (query, candidate), logit in zip(pairs, self._pair_logits(pairs), strict=True)
        ]


def _sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(min(-logit, 700)))


def _is_pair(item: object) -> bool:
    match item:
        case tuple([str(), str()]) | list([str(), str()]):
            return True
    return False


def _as_pair(number: int, item: Any) -> tuple[str, str]:
    pair = (item.split("\t") if item.strip() else ["", ""]) if isinstance(item, str) else item
    if not _is_pair(pair):
        raise DataError(
            f"input {number:,} is {item!r:.80}; give (query, candidate), or both with one tab between"
        )
    return pair[0], pair[1]


class _KeyedPacker(Packer):
    """Each token's ids are followed by its key."""

    extra_columns = 2

    def _rows(self, tokens: list[str]) -> NDArray[np.int32]:
        return np.hstack([super()._rows(tokens), keys_of([tokens]).view(np.int32).reshape(-1, 2)])


def split_keys(rows: NDArray[np.int32], lengths: Longs) -> tuple[NDArray[np.int32], Longs, Longs]:
    """What a ranker's packer gives, as ids, lengths and keys."""
    return np.ascontiguousarray(rows[:, :-2]), lengths, rows[:, -2:].flatten().view(np.int64)


def keys_of(texts: Iterable[Sequence[str]]) -> Longs:
    """One for each token; equal words have equal keys."""
    return np.frombuffer(b"".join(_KEYS.of_each(texts)), np.int64)


def terms_of(ids: NDArray[np.int32], lengths: Longs, keys: Longs, rarity: Floats) -> _core.Terms:
    """The first slot of `ids` is each token's own row."""
    return _core.Terms(keys, rarity.take(ids[:, 0]), lengths)


def overlaps(queries: _core.Terms, candidates: _core.Terms, pairs: Longs, usual_length: float) -> Floats:
    """[pairs, OVERLAPS]. Each row of `pairs` numbers a query and a candidate."""
    out = np.empty((len(pairs), _core.OVERLAPS), np.float32)
    queries.overlaps(candidates, pairs, usual_length, out)
    return out


def rarity_of(ids: NDArray[np.int32], lengths: Longs, features: int) -> Floats:
    """BM25's inverse document frequency of each feature of the first slot, among these texts."""
    texts = np.repeat(np.arange(len(lengths)), lengths)
    holders = np.bincount(np.unique(texts * features + ids[:, 0]) % features, minlength=features)
    holders[0] = 0  # unknown words are the rarest
    rarity: Floats = np.log1p((len(lengths) - holders + 0.5) / (holders + 0.5)).astype(np.float32)
    return rarity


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
