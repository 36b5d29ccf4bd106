"""Writes a table's rows again with further columns, in a stream: as CSV, TSV, JSONL or Parquet."""

import csv
import io
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from seqsmith.data.formats.jsonl import Number
from seqsmith.data.records import Ahead, Row, as_string
from seqsmith.data.tables import Table
from seqsmith.errors import DataError, SettingError
from seqsmith.files import replacing
from seqsmith.terminal import as_cell

SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
_ADDED = ("prediction", "probability")
_ROWS_IN_GROUP = 8192

Answered = tuple[Row, Any, float | None]  # a row, its prediction and the probability


def check_target(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise SettingError(f"--out {path} must end in one of {', '.join(SUFFIXES)}")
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
    names = [*own, *_distinct([*own, *_ADDED])[width:]]

    def cells(row: Row) -> list[Any]:
        if any(map(as_string, row.cells[width:])):
            raise DataError(
                f"{table.file.place(row.line)} has a column that the first rows lack. Write .jsonl"
            )
        return [*row.cells[:width], *[""] * (width - len(row.cells))]

    with replacing(path) as file:
        if suffix == ".parquet":
            _write_parquet(file, names, table.schema, ((cells(row), *rest) for row, *rest in ahead))
            return
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        writer = csv.writer(text, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\n")
        if suffix != ".jsonl":
            writer.writerow(names)
        for row, prediction, probability in ahead:
            if suffix == ".jsonl":
                record = row.record or dict(zip(own, cells(row), strict=True))
                record = _plain(record) | dict(zip(names[width:], (prediction, probability), strict=True))
                text.write(json.dumps(record, ensure_ascii=False, default=str) + "\n")
            else:
                shown = " ".join(prediction) if isinstance(prediction, list) else as_string(prediction)
                writer.writerow(
                    [
                        *(
                            as_string(_plain(cell) if isinstance(cell, list | dict) else cell)
                            for cell in cells(row)
                        ),
                        as_cell(shown),
                        probability,
                    ]
                )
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
    if isinstance(value, list):
        return list(map(_plain, value))
    if value != value:  # JSON has no NaN
        return None
    return json.loads(value) if isinstance(value, Number) else value


def _write_parquet(file: BinaryIO, names: list[str], schema: Any, rows: Iterator[tuple[Any, ...]]) -> None:
    """Columns keep the types that they had in Parquet. Those of other tables are text."""
    import pyarrow as pa
    from pyarrow import parquet

    part = list(islice(rows, _ROWS_IN_GROUP))
    types = schema.types if schema else [pa.string()] * (len(names) - len(_ADDED))
    is_list = any(isinstance(prediction, list) for _, prediction, _ in part)
    whole = pa.schema(
        zip(names, [*types, pa.list_(pa.string()) if is_list else pa.string(), pa.float64()], strict=True)
    )
    are_texts = [own == pa.string() for own in types]
    with parquet.ParquetWriter(file, whole) as writer:
        while part:
            values = (
                [
                    *(
                        as_string(cell) if is_text and cell is not None else cell
                        for cell, is_text in zip(cells, are_texts, strict=True)
                    ),
                    found if is_list or found is None else as_string(found),
                    chance,
                ]
                for cells, found, chance in part
            )
            writer.write_table(pa.table(list(map(list, zip(*values, strict=True))), schema=whole))
            part = list(islice(rows, _ROWS_IN_GROUP))
