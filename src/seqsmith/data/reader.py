"""The one reader behind every command: from files, folders or frames to a stream of a task's examples."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, Generic

from seqsmith.data.cells import cell_text
from seqsmith.data.decoding import SMALLER, read_lines
from seqsmith.data.detection import format_of, is_table, read_rows
from seqsmith.data.folders import find_files
from seqsmith.data.formats import annotations
from seqsmith.data.headers import Column
from seqsmith.data.inputs import File
from seqsmith.data.records import HEAD, Item, Reading
from seqsmith.data.sources import Source, Texts, counted, name_of
from seqsmith.data.tables import Table
from seqsmith.errors import DataError, SettingError
from seqsmith.machine import fitting_in_memory


class ExampleReader(Generic[Item]):
    """A task's subclass makes examples of each file. Iterating holds only the head of one or two files."""

    columns: Sequence[Column]
    inputs = 1  # how many of them, from the first, a model is given
    takes_tokens = False  # whether `predict` reads CoNLL's sentences, and not its lines
    marked_inputs: Sequence[str] = ("csv", "json")  # the formats that `predict` knows by their opening

    def __init__(self, source: Source, reading: Reading | None = None) -> None:
        self.source, self.reading = source, reading or Reading()
        self._forms: list[str] = []
        if odd := set(self.reading.chosen) - {column.role for column in self.columns}:
            raise SettingError(f"--{min(odd)}-column does not apply to this task; drop it")

    def __iter__(self) -> Iterator[Item]:
        self._forms.clear()
        if isinstance(self.source, Texts):
            yield from self.from_file(File(self.source, self.reading))
            return
        paths = find_files(self.source)
        files: Iterable[File] = map(self.open, paths)
        if self.reading.format == "aligned" and len(paths) != 2:
            raise DataError(f"--format aligned needs two files, and there are {len(paths):,}")
        if len(paths) == 2:
            first, second = files = list(files)
            are_plain = {format_of(first), format_of(second)} <= {None, "csv", "tsv", "lines"}
            if self.reading.format == "aligned" or (are_plain and self.are_aligned(first, second)):
                yield from self.from_aligned(first, second)
                return
        yield from chain.from_iterable(map(self.from_file, files))

    def read(self) -> list[Item]:
        with fitting_in_memory(name_of(self.source), SMALLER):
            return list(self)

    @property
    def form(self) -> str:
        """What the files that have been read were taken for."""
        more = f" and {counted(len(self._forms) - 3, 'more file')}" if len(self._forms) > 3 else ""
        return "; ".join(self._forms[:3]) + more

    def from_file(self, file: File) -> Iterator[Item]:
        raise NotImplementedError

    def from_aligned(self, first: File, second: File) -> Iterator[Item]:
        raise DataError("this task takes no aligned files; drop --format")

    def are_aligned(self, first: File, second: File) -> bool:
        return not (is_table(first, self.columns) and is_table(second, self.columns))

    @classmethod
    def as_input(cls, cells: list[Any], place: str) -> Any:
        """A row's cells, of the inputs or of all columns, as `predict` or `score` takes them."""
        texts = tuple(cell_text(cell, place) for cell in cells)
        return texts if len(texts) > 1 else texts[0]

    @classmethod
    def as_line(cls, cells: list[Any], place: str, *, has_columns: bool) -> Any:
        """The same cells as a line of a command's input. A space for each break keeps offsets true."""
        breaks = "[\t\r\n]" if has_columns else "[\r\n]"
        return "\t".join(re.sub(breaks, " ", cell_text(cell, place)) for cell in cells)

    @classmethod
    def from_frame(cls, frame: Texts, reading: Reading, *, with_answers: bool) -> list[Any]:
        """One for each row."""
        file = File(frame, cls(frame, reading).reading)  # which refuses another task's columns
        table = Table(file, read_rows(file, None), cls.columns)
        count = len(cls.columns) if with_answers else cls.inputs
        places = table.inputs(count) if table.head else [0] * count
        return [cls.as_input([row.cells[place] for place in places], file.place(row.line)) for row in table]

    def open(self, path: Path) -> File:
        file = File(path, self.reading)
        is_text = not path.is_dir() and format_of(file) != "parquet"
        if is_text and not file.sample and len(file.head) < HEAD:
            raise DataError(f"{path} is empty. Give a file with examples in it")
        return file

    def note(self, form: str, file: File | None = None) -> None:
        self._forms.append(f"{form}: {file}" if file and file.path else form)

    def table(self, file: File) -> Table:
        """Of annotation tools' exports, only the finished records."""
        if isinstance(file.source, Texts) and file.source.names is None:
            self._check_tuples(file.source)
        if (format := format_of(file)) == "json":
            return Table(file, annotations.read(file), self.columns)
        table = Table(file, read_rows(file, format), self.columns)
        export = annotations.read_table(table)
        return Table(file, export, self.columns) if export else table

    def label_names(self) -> dict[str, str]:
        """By their numbers, from --label-names."""
        given = self.reading.label_names
        if not given or given == "none":
            return {}
        is_path = "," not in given
        names = list(filter(str.strip, read_lines(Path(given)))) if is_path else given.split(",")
        return {str(number): name.strip() for number, name in enumerate(names)}

    def _check_tuples(self, data: Texts) -> None:
        roles = [column.role for column in self.columns]
        for number, item in enumerate(data.items, start=1):
            if not isinstance(item, list) or not 2 <= len(item) == len(data.items[0]) <= len(roles):
                kind = "pairs" if len(roles) == 2 else "tuples"
                raise DataError(
                    f"example {number:,} is {item!r:.80}; give ({', '.join(roles)}) {kind}, or the "
                    "paths of files"
                )


def read_valid(read: Callable[[Source], Item], valid: Source, data: Source) -> Item:
    """Adds advice to an error, if `data` is two files and `valid` only one."""
    try:
        return read(valid)
    except DataError as error:
        if isinstance(valid, Texts) or isinstance(data, Texts) or (len(valid), len(data)) != (1, 2):
            raise
        raise DataError(
            f"{error}. For aligned files, give --valid twice, in the order of the data"
        ) from error
