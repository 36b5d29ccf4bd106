"""How a task plugs in to the trainer, the command line, the server and export."""

import json
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seqsmith.data.decoding import read_line_batches
from seqsmith.data.formats import lexicon
from seqsmith.data.normalisation import normalise
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import File, Reading, Row, as_text
from seqsmith.data.streams import suffix
from seqsmith.data.tables import Table, is_named_table, open_table
from seqsmith.errors import ModelError, warn
from seqsmith.machine import in_chunks
from seqsmith.settings import Definition
from seqsmith.tasks.model import Score
from seqsmith.training.settings import TrainingSettings

Model = TypeVar("Model")
Arrays = dict[str, NDArray[Any]]

LINES_AT_ONCE = 8192
SYMBOLS_AT_ONCE = 2048  # in one call to a served model: enough to fill its batches, and soon over
_CHARACTERS_AT_ONCE = 1 << 20


class InputFile:
    """What a command reads: lines, or a table, of which the model's columns are taken."""

    def __init__(self, path: Path | None, reading: Reading, reader: type[ExampleReader[Any]]) -> None:
        """`path` is None for standard input."""
        if path and suffix(path) in lexicon.SUFFIXES and not reading.format:
            reading = replace(reading, format="lexicon")
        self.path, self.reading, self.encoding = path, reading, reading.encoding
        self.columns, self.inputs = reader.columns, reader.inputs
        self.rows: deque[Row] | None = None  # if set, each row waits here for its result
        self._path = path or Path("/dev/stdin")

    def __str__(self) -> str:
        return str(self.path or "standard input")

    @property
    def source(self) -> Path | BinaryIO:
        return self.path or sys.stdin.buffer

    @property
    def suffix(self) -> str:
        return suffix(self.path) if self.path else ""

    @cached_property
    def table(self) -> Table:
        return open_table(File(self._path, self.reading), self.columns, self.inputs)

    def lines(self, *, compose: bool = True, most: int = LINES_AT_ONCE) -> Iterator[tuple[int, list[str]]]:
        """Those that have arrived, `most` at a time, with the number of the first.

        A row of a table comes as one line, with tabs between the cells that the model takes.
        """
        number, most = 1, max(most, 1)
        if is_named_table(self._path, self.reading) or self.rows is not None:
            for part in in_chunks(self._from_table(), lambda own: len(own[1]), _CHARACTERS_AT_ONCE, most):
                yield part[0][0], [normalise(line) if compose else line for _, line in part]
            return
        for lines in read_line_batches(self.source, self.encoding, compose=compose):
            for first in range(0, len(lines), most):
                yield number + first, lines[first : first + most]
            number += len(lines)

    def warn_of_columns(self) -> None:
        if self.suffix in (".conll", ".conllu"):
            warn(
                f"each line of {self} is read as one input, with all its columns. "
                "For labelled data, use `seqsmith eval`"
            )

    def _from_table(self) -> Iterator[tuple[int, str]]:
        table = self.table
        places = table.inputs(self.inputs) if table.head else [0]
        for row in table:
            if table.header and table.width > 1 and len(row.cells) < table.width:  # an empty line is no row
                continue
            cells = (
                as_text(cell, table.file.place(row.line)) for at in places for cell in row.cells[at : at + 1]
            )
            # One space for each character, so that offsets stay true.
            line = "\t".join(re.sub("[\t\r\n]" if table.width > 1 else "[\r\n]", " ", cell) for cell in cells)
            if self.rows is not None:
                self.rows.append(row)
            yield row.line, line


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

    request_options: ClassVar[Sequence[Definition]] = ()  # of /v1/predict
    request_fields: ClassVar[Mapping[str, str]] = {}  # of an input that is no text, with their help
    input_kind = "text"  # a served model is replaced only by one of the same kind
    input_form = '"source": text'
    target_form: ClassVar[tuple[type, str]] = str, "text"  # of an answer to score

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

    def as_cells(self, result: dict[str, Any]) -> tuple[Any, float | None]:
        """The prediction and its probability for a table, from a result of `predict --json`."""
        return result["output"], result.get("probability") if result["output"] else None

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

    def score_items(self, part: list[Item]) -> list[Score]:
        return list(self._model.score([item.value for item in part], start=part[0].number))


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
