"""Writes a table's rows again with further columns, in a stream: as CSV, TSV, JSONL or Parquet."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

from seqsmith.data.cells import as_string
from seqsmith.data.formats.jsonl import Number
from seqsmith.data.records import Ahead, Row
from seqsmith.data.tables import Table
from seqsmith.errors import DataError, SettingError
from seqsmith.files import replacing
from seqsmith.terminal import as_cell

SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
_ADDED = ("prediction", "probability")
_ROWS_IN_GROUP = 8192

# A row, its prediction and the probability. In CSV a list is spaced, and a tuple is written as JSON.
Answered = tuple[Row, Any, float | None]


def check_target(path: Path, other_suffixes: Sequence[str] = ()) -> None:
    if path.suffix.lower() not in (suffixes := (*SUFFIXES, *other_suffixes)):
        raise SettingError(f"--out {path} must end in one of {', '.join(suffixes)}")
    if os.path.lexists(path):  # nothing in a table shows who wrote it, or that nobody has edited it since
        raise SettingError(f"--out {path} exists; remove it, or name another file")


def write_table(path: Path, table: Table, answered: Iterable[Answered]) -> None:
    """`path` appears only once all rows are written."""
    ahead, suffix = Ahead(answered), path.suffix.lower()
    header = list(table.header or ())
    width = max([len(header), table.width, 1, *(len(row.cells) for row, *_ in ahead.head)])
    own = [*header, *[""] * (width - len(header))] if any(header) or width > 1 else [table.columns[0].role]
    if suffix in (".jsonl", ".parquet") or not any(own):
        own = _distinct([name or f"column_{place}" for place, name in enumerate(own, start=1)])
    keys = [key for row, *_ in ahead.head for key in row.record or () if key in _ADDED]
    names = [*own, *_distinct([*own, *set(keys).difference(own), *_ADDED])[-len(_ADDED) :]]

    def cells(row: Row) -> list[Any]:
        if any(map(as_string, row.cells[width:])):
            raise DataError(
                f"{table.file.place(row.line)} has a column that the first rows lack. Write .jsonl"
            )
        return [*row.cells[:width], *[""] * (width - len(row.cells))]

    with replacing(path) as file:
        if suffix == ".parquet":
            rows = (Row(row.line, [*map(_plain, cells(row)), *answer]) for row, *answer in ahead)
            _write_parquet(file, names, table, rows)
            return
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        # Rows end in LF, but `csv` quotes a cell with a CR only if its terminator has one.
        rows_out = SimpleNamespace(write=lambda row: text.write(row.removesuffix("\r\n") + "\n"))
        writer = csv.writer(rows_out, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\r\n")
        if suffix != ".jsonl":
            writer.writerow(names)
        for row, prediction, probability in ahead:
            if suffix == ".jsonl":
                record = row.record or dict(zip(own, cells(row), strict=True))
                if taken := record.keys() & names[width:]:
                    raise table.file.fault(row.line, f"its key {min(taken)!r} would be replaced. Rename it")
                record = _plain(record) | dict(zip(names[width:], (prediction, probability), strict=True))
                text.write(json.dumps(record, ensure_ascii=False, default=str) + "\n")
            else:
                shown = (
                    " ".join(prediction) if isinstance(prediction, list) else as_string(_plain(prediction))
                )
                own_cells = (_plain(cell) if isinstance(cell, list | dict) else cell for cell in cells(row))
                writer.writerow([*map(as_string, own_cells), as_cell(shown), probability])
        text.detach()


def _distinct(names: Sequence[str]) -> list[str]:
    found: dict[str, None] = {}
    for name in names:
        candidates = (name if number == 1 else f"{name}_{number}" for number in range(1, len(names) + 2))
        found[next(own for own in candidates if own not in found)] = None
    return list(found)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(own) for name, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if value != value:  # JSON has no NaN
        return None
    return json.loads(value) if isinstance(value, Number) else value


def _write_parquet(file: BinaryIO, names: list[str], table: Table, rows: Iterator[Row]) -> None:
    """Columns keep the types that they had in Parquet, or that their first values have in JSON."""
    import pyarrow as pa
    from pyarrow import parquet

    part = list(islice(rows, _ROWS_IN_GROUP))
    columns = [[row.cells[place] for row in part] for place in range(len(names))]
    own = table.schema.types if table.schema else list(map(_arrow_type, columns[: -len(_ADDED)]))
    is_list = any(isinstance(prediction, list | tuple) for prediction in columns[-2])
    schema = pa.schema(
        zip(names, [*own, pa.list_(pa.string()) if is_list else pa.string(), pa.float64()], strict=True)
    )

    def array(place: int) -> Any:
        values, kind = [row.cells[place] for row in part], schema.types[place]
        try:
            if kind == pa.string():
                return pa.array([None if own is None else as_string(own) for own in values], kind)
            return pa.array(values, kind) if table.schema else pa.array(values).cast(kind)
        except (pa.ArrowException, OverflowError, UnicodeError):
            raise table.file.fault(
                part[0].line, f"from here on, the column {names[place]!r:.40} is not all {kind}. Write .jsonl"
            ) from None

    with parquet.ParquetWriter(file, schema) as writer:
        while part:
            writer.write_table(pa.table(list(map(array, range(len(names)))), schema=schema))
            part = list(islice(rows, _ROWS_IN_GROUP))


def _arrow_type(values: list[Any]) -> Any:
    """Objects, and values of several kinds, are written as text."""
    import pyarrow as pa

    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        kind = pa.array(values).type
        if "struct" not in str(kind) and "null" not in str(kind):
            return kind
    return pa.string()
