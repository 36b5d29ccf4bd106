"""The columns that a task needs, and where a table has them."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from seqsmith.errors import DataError, warn
from seqsmith.text.normalisation import normalise
from seqsmith.text.separated import Row
from seqsmith.text.streams import from_argument

_NAMES_SHOWN = 12
_ROW_NUMBERS = ("", "id", "idx", "index", "#", "unnamed:_0")  # names of columns that hold no data


class Column(NamedTuple):
    role: str  # as in its flag, --ROLE-column
    usual_names: Collection[str]
    chosen: str | None  # by the user: a name, or a number from 1
    takes_lists: bool = False


class Remembered(str):
    """A column that was chosen in training. Other files need not have it."""


def choices_to_remember(settings: object) -> dict[str, str]:
    """For a model's header."""
    given = vars(settings).items()
    return {name: from_argument(value) for name, value in given if name.endswith("_column") and value}


def recalled(header: Mapping[str, Any], **given: str | None) -> list[str | None]:
    """Each given setting or, in its absence, the one that the model with this header was trained with."""
    then = header.get("reading")
    known = (
        {name: value for name, value in then.items() if isinstance(value, str)} if type(then) is dict else {}
    )
    return [value or (Remembered(known[name]) if name in known else None) for name, value in given.items()]


def warn_of_idle(columns: Sequence[Column], form: str) -> None:
    if idle := [own for own in columns if own.chosen and not isinstance(own.chosen, Remembered)]:
        flags = " and ".join(f"--{column.role}-column" for column in idle)
        warn(f"ignored {flags}: there are no columns to choose in {form}")


def as_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", normalise(from_argument(cell)).strip().casefold())


def as_number(chosen: str | None) -> int:
    """A column's number from 1, or 0 for a name."""
    return int(chosen) if chosen and chosen.isdecimal() and len(chosen) < 10 else 0


def applicable(columns: Sequence[Column], header: Sequence[str], width: int) -> list[Column]:
    """Without the choices of training, unless the file is evidently laid out as training's was."""

    def fits(column: Column) -> bool:
        if not (number := as_number(column.chosen)):
            return as_name(column.chosen or "") in header
        name = header[number - 1] if number <= len(header) else ""
        is_another = any(name in other.usual_names for other in columns) and name not in column.usual_names
        return number <= width and not is_another

    old = [column for column in columns if isinstance(column.chosen, Remembered)]
    if all(map(fits, old)):
        return list(columns)
    return [column._replace(chosen=None) if column in old else column for column in columns]


def chosen_places(
    path: Path, columns: Sequence[Column], header: Sequence[str], width: int, advice: str
) -> dict[str, int]:
    """By role, from 0."""
    places = {}
    for role, _, chosen, _ in columns:
        if 1 <= as_number(chosen) <= width:
            places[role] = as_number(chosen) - 1
        elif chosen and as_name(chosen) in header:
            places[role] = header.index(as_name(chosen))
        elif chosen:
            raise DataError(f"{path} has no column {chosen!r} for --{role}-column{advice}")
    return places


def find_places(
    path: Path, columns: Sequence[Column], header: Sequence[str] | None, rows: Sequence[Row], width: int
) -> list[int]:
    known = f"it has {width} columns and no header with the usual names"
    if header:
        shown = ", ".join(map(repr, header[:width][:_NAMES_SHOWN]))
        known = f"its columns are {shown}" + ", ..." * (width > _NAMES_SHOWN)
    places = chosen_places(path, columns, header or [], width, f": {known}")
    if len(set(places.values())) < len(places):
        raise DataError(f"{path}: one column was chosen twice; {known}")
    for role, usual_names, *_ in columns:
        # The names are listed from the plainest to the vaguest.
        found = [header.index(name) for name in usual_names if header and name in header]
        if role not in places and (free := [place for place in found if place not in places.values()]):
            places[role] = free[0]
            if header and header.count(header[free[0]]) > 1:
                warn(
                    f"{path} has several columns {header[free[0]]!r}, and column {free[0] + 1} is read. "
                    f"To read another, give its number with --{role}-column"
                )
    missing = [column.role for column in columns if column.role not in places]
    unused = [place for place in range(width) if place not in places.values()]
    if header and len(unused) > len(missing):
        unused = [place for place in unused if header[place] not in _ROW_NUMBERS]
    if missing and len(unused) > len(missing):
        unused = [place for place in unused if any(row.cells[place].strip() for row in rows)]
    if width < len(columns):
        raise DataError(
            f"{path}: {known}. It needs one for each of {', '.join(column.role for column in columns)}"
        )
    if missing and len(missing) != len(unused):
        flags = " and ".join(f"--{role}-column" for role in missing)
        raise DataError(f"{path}: {known}. Say which to use, by name or number, with {flags}")
    places |= zip(missing, unused, strict=False)
    return [places[column.role] for column in columns]
