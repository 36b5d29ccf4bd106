"""A table's rows, and among its columns those that a task needs."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from seqsmith.data.cells import as_string, width_of
from seqsmith.data.headers import ROW_NUMBERS, Column, Names, as_name, flags, is_name, stands_out
from seqsmith.data.inputs import File
from seqsmith.data.records import Ahead, Remembered, Row, Rows, Tally
from seqsmith.data.sources import counted
from seqsmith.errors import DataError, warn

_MARKDOWN_RULE = re.compile(r"(?:\s*+:?-{3,}+:?)+\s*")


class Table:
    """The rows below the header, all of one width. A row that is empty has no cells."""

    def __init__(self, file: File, found: Rows, columns: Sequence[Column], needed: int = 0) -> None:
        """A header is told by the names of the task's `columns`, or by those of the first `needed`."""
        self.file, self.form, self.schema, self.columns = file, found.form, found.schema, columns
        self._rows, self._wanted = Ahead(found.rows), Names(columns, file.reading, needed)
        self._is_named = found.names is not None  # by the format itself
        self.top = 0  # the last line that is not data
        self.head = [row for row in self._rows.head if width_of(row.cells)]
        self.header = found.names
        if not self._is_named and not file.in_memory:
            self._take_header()
        self.names = self._wanted.of(self.header or [])
        widths = Counter(width_of(row.cells) for row in self.head)
        if self.header:
            self.width = width_of(self.header)
        elif len({len(row.cells) for row in self.head}) == 1:  # the last column may be empty in most rows
            self.width = max(widths)
        else:
            self.width = max(widths, key=widths.__getitem__, default=0)

    def __iter__(self) -> Iterator[Row]:
        repeats = Tally()
        for row in self._rows:
            if row.line <= self.top:
                continue
            width = width_of(row.cells)
            # Files get concatenated. But in a list of words, `word` is one of them.
            if not self._is_named and width > 1 and row.cells == self.header:
                repeats.add(self.file.place(row.line))
                row = Row(row.line, [])
            elif width > self.width and not self._is_named and width > len(self.header or ()):
                raise self.file.fault(
                    row.line,
                    f"{width} cells where the other rows have {self.width}. Take the separator out of the "
                    "text, or put that cell in double quotes",
                )
            elif len(row.cells) < self.width and (width or len(row.cells) > 1):
                row.cells.extend([""] * (self.width - len(row.cells)))
            yield row
        repeats.warn("skipped {} of the header", "repeat")

    def pick(self, places: Sequence[int]) -> Iterator[Row]:
        """The filled rows, with the cells of these columns."""
        self.require_rows()
        overflowing = Tally()
        for line, cells, _ in self:
            if width := width_of(cells):
                if width > self.width and not self._is_named:
                    overflowing.add(self.file.place(line))
                yield Row(line, [cells[place] for place in places])
        overflowing.warn("ignored cells of unnamed columns in {}", "row")

    def require_rows(self) -> None:
        if not self.head:
            raise DataError(f"{self.file} has no rows of data. Give a file with examples in it")

    def side(self, place: int) -> list[str]:
        """A column's first cells."""
        return [as_string(row.cells[place]).strip() if place < len(row.cells) else "" for row in self.head]

    def name(self, place: int) -> str:
        return self.names[place] if place < len(self.names) else ""

    def named(self, columns: Sequence[Column]) -> dict[str, int]:
        """By role, from 0: the places that a flag or a usual name settles."""
        places = self._chosen(columns)
        for column in columns:
            found = (self.names.index(name) for name in column.names if name in self.names)
            place = next((own for own in found if own not in places.values()), None)
            if column.role not in places and place is not None:
                places[column.role] = place
                if self.names.count(self.names[place]) > 1:
                    raise DataError(
                        f"{self.file} has several columns {self.names[place]!r}. Give the number of one, as "
                        f"in {column.flag} {place + 1}"
                    )
        return places

    def places(self, columns: Sequence[Column]) -> list[int]:
        """Those that nothing settles are the remaining columns, if there are just enough."""
        self.require_rows()
        if not self.header:
            self.width = max(self.width, len(columns))
        places = self.named(columns)
        missing = [column for column in columns if column.role not in places]
        free = [place for place in range(self.width) if place not in places.values()]
        if self.header and len(free) > len(missing):
            free = [place for place in free if self.names[place] not in ROW_NUMBERS]
        if len(free) > len(missing):
            free = [place for place in free if set(self.side(place)) - {"", "[]"}]
        if self.width < len(columns):
            roles = ", ".join(column.role for column in columns)
            raise DataError(f"{self.file}: {self._described}. It needs one for each of {roles}")
        if missing and len(missing) != len(free):
            raise DataError(
                f"{self.file}: {self._described}. Say which to use, by name or number, with {flags(missing)}"
            )
        for column in sorted(missing, key=lambda own: not own.spot):
            spot = column.spot(self.file, list(map(self.side, free))) if column.spot and free[1:] else 0
            places[column.role] = free.pop(spot)
        found = [places[column.role] for column in columns]
        if self.header:
            self.form += ", columns " + " and ".join(repr(self.names[place]) for place in found)
        elif found != sorted(found):
            self.form += ", " + " and ".join(f"{role}s in column {at + 1}" for role, at in places.items())
        return found

    def inputs(self, count: int) -> list[int]:
        """The places of the task's first `count` columns, whether or not the table has the others."""
        wanted = self.columns[:count]
        if self.width <= 1 and not self.file.reading.chosen:
            return [0]
        for place, cell in enumerate(self.head[0].cells[: len(self.names)] if self.head else ()):
            if isinstance(cell, list) and cell and isinstance(cell[0], dict):  # Prodigy's and spaCy's tokens
                self.names[place] += "[]"
        if len(named := self.named(wanted)) == count:
            return [named[column.role] for column in wanted]
        filled = self.width - sum(name in ROW_NUMBERS for name in self.names[: self.width])
        if count < len(self.columns) <= filled:
            with suppress(DataError):  # its advice would name flags that only training has
                return self.places(self.columns)[:count]
        return self.places(wanted)

    def skip_first_row(self, reason: str) -> None:
        warn(f"{self.file.place(self.head[0].line)} is taken for a header: {reason}")
        self.top = self.head.pop(0).line

    def name_by_first_row(self) -> None:
        self.top, cells, _ = self.head.pop(0)
        self.header = list(map(as_string, cells))
        self.names = self._wanted.of(self.header)

    def doubt_first_row(self, columns: Sequence[Column], *, is_answered: bool = False) -> None:
        """Refuses a row of names that never come again, if one is a usual name or unlike what is below it.

        Less suffices if the table `is_answered`, where a row too many shifts every result.
        """
        if self.header or not self.head or self.file.in_memory:
            return
        sides = [own for own in map(self.side, range(self.width)) if any(own)]
        if not all(is_name(first) and first not in rest for first, *rest in sides):
            return
        if is_answered:
            is_unlike = any(
                stands_out(own, 0.9) or (sides[1:] and not all(map(is_name, own[:2]))) for own in sides
            )
        else:
            is_unlike = len(self.head) > 10 and any(len(own[0]) > 2 and stands_out(own, 1) for own in sides)
        usual = self._wanted.usual.intersection(self._wanted.of(self.head[0].cells))
        if not (is_unlike or any(len(name) > 1 for name in usual)):
            return
        reading, place = self.file.reading, self.file.place(self.head[0].line)
        doubt = f"{place} may be a header. If so, give its names with {flags(columns)}"
        roles = reading.chosen if is_answered else reading.columns
        if not any(reading.columns[role].isdecimal() for role in roles):
            raise DataError(f"{doubt}; if it is data, give the numbers, from 1")
        warn(f"{doubt}; with numbers, it is read as data")

    @property
    def _described(self) -> str:
        if not self.header:
            return f"it has {counted(self.width, 'column')} and no header with the usual names"
        more = ", ..." * (self.width > 12)
        return f"its columns are {', '.join(map(repr, self.names[: self.width][:12]))}{more}"

    def _chosen(self, columns: Sequence[Column]) -> dict[str, int]:
        """The choices of training apply only if the file is evidently laid out as training's was."""
        given, places, fits = self.file.reading.columns, {}, True
        for column in (own for own in columns if own.role in given):
            chosen = given[column.role]
            if chosen.isdecimal() and len(chosen) < 10 and 1 <= int(chosen) <= self.width:
                places[column.role] = int(chosen) - 1
                is_anothers = self.name(int(chosen) - 1) in self._wanted.usual.difference(column.names)
                fits &= not (isinstance(chosen, Remembered) and is_anothers)
            elif as_name(chosen) in self.names[: self.width]:
                places[column.role] = self.names.index(as_name(chosen))
            elif isinstance(chosen, Remembered):
                fits = False
            else:
                raise DataError(
                    f"{self.file} has no column {chosen!r:.80} for {column.flag}: {self._described}"
                )
        places = {role: own for role, own in places.items() if fits or role in self.file.reading.chosen}
        if len(set(places.values())) < len(places):
            raise DataError(f"{self.file}: one column was chosen twice; {self._described}")
        return places

    def _take_header(self) -> None:
        """Leaves in `head` the rows below it."""
        texts = [Row(row.line, list(map(as_string, row.cells))) for row in self.head]
        done, has_header = self._wanted.find_header(texts)
        self.file.skipped_title(done)
        if has_header:
            self.header, done = texts[done].cells, done + 1
            done += any(_MARKDOWN_RULE.fullmatch("".join(row.cells)) for row in texts[done : done + 1])
        self.top, self.head = texts[done - 1].line if done else 0, self.head[done:]
