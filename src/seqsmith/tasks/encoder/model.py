"""A trained encoder, under a CRF or a pool."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, count, pairwise
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.tags import Chunk, Sentence, chunks, is_marked
from seqsmith.data.tokenizers import utf8
from seqsmith.data.tokens import Reader
from seqsmith.errors import DataError, ModelError
from seqsmith.machine import (
    CHARACTERS_AT_ONCE,
    INPUTS_AT_ONCE,
    in_runs,
    require_memory,
    select_kernels,
)
from seqsmith.modelfile import ModelFile
from seqsmith.settings import whole_number
from seqsmith.tasks.encoder.features import Memo, form_of
from seqsmith.tasks.encoder.metrics import Sums, Tallies, label_tallies
from seqsmith.tasks.encoder.spec import LabellingSpec
from seqsmith.tasks.model import NOT_FINITE, Model, Score, native_tensors

Floats = NDArray[np.float32]

# A hash, since words that the model has never seen match too.
_KEYS = Memo(lambda token: hashlib.blake2b(utf8(form_of(token)), digest_size=8).digest())
Result = TypeVar("Result")

_SCORES_AT_ONCE = 1 << 22  # from the last layer

Path = tuple[list[str], list[float]]  # tags, and the marginal probability of each

# For each token: its text and results as Python objects; a score, and two numbers of the CRF's lattice.
BYTES_A_TOKEN, BYTES_A_TAG = 100, 20
_SURELY_FITTING = 500  # tokens


def keys_of(texts: Sequence[Sequence[str]]) -> NDArray[np.int64]:
    return np.frombuffer(b"".join(_KEYS.of_each(texts)), np.int64)


class Tokens(NamedTuple):
    """Of texts that lie end to end."""

    ids: NDArray[np.int32]  # [tokens, slots]
    lengths: NDArray[np.int64]
    keys: NDArray[np.int64]  # a ranker's, which are equal for equal words


class Packer:
    def __init__(self, spec: LabellingSpec) -> None:
        self._features, self._tokens = spec.features, Reader(spec.features.unit, spec.phrases)
        self._has_keys = spec.task == "ranker"
        self._columns = spec.features.columns
        # Unless stop words or pairs of characters span them, what stands between spaces can be remembered.
        self._runs = Memo(self._pack_whole) if spec.features.unit == "word" and not spec.phrases else None

    def __call__(self, texts: Iterable[str]) -> Tokens:
        return self.unpack(list(map(self.pack, texts)))

    def pack(self, text: str) -> bytes:
        """Each token's ids, and then its key."""
        if self._runs is None:
            return self._pack_whole(text)
        return b"".join(map(self._runs.__getitem__, text.split()))

    def unpack(self, packed: Sequence[bytes]) -> Tokens:
        width = self._columns + 2 * self._has_keys
        lengths = np.array([len(text) // (4 * width) for text in packed], np.int64)
        rows = np.frombuffer(b"".join(packed), np.int32).reshape(-1, width)
        keys = rows[:, self._columns :].flatten().view(np.int64)
        return Tokens(np.ascontiguousarray(rows[:, : self._columns]), lengths, keys)

    def _pack_whole(self, text: str) -> bytes:
        tokens = [self._tokens(text)]
        rows = self._features.encode(tokens)[0]
        if self._has_keys:
            rows = np.concatenate([rows, keys_of(tokens).view(np.int32).reshape(-1, 2)], axis=1)
        return rows.tobytes()


class Engine(Protocol):
    def encode(
        self, ids: NDArray[np.int32], lengths: NDArray[np.int64], head: int, out: Floats, threads: int
    ) -> None:
        """Fills `out` with a row for each position or, if the network pools, for each text."""


class LabellingModel(Model):
    spec: LabellingSpec
    engine: Engine
    task: ClassVar[str]

    def __init__(self, file: ModelFile, *, threads: int | None = None) -> None:
        super().__init__(file, threads=threads)
        self.spec = spec = LabellingSpec.from_header(file.header, self.task)
        file.check_tensors(spec.shapes())
        select_kernels()
        shape = spec.architecture
        self.engine = _core.Encoder(
            *native_tensors(file, spec.encoder_shapes()),
            _core.Cell.__members__.get(shape.arch),
            shape.embedding,
            shape.hidden,
            shape.layers,
            shape.widths,
            _core.Pooling[shape.pool or "none"],
            [f"{name}." for name in spec.heads],
        )
        self._outputs = max(spec.heads.values())
        self._prepare()

    def __repr__(self) -> str:
        return "<{}: {arch} of {hidden}, by {unit}, {weights}>".format(type(self).__name__, **self.info())

    def info(self) -> dict[str, Any]:
        features = self.spec.features
        details = {"unit": features.unit, "features": len(features.names), **self._details()}
        return self._info(self.spec.architecture.as_settings(), details)

    def score(self, pairs: Iterable[tuple[Any, Any]], *, start: int = 1) -> list[Score]:
        """The log-probability of the answer in each (input, answer). Messages number the pairs from `start`.

        An answer is a list of tags, a list of words, a label, or whether a ranker's candidate is relevant.
        One that the model cannot give, such as I-PER after O, has -infinity.
        """

        def check(number: int, pair: object) -> Any:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise DataError(f"input {number:,} is {pair!r:.80}; give a list of (input, answer) pairs")
            return self._as_answered(number, *pair)

        return self._in_parts(pairs, None, check, self._score, lambda pair: self._size(pair[0]), start)

    def tallies(self, examples: Sequence[Any]) -> Tallies:
        """Counts that add up over the parts of a data set, and from which `rates` works."""
        raise NotImplementedError

    @classmethod
    def rates(cls, sums: Sums) -> dict[str, float]:
        """The main one comes first."""
        raise NotImplementedError

    def _prepare(self) -> None:
        """Builds what follows the encoder."""
        raise NotImplementedError

    def _details(self) -> dict[str, Any]:
        raise NotImplementedError

    def _as_answered(self, number: int, item: object, answer: object) -> Any:
        """The pair, as `_score` takes it."""
        raise NotImplementedError

    def _score(self, pairs: list[Any]) -> list[Score]:
        raise NotImplementedError

    def _size(self, item: Any) -> int:
        """Of an input as `_score` takes it: its characters or tokens."""
        return len(item)

    def _in_parts(
        self,
        inputs: Iterable[Any],
        batch: int | None,
        check: Callable[[int, Any], Any],
        work: Callable[[list[Any]], list[Result]],
        size_of: Callable[[Any], int] = len,
        start: int = 1,
    ) -> list[Result]:
        """A part is cut by its number of inputs, by their size, and by the scores that they give."""
        most = INPUTS_AT_ONCE if batch is None else whole_number("batch", batch, least=1, most=65536)
        size = CHARACTERS_AT_ONCE * max(most // INPUTS_AT_ONCE, 1)
        rows = _SCORES_AT_ONCE // self._outputs
        size, most = (size, min(most, rows)) if self.spec.architecture.pool else (min(size, rows), most)
        results: list[Result] = []
        for part in in_runs(checked(inputs, check, start), size_of, size, most):
            results += work(part)
        return results

    def _label_number(self, number: int, label: object) -> int:
        labels = self.spec.labels
        if not isinstance(label, str) or label not in labels:
            raise DataError(
                f"input {number:,}: the model has no label {label!r:.80}; it has {', '.join(labels):.200}"
            )
        return labels.index(label)

    def _run(self, ids: NDArray[np.int32], lengths: NDArray[np.int64], head: int = 0) -> Floats:
        out = np.empty((len(lengths if self.spec.architecture.pool else ids), self._outputs), np.float32)
        self.engine.encode(ids, lengths, head, out, self.threads)
        return out


class PooledModel(LabellingModel):
    """Makes one vector of a whole text."""

    def _prepare(self) -> None:
        self._packer = Packer(self.spec)

    def _details(self) -> dict[str, Any]:
        return {"stop_words": len(self.spec.phrases)}


def finite(result: Result | None) -> Result:
    if result is None:
        raise ModelError(NOT_FINITE)
    return result


def checked(inputs: Iterable[Any], check: Callable[[int, Any], Result], start: int = 1) -> Iterator[Result]:
    """`check` takes an input's number and the input, and returns it in the form that is worked on."""
    if isinstance(inputs, bytes) or not isinstance(inputs, Iterable):
        raise DataError(f"the input is of type {type(inputs).__name__}; give a string or a list")
    return map(check, count(start), inputs)


class ChainModel(LabellingModel):
    def _prepare(self) -> None:
        self._is_marked = all(map(is_marked, self.spec.labels))
        scores = self.file.in_fp32("transitions")
        self._transitions = np.where(self.spec.legal_transitions(), scores, np.float32("-inf"))
        self._crf = _core.Crf(self._transitions)

    def tallies(self, examples: Sequence[Sentence]) -> Tallies:
        sums: Counter[str] = Counter()
        paths = self._in_parts(examples, None, lambda _, sentence: sentence.tokens, self._decode)
        for (found, _), (_, wanted, _) in zip(paths, examples, strict=True):
            sums.update(label_tallies(self._spans(found), self._spans(wanted)))
            sums.update({"tokens": len(found), "right_tags": sum(map(str.__eq__, found, wanted))})
        return dict(sums)

    def _spans(self, tags: Sequence[str]) -> list[Chunk]:
        if self.spec.scheme == "plain":
            return [Chunk(tag, place, place + 1) for place, tag in enumerate(tags)]
        # Among B-X and I-X, a stray LOC is not the last token of an OC.
        return chunks(tag if not self._is_marked or is_marked(tag) else f"S-{tag}" for tag in tags)

    def _constrain(self, tokens: Sequence[str], scores: Floats) -> None:
        """May forbid tags, by setting a text's scores [tokens, tags] to -infinity."""

    def _scores(self, texts: Sequence[Sequence[str]]) -> tuple[Floats, NDArray[np.int64], list[slice]]:
        """Of texts that lie end to end; their lengths, and where each lies."""
        if (longest := max(map(len, texts), default=0)) > _SURELY_FITTING:
            require_memory(
                longest * (BYTES_A_TOKEN + BYTES_A_TAG * self._outputs),
                f"an input of {longest:,} tokens, with {self._outputs:,} tags to choose from,",
                "Split it into sentences or paragraphs",
            )
        ids, lengths = self.spec.features.encode(texts)
        scores = self._run(ids, lengths)
        places = [slice(*bounds) for bounds in pairwise([0, *accumulate(map(len, texts))])]
        for text, place in zip(texts, places, strict=True):
            self._constrain(text, scores[place])
        return scores, lengths, places

    def _decode(self, texts: Sequence[Sequence[str]]) -> list[Path]:
        scores, lengths, places = self._scores(texts)
        path, confidences = finite(self._crf.decode(scores, lengths, self.threads))
        tags = list(map(self.spec.labels.__getitem__, path))
        return [(tags[place], confidences[place]) for place in places]

    def _score(self, pairs: list[tuple[Sequence[str], list[int]]]) -> list[Score]:
        scores, _, places = self._scores([tokens for tokens, _ in pairs])
        finite(None if np.isnan(scores).any() or np.isposinf(scores).any() else scores)
        transitions = self._transitions.astype(np.float64)
        parts = (
            _given_the_earlier(scores[place], transitions, tags) if tags else []
            for (_, tags), place in zip(pairs, places, strict=True)
        )
        return [Score(sum(part, 0.0), part) for part in parts]


def _given_the_earlier(scores: Floats, transitions: NDArray[np.float64], tags: list[int]) -> list[float]:
    """Each tag's log-probability given the whole text and the tags before it, by the backward algorithm."""
    moves = np.exp(transitions[1:, 1:] - transitions.max())
    ahead = scores.astype(
        np.float64
    )  # [tokens, tags]: of all ways to the end, but for a constant in each row
    ahead[-1] += transitions[1:, 0]
    with np.errstate(divide="ignore", invalid="ignore"):
        for step in range(len(tags) - 1, 0, -1):
            ahead[step - 1] += np.log(moves @ np.exp(ahead[step] - ahead[step].max()))
        options = ahead + transitions[np.array([-1, *tags[:-1]]) + 1, 1:]
        chosen = options[range(len(tags)), tags] - np.logaddexp.reduce(options, axis=1)
    logprobs: list[float] = np.where(np.isnan(chosen), -np.inf, chosen).tolist()
    return logprobs
