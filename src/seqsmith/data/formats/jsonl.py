"""Cuts JSONL, or a JSON list of records, into rows of cells."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from seqsmith.data.formats.delimited import Row, share_with
from seqsmith.data.streams import suffix
from seqsmith.errors import DataError

_SUFFIXES = (".jsonl", ".ndjson", ".json")


class Nested(str):
    """A JSON value that is neither one text nor the tokens of one."""


class Listed(str):
    """A JSON list of strings or numbers, joined by spaces."""

    items: list[str]

    def __new__(cls, items: list[str]) -> "Listed":
        joined = super().__new__(cls, " ".join(items))
        joined.items = items
        return joined

    @property
    def is_one_text(self) -> bool:
        return len(self.items) == 1 or not any(" " in item.strip() for item in self.items)


def is_json(path: Path, text: str) -> bool:
    opening = r'\s*+(?:\[\s*+)?(?:\{\s*"[^"\n]*"\s*:|\[\s*"[^\t\n]*"\s*\],?[ \t]*(?:\n|$))'
    # The first column of a TSV file may hold JSON.
    return suffix(path) in _SUFFIXES or bool(re.match(opening, text) and share_with(text, "\t") <= 0.9)


def json_rows(path: Path, text: str) -> list[Row]:
    """Objects come with a first row, at line 0, of their keys."""
    records = list(_json_records(path, text))
    keys = list(dict.fromkeys(key for _, record in records if isinstance(record, dict) for key in record))
    rows = [Row(0, keys)] if keys else []
    for line, record in records:
        if not isinstance(record, dict if keys else list):
            raise DataError(
                f"{path}, line {line:,}: this is not a JSON {'object' if keys else 'list'} like the rest"
            )
        values = [record.get(key) for key in keys] if isinstance(record, dict) else record
        rows.append(Row(line, list(map(_json_cell, values))))
    return rows


def _json_records(path: Path, text: str) -> Iterator[tuple[int, object]]:
    # Numbers keep their spelling: 1.50 is not 1.5 to a model that reads it.
    decode = json.JSONDecoder(parse_float=str, parse_int=str, strict=False).decode
    lines = [(number, line) for number, line in enumerate(text.split("\n"), start=1) if line.strip()]
    if re.fullmatch(r"\{|.*[\[,]|\[\s*+\{.*", lines[0][1].strip()):  # one document, not one a line
        lines = [(1, text)]
    for number, line in lines:
        try:
            value = decode(line)
        except (ValueError, RecursionError) as error:
            raise DataError(
                f"{path}, line {number + getattr(error, 'lineno', 1) - 1:,}: "
                f"not valid JSON ({getattr(error, 'msg', error)}). Mend or remove the line"
            ) from None
        members = [value, *value.values()] if isinstance(value, dict) else [value]
        lists = list(filter(_is_list_of_records, members)) if len(lines) == 1 else []
        if len(lists) == 1:  # [...] or {"data": [...]}
            yield from enumerate(map(_flattened, lists[0]), start=1)
        else:
            yield number, _flattened(value)


def _is_list_of_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict | list) for item in value)


def _flattened(record: object) -> object:
    """As in {"translation": {"de": ..., "en": ...}}. An inner key that is not unique becomes outer.inner."""
    if not isinstance(record, dict):
        return record
    keys = Counter(chain(record, *(outer for outer in record.values() if isinstance(outer, dict))))
    flat: dict[str, object] = {}
    for key, outer in record.items():
        if isinstance(outer, dict):
            flat |= {f"{key}.{inner}" if keys[inner] > 1 else inner: outer[inner] for inner in outer}
        else:
            flat[key] = outer
    return flat


def _json_cell(value: object) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return Listed(value)
    if isinstance(value, list | dict):
        return Nested(json.dumps(value, ensure_ascii=False))
    if value is None or value != value:  # pandas writes a missing text as NaN
        return ""
    return value if isinstance(value, str) else json.dumps(value)
