"""What the models of all tasks share."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.items import ItemReader
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import Reading
from seqsmith.data.sources import Texts, as_source, is_frame, without_nulls
from seqsmith.errors import DataError, ModelError, warn, with_flags
from seqsmith.machine import memory_limit, select_kernels, usable_cores
from seqsmith.modelfile import ModelFile, Shapes
from seqsmith.nn import GATES

NORMALISATION = "NFC"

Longs = NDArray[np.int64]
Method = TypeVar("Method", bound=Callable[..., Any])
Native = TypeVar("Native", bound=_core.Model)
Spec = TypeVar("Spec")
Answering = Callable[[list[Any], _core.Call, _core.Form | None], list[Any]]


def takes_frames(method: Method) -> Method:
    """Lets `predict` or `score` take a DataFrame, with the column keywords, for one result a row."""

    @functools.wraps(method)
    def wrapper(model: "Model[Any, Any]", *inputs: Any, **keywords: Any) -> Any:
        if inputs and is_frame(inputs[0]):
            columns = {name: keywords.pop(name) for name in list(keywords) if name.endswith("_column")}
            frame, reading = as_source(inputs[0]), Reading.recalled(model.file.header, **columns)
            assert isinstance(frame, Texts)
            reader = model.reader_for(keywords, reading)
            inputs = (
                reader.from_frame(frame, reading, with_answers=method.__name__ == "score"),
                *inputs[1:],
            )
        return method(model, *map(without_nulls, inputs), **keywords)

    return cast(Method, wrapper)


class Score(NamedTuple):
    logprob: float  # nats
    per_symbol: list[float]


SCORE = _core.Form(Score)


class Model(Generic[Native, Spec]):
    """Immutable, so threads may share it. It releases the GIL while it computes."""

    reader: type[ExampleReader[Any]] = ItemReader  # of one column of texts
    spec_type: ClassVar[Any]
    native_type: ClassVar[type[_core.Model]]

    def __init__(self, file: ModelFile, *, threads: int | None = None, is_trusted: bool = True) -> None:
        """The weights of a file that is not trusted must be in the range that training gives."""
        select_kernels()
        native = _core.open_model(dict(file.header), dict(file.tensors), not is_trusted)
        if not isinstance(native, self.native_type):
            raise ModelError(
                f"its task is {file.header['task']}, which does not suit a {type(self).__name__}"
            )
        self.file, self.threads, self.native = file, threads or usable_cores(), cast(Native, native)

    @functools.cached_property
    def spec(self) -> Spec:
        """The header, as training and export see it."""
        return cast(Spec, self.spec_type.from_header(self.file.header))

    def reader_for(self, settings: Mapping[str, Any], reading: Reading) -> type[ExampleReader[Any]]:
        """Of a table of inputs, which need not hold what the settings give."""
        return self.reader

    def info(self) -> dict[str, Any]:
        return self.native.info()

    def with_engine(self, engine: Any) -> Self:
        """The same model, with its network computed elsewhere: on a GPU, for one."""
        return self._around(self.native.with_engine(engine))

    def _around(self, native: Native) -> Self:
        twin = copy.copy(self)
        twin.native = native
        return twin

    def _call(self, settings: dict[str, Any], start: int = 1) -> _core.Call:
        return _core.Call(settings, self.threads, start, memory_limit)

    def _ask(
        self, method: Answering, inputs: Any, form: _core.Form | None, start: int = 1, **settings: Any
    ) -> list[Any]:
        """One result for each input. Messages number the inputs from `start`."""
        call = self._call(settings, start)
        results = method(as_list(inputs), call, form)
        pass_on(call.warnings)
        return results


def pass_on(warnings: Iterable[str]) -> None:
    """Those of the native core."""
    for message in warnings:
        warn(with_flags(message))


def as_list(inputs: object) -> list[Any]:
    if isinstance(inputs, list):
        return inputs
    if isinstance(inputs, bytes) or not isinstance(inputs, Iterable):
        raise DataError(f"the input is of type {type(inputs).__name__}; give a string or a list")
    return list(inputs)


def linear_shapes(prefix: str, outputs: int, inputs: int, *, bias: bool = True) -> Shapes:
    shapes: Shapes = {f"{prefix}weight": (outputs, inputs), f"{prefix}bias": (outputs,)}
    return shapes if bias else {f"{prefix}weight": (outputs, inputs)}


def recurrent_shapes(prefix: str, cell: str, inputs: int, units: int) -> Shapes:
    terms = GATES[cell] * units
    recurrent = linear_shapes(f"{prefix}recurrent_", terms, units, bias=cell == "gru")
    return linear_shapes(f"{prefix}input_", terms, inputs) | recurrent


def given_in(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a header that have a value, with lists as tuples."""
    return {
        name: tuple(own) if isinstance(own, list) else own for name, own in stored.items() if own is not None
    }


class Step(NamedTuple):
    """Work that a generator leaves to its caller, who may batch it with other steps of the same model."""

    run: Callable[[list[Any]], None]  # takes the parts of all the steps
    part: Any


class Sequences(NamedTuple):
    """End to end: ids [symbols], or the columns of images [columns, height]."""

    values: NDArray[Any]
    lengths: Longs

    @classmethod
    def of(cls, parts: Sequence[NDArray[Any]]) -> "Sequences":
        return cls(np.concatenate(parts), np.array([len(part) for part in parts], np.int64))

    def take(self, rows: Longs) -> "Sequences":
        lengths, ends = self.lengths[rows], np.cumsum(self.lengths)[rows]
        return Sequences(
            self.values[np.repeat(ends - np.cumsum(lengths), lengths) + np.arange(lengths.sum())], lengths
        )

    def parts(self) -> list[NDArray[Any]]:
        return np.split(self.values, np.cumsum(self.lengths)[:-1])


def as_text(number: int, item: object) -> str:
    if not isinstance(item, str):
        raise DataError(f"input {number:,} is of type {type(item).__name__}; give strings")
    return item
