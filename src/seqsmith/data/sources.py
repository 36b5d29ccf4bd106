"""Where data comes from, and the rules by which a run reads it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from seqsmith.data.normalisation import normalise
from seqsmith.errors import DataError, warn

Location = str | os.PathLike[str]
Data = Location | Iterable[Location] | Iterable[Sequence[Any]]

MIN_COUNT = 2  # a word seen only once may be a name or an order number, and must not be shipped


@dataclass(frozen=True)
class Texts:
    """Data in memory: documents, items in lines mode, or examples as lists."""

    items: Sequence[Any]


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
    if not isinstance(data, Iterable) or isinstance(data, bytes):
        raise DataError(f"data must be a path, or a list of paths or of strings, not {type(data).__name__}")
    if isinstance(data, Mapping) or hasattr(data, "columns"):  # iterating gives only the keys
        raise DataError(
            f"data cannot be a {type(data).__name__}; give a list of its texts or pairs, "
            "such as list(words.items()) or list(zip(table['source'], table['target']))"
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
    return bool(first) and (
        all(map(os.path.exists, first)) or 2 * sum(map(os.path.isfile, first)) >= len(first)
    )


@dataclass(frozen=True)
class DataRules:
    split: Literal["content", "position"] = "content"
    min_count: int = MIN_COUNT  # of a word that the model stores
    labels: tuple[str, ...] = ()  # if given, every other spelling of these joins them
    guards_parent: bool = True  # from data that would make it forget its labels


def rules_of(stored: Any) -> DataRules:
    """Raises ValueError if they are malformed."""
    try:
        rules = DataRules(**stored | {"labels": tuple(stored.get("labels", ()))})
    except (TypeError, AttributeError) as error:
        raise ValueError("its rules are malformed") from error
    kinds = [type(value) for value in (rules.min_count, rules.guards_parent, *rules.labels)]
    if rules.split not in ("content", "position") or kinds != [int, bool, *[str] * len(rules.labels)]:
        raise ValueError("its rules are malformed")
    return rules
