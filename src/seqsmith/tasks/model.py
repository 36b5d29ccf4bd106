"""What the models of all tasks share."""

import copy
import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.items import ItemReader
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import Reading
from seqsmith.data.sources import Texts, as_source, is_frame, without_nulls
from seqsmith.errors import DataError, ModelError, SettingError
from seqsmith.machine import usable_cores
from seqsmith.modelfile import SCALE_SUFFIX, ModelFile, Shapes, are_numbers
from seqsmith.nn import GATES
from seqsmith.settings import definitions, parse_values

NORMALISATION = "NFC"
NOT_FINITE = "the model's scores are not finite; train it again, at a lower --rate"
_UNSEEN_NAMED = 20

Longs = NDArray[np.int64]
Method = TypeVar("Method", bound=Callable[..., Any])


def takes_frames(method: Method) -> Method:
    """Lets `predict` or `score` take a DataFrame, with the column keywords, for one result a row."""

    @functools.wraps(method)
    def wrapper(model: "Model", *inputs: Any, **keywords: Any) -> Any:
        if inputs and is_frame(inputs[0]):
            columns = {name: keywords.pop(name) for name in list(keywords) if name.endswith("_column")}
            frame, reading = as_source(inputs[0]), Reading.recalled(model.file.header, **columns)
            assert isinstance(frame, Texts)
            inputs = (
                model.reader.from_frame(frame, reading, with_answers=method.__name__ == "score"),
                *inputs[1:],
            )
        return method(model, *map(without_nulls, inputs), **keywords)

    return cast(Method, wrapper)


class Model:
    """Immutable, so threads may share it. It releases the GIL while it computes."""

    reader: ClassVar[type[ExampleReader[Any]]] = ItemReader  # of one column of texts
    spec: Any  # the header, parsed
    engine: Any  # what computes: the native core, unless `with_engine` gave another

    def __init__(self, file: ModelFile, *, threads: int | None = None) -> None:
        self.file, self.threads = file, threads or usable_cores()

    def with_engine(self, engine: Any) -> Self:
        """The same model, computed elsewhere: on a GPU, for one."""
        twin = copy.copy(self)
        twin.engine = engine
        return twin

    def _info(self, architecture: Mapping[str, Any], details: Mapping[str, Any]) -> dict[str, Any]:
        header, tensors = self.file.header, self.file.tensors
        return {
            "task": header["task"],
            "format_version": header.get("format_version"),
            **architecture,
            "parameters": sum(
                array.size
                for name, array in tensors.items()
                if not name.endswith(SCALE_SUFFIX) and array.dtype.kind != "u"  # scales and counts
            ),
            "weights": "int8" if self.file.is_int8 else "fp32",
            **details,
            "metrics": dict(header.get("metrics", {})),
        }


class Score(NamedTuple):
    logprob: float  # nats
    per_symbol: list[float]


def native_linear(file: ModelFile, weight: str, bias: str = "") -> _core.Linear:
    tensors = file.tensors
    if tensors[weight].dtype == np.int8:
        return _core.Linear.int8(tensors[weight], tensors[weight + SCALE_SUFFIX], tensors.get(bias))
    return _core.Linear.fp32(tensors[weight], tensors.get(bias))


def native_tensors(file: ModelFile, shapes: Shapes) -> tuple[dict[str, _core.Linear], dict[str, Any]]:
    """The matrices and the vectors, as the core's models take them."""
    matrices = {name: native_linear(file, name) for name, shape in shapes.items() if len(shape) == 2}
    return matrices, {name: file.tensors[name] for name in shapes if name not in matrices}


def linear_shapes(prefix: str, outputs: int, inputs: int, *, bias: bool = True) -> Shapes:
    shapes: Shapes = {f"{prefix}weight": (outputs, inputs), f"{prefix}bias": (outputs,)}
    return shapes if bias else {f"{prefix}weight": (outputs, inputs)}


def recurrent_shapes(prefix: str, cell: str, inputs: int, units: int) -> Shapes:
    terms = GATES[cell] * units
    recurrent = linear_shapes(f"{prefix}recurrent_", terms, units, bias=cell == "gru")
    return linear_shapes(f"{prefix}input_", terms, inputs) | recurrent


@contextmanager
def reading_header() -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, SettingError) as error:
        raise ModelError(f"its header is incomplete or malformed ({error!s:.200})") from error


def stored_settings(kind: type, stored: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Stricter than with a user's values: only these settings, and no number in the form of text."""
    for name, value in stored.items():
        if name not in names:
            raise TypeError(f"{name!r} has no place there")
        texts = any(isinstance(item, str) for item in (value if isinstance(value, list) else [value]))
        if texts and not definitions(kind)[name].choices:
            raise TypeError(f"{name!r} is text")
    return parse_values(kind, stored)


def check_header(header: Mapping[str, Any]) -> None:
    if (found := header.get("normalisation")) != NORMALISATION:
        raise ModelError(f"this Seqsmith does not know its normalisation, {found!r:.80}")
    if not are_numbers(header.get("metrics", {})):
        raise ModelError("its metrics are malformed")


def name_unseen(unseen: Sequence[str]) -> str:
    more = f" and {len(unseen) - _UNSEEN_NAMED} more" if len(unseen) > _UNSEEN_NAMED else ""
    return f"the model has never seen {', '.join(map(repr, unseen[:_UNSEEN_NAMED]))}{more}"


def sampling_seed(given: int | None) -> int:
    return int.from_bytes(os.urandom(8)) if given is None else given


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

    def parts(self) -> list[NDArray[Any]]:
        return np.split(self.values, np.cumsum(self.lengths)[:-1])


def as_text(number: int, item: object) -> str:
    if not isinstance(item, str):
        raise DataError(f"input {number:,} is of type {type(item).__name__}; give strings")
    return item
