"""Where data comes from, and the rules by which a run reads it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from seqsmith.data.normalisation import normalise
from seqsmith.errors import DataError, warn

Location = str | os.PathLike[str]
Data = Location | Iterable[Location] | Iterable[Sequence[Any]]

_DATA_FILE = re.compile(r"[^\n]{1,255}\.(?:txt|[ct]sv|jsonl?|parquet|xlsx|conllu?|smi|gz)", re.IGNORECASE)
MIN_COUNT = 2  # a word seen only once may be a name or an order number, and must not be shipped


@dataclass(frozen=True)
class Texts:
    """Data in memory: documents, items in lines mode, or examples as lists."""

    items: Sequence[Any]
    names: Sequence[str] | None = None  # of the columns, if the items are the rows of a table


Source = Sequence[Path] | Texts


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def name_of(source: Source) -> str:
    if isinstance(source, Texts):
        return f"{counted(len(source.items), 'text')} in memory"
    if len(source) <= 3:
        return ", ".join(map(str, source)) or "no files"
    return f"{source[0]} and {len(source) - 1:,} more files"


def normalised(texts: Iterable[object]) -> Iterator[str]:
    for number, text in enumerate(texts, start=1):
        if not isinstance(text, str):
            raise DataError(f"text {number:,} is of type {type(text).__name__}; give strings")
        yield normalise(text)


def as_source(data: Data) -> Source:
    """A string is a path. A list of strings is text in memory, unless they are evidently paths."""
    if isinstance(data, str | os.PathLike):
        return [Path(data)]
    if is_frame(data):
        return _from_frame(data)
    data = without_nulls(data)
    if not isinstance(data, Iterable) or isinstance(data, bytes):
        raise DataError(f"data must be a path, or a list of paths or of strings, not {type(data).__name__}")
    if isinstance(data, Mapping):  # iterating gives only the keys
        raise DataError(
            f"data cannot be a {type(data).__name__}; give a list of its texts or pairs, "
            "such as list(words.items()), or a DataFrame"
        )
    items: list[Any] = list(data.tolist() if hasattr(data, "tolist") else data)
    if isinstance(data, set | frozenset):  # its order differs from run to run
        items.sort(key=repr)
    if items and all(isinstance(item, tuple | list) for item in items):
        return Texts([_as_record(number, item) for number, item in enumerate(items, start=1)])
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise DataError("a list of data must hold only paths, or only strings, or only pairs")
    texts = [item for item in items if isinstance(item, str)]
    if len(texts) < len(items) or _are_paths(texts):
        return [Path(item) for item in items]
    if 0 < len(texts) <= 20 and all(re.fullmatch(r"[\w./\\:~-]+\.[a-z]\w{1,4}", text) for text in texts):
        warn(f"there is no file {texts[0]!r}, so the list is taken as the text itself")
    return Texts(texts)


def is_frame(data: object) -> bool:
    return hasattr(data, "columns")


def without_nulls(data: Any) -> Any:
    """A frame's column as a list, with an empty text for each missing value. Other data stays as it is."""
    if is_frame(data) or not hasattr(data, "to_frame"):
        return data
    return ["" if cell is None else cell for (cell,) in _from_frame(data.to_frame()).items]


def _from_frame(frame: Any) -> Texts:
    import narwhals

    try:
        table = narwhals.from_native(frame)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"data cannot be a {type(frame).__name__} ({error!s:.100}); give a DataFrame or a list"
        ) from None
    table = table.collect() if isinstance(table, narwhals.LazyFrame) else table
    columns = []
    for series in table.iter_columns():
        pairs = zip(series.to_list(), series.is_null().to_list(), strict=True)
        cells = [
            None if is_null else own.tolist() if hasattr(own, "tolist") else own for own, is_null in pairs
        ]
        # pandas turns whole numbers into floats where one is missing.
        if (
            series.dtype.is_float()
            and series.null_count()
            and all(own is None or own.is_integer() for own in cells)
        ):
            cells = [None if own is None else int(own) for own in cells]
        columns.append(cells)
    return Texts(list(map(list, zip(*columns, strict=True))), list(map(str, table.columns)))


def _as_record(number: int, item: Sequence[object]) -> list[Any]:
    """In JSON's types, which can be handed to other processes. Each task's reader checks the rest."""

    def plain(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, tuple | list):
            return list(map(plain, value))
        if not isinstance(value, str | int | float | os.PathLike):
            raise DataError(f"example {number:,} is {item!r:.80}; give strings")
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    return list(map(plain, item))


def _are_paths(texts: list[str]) -> bool:
    # Half is enough, so that a mistyped name among files is reported rather than trained on.
    first = texts[:100]
    are_named = len(texts) <= 20 and all(map(_DATA_FILE.fullmatch, first))
    return bool(first) and (
        are_named or all(map(os.path.exists, first)) or 2 * sum(map(os.path.isfile, first)) >= len(first)
    )


@dataclass(frozen=True)
class DataRules:
    split: Literal["content", "position"] = "content"
    min_count: int = MIN_COUNT  # of a word that the model stores
    labels: tuple[str, ...] = ()  # if given, every other spelling of these joins them
    guards_parent: bool = True  # from data that would make it forget its labels
    finds_conditions: bool = True  # by their columns' names
    decomposes_targets: bool = True  # where their sources are, and it helps
    counts_ngrams: bool = True  # for a classifier, which on few rows then has no network
    finds_label_sets: bool = True  # a classifier is multi-label if a row has several labels
    long_affixes: bool = True  # for a tagger of words
    raw_bytes: str = ""  # in hex: a file that is not UTF-8, and has only these beyond ASCII, is not decoded


def rules_of(stored: Any) -> DataRules:
    """Raises ValueError if they are malformed."""
    try:
        rules = DataRules(**stored | {"labels": tuple(stored.get("labels", ()))})
    except (TypeError, AttributeError) as error:
        raise ValueError("its rules are malformed") from error
    switches = [getattr(rules, own.name) for own in fields(rules) if own.type is bool]
    kinds = list(map(type, (rules.min_count, *switches, rules.raw_bytes, *rules.labels)))
    wanted = [int, *[bool] * len(switches), str, *[str] * len(rules.labels)]
    if rules.split not in ("content", "position") or kinds != wanted:
        raise ValueError("its rules are malformed")
    bytes.fromhex(rules.raw_bytes)
    return rules
