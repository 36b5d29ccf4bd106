"""How a task plugs in to the trainer, the command line, the server and export."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seqsmith.data.queries import LINES_AT_ONCE as LINES_AT_ONCE
from seqsmith.data.queries import InputFile as InputFile
from seqsmith.errors import ModelError
from seqsmith.machine import in_chunks
from seqsmith.settings import Definition
from seqsmith.tasks.model import Score
from seqsmith.training.settings import TrainingSettings

Model = TypeVar("Model")
Arrays = dict[str, NDArray[Any]]
Answer = tuple[Any, float | None]  # a row's prediction, and its probability

SYMBOLS_AT_ONCE = 2048  # in one call to a served model: enough to fill its batches, and soon over


class Budget(Protocol):
    """Adds up a request's cost, and raises when it passes the server's `limit` of that name."""

    limits: Any

    def check(self, limit: str, amount: int, what: str, param: str, remedy: str = ...) -> None: ...
    def spend(self, limit: str, amount: int, what: str, param: str) -> None: ...
    def work(self, symbols: int, param: str) -> None: ...
    def numbers(self, count: int, param: str) -> None: ...
    def read(self, texts: Iterable[str], param: str) -> int: ...


class Item(NamedTuple):
    """One input of a request."""

    value: Any  # as the model takes it
    cost: int  # in symbols
    number: int  # from 1


class GraphCodec:
    """Turns texts into the inputs of the task's ONNX graph; see `seqsmith.onnx_graphs.Codec`."""

    def __init__(self, header: Mapping[str, Any]) -> None:
        self.header = header

    @classmethod
    def metadata(cls, spec: Any) -> dict[str, Any]:
        """What a program would otherwise have to work out from the header."""
        return {}

    def inputs(self, items: list[Any]) -> Arrays:
        raise NotImplementedError

    def tokens(self, text: str) -> list[str]:
        raise ModelError(f"a model of the task {self.header['task']} has symbols; use inputs and decode")

    def decode(self, symbols: list[int], source: Any, attention: ArrayLike | None) -> str:
        raise ModelError(f"a {self.header['task']} writes no text; its labels are in header['labels']")


class Interface(Generic[Model]):
    """A subclass is a row of the table of tasks. An instance puts one model behind commands and routes."""

    model_type: ClassVar[Any]  # made from a ModelFile; has file, info, predict, score and evaluate
    settings: ClassVar[type[TrainingSettings]] = TrainingSettings
    codec: ClassVar[type[GraphCodec]] = GraphCodec
    # These need PyTorch or ONNX, so they are named as "module:name", and imported when they are used.
    dataset: ClassVar[str]
    engine: ClassVar[str]
    graph: ClassVar[str]

    summary: ClassVar[str]  # for the help of `train`
    example: ClassVar[str]  # its arguments
    line: ClassVar[str] = ""  # for the help of `predict`: what a line holds, and its result
    # The commands that take such a model, the usual one first, and their flags.
    commands: ClassVar[Mapping[str, Sequence[Definition]]] = {"predict": (), "eval": ()}

    own_suffixes: ClassVar[Sequence[str]] = ()  # of the files that `predict --out` leaves to `write`

    request_options: ClassVar[Sequence[Definition]] = ()  # of /v1/predict
    score_options: ClassVar[Sequence[Definition]] = ()  # of /v1/score
    request_fields: ClassVar[Mapping[str, str]] = {}  # of an input that is no text, with their help
    input_kind = "text"  # a served model is replaced only by one of the same kind
    input_form = '"source": text'
    target_form: tuple[type, str] = str, "text"  # of an answer to score

    def __init__(self, model: Model, load: Callable[[Path], Any] | None = None) -> None:
        """`load` opens a further model as this one was opened."""
        self.model, self._load = model, load
        self._model: Any = model

    def predict(self, file: InputFile, as_json: bool, **options: Any) -> Iterator[str]:
        """The text to print, as the input arrives."""
        file.warn_of_columns()
        for _, lines in file.lines():
            results = self._model.predict(lines, **options)
            yield as_lines(to_json(result.to_json()) if as_json else result.output for result in results)

    def answer(self, file: InputFile, **options: Any) -> Iterator[Answer]:
        """For `predict --out`: one for each row."""
        for _, lines in self.input_lines(file, options):
            yield from map(self.as_answer, self._model.predict(lines, **options))

    def write(self, path: Path, file: InputFile, **options: Any) -> None:
        raise NotImplementedError

    def amended(self, **options: Any) -> Model:
        """The model with the options of the command `export` in its file."""
        return self.model

    def as_answer(self, result: Any) -> Answer:
        return result.output, getattr(result, "probability", None) if result.output else None

    def input_lines(self, file: InputFile, options: Mapping[str, Any]) -> Iterator[tuple[int, list[Any]]]:
        return file.lines()

    def score(self, file: InputFile, **options: Any) -> Iterator[list[Score]]:
        return (self._model.score(lines) for _, lines in file.lines())

    def evaluate(self, data: Sequence[Path], **options: Any) -> dict[str, Any]:
        return dict(self._model.evaluate(data, **options))

    def read_input(self, fields: dict[str, Any], number: int, budget: Budget) -> Item | None:
        """None unless the fields have the `input_form`. No value that comes out may be taken for a path."""
        if fields.keys() != {"source"} or not isinstance(fields["source"], str):
            return None
        return Item(fields["source"], budget.read(fields.values(), "inputs"), number)

    def read_scored(self, fields: dict[str, Any], number: int, budget: Budget) -> Item | None:
        """An input with its answer."""
        target = fields.pop("target", True)
        if not isinstance(target, self.target_form[0]) or not (
            item := self.read_input(fields, number, budget)
        ):
            return None
        if isinstance(target, list):  # tags are long beside the characters that they stand for
            budget.check("max_prompt", len(target), "the length of a target", "inputs")
        written = budget.read([target], "inputs") if isinstance(target, str) else 0
        return Item((item.value, target), item.cost + written, number)

    @property
    def scored_form(self) -> str:
        return f'{{{self.input_form}, "target": {self.target_form[1]}}}'

    def predict_items(self, items: list[Item], budget: Budget, **options: Any) -> Iterator[list[Any]]:
        return (self._model.predict([item.value for item in part], **options) for part in in_parts(items))

    def score_items(self, part: list[Item], **options: Any) -> list[Score]:
        return list(self._model.score([item.value for item in part], start=part[0].number, **options))


def in_parts(items: Iterable[Item]) -> Iterator[list[Item]]:
    return in_chunks(items, lambda item: item.cost, SYMBOLS_AT_ONCE, SYMBOLS_AT_ONCE)


def without_empty_columns(line: str) -> str:
    """The first tab stays: it may come before an empty side."""
    first, tab, rest = line.partition("\t")
    return first + tab + rest.rstrip("\t")


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def padded(rows: Sequence[Any], kind: type = np.int64) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """With zeros after each row's end, and at least one step; and the lengths."""
    lengths = np.array(list(map(len, rows)), np.int64)
    array: NDArray[Any] = np.zeros((len(rows), max(lengths.max(), 1), *np.shape(rows[0])[1:]), kind)
    for row, own in zip(array, rows, strict=True):
        row[: len(own)] = own
    return array, lengths
