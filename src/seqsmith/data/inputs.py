"""One input of a command: a file, a pipe or data in memory. Its first lines can be looked at."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from seqsmith.data.decoding import joined, read_line_batches
from seqsmith.data.formats import workbook
from seqsmith.data.normalisation import INVISIBLE, looks_blank
from seqsmith.data.records import HEAD, Ahead, Reading
from seqsmith.data.sources import Texts, counted
from seqsmith.data.streams import read_bytes, source_name, suffix
from seqsmith.errors import DataError, warn

QUOTED = r'"(?:[^"]|"")*+"'
LONGEST_TITLE = 5  # rows above a table
_FENCE = re.compile(r"\s*+```\w*+\s*+")
_SPLITS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test",),
}


class File:
    """It is read once. Accents stay as they were written, since offsets refer to them."""

    def __init__(self, source: Path | BinaryIO | Texts, reading: Reading) -> None:
        self.source, self.reading = source, reading
        self.path = source if isinstance(source, Path) else None
        self.in_memory = isinstance(source, Texts)
        self.suffix = suffix(self.path) if self.path else ""
        self.numbered = "line"  # what a row's number counts; formats without lines set another
        self._name = "the data in memory" if isinstance(source, Texts) else source_name(source)

    def __str__(self) -> str:
        return self._name

    def place(self, line: int) -> str:
        return f"example {line:,}" if self.in_memory else f"{self}, {self.numbered} {line:,}"

    def fault(self, line: int, message: str) -> DataError:
        return DataError(f"{self.place(line)}: {message}")

    @cached_property
    def batches(self) -> Iterator[list[str]]:
        """The lines as they arrive, with the CR of a CRLF."""
        assert not isinstance(self.source, Texts)
        if self.sheet is not None:
            return iter([[workbook.as_line(cells)[:-1] for cells in self.sheet]])
        return read_line_batches(
            self.source, self.reading.encoding, exact=True, is_document=self.suffix == ".json"
        )

    @cached_property
    def sheet(self) -> list[list[str]] | None:
        """A workbook's rows. Unlike its lines, they keep the line breaks of their cells."""
        if not (self.path and self.suffix == ".xlsx" and self.path.is_file()):
            return None
        is_workbook = workbook.is_office_file(next(read_bytes(self.path), b""))
        return workbook.read(read_bytes(self.path), str(self), warn) if is_workbook else None

    def arrived(self) -> list[str]:
        """Some first lines, without waiting for any but the first."""
        first = next(self.batches, [])
        self.batches = chain([first], self.batches)
        return [line.rstrip("\r") for line in first[:HEAD]] or [""]

    @cached_property
    def written(self) -> Ahead[str]:
        """Each line, with the CR of a CRLF. One that only looks filled is empty, as is a Markdown fence."""
        lines = Ahead(chain.from_iterable(self.batches))
        text = "\n".join(line.rstrip("\r") for line in lines.head)
        if text.startswith("{\\rtf1") or (self.suffix == ".xls" and text.lstrip().startswith("<")):
            kind = "rich text" if text.startswith("{") else "HTML or XML"
            raise DataError(f"{self} is {kind}. Save it as plain text, CSV or .xlsx")
        rest = self._ended_at_cr(lines, text) if "\r" in text else lines
        if _FENCE.fullmatch(text.lstrip().partition("\n")[0]):
            rest = ("" if _FENCE.fullmatch(line) else line for line in rest)
        return Ahead(line if line[:1].isalnum() or not _only_looks_filled(line) else "" for line in rest)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each with its number, and without its end."""
        return enumerate((line.rstrip("\r") for line in self.written), start=1)

    def whole(self) -> str:
        return joined((f"{line}\n" for _, line in self.lines()), self)

    @cached_property
    def head(self) -> list[str]:
        return [line.rstrip("\r") for line in self.written.head]

    @cached_property
    def sample(self) -> list[str]:
        """The first lines that are filled."""
        return [line for line in self.head if line.strip()]

    def share_with(self, separator: str) -> float:
        return sum(separator in line.strip(separator) for line in self.sample) / max(len(self.sample), 1)

    def choose_split(self, names: Sequence[str]) -> str:
        """Training takes `train`, --valid takes `validation`, and `eval` takes `test`."""
        split = self.reading.split
        if len(names) == 1:
            if any(names[0].lower() in own for name, own in _SPLITS.items() if name != split):
                warn(f"{self} has no split {split!r}, so its only one, {names[0]!r}, is read")
            return names[0]
        if not (found := next((name for name in names if name.lower() in _SPLITS[split]), None)):
            raise DataError(
                f"{self} holds {', '.join(names):.200}, and no split {split!r}. Give one part alone"
            )
        others = ", ".join(name for name in names if name != found)
        warn(f"{self}: read the split {found!r}, and not {others:.200}")
        return found

    def skipped_title(self, rows: int) -> None:
        if rows:
            warn(f"{self}: skipped {counted(rows, 'row')} above the table")

    def refuse_chosen(self, form: str, usable: Sequence[str] = ()) -> None:
        if idle := [role for role in self.reading.chosen if role not in usable]:
            raise DataError(
                f"--{idle[0]}-column cannot apply: {self} is read as {form}, which has no such column. "
                "Drop it"
            )

    def _ended_at_cr(self, lines: Iterable[str], head: str) -> Iterable[str]:
        """Excel for the Mac ends rows at CR and breaks a cell's lines at LF, and an editor adds a last LF."""
        bare = re.sub(QUOTED, "", head).rstrip("\n")
        if "\n" not in bare and bare.count("\r") > 1:
            warn(f"{self}: its lines are taken to end at CR, as it has LF only inside quotes or at its end")
            return (part for line in lines for part in line.rstrip("\r").split("\r"))
        if number := next((at for at, own in enumerate(head.split("\n"), 1) if own.count("\r") > 2), 0):
            warn(
                f"{self.place(number)} holds carriage returns, which end no line in a file with LF. "
                "If they should, save the file with one kind of line end"
            )
        return lines


def _only_looks_filled(line: str) -> bool:
    return looks_blank(line) and any(map(line.__contains__, INVISIBLE))
