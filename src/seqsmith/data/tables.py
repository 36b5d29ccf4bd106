"""Finds a table's header, and in it the columns that a task needs."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from seqsmith.data.detection import TABLES, format_of, read_rows
from seqsmith.data.formats import delimited
from seqsmith.data.formats.arrow import is_arrow
from seqsmith.data.normalisation import normalise
from seqsmith.data.records import Ahead, File, Reading, Remembered, Row, Rows, as_string, mostly, width_of
from seqsmith.data.sources import counted
from seqsmith.data.streams import SMILES_SUFFIXES, from_argument, suffix
from seqsmith.errors import DataError, warn

_LONGEST_TITLE = 5  # rows
_ROW_NUMBERS = ("", "id", "idx", "index", "#", "unnamed:_0")  # names of columns that hold no data
_LANGUAGE = re.compile(
    "(?:ar|cs|da|de|el|en|es|fi|fr|hi|hu|it|ja|ko|nl|pl|pt|ro|ru|sv|tr|uk|vi|zh)(?:_[a-z]{2})?|"
    "ara|deu|eng|fra|hin|ita|jpn|kor|por|rus|spa|zho|arabic|chinese|czech|dutch|english|french|german|hindi|"
    "italian|japanese|korean|polish|portuguese|russian|spanish|swedish|turkish"
)


class Column(NamedTuple):
    role: str  # as in its flag, --ROLE-column
    usual: str  # its names in a header, with spaces between, from the plainest to the vaguest
    # Where no name settles it: which of these columns' first cells are its own. By default, their order does.
    spot: Callable[[File, list[list[str]]], int] | None = None

    @property
    def names(self) -> list[str]:
        return self.usual.split()


def as_name(cell: Any) -> str:
    return re.sub(r"[\s_-]+", "_", normalise(from_argument(as_string(cell)[:200])).strip().casefold())


def is_name(cell: Any) -> bool:
    """Could stand in a header."""
    return bool(re.fullmatch(r"[^\W\d][\w.-]*(?: \w+)?", as_string(cell).strip()))


class Table:
    """The rows below the header, all of one width. A row that is empty has no cells."""

    def __init__(self, file: File, found: Rows, columns: Sequence[Column], needed: int = 0) -> None:
        """A header is told by the names of the task's `columns`, or by those of the first `needed`."""
        self._needed = needed
        self.file, self.form, self.schema, self.columns = file, found.form, found.schema, columns
        self._rows = Ahead(found.rows)
        self._is_named = found.names is not None
        self.top = 0  # the last line that is not data
        self.head = [row for row in self._rows.head if width_of(row.cells)]
        self.header = found.names if self._is_named or not file.path else self._find_header()
        self.names = self._as_names(self.header or [])
        widths = Counter(width_of(row.cells) for row in self.head)
        if self.header:
            self.width = width_of(self.header)
        elif len({len(row.cells) for row in self.head}) == 1:  # the last column may be empty in most rows
            self.width = max(widths)
        else:
            self.width = max(widths, key=widths.__getitem__, default=0)

    def __iter__(self) -> Iterator[Row]:
        repeats = 0
        for row in self._rows:
            if row.line <= self.top:
                continue
            width = width_of(row.cells)
            # Files get concatenated. But in a list of words, `word` is one of them.
            if not self._is_named and width > 1 and row.cells == self.header:
                repeats += 1
                row = Row(row.line, [])
            elif width > self.width and not self._is_named and width > len(self.header or ()):
                raise self.file.fault(
                    row.line,
                    f"{width} cells where the other rows have {self.width}. Take the separator out of the "
                    "text, or put that cell in double quotes",
                )
            elif width or len(row.cells) > 1:
                row.cells.extend([""] * (self.width - len(row.cells)))
            yield row
        if repeats:
            warn(f"{self.file}: skipped {counted(repeats, 'repeat')} of the header")

    def pick(self, places: Sequence[int]) -> Iterator[Row]:
        """The filled rows, with the cells of these columns."""
        count, overflowing = 0, []
        for line, cells, _ in self:
            if width := width_of(cells):
                count += 1
                overflowing += [line] * (width > self.width and not self._is_named)
                yield Row(line, [cells[place] for place in places])
        if not count:
            raise DataError(f"{self.file} has no rows of data. Give a file with examples in it")
        if overflowing:
            warn(
                f"ignored cells of unnamed columns in {counted(len(overflowing), 'row')}; the first is "
                f"at {self.file.place(overflowing[0])}"
            )

    def side(self, place: int) -> list[str]:
        """A column's first cells."""
        return [as_string(row.cells[place]).strip() if place < len(row.cells) else "" for row in self.head]

    def named(self, columns: Sequence[Column]) -> dict[str, int]:
        """By role, from 0: the places that a flag or a usual name settles."""
        places = self._chosen(columns)
        for column in columns:
            found = (self.names.index(name) for name in column.names if name in self.names)
            place = next((own for own in found if own not in places.values()), None)
            if column.role not in places and place is not None:
                places[column.role] = place
                if self.names.count(self.names[place]) > 1:
                    warn(
                        f"{self.file} has several columns {self.names[place]!r}, and column {place + 1} is "
                        f"read. To read another, give its number with --{column.role}-column"
                    )
        return places

    def places(self, columns: Sequence[Column]) -> list[int]:
        """Those that nothing settles are the remaining columns, if there are just enough."""
        if not self.head:
            raise DataError(f"{self.file} has no rows of data. Give a file with examples in it")
        if not self.header:
            self.width = max(self.width, len(columns))
        places = self.named(columns)
        missing = [column for column in columns if column.role not in places]
        free = [place for place in range(self.width) if place not in places.values()]
        if self.header and len(free) > len(missing):
            free = [place for place in free if self.names[place] not in _ROW_NUMBERS]
        if len(free) > len(missing):
            free = [place for place in free if any(self.side(place))]
        if self.width < len(columns):
            roles = ", ".join(column.role for column in columns)
            raise DataError(f"{self.file}: {self._known}. It needs one for each of {roles}")
        if missing and len(missing) != len(free):
            raise DataError(
                f"{self.file}: {self._known}. Say which to use, by name or number, with {flags(missing)}"
            )
        for column in sorted(missing, key=lambda own: not own.spot):
            spot = column.spot(self.file, list(map(self.side, free))) if column.spot and free[1:] else 0
            places[column.role] = free.pop(spot)
        found = [places[column.role] for column in columns]
        if self.header:
            self.form += ", columns " + " and ".join(repr(self.names[place]) for place in found)
        elif found != sorted(found):
            self.form += ", " + " and ".join(
                f"{role}s in column {place + 1}" for role, place in places.items()
            )
        return found

    def inputs(self, count: int) -> list[int]:
        """The places of the task's first `count` columns, whether or not the table has the others."""
        wanted = self.columns[:count]
        if self.width <= 1 and not self.file.reading.is_chosen:
            return [0]
        for place, cell in enumerate(self.head[0].cells[: len(self.names)] if self.head else ()):
            if isinstance(cell, list) and cell and isinstance(cell[0], dict):  # Prodigy's and spaCy's tokens
                self.names[place] = f"{self.names[place]}[]"
        if len(named := self.named(wanted)) == count:
            return [named[column.role] for column in wanted]
        if not self.header and self.width > count and self.file.path and self._may_have_header():
            raise DataError(
                f"{self.file.place(self.head[0].line)} may be a header. Name the input with {flags(wanted)}"
            )
        filled = self.width - sum(name in _ROW_NUMBERS for name in self.names[: self.width])
        if count < len(self.columns) <= filled:
            with suppress(DataError):  # its advice would name flags that only training has
                return self.places(self.columns)[:count]
        return self.places(wanted)

    def skip_first_row(self, reason: str) -> None:
        warn(f"{self.file.place(self.head[0].line)} is taken for a header: {reason}")
        self.top = self.head.pop(0).line

    def doubt_first_row(self, *, by_shape: bool = True) -> None:
        """Warns if it has a usual name, or holds names and is shaped unlike all the other rows."""

        def shape(cell: str) -> tuple[bool, bool, bool]:
            return " " in cell, cell[:1].isupper(), any(map(str.isdigit, cell))

        if self.header or not self.head or not self.file.path:
            return
        sides = list(map(self.side, range(self.width)))
        stands_out = (
            by_shape
            and len(self.head) > 10
            and all(is_name(own[0]) and len(own[0]) > 2 for own in sides)
            and any(
                50 * sum(shape(cell) == shape(first) for cell in rest) < len(rest) for first, *rest in sides
            )
        )
        if stands_out or self._usual.intersection(self._as_names(self.head[0].cells)):
            warn(
                f"{self.file.place(self.head[0].line)} is read as data. If it is a header, name its columns "
                f"with {flags(self.columns)}"
            )

    @property
    def _usual(self) -> set[str]:
        return {name for column in self.columns for name in column.names}

    @property
    def _known(self) -> str:
        if not self.header:
            return f"it has {counted(self.width, 'column')} and no header with the usual names"
        return f"its columns are {', '.join(map(repr, self.names[: self.width][:12]))}" + ", ..." * (
            self.width > 12
        )

    def _may_have_header(self) -> bool:
        """The first row is names that never come again, and the second is not."""
        sides = list(map(self.side, range(self.width)))
        are_names = all(is_name(first) and first not in rest for first, *rest in sides)
        return are_names and not all(is_name(cell) for own in sides for cell in own[1:2])

    def _chosen(self, columns: Sequence[Column]) -> dict[str, int]:
        """The choices of training apply only if the file is evidently laid out as training's was."""
        given = self.file.reading.columns
        places, fits = {}, True
        for column in (own for own in columns if own.role in given):
            chosen, name = given[column.role], as_name(given[column.role])
            number = int(chosen) if chosen.isdecimal() and len(chosen) < 10 else 0
            if 1 <= number <= self.width:
                places[column.role], name = number - 1, "".join(self.names[number - 1 : number])
                fits &= not isinstance(chosen, Remembered) or name not in self._usual or name in column.names
            elif name in self.names[: self.width]:
                places[column.role] = self.names.index(name)
            elif isinstance(chosen, Remembered):
                fits = False
            else:
                raise DataError(
                    f"{self.file} has no column {chosen!r:.80} for --{column.role}-column: {self._known}"
                )
        places = {
            role: own for role, own in places.items() if fits or not isinstance(given[role], Remembered)
        }
        if len(set(places.values())) < len(places):
            raise DataError(f"{self.file}: one column was chosen twice; {self._known}")
        return places

    def _as_names(self, cells: Sequence[Any]) -> list[str]:
        """`Source (en)`, `source:` and `SourceText` give a usual name, unless two would share it."""
        plain = (re.sub(r"^#|\([^()]*\)$|[:*]$", "", as_string(cell)[:200].strip()) for cell in cells)
        bare = [as_name(re.sub("(?<=[a-z])(?=[A-Z])", "_", own)) for own in plain]
        free = self._usual.intersection(name for name, count in Counter(bare).items() if count == 1)
        taken = self._usual.union(map(as_name, self.file.reading.columns.values()))
        return [
            new if new in free and old not in taken else old
            for old, new in zip(map(as_name, cells), bare, strict=True)
        ]

    def _find_header(self) -> list[str] | None:
        """Leaves in `head` the rows below it. Rows of one cell above a wider table are a title."""
        rows = self.head
        first = next(
            (at for at, row in enumerate(rows) if sum(bool(as_string(own).strip()) for own in row.cells) > 1),
            None,
        )
        if first is None:
            at = _name_of_column(rows, self.columns[0].names, self.file)
        else:
            places = range(first, min(max(first, _LONGEST_TITLE) + 1, len(rows)))
            at = next((at for at in places if self._is_header(rows[at:], at == first)), None)
        title = at if at is not None else first if first and first <= _LONGEST_TITLE else 0
        if title:
            warn(f"{self.file}: skipped {counted(title, 'row')} above the table")
        done = title + (at is not None)
        if (
            at is not None
            and rows[done:]
            and re.fullmatch(r"(?:\s*+:?-{3,}+:?)+\s*", "".join(map(as_string, rows[done].cells)))
        ):
            done += 1  # Markdown's rule
        self.top, self.head = rows[done - 1].line if done else 0, rows[done:]
        return None if at is None else list(map(as_string, rows[at].cells))

    def _is_header(self, rows: Sequence[Row], is_first: bool) -> bool:
        cells = list(filter(None, self._as_names(rows[0].cells)))
        names, count = set(cells), len(self.columns)
        chosen = {as_name(own) for own in self.file.reading.columns.values() if not own.isdecimal()}
        usual = [names.intersection(column.names) for column in self.columns]
        known = set(filter(_LANGUAGE.fullmatch, names)).union(*usual)
        if len(names) < 2:
            return False
        if names & chosen or (all(usual) and len(known) >= count > 1):
            return True
        if self._needed and all(usual[: self._needed]) and all(map(is_name, names)):
            return True
        if not is_first:
            return False
        if len(known) > 1 and (names == known or len(names) > count):
            return True
        # As pandas, R and Excel number the columns that have no names.
        if opening := re.fullmatch("(column_?|col_?|field_?|v)[01]|0", cells[0]):
            stem, start = opening[1] or "", int(cells[0][-1])
            is_like_data = any(re.fullmatch(rf"{stem}\d+", as_name(row.cells[0])) for row in rows[1:2])
            return not is_like_data and cells == [f"{stem}{start + place}" for place in range(len(cells))]
        # As in `text,gold` or `id,text`. The vaguer names, such as `question`, are labels as well.
        plain = sum(
            bool(names.intersection(own.names[:3]))
            for own in self.columns
            if own.spot or any(other.spot for other in self.columns)
        )
        is_short = (plain >= count - 1 > 0 and len(names) == count) or bool(
            usual[0] and (len(names) > count or names & {"id", "index"})
        )
        return (
            is_short
            and all(map(is_name, names - known))
            and not any(name in map(as_name, row.cells) for row in rows[1:] for name in names - known)
        )


def _name_of_column(rows: Sequence[Row], names: Sequence[str], file: File) -> int | None:
    """Among single words, `word` may be one of them, unless it is first or a title is set off above it."""
    top = rows[: _LONGEST_TITLE + 1]
    wanted = {*names, *(as_name(own) for own in file.reading.columns.values() if not own.isdecimal())}
    are_sentences = mostly(" " in "".join(map(as_string, row.cells)).strip() for row in rows[len(top) :])
    for at, row in enumerate(top):
        is_apart = not at or are_sentences or row.line > top[at - 1].line + 1
        if is_apart and wanted.intersection(map(as_name, row.cells)):
            return at
    return None


def flags(columns: Iterable[Column]) -> str:
    return " and ".join(f"--{column.role}-column" for column in columns)


def refuse_chosen(file: File, form: str, usable: Iterable[str] = ()) -> None:
    idle = [
        role
        for role, own in file.reading.columns.items()
        if not isinstance(own, Remembered) and role not in usable
    ]
    if idle:
        raise DataError(
            f"--{idle[0]}-column cannot apply: {file} is read as {form}, which has no such column. Drop it"
        )


def has_header(file: File, columns: Sequence[Column]) -> bool:
    """Of a file that is not named as a table, whatever its separator."""
    chosen = {as_name(own) for own in file.reading.columns.values() if not own.isdecimal()}
    for line in file.sample[: _LONGEST_TITLE + 1]:
        names = {as_name(cell.strip(' "')) for cell in re.split("[\t,;|]", line[:4000])} - {""}
        if len(names) > 1 and (names & chosen or all(names.intersection(own.names) for own in columns)):
            return True
    return False


def is_table(file: File, columns: Sequence[Column]) -> bool:
    """Rather than a file of one item a line, which may hold commas too."""
    format = format_of(file)
    if format not in (None, "csv", "tsv"):
        return format in TABLES
    if has_header(file, columns) or file.share_with("\t") > (0.5 if format else 0.9):
        return True
    return bool(
        format and _is_wide(file) and delimited.regularity(file, delimited.sheet_separator(file)) > 0.5
    )


def _is_wide(file: File) -> bool:
    rows = delimited.first_rows(file, delimited.sheet_separator(file))
    return len({place for cells in rows for place, own in enumerate(cells) if own.strip()}) > 1


def open_table(file: File, columns: Sequence[Column], needed: int = 1) -> Table:
    """Of a file that may have one column only, as lists of items and the inputs of a model do."""
    format = format_of(file)
    if format not in (None, "lines", "classes", "csv", "tsv"):
        return Table(file, read_rows(file, format), columns, needed)
    if format in ("csv", "tsv"):
        separator = delimited.sheet_separator(file)
        top = delimited.first_rows(file, separator)[: _LONGEST_TITLE + 1]
        wanted = {*columns[0].names, *map(as_name, file.reading.columns.values())}
        named = next((cells for cells in top if wanted.intersection(map(as_name, cells))), None)
        # Prose has a space after its commas.
        is_prose = (
            separator == ","
            and not (file.reading.format or delimited.declared_separator(file))
            and not any(map(str.isdecimal, file.reading.columns.values()))
            and not any(re.search('^"|,[^ ]', line) for line in file.sample)
        )
        if _is_wide(file) and (
            sum(map(bool, named)) > 1
            if named
            else not is_prose and delimited.regularity(file, separator) > 0.9
        ):
            return Table(file, Rows("a table", delimited.cut(file, separator)), columns, needed)
        return Table(file, Rows("one column", delimited.one_column(file)), columns)
    if file.reading.is_chosen and format is None and delimited.find_separator(file, 0.9):
        return Table(file, delimited.read(file), columns, needed)
    refuse_chosen(file, "one item a line")
    return Table(file, Rows("lines", delimited.one_column(file), [""]), columns)


def read_items(file: File, column: Column) -> Iterator[tuple[int, Any]]:
    """Each line or, of a table, each row's cell in that column; with its number. Empty ones are included."""
    table = open_table(file, [column])
    (place,) = table.inputs(1)
    if table.header and format_of(file) in ("csv", "tsv") and not file.reading.is_chosen:
        warn(f"{file.place(table.top)} is taken for a header, and the column {table.names[place]!r} is read")
    return ((row.line, row.cells[place] if place < len(row.cells) else "") for row in table)


def aligned(first: File, second: File, columns: Sequence[Column], *, may_be_named: bool = True) -> Table:
    """Line N of each file as one row. Each may begin with the name of its column."""

    def rows() -> Iterator[Row]:
        sides = [delimited.one_column(first), delimited.one_column(second)]
        count = 0
        for own in sides[0]:
            if (other := next(sides[1], None)) is None:
                sides[0] = chain([own], sides[0])
                break
            count += 1
            yield Row(own.line, own.cells + other.cells)
        rests = [[bool(row.cells[0].strip()) for row in side] for side in sides]
        if any(map(any, rests)):  # blank lines at the end shift nothing
            raise DataError(
                f"{first} has {counted(count + len(rests[0]), 'line')} and {second} has "
                f"{count + len(rests[1]):,}. Aligned files need as many lines each; look for a line that was "
                "lost or split"
            )

    ahead, names = Ahead(rows()), None
    top = ahead.head[: _LONGEST_TITLE + 1 if delimited.is_sheet(first) else 1] if may_be_named else []
    given = first.reading.columns
    for at, row in enumerate(top):
        if all(
            as_name(cell) in (*own.names, as_name(given.get(own.role, "_")))
            for cell, own in zip(row.cells, columns, strict=True)
        ):
            names = row.cells
            if title := sum(bool(width_of(own.cells)) for own in top[:at]):
                warn(f"{first}: skipped {counted(title, 'row')} above the table")
            break
    if not names:
        refuse_chosen(first, "one of two aligned files")
    first.reading = first.reading.without_columns
    below = islice(ahead, at + 1 if names else 0, None)
    return Table(first, Rows(f"aligned lines: {first} and {second}", below, names or ["", "-"]), columns)


def is_named_table(path: Path, reading: Reading) -> bool:
    """For commands that otherwise take each line as it is, whatever it looks like."""
    if reading.format or reading.is_chosen:
        return reading.format != "lines" or reading.is_chosen
    return suffix(path) in (
        ".csv",
        ".tsv",
        ".xlsx",
        ".json",
        ".jsonl",
        ".ndjson",
        *SMILES_SUFFIXES,
    ) or is_arrow(path)
