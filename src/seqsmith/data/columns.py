"""The columns that a task needs, and the header that names them."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from seqsmith.data.formats.delimited import Row, width_of
from seqsmith.data.normalisation import normalise
from seqsmith.data.sources import counted
from seqsmith.data.streams import from_argument
from seqsmith.errors import DataError, warn

_NAMES_SHOWN = 12
_ROW_NUMBERS = ("", "id", "idx", "index", "#", "unnamed:_0")  # names of columns that hold no data

LONGEST_TITLE = 5  # rows
_LANGUAGES = re.compile(
    "(?:ar|cs|da|de|el|en|es|fi|fr|hi|hu|it|ja|ko|nl|pl|pt|ro|ru|sv|tr|uk|vi|zh)(?:_[a-z]{2})?|"
    "ara|deu|eng|fra|hin|ita|jpn|kor|por|rus|spa|zho|arabic|chinese|czech|dutch|english|french|german|hindi|"
    "italian|japanese|korean|polish|portuguese|russian|spanish|swedish|turkish"
)
_PLAINEST = 3  # of a column's usual names
_TOP_CHARACTERS = 4000
_ORNAMENT = re.compile(r"^#|\([^()]*\)$|[:*]$")
_FEWEST_TO_COMPARE, _ROWS_COMPARED = 10, 1000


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


def as_names(cells: Sequence[str], columns: Sequence[Column]) -> list[str]:
    """`Source (en)`, `source:` and `SourceText` give a usual name, unless two cells would then share it."""
    names = list(map(as_name, cells))
    usual = {name for column in columns for name in column.usual_names}
    chosen = {as_name(column.chosen) for column in columns if column.chosen}
    bare = [as_name(re.sub("(?<=[a-z])(?=[A-Z])", "_", _ORNAMENT.sub("", cell.strip()))) for cell in cells]
    free = usual.intersection(name for name, count in Counter(bare).items() if count == 1)
    return [
        new if new in free and old not in usual | chosen else old
        for old, new in zip(names, bare, strict=True)
    ]


def is_name(cell: str) -> bool:
    """Could stand in a header."""
    return bool(re.fullmatch(r"[^\W\d][\w.-]*(?: \w+)?", cell.strip()))


def top_rows(text: str) -> list[list[str]]:
    """The cells of the lines that may be a header, whatever the separator."""
    lines = list(filter(str.strip, text[:_TOP_CHARACTERS].split("\n")))[: LONGEST_TITLE + 1]
    return [list(filter(None, (cell.strip(' "') for cell in re.split("[\t,;|]", line)))) for line in lines]


def header_in(text: str, columns: Sequence[Column]) -> list[str]:
    """The names of a table that has not been cut into rows yet; none if it has no evident header."""
    top = (as_names(cells, columns) for cells in top_rows(text))
    return next((names for names in top if is_header(names, columns)), [])


def with_unusual_name(text: str, columns: Sequence[Column]) -> list[Column]:
    """In a header such as `text,gold`, the one name that is not known is that of the remaining column."""
    first = next((cells for cells in top_rows(text) if len(cells) > 1), [])
    names = as_names(first, columns)
    odd = [name for name in names if not any(name in column.usual_names for column in columns)]
    # The vaguer names, such as `question` and `review`, are labels as well.
    lacking = [column for column in columns if not set(names) & set(list(column.usual_names)[:_PLAINEST])]
    if len(names) != len(columns) or len(odd) != 1 or len(lacking) != 1 or not is_name(odd[0]):
        return list(columns)
    return [column._replace(usual_names=odd) if column in lacking else column for column in columns]


def split_header(
    path: Path, rows: list[Row], columns: Sequence[Column]
) -> tuple[list[str] | None, list[Row]]:
    """The names of the columns, if there are any, and the rows of data. No row is empty."""
    if rows and rows[0].line == 0:
        return as_names(rows[0].cells, columns), rows[1:]
    first = next(
        (index for index, row in enumerate(rows) if sum(map(bool, map(str.strip, row.cells))) > 1), 0
    )
    # Rows of one cell above a header are a title, however many there are.
    for index in range(first, min(max(first, LONGEST_TITLE) + 1, len(rows))):
        if is_header(names := as_names(rows[index].cells, columns), columns, index == first):
            return names, without_header(path, below_title(path, rows, index))
    rows = below_title(path, rows, first if first <= LONGEST_TITLE else 0)
    if len(rows) > 1 and _only_numbers_columns(*rows[:2]):
        warn(f"{path}, line {rows[0].line:,} is taken for a header that only numbers the columns")
        return None, rows[1:]
    return None, rows


def _only_numbers_columns(row: Row, below: Row) -> bool:
    """As pandas, R and Excel do for columns that have no names."""
    names = list(filter(None, map(as_name, row.cells)))
    if not (opening := re.fullmatch("(column_?|col_?|field_?|v)[01]|0", names[0])) or len(names) < 2:
        return False
    stem, start = opening[1] or "", int(names[0][-1])
    is_like_data = any(re.fullmatch(rf"{stem}\d+", as_name(cell)) for cell in below.cells[:1])
    return not is_like_data and names == [f"{stem}{start + place}" for place in range(len(names))]


def has_usual_name(row: Row, columns: Sequence[Column]) -> bool:
    return any(name in column.usual_names for name in as_names(row.cells, columns) for column in columns)


def stands_out(rows: Sequence[Row]) -> bool:
    """The first row could be names, and in some column hardly another row is shaped like it."""

    def shape(cell: str) -> tuple[bool, bool, bool]:
        return " " in cell.strip(), cell.strip()[:1].isupper(), any(map(str.isdigit, cell))

    names, others = rows[0].cells[: width_of(rows[0].cells)], rows[1 :: len(rows) // _ROWS_COMPARED + 1]
    if len(others) < _FEWEST_TO_COMPARE or not all(is_name(name) and len(name) > 2 for name in names):
        return False
    return any(
        50 * sum(shape("".join(row.cells[place : place + 1])) == shape(name) for row in others) < len(others)
        for place, name in enumerate(names)
    )


def below_title(path: Path, rows: list[Row], count: int) -> list[Row]:
    if count:
        warn(f"{path}: skipped {counted(count, 'row')} above the table")
    return rows[count:]


def without_header(path: Path, rows: list[Row]) -> list[Row]:
    """The first row goes, and so do its repeats, because files get concatenated, and Markdown's rule."""
    data = [row for row in rows if row.cells != rows[0].cells]
    if repeats := len(rows) - 1 - len(data):
        warn(f"{path}: skipped {counted(repeats, 'repeat')} of the header")
    has_rule = bool(data) and all(re.fullmatch(r"\s*(?::?-{3,}:?\s*)?", cell) for cell in data[0].cells)
    return data[has_rule and bool(width_of(data[0].cells)) :]


def is_header(cells: Sequence[str], columns: Sequence[Column], is_first: bool = False) -> bool:
    names = set(cells) - {""}
    chosen = {as_name(column.chosen) for column in columns if column.chosen and not column.chosen.isdecimal()}
    usual = [names.intersection(column.usual_names) for column in columns]
    known = set(filter(_LANGUAGES.fullmatch, names)).union(*usual)
    return len(names) > 1 and (
        bool(names & chosen)
        or (all(usual) and len(known) >= len(columns))
        or (is_first and len(known) > 1 and (names == known or len(names) > len(columns)))
    )
