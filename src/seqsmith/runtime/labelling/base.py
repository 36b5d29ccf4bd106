"""What the four labelling models share: the encoder, and the handling of inputs."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.errors import DataError, ModelError
from seqsmith.limits import CHARACTERS_AT_ONCE, INPUTS_AT_ONCE, in_runs
from seqsmith.machine import select_kernels, usable_cores
from seqsmith.modelfile import ModelFile
from seqsmith.runtime.common import NOT_FINITE, Score, describe, native_tensors
from seqsmith.runtime.labelling.packing import Packer
from seqsmith.runtime.labelling.spec import LabellingSpec
from seqsmith.settings.schema import whole_number
from seqsmith.text.labelling.metrics import Sums, Tallies

Floats = NDArray[np.float32]
Result = TypeVar("Result")

_SCORES_AT_ONCE = 1 << 22  # from the last layer


class Engine(Protocol):
    def encode(
        self, ids: NDArray[np.int32], lengths: NDArray[np.int64], head: int, out: Floats, threads: int
    ) -> None:
        """Fills `out` with a row for each position or, if the network pools, for each text."""


class LabellingModel:
    """Immutable, so threads may share it. It releases the GIL while it computes."""

    task: ClassVar[str]

    def __init__(self, file: ModelFile, *, threads: int | None = None) -> None:
        self._file = file
        self._spec = spec = LabellingSpec.from_header(file.header, self.task)
        self._threads = threads or usable_cores()
        file.check_tensors(spec.shapes())
        select_kernels()
        shape = spec.architecture
        self._engine: Engine = _core.Encoder(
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

    @property
    def file(self) -> ModelFile:
        return self._file

    @property
    def spec(self) -> LabellingSpec:
        return self._spec

    @property
    def engine(self) -> Engine:
        return self._engine

    def with_engine(self, engine: Engine) -> Self:
        """The same model, computed elsewhere: on a GPU, for one."""
        twin = copy.copy(self)
        twin._engine = engine
        return twin

    def info(self) -> dict[str, Any]:
        features = self._spec.features
        details = {"unit": features.unit, "features": len(features.names), **self._details()}
        return describe(self._file, self._spec.architecture.as_settings(), details)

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
        size, most = (size, min(most, rows)) if self._spec.architecture.pool else (min(size, rows), most)
        results: list[Result] = []
        for part in in_runs(checked(inputs, check, start), size_of, size, most):
            results += work(part)
        return results

    def _label_number(self, number: int, label: object) -> int:
        labels = self._spec.labels
        if not isinstance(label, str) or label not in labels:
            raise DataError(
                f"input {number:,}: the model has no label {label!r:.80}; it has {', '.join(labels):.200}"
            )
        return labels.index(label)

    def _run(self, ids: NDArray[np.int32], lengths: NDArray[np.int64], head: int = 0) -> Floats:
        out = np.empty((len(lengths if self._spec.architecture.pool else ids), self._outputs), np.float32)
        self._engine.encode(ids, lengths, head, out, self._threads)
        return out


class PooledModel(LabellingModel):
    """Makes one vector of a whole text."""

    def _prepare(self) -> None:
        self._packer = Packer(self._spec)

    def _details(self) -> dict[str, Any]:
        return {"stop_words": len(self._spec.phrases)}


def finite(result: Result | None) -> Result:
    if result is None:
        raise ModelError(NOT_FINITE)
    return result


def checked(inputs: Iterable[Any], check: Callable[[int, Any], Result], start: int = 1) -> Iterator[Result]:
    """`check` takes an input's number and the input, and returns it in the form that is worked on."""
    if isinstance(inputs, bytes) or not isinstance(inputs, Iterable):
        raise DataError(f"the input is of type {type(inputs).__name__}; give a string or a list")
    return map(check, count(start), inputs)


def as_text(number: int, item: object) -> str:
    if not isinstance(item, str):
        raise DataError(f"input {number:,} is of type {type(item).__name__}; give strings")
    return item
