"""Files of one item a line, and pairs of such files, also where a spreadsheet saved them."""

from collections.abc import Callable, Sequence
from pathlib import Path

from seqsmith.errors import DataError, warn
from seqsmith.text.headers import LONGEST_TITLE, Column, as_name, is_name, top_rows, warn_of_idle
from seqsmith.text.json_rows import is_json
from seqsmith.text.separated import Row, declared_separator, rows_of_any_width, share_with, width_of
from seqsmith.text.sources import counted
from seqsmith.text.streams import suffix
from seqsmith.text.tables import File
from seqsmith.text.tidying import is_tidy


def is_sheet(path: Path, text: str) -> bool:
    return is_tidy() and (suffix(path) in (".csv", ".tsv", ".xlsx") or bool(declared_separator(text)))


def item_rows(path: Path, text: str, names: Sequence[str] = ()) -> list[Row]:
    """Rows of one cell: those of `column_rows`, or else the lines."""
    if (rows := column_rows(path, text, names)) is not None:
        return rows
    return [Row(number, [line]) for number, line in enumerate(text.removesuffix("\n").split("\n"), start=1)]


def column_rows(path: Path, text: str, names: Sequence[str] = ()) -> list[Row] | None:
    """A sheet's column that has one of `names`, or its only one."""
    rows = rows_of_any_width(path, text) if is_sheet(path, text) else []
    filled = [row for row in rows if width_of(row.cells)]
    is_narrow = all(width_of(row.cells) == 1 for row in filled)
    for header in filled[: 1 if is_narrow else LONGEST_TITLE + 1]:
        cells = list(map(as_name, header.cells))
        if (found := [name for name in names if name in cells]) and all(map(is_name, filter(None, cells))):
            warn(f"{path}, line {header.line:,} is taken for a header, and the column {found[0]!r} is read")
            place, below = cells.index(found[0]), rows[rows.index(header) + 1 :]
            return [Row(line, own[place : place + 1] or [""]) for line, own in below]
    return [Row(line, cells[:1] or [""]) for line, cells in rows] if filled and is_narrow else None


def are_aligned(files: Sequence[File], columns: Sequence[Column], is_whole: Callable[..., bool]) -> bool:
    """Rather than two files that each hold whole examples, which `is_whole` tells by path and text."""
    if len(files) != 2:
        return False
    named = {as_name(column.chosen) for column in columns if column.chosen}
    if all(
        any(len(cells) > 1 and named.intersection(map(as_name, cells)) for cells in top_rows(text))
        for _, text in files
    ) and not any(name.isdecimal() for name in named):
        return False
    return not all(is_whole(*file) and not _is_one_column(*file) for file in files)


def _is_one_column(path: Path, text: str) -> bool:
    if share_with(text, "\t") > 0.5 or is_json(path, text):
        return False
    return "__label__" not in text and column_rows(path, text) is not None


def aligned_rows(first: File, second: File) -> list[Row]:
    sources, targets = item_rows(*first), item_rows(*second)
    shorter = min(len(sources), len(targets))
    # Blank lines at the end shift nothing.
    if any(row.cells[0].strip() for row in sources[shorter:] + targets[shorter:]):
        raise DataError(
            f"{first[0]} has {counted(len(sources), 'line')} and {second[0]} has {len(targets):,}. "
            "Aligned files need as many lines each; look for a line that was lost or split"
        )
    return [Row(own.line, own.cells + other.cells) for own, other in zip(sources, targets, strict=False)]


def below_header(rows: list[Row], columns: Sequence[Column]) -> list[Row]:
    """Of aligned files, each of which may begin with the name of its column."""
    names = list(map(as_name, rows[0].cells)) if rows else ["", ""]
    sides = list(zip(names, columns, strict=True))
    warn_of_idle([column for name, column in sides if name != as_name(column.chosen or "")], "aligned files")
    return rows[all(name in (*own.usual_names, as_name(own.chosen or "_")) for name, own in sides) :]
