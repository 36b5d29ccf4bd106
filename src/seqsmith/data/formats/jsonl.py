"""JSONL, a JSON list of records, or a JSON object of such lists or of columns."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from seqsmith.data.formats.lexicon import are_transcriptions
from seqsmith.data.headers import as_name
from seqsmith.data.inputs import File
from seqsmith.data.records import HEAD, Ahead, Row, Rows

SUFFIXES = (".json", ".jsonl", ".ndjson")
OPENING = re.compile(r'\s*+(?:\[\s*+)?(?:\{\s*"[^"\n]*"\s*:|\[\s*"[^\t\n]*"\s*[\]}]\]?,?[ \t]*(?:\n|$))')
_SPLIT = re.compile("train|test|val|dev", re.IGNORECASE)


class Number(str):
    """Keeps its spelling: 1.50 is not 1.5 to a model that reads it."""


def is_json(file: File) -> bool:
    # The first column of a TSV file may hold JSON.
    return bool(OPENING.match("\n".join(file.sample[:9]))) and file.share_with("\t") <= 0.9


def read(file: File) -> Rows:
    return as_rows(file, records(file), "JSONL")


def records(file: File) -> Iterator[tuple[int, Any]]:
    """With their lines or, in one document, their numbers."""
    lines: Iterable[tuple[int, str]] = file.lines()
    is_document = len(file.sample) == 1
    if file.sample and re.fullmatch(r"\{|.*[\[,]|\[\s*+\{.*", file.sample[0].strip()):
        lines, is_document = [(1, file.whole())], True
    decode = json.JSONDecoder(parse_float=Number, parse_int=Number, strict=False).decode
    for number, line in lines:
        if not line.strip():
            continue
        try:
            value = decode(line)
        except (ValueError, RecursionError) as error:
            raise file.fault(
                number + getattr(error, "lineno", 1) - 1,
                f"not valid JSON ({getattr(error, 'msg', error)}). Mend or remove the line",
            ) from None
        members = _members(file, value) if is_document else [value]
        if len(members) == 1 and members[0] is value:
            yield number, value
        else:
            file.numbered = "record"
            yield from enumerate(members, start=1)


def as_rows(file: File, numbered: Iterable[tuple[int, Any]], form: str) -> Rows:
    """The keys are the columns. One that first comes late is added to the names then."""
    ahead = Ahead((line, record, _flattened(record)) for line, record in numbered)
    keys = dict.fromkeys(key for *_, flat in ahead.head if isinstance(flat, dict) for key in flat)
    label = file.reading.columns["label"] if "label" in file.reading.chosen else "0"
    if (
        keys
        and len(ahead.head) == HEAD
        and not label.isdecimal()
        and as_name(label) not in map(as_name, keys)
    ):
        keys[label] = None  # the first records have none yet
    names = list(keys)

    def rows() -> Iterator[Row]:
        for line, record, flat in ahead:
            if isinstance(flat, dict) != bool(names):
                raise file.fault(line, f"this is not a JSON {'object' if names else 'list'} like the rest")
            if names and not flat.keys() <= keys.keys():
                keys.update(dict.fromkeys(flat))
                names[:] = keys
            cells = list(map(flat.get, names)) if names else flat if isinstance(flat, list) else [flat]
            yield Row(line, cells, record if names else None)

    return Rows(form, rows(), names or None)


def _members(file: File, document: Any) -> list[Any]:
    """The records of [...], of {"data": [...]} or of {"train": [...], "test": [...]}."""
    if isinstance(document, dict) and isinstance(rasa := document.get("rasa_nlu_data"), dict):
        document = rasa.get("common_examples") or []  # its JSON, before it had YAML
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    if document and all(_SPLIT.match(name) and isinstance(own, dict) for name, own in document.items()):
        return _members(file, document[file.choose_split(list(document))])
    if file.suffix == ".json" and (rows := _transposed(document)):
        return rows
    if document.keys() & {"text", "tokens", "annotations", "paragraphs"} and "classes" not in document:
        return [document]
    lists = [
        name
        for name, value in document.items()
        if isinstance(value, list)
        and any(value)
        and all(isinstance(item, dict | list | None) for item in value)
    ]
    if len(lists) == 1 or any(map(_SPLIT.match, lists)):
        items = [item for item in document[file.choose_split(lists)] if item is not None]
        entries = items[0] if len(items) == 1 and isinstance(items[0], dict) else {}
        is_ipa_dict = are_transcriptions(list(map(str, entries.values())))  # {"en": [{word: sounds, ...}]}
        return [{"word": word, "ipa": sounds} for word, sounds in entries.items()] if is_ipa_dict else items
    return [document]


def _transposed(document: dict[str, Any]) -> list[dict[str, Any]]:
    """The records of {"text": [...], "label": [...]}, or of pandas' {"text": {"0": ...}, ...}."""
    with suppress(LookupError, TypeError, ValueError):  # pandas' orient="split"
        return [dict(zip(map(str, document["columns"]), own, strict=True)) for own in document["data"]]
    columns = [
        list(own.values()) if isinstance(own, dict) and all(map(str.isdigit, own)) else own
        for own in document.values()
    ]
    if len(columns) < 2 or any(map(_SPLIT.match, document)):
        return []
    if not all(isinstance(own, list) and len(own) == len(columns[0]) for own in columns):
        return []
    is_flat = [not any(isinstance(cell, list | dict) for cell in own) for own in columns]
    if not any(is_flat) or "classes" in document or ("tokens" in document and all(is_flat)):
        return []  # lists of records, spaCy's annotations, or one tagged sentence
    return [dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _flattened(record: Any) -> Any:
    """As in {"translation": {"de": ..., "en": ...}}. An inner key that is not unique becomes outer.inner."""
    inner = [own for own in record.values() if isinstance(own, dict)] if isinstance(record, dict) else ()
    if not inner:
        return record
    counts = Counter(chain(record, *inner))
    flat: dict[str, Any] = {}
    for key, outer in record.items():
        if isinstance(outer, dict):
            flat |= {f"{key}.{name}" if counts[name] > 1 else name: own for name, own in outer.items()}
        else:
            flat[key] = outer
    return flat
