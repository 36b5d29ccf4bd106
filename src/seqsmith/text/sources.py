"""Where data comes from, and how messages name it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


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
