"""The forms in which the Python API takes data."""

import os
from collections.abc import Iterable
from pathlib import Path

from seqsmith.errors import DataError
from seqsmith.text.sources import Source, Texts

Location = str | os.PathLike[str]
Data = Location | Iterable[Location]


def as_source(data: Data) -> Source:
    """A string is a path. A list of strings is text in memory, unless every one of them names a file."""
    if isinstance(data, str | os.PathLike):
        return [Path(data)]
    if not isinstance(data, Iterable) or isinstance(data, bytes):
        raise DataError(f"data must be a path, or a list of paths or of strings, not {type(data).__name__}")
    items = list(data)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        raise DataError("a list of data must hold only paths, or only strings")
    texts = [item for item in items if isinstance(item, str)]
    if len(texts) < len(items) or (texts and all(map(os.path.isfile, texts))):
        return [Path(item) for item in items]
    return Texts(texts)
