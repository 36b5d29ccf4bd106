"""Two files whose lines belong together."""

from collections.abc import Callable, Sequence
from pathlib import Path

from seqsmith.errors import DataError
from seqsmith.text.columns import Column, as_name, warn_of_idle
from seqsmith.text.headers import LONGEST_TITLE, below_title, header_in
from seqsmith.text.json_rows import is_json
from seqsmith.text.one_column import is_sheet, item_rows, table_rows
from seqsmith.text.separated import Row, share_with
from seqsmith.text.sources import counted
from seqsmith.text.whole_files import File


def are_aligned(files: Sequence[File], columns: Sequence[Column], is_whole: Callable[..., bool]) -> bool:
    """Rather than two files that each hold whole examples, which `is_whole` tells by path and text."""
    if len(files) != 2 or all(header_in(text, columns) for _, text in files):
        return False
    return not all(is_whole(*file) and not _is_one_column(*file) for file in files)


def _is_one_column(path: Path, text: str) -> bool:
    if share_with(text, "\t") > 0.5 or is_json(path, text) or "__label__" in text:
        return False
    return is_sheet(path, text) and not table_rows(path, text, 0.5)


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


def below_header(first: File, rows: list[Row], columns: Sequence[Column]) -> list[Row]:
    """Each file may begin with the name of its column; a sheet also with a title above that."""
    for place, row in enumerate(rows[: LONGEST_TITLE + 1 if is_sheet(*first) else 1]):
        sides = list(zip(map(as_name, row.cells), columns, strict=True))
        if all(name in (*own.usual_names, as_name(own.chosen or "_")) for name, own in sides):
            warn_of_idle([own for name, own in sides if name != as_name(own.chosen or "")], "aligned files")
            return below_title(first[0], rows, place)[1:]
    warn_of_idle(columns, "aligned files")
    return rows
