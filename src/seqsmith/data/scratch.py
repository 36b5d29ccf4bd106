"""Examples and arrays that may outgrow memory. Small ones stay there, and large ones go to unnamed files."""

import copy
import heapq
import io
import mmap
import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, compress, groupby, islice, pairwise, repeat
from operator import attrgetter, eq, itemgetter
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from seqsmith.errors import StorageError

Item = TypeVar("Item")

SPILL_BYTES = 4 << 20
_CHUNK = 256  # examples
_ARRAY_CHUNK = 1 << 16  # rows
_SORTED_AT_ONCE = 1 << 15


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "seqsmith"
    return Path(os.environ.get("SEQSMITH_CACHE") or usual).expanduser()


def _unnamed_file() -> BinaryIO:
    """The system's temporary folder is often held in memory, so it only stands in for a read-only home."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(buffering=0, dir=cache_folder())
    except OSError:
        if os.environ.get("SEQSMITH_CACHE"):
            raise
        return tempfile.TemporaryFile(buffering=0)


class Scratch:
    """Bytes that are appended, and then read. Their file has no name, so it ends with the process."""

    def __init__(self) -> None:
        self._file: BinaryIO = io.BytesIO()
        self.size = 0

    def write(self, data: bytes) -> None:
        self.size += len(data)
        try:
            if isinstance(self._file, io.BytesIO) and self.size > SPILL_BYTES:
                held = self._file.getvalue()
                self._file = _unnamed_file()
                weakref.finalize(self, self._file.close)
                self._append(held)
            self._append(data)
        except OSError as error:
            raise StorageError(
                f"cannot write a scratch file in {cache_folder()}: {error.strerror or error}. "
                "Make room there, or set SEQSMITH_CACHE to another folder"
            ) from error

    def _append(self, data: bytes) -> None:
        while data:  # a disk that fills up takes a part, and fails only at the next call
            data = data[self._file.write(data) :]

    def read(self, start: int, stop: int) -> bytes:
        self._file.seek(start)
        return self._file.read(stop - start)

    def as_array(self, dtype: DTypeLike, row_shape: Sequence[int] = ()) -> NDArray[Any]:
        """Read-only. It outlives this object."""
        file = self._file
        if isinstance(file, io.BytesIO):
            return np.frombuffer(file.getvalue(), dtype).reshape(-1, *row_shape)
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), dtype).reshape(
            -1, *row_shape
        )


class Spooled(Sequence[Item]):
    """A stream, kept for any number of passes. Slices, `select` and `column` are views of the same bytes.

    Each look-up decodes `chunk` items, so make that 1 where many are looked up.
    """

    def __init__(self, items: Iterable[Item] = (), chunk: int | None = None) -> None:
        self._scratch, self._offsets, self._chunk = Scratch(), array("q", [0]), chunk or _CHUNK
        self._kind: Any = None  # of the items, if they are tuples
        self._width, self._field, count = 1, 0, 0
        for part in batched(items, self._chunk):
            # By fields: that is several times faster than pickling named tuples, and one can be read alone.
            if isinstance(first := part[0], tuple):
                self._kind, self._width = type(first), len(first)
            for field in zip(*part, strict=True) if self._kind else [part]:
                self._scratch.write(pickle.dumps(field, pickle.HIGHEST_PROTOCOL))
                self._offsets.append(self._scratch.size)
            count += len(part)
        self._rows: Sequence[int] = range(count)  # the items' numbers in the stream

    def __len__(self) -> int:
        return len(self._rows)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spooled | list) and len(self) == len(other) and all(map(eq, self, other))

    def __iter__(self) -> Iterator[Item]:
        size = self._chunk
        return chain.from_iterable(
            map(self._decode(number).__getitem__, map(size.__rmod__, rows))
            for number, rows in groupby(self._rows, size.__rfloordiv__)
        )

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Item | Self:
        if isinstance(index, slice):
            return self._view(_rows=self._rows[index])
        number, place = divmod(self._rows[index], self._chunk)
        return self._decode(number)[place]

    def _view(self, **changes: Any) -> Self:
        view = copy.copy(self)
        vars(view).update(changes)
        return view

    def _decode(self, number: int) -> Sequence[Item]:
        def load(field: int) -> Any:
            at = number * self._width + field
            return pickle.loads(self._scratch.read(*self._offsets[at : at + 2]))

        if not self._kind:
            return load(self._field)  # type: ignore[no-any-return]
        fields = zip(*map(load, range(self._width)), strict=True)
        return list(map(tuple.__new__, repeat(self._kind), fields))


def select(items: Sequence[Item], wanted: NDArray[np.bool_]) -> Sequence[Item]:
    if isinstance(items, Spooled):
        return items._view(_rows=array("I", compress(items._rows, wanted.tobytes())))
    return list(compress(items, wanted))


def rows_of(view: Sequence[Item]) -> NDArray[np.uint32]:
    """Where the items of a view came in their stream."""
    assert isinstance(view, Spooled)
    return np.fromiter(view._rows, np.uint32)


def column(items: Sequence[Any], name: str) -> Sequence[Any]:
    """One field of named tuples."""
    if isinstance(items, Spooled) and name in getattr(items._kind, "_fields", ()):
        return items._view(_kind=None, _field=items._kind._fields.index(name))
    return list(map(attrgetter(name), items))


def batched(items: Iterable[Item], size: int | None = None) -> Iterator[list[Item]]:
    rest = iter(items)
    while part := list(islice(rest, size or _CHUNK)):
        yield part


def in_blocks(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """For work that would copy or widen a whole array. There is always one block."""
    return (values[first : first + _ARRAY_CHUNK] for first in range(0, len(values) or 1, _ARRAY_CHUNK))


def concatenated(parts: Iterable[Sequence[NDArray[Any]]]) -> list[NDArray[Any]]:
    """The first arrays of all parts end to end, the second ones likewise, and so on. It takes one or more."""
    rest = iter(parts)
    first = next(rest)
    scratches = [Scratch() for _ in first]
    for part in chain([first], rest):
        for scratch, values in zip(scratches, part, strict=True):
            scratch.write(values.tobytes())
    return [own.as_array(like.dtype, like.shape[1:]) for own, like in zip(scratches, first, strict=True)]


def occurrences(ids: NDArray[Any], size: int) -> NDArray[np.int64]:
    """Of each id below `size`."""
    return sum((np.bincount(own, minlength=size) for own in in_blocks(ids)), np.zeros(size, np.int64))


def first_rows(keys: Iterable[Hashable]) -> NDArray[np.int64]:
    """For each key, where it first comes. Only their hashes are held, which are too wide to collide."""
    _, firsts, inverse = np.unique(
        np.fromiter(map(hash, keys), np.int64), return_index=True, return_inverse=True
    )
    return firsts[inverse]


def distinct(items: Sequence[Item], key: Callable[[Item], Hashable] | None = None) -> Sequence[Item]:
    return select(items, first_rows(map(key, items) if key else items) == np.arange(len(items)))


def merge_groups(runs: Iterable[Iterable[tuple[Any, ...]]]) -> Iterator[list[tuple[Any, ...]]]:
    """The tuples of all runs, grouped and sorted by their first fields. One run at a time is in memory."""
    ends, key = [0], itemgetter(0)

    def in_order(run: Iterable[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        ordered = sorted(run, key=key)
        ends.append(ends[-1] + len(ordered))
        return ordered

    spooled = Spooled(chain.from_iterable(map(in_order, runs)))
    merged = heapq.merge(*(spooled[start:stop] for start, stop in pairwise(ends)), key=key)
    return (list(group) for _, group in groupby(merged, key))


def grouped(items: Sequence[Item], key: Callable[[Item], Hashable]) -> Iterator[list[Item]]:
    """Those with the same key, wherever they stand, in the order of each group's first."""
    numbered = zip(map(int, first_rows(map(key, items))), items, strict=True)
    return ([item for _, item in group] for group in merge_groups(batched(numbered, _SORTED_AT_ONCE)))
