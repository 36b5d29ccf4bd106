"""The way between text and the arrays of an exported graph. It needs neither ONNX nor the model file."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from seqsmith.errors import DataError, ModelError
from seqsmith.tasks import task_of
from seqsmith.tasks.interface import Arrays
from seqsmith.tasks.model import as_text

PRODUCER = "seqsmith"  # also the key in the metadata
GRAPH_VERSION = 1  # of the inputs and outputs


class Codec:
    """Made from an exported file's metadata: `Codec(session.get_modelmeta().custom_metadata_map)`."""

    def __init__(self, metadata: Mapping[str, str]) -> None:
        try:
            self.header: dict[str, Any] = json.loads(metadata[PRODUCER])
            version = self.header["graph_version"]
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise ModelError(
                "this is not the metadata of a file from `seqsmith export --onnx`; with ONNX Runtime, give "
                "session.get_modelmeta().custom_metadata_map"
            ) from error
        if version != GRAPH_VERSION:
            raise ModelError(
                f"the ONNX file's graph version is {version!r}, and this Seqsmith knows version "
                f"{GRAPH_VERSION}; install a newer Seqsmith"
            )
        try:
            self._own = task_of(self.header).codec(self.header)
        except (KeyError, TypeError, AttributeError) as error:
            raise ModelError(f"its header is incomplete or malformed ({error!s:.200})") from error

    def inputs(self, items: Iterable[Any]) -> Arrays:
        """All of the graph's inputs, for a first call on a batch. An item is what `predict` takes."""
        if isinstance(items, str | bytes) or not isinstance(items, Iterable) or not (items := list(items)):
            raise DataError("give a list of one input or more")
        return self._own.inputs(items)

    def tokens(self, text: str) -> list[str]:
        """What each step of an encoder's input stands for."""
        return [token.lstrip(" ") for token in self._own.tokens(as_text(1, text))]

    def decode(self, ids: ArrayLike, source: Any = None, attention: ArrayLike | None = None) -> str:
        """The text of the symbols that a model wrote, given without the end.

        With the `source` and the `attention` [symbols, positions], unknown words are copied from the source.
        """
        symbols, known = np.asarray(ids, np.int64).tolist(), len(self.header.get("symbols", ()))
        if known and not all(0 <= symbol < known for symbol in symbols):
            raise DataError(f"give ids from 0 to {known - 1:,}")
        return self._own.decode(symbols, source, attention)
