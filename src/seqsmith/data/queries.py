"""What `predict`, `score` and `embed` read: lines as they arrive, or the model's columns of a table."""

import re
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from seqsmith.data.detection import is_named_table, open_table
from seqsmith.data.formats import conll, conllu, delimited, jsonl, lexicon, quoting, rasa
from seqsmith.data.formats.fasttext import PREFIX
from seqsmith.data.headers import Names, as_name, stands_out
from seqsmith.data.inputs import File
from seqsmith.data.normalisation import normalise
from seqsmith.data.reader import ExampleReader
from seqsmith.data.records import Reading, Row
from seqsmith.data.tables import Table
from seqsmith.errors import warn
from seqsmith.machine import in_chunks

LINES_AT_ONCE = 8192
_CHARACTERS_AT_ONCE = 1 << 20
_LONGEST_HEADER = 4000  # characters


class InputFile:
    def __init__(self, path: Path | None, reading: Reading, reader: type[ExampleReader[Any]]) -> None:
        """`path` is None for standard input."""
        self.file, self.reader = File(path or sys.stdin.buffer, reading), reader
        self.path, self.encoding = path, reading.encoding
        self.inputs = reader.inputs  # how many of the task's columns are taken
        self.rows: deque[Row] | None = None  # if set, each row waits here for its result

    def __str__(self) -> str:
        return str(self.file)

    @cached_property
    def table(self) -> Table:
        table = open_table(self.file, self.reader.columns, self.inputs)
        table.doubt_first_row(self.reader.columns[: self.inputs], is_answered=True)
        return table

    def lines(self, *, compose: bool = True, most: int = LINES_AT_ONCE) -> Iterator[tuple[int, list[Any]]]:
        """The lines that have arrived, `most` at a time, with the number of the first.

        A row of a table comes as one line, with tabs between the cells that the model takes.
        """
        number, most = 1, max(most, 1)
        if not (is_named_table(self.file) or self.file.reading.format):
            self._settle_format()
        if is_named_table(self.file) or self.rows is not None:
            for part in in_chunks(self._from_table(), lambda own: len(own[1]), _CHARACTERS_AT_ONCE, most):
                yield part[0][0], [normalise(line) if compose else line for _, line in part]
            return
        for written in self.file.batches:
            lines = [line.rstrip("\r") for line in written]
            if compose and lines:
                lines = normalise("\n".join(lines)).split("\n")
            for first in range(0, len(lines), most):
                yield number + first, lines[first : first + most]
            number += len(lines)

    def warn_of_columns(self) -> None:
        if self.file.suffix in (*conll.SUFFIXES, *conllu.SUFFIXES) and not self.reader.takes_tokens:
            warn(
                f"each line of {self} is read as one input, with all its columns. "
                "For labelled data, use `seqsmith eval`"
            )

    def _settle_format(self) -> None:
        file = self.file
        names = Names(self.reader.columns, file.reading, self.inputs)
        format = _marked_format(file, names, self.reader.marked_inputs)
        if format in ("csv", "tsv"):  # as a suffix, since --format would also accept stray quotes
            warn(f"{file.place(1)} is taken for a header. To have it answered, give --format lines")
            file.suffix = f".{format}"
        else:
            file.reading = replace(file.reading, format=format)

    def _from_table(self) -> Iterator[tuple[int, Any]]:
        table = self.table
        places = table.inputs(self.inputs) if table.head else [0]
        for row in table:
            if table.header and table.width > 1 and len(row.cells) < table.width:  # an empty line is no row
                continue
            if self.rows is not None:
                self.rows.append(row)
            cells = [cell for place in places for cell in row.cells[place : place + 1]]
            yield row.line, self.reader.as_line(cells, self.file.place(row.line), has_columns=table.width > 1)


def _marked_format(file: File, names: Names, formats: Sequence[str]) -> str:
    """By what has arrived, since a pipe may wait for answers. Keys and headers must name the input."""
    if file.suffix in lexicon.SUFFIXES:
        return "lexicon"
    if file.suffix in rasa.SUFFIXES and "rasa" in formats:
        return "rasa"
    lines = [line[:_LONGEST_HEADER] for line in file.arrived()]
    first, text, words = lines[0], "\n".join(lines[:50]), lines[0].split()
    if "json" in formats and jsonl.OPENING.match(text) and "\t" not in first:
        keys = re.findall(r'"([^"\n]+)"\s*+:', text)
        return "json" if names.of_input.intersection(map(as_name, keys)) else "lines"
    if "fasttext" in formats and words[1:] and any(own.startswith(PREFIX) for own in (words[0], words[-1])):
        return "fasttext"
    if "csv" not in formats:
        return "lines"
    for separator in "\t,;":  # prose has a space after its commas
        if f"{separator} " not in first and names.are_header(next(quoting.parsed([first], separator))):
            return "tsv" if separator == "\t" else "csv"
    if lines[1:] and not file.suffix and as_name(quoting.unquoted(first)) in names.of_input:
        if stands_out(lines, 0.9):
            return "csv"
        warn(f"{file.place(1)} is answered like the others. If it is a header, give --format csv")
    return "csv" if delimited.DECLARATION.fullmatch(first) else "lines"
