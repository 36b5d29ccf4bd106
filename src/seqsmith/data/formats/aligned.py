"""Two files, of which line N is one row. Each may begin with the name of its column."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, zip_longest

from seqsmith.data.cells import width_of
from seqsmith.data.formats import delimited
from seqsmith.data.headers import Column, as_name
from seqsmith.data.inputs import LONGEST_TITLE, File
from seqsmith.data.records import Ahead, Row, Rows
from seqsmith.data.sources import counted
from seqsmith.data.tables import Table
from seqsmith.errors import DataError


def read(first: File, second: File, columns: Sequence[Column], *, may_be_named: bool = True) -> Table:
    rows, given = Ahead(_rows(first, second)), first.reading.columns
    wanted = [{*own.names, as_name(given.get(own.role, own.role))} for own in columns]
    top = rows.head[: LONGEST_TITLE + 1 if delimited.is_sheet(first) else 1] if may_be_named else []
    named = (at for at, row in enumerate(top) if all(map(set.__contains__, wanted, map(as_name, row.cells))))
    if (at := next(named, None)) is None:
        first.refuse_chosen("one of two aligned files")
        names, start = ["", "-"], 0
    else:
        first.skipped_title(sum(bool(width_of(row.cells)) for row in top[:at]))
        names, start = top[at].cells, at + 1
    first.reading = replace(first.reading, columns={})
    return Table(
        first, Rows(f"aligned lines: {first} and {second}", islice(rows, start, None), names), columns
    )


def _rows(first: File, second: File) -> Iterator[Row]:
    counts, is_uneven = [0, 0], False
    for own, other in zip_longest(delimited.one_column(first), delimited.one_column(second)):
        counts = [counts[0] + bool(own), counts[1] + bool(other)]
        if own and other:
            yield Row(own.line, own.cells + other.cells)
        else:  # blank lines at the end shift nothing
            is_uneven |= bool(width_of((own or other).cells))
    if is_uneven:
        raise DataError(
            f"{first} has {counted(counts[0], 'line')} and {second} has {counts[1]:,}. Aligned files need as "
            "many lines each; look for a line that was lost or split"
        )
