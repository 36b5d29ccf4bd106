"""Where the arrays of a corpus land: in memory, or in a folder from which they are mapped."""

import io
import tempfile
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray


class Store(Protocol):
    def scratch(self) -> BinaryIO:
        """A nameless file for work in progress."""

    def append(self, name: str, values: NDArray[Any]) -> None: ...

    def array(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        """All that was appended under `name`."""


class MemoryStore:
    def __init__(self) -> None:
        self._buffers: dict[str, bytearray] = {}

    def scratch(self) -> BinaryIO:
        return io.BytesIO()

    def append(self, name: str, values: NDArray[Any]) -> None:
        self._buffers.setdefault(name, bytearray()).extend(values.tobytes())

    def array(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        return np.frombuffer(self._buffers[name], dtype)


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def scratch(self) -> BinaryIO:
        # Beside the arrays, since the system's temporary folder is often held in memory.
        return tempfile.TemporaryFile(dir=self.folder)

    def append(self, name: str, values: NDArray[Any]) -> None:
        with (self.folder / name).open("ab") as file:
            file.write(values.tobytes())

    def array(self, name: str, dtype: DTypeLike) -> NDArray[Any]:
        return np.memmap(self.folder / name, dtype, mode="r")
