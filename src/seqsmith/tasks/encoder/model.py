"""A trained encoder, under a CRF or a pool, and the measures of its labels."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, count, pairwise
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.scratch import batched
from seqsmith.data.sources import counted
from seqsmith.data.tags import Sentence
from seqsmith.errors import DataError, ModelError, warn
from seqsmith.machine import CHARACTERS_AT_ONCE, INPUTS_AT_ONCE, in_chunks, require_memory, select_kernels
from seqsmith.modelfile import ModelFile
from seqsmith.settings import whole_number
from seqsmith.tasks.encoder.features import Memo
from seqsmith.tasks.encoder.spec import ChainSpec, EncoderSpec, PooledSpec
from seqsmith.tasks.model import NOT_FINITE, Model, Score, Sequences, native_tensors, takes_frames

Floats = NDArray[np.float32]
TagPath = tuple[list[str], list[float]]  # tags, and the marginal probability of each
Tallies = Mapping[str, float]  # counts that add up over the parts of a data set
Result = TypeVar("Result")

# For each token: its text and results as Python objects; a score, and two numbers of the CRF's lattice.
BYTES_A_TOKEN, BYTES_A_TAG = 100, 20
_SURELY_FITTING = 500  # tokens
_SCORES_AT_ONCE = 1 << 22  # from the last layer
_LABELS_NAMED = 20


class Engine(Protocol):
    def encode(
        self, ids: NDArray[np.int32], lengths: NDArray[np.int64], head: int, out: Floats, threads: int
    ) -> None:
        """Fills `out` with a row for each position or, if the network pools, for each text."""


class EncoderModel(Model, ABC):
    task: ClassVar[str]
    spec_type: ClassVar[type[EncoderSpec]]
    spec: EncoderSpec
    engine: Engine

    def __init__(self, file: ModelFile, *, threads: int | None = None) -> None:
        super().__init__(file, threads=threads)
        self.spec = spec = self.spec_type.from_header(file.header, self.task)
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

    @takes_frames
    def score(self, pairs: Iterable[tuple[Any, Any]], *, start: int = 1) -> list[Score]:
        """The log-probability of the answer in each (input, answer). Messages number the pairs from `start`.

        An answer is a list of tags, a list of words, a label, or whether a candidate is relevant.
        One that the model cannot give, such as I-PER after O, has -infinity.
        """

        def check(number: int, pair: object) -> Any:
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise DataError(f"input {number:,} is {pair!r:.80}; give a list of (input, answer) pairs")
            return self._as_answered(number, *pair)

        return self._in_parts(pairs, None, check, self._score, lambda pair: self._size(pair[0]), start)

    @abstractmethod
    def tallies(self, examples: Sequence[Any]) -> Tallies:
        """Of examples as the task's reader gives them."""

    @classmethod
    def rates(cls, sums: Tallies) -> dict[str, float]:
        """The main one comes first."""
        return micro_average(sums)

    @abstractmethod
    def _prepare(self) -> None:
        """Builds what follows the encoder."""

    @abstractmethod
    def _details(self) -> dict[str, Any]:
        """For `info`."""

    @abstractmethod
    def _as_answered(self, number: int, item: object, answer: object) -> Any:
        """The pair, as `_score` takes it."""

    @abstractmethod
    def _score(self, pairs: list[Any]) -> list[Score]: ...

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
        for part in in_chunks(checked(inputs, check, start), size_of, size, most):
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


class Packer:
    """The quick way from whole texts to their ids [tokens, columns], end to end, and their lengths."""

    extra_columns = 0  # that a subclass's `_rows` adds

    def __init__(self, spec: EncoderSpec) -> None:
        self._spec, self._width = spec, spec.features.columns + self.extra_columns
        # Unless stop words or pairs of characters span them, what stands between spaces can be remembered.
        self._runs = Memo(self._pack_whole) if spec.features.unit == "word" and not spec.phrases else None

    def __call__(self, texts: Iterable[str]) -> Sequences:
        return self.unpack(list(map(self.pack, texts)))

    def pack(self, text: str) -> bytes:
        if self._runs is None:
            return self._pack_whole(text)
        return b"".join(map(self._runs.__getitem__, text.split()))

    def unpack(self, packed: Sequence[bytes]) -> Sequences:
        lengths = np.array([len(text) // (4 * self._width) for text in packed], np.int64)
        return Sequences(np.frombuffer(b"".join(packed), np.int32).reshape(-1, self._width), lengths)

    def _pack_whole(self, text: str) -> bytes:
        return self._rows(self._spec.tokenize(text)).tobytes()

    def _rows(self, tokens: list[str]) -> NDArray[np.int32]:
        return self._spec.features.encode([tokens])[0]


class PooledModel(EncoderModel):
    spec_type: ClassVar[type[PooledSpec]] = PooledSpec

    def _prepare(self) -> None:
        self.packer = Packer(self.spec)

    def _details(self) -> dict[str, Any]:
        return {"stop_words": len(self.spec.phrases)}


class ChainModel(EncoderModel):
    spec_type: ClassVar[type[ChainSpec]] = ChainSpec
    spec: ChainSpec

    def best_paths(self, sentences: Sequence[Sentence]) -> list[TagPath]:
        return self._in_parts(sentences, None, lambda _, sentence: sentence.tokens, self._decode)

    def tallies(self, examples: Sequence[Sentence]) -> Tallies:
        sums: Counter[str] = Counter()
        for part in batched(examples, INPUTS_AT_ONCE):
            for (found, _), (_, wanted, _) in zip(self.best_paths(part), part, strict=True):
                sums.update(label_tallies(self.spec.spans(found), self.spec.spans(wanted)))
                sums.update({"tokens": len(found), "right_tags": sum(map(str.__eq__, found, wanted))})
        return sums

    def _prepare(self) -> None:
        scores = self.file.in_fp32("transitions")
        self._transitions = np.where(self.spec.legal_transitions(), scores, np.float32("-inf"))
        self._crf = _core.Crf(self._transitions)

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
        slices = [slice(*bounds) for bounds in pairwise([0, *accumulate(map(len, texts))])]
        for text, own in zip(texts, slices, strict=True):
            self._constrain(text, scores[own])
        return scores, lengths, slices

    def _decode(self, texts: Sequence[Sequence[str]]) -> list[TagPath]:
        scores, lengths, slices = self._scores(texts)
        path, confidences = finite(self._crf.decode(scores, lengths, self.threads))
        tags = list(map(self.spec.labels.__getitem__, path))
        return [(tags[own], confidences[own]) for own in slices]

    def _score(self, pairs: list[tuple[Sequence[str], list[int]]]) -> list[Score]:
        scores, _, slices = self._scores([tokens for tokens, _ in pairs])
        finite(None if np.isnan(scores).any() or np.isposinf(scores).any() else scores)
        transitions = self._transitions.astype(np.float64)
        parts = (
            _given_the_earlier(scores[own], transitions, tags) if tags else []
            for (_, tags), own in zip(pairs, slices, strict=True)
        )
        return [Score(sum(part, 0.0), part) for part in parts]


def _given_the_earlier(scores: Floats, transitions: NDArray[np.float64], tags: list[int]) -> list[float]:
    """Each tag's log-probability given the whole text and the tags before it, by the backward algorithm."""
    moves = np.exp(transitions[1:, 1:] - transitions.max())
    # [tokens, tags]: of all ways to the end, but for a constant in each row
    ahead = scores.astype(np.float64)
    ahead[-1] += transitions[1:, 0]
    with np.errstate(divide="ignore", invalid="ignore"):
        for step in range(len(tags) - 1, 0, -1):
            ahead[step - 1] += np.log(moves @ np.exp(ahead[step] - ahead[step].max()))
        options = ahead + transitions[np.array([-1, *tags[:-1]]) + 1, 1:]
        chosen = options[range(len(tags)), tags] - np.logaddexp.reduce(options, axis=1)
    logprobs: list[float] = np.where(np.isnan(chosen), -np.inf, chosen).tolist()
    return logprobs


def finite(result: Result | None) -> Result:
    if result is None:
        raise ModelError(NOT_FINITE)
    return result


def checked(inputs: Iterable[Any], check: Callable[[int, Any], Result], start: int = 1) -> Iterator[Result]:
    """`check` takes an input's number and the input, and returns it in the form that is worked on."""
    if isinstance(inputs, bytes) or not isinstance(inputs, Iterable):
        raise DataError(f"the input is of type {type(inputs).__name__}; give a string or a list")
    return map(check, count(start), inputs)


def label_tallies(found: Iterable[tuple[Any, ...]], wanted: Iterable[tuple[Any, ...]]) -> Counter[str]:
    """Each item is its label, and then whatever else has to be equal for it to be right."""
    predicted, true = set(found), set(wanted)
    groups = {"found": predicted, "wanted": true, "right": predicted & true}
    return Counter(f"{name}:{item[0]}" for name, items in groups.items() for item in items)


def micro_average(sums: Tallies) -> dict[str, float]:
    totals = (
        sum(count for key, count in sums.items() if key.startswith(name))
        for name in ("right:", "found:", "wanted:")
    )
    return _rates(*totals)


def per_label(sums: Tallies) -> dict[str, dict[str, float]]:
    """Of each label that is true or predicted."""
    labels = sorted({key.partition(":")[2] for key in sums if key.startswith(("found:", "wanted:"))})
    counts = {
        label: [sums.get(f"{name}:{label}", 0) for name in ("right", "found", "wanted")] for label in labels
    }
    return {label: _rates(*own) | {"support": int(own[2])} for label, own in counts.items()}


def _rates(right: float, found: float, wanted: float) -> dict[str, float]:
    """From 0 to 100."""
    return {
        "f1": 200 * right / max(found + wanted, 1),
        "precision": 100 * right / max(found, 1),
        "recall": 100 * right / max(wanted, 1),
    }


def unknown_labels(labels: Iterable[str], known: Iterable[str], where: str) -> list[str]:
    """Those that are not known, which a warning names."""
    counts = Counter(labels)
    unknown = sorted(counts.keys() - set(known))
    if unknown:
        named = ", ".join(f"{label!r} ({counts[label]:,})" for label in unknown[:_LABELS_NAMED])
        warn(
            f"{where} has {counted(len(unknown), 'label')} that training never saw, counted as wrong: "
            f"{named}{', ...' * (len(unknown) > _LABELS_NAMED)}"
        )
    return unknown
