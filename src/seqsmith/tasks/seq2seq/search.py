"""Feeds sources to the native searches, for one model or an ensemble, in bounded memory."""

import dataclasses
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.examples import one_line
from seqsmith.data.tokenizers import UNKNOWN
from seqsmith.errors import DataError, SettingError, warn
from seqsmith.machine import memory_limit, require_memory, select_kernels
from seqsmith.modelfile import ModelFile
from seqsmith.settings import flag
from seqsmith.tasks.model import Longs, Sequences, name_unseen, native_tensors
from seqsmith.tasks.seq2seq.images import POSITION_WIDTH, Pixels, as_ink, locate, read_image
from seqsmith.tasks.seq2seq.settings import MOST_SYMBOLS, SearchSettings
from seqsmith.tasks.seq2seq.spec import Seq2SeqSpec

SOURCES_AT_ONCE = 1 << 18  # characters, or columns of pixels
GROUP_BYTES = 64 << 20  # of the sources that one thread decodes together
BYTES_IN_A_WEIGHT = 32  # of attention, as a float in a list

Result = TypeVar("Result")

# Hypotheses that one thread advances together: what stays in a CPU's cache, and what keeps a GPU busy.
_NATIVE_ROWS, _DEVICE_ROWS = 72, 1024
_MOST_ROWS = 8192


class Engine(Protocol):
    def read(self, sources: NDArray[Any], lengths: Longs) -> _core.Reading:
        """The fields of `Sequences`."""


@dataclasses.dataclass(frozen=True)
class ImagePixels:
    """An image that has been read already, at the model's height."""

    pixels: Pixels


def native_engine(spec: Seq2SeqSpec, file: ModelFile) -> Engine:
    select_kernels()
    shapes = spec.architecture.shapes(*spec.symbol_counts)
    file.check_tensors(shapes)
    sizes = dataclasses.asdict(spec.architecture)
    return _core.Seq2Seq(
        *native_tensors(file, shapes),
        *spec.symbol_counts,
        _core.Cell.__members__.get(sizes.pop("arch")),
        **sizes,
    )


def as_input(spec: Seq2SeqSpec, item: object, place: str) -> Any:
    """A normalised line or, for a model of images, pixels. Either may be empty."""
    height = spec.architecture.image_height
    if isinstance(item, str) and not (height and item.strip()):
        return one_line(item)
    if height and isinstance(item, str | os.PathLike):
        return read_image(locate(os.fspath(item).strip(), None), height, place)
    if isinstance(item, ImagePixels):
        return item.pixels
    pillow = sys.modules.get("PIL.Image")
    if height and pillow and isinstance(item, pillow.Image):
        return as_ink(item, height) if item.width and item.height else ""
    raise DataError(
        f"{place} is of type {type(item).__name__}; give {'paths or Pillow images' if height else 'strings'}"
    )


def encode_inputs(spec: Seq2SeqSpec, inputs: Sequence[Any]) -> tuple[Sequences, list[bool]]:
    """Of inputs that are not empty. Also says which were cut to the most symbols that a model reads."""
    sources = Sequences(*spec.source.encode(inputs)) if spec.source else Sequences.of(inputs)
    cut = [positions > MOST_SYMBOLS + 1 for positions in sources.positions.tolist()]
    if any(cut):
        # The last position stays: a model has never read a text that lacks its end symbol.
        unit = 1 if spec.source else POSITION_WIDTH
        sources = Sequences.of(
            [np.delete(part, np.s_[MOST_SYMBOLS * unit : -unit], 0) for part in sources.parts()]
        )
    return sources, cut


class Footprint(NamedTuple):
    """In bytes. It follows the buffers of native/seq2seq/ and native/search.cpp."""

    position: int  # of a source
    hypothesis: int
    symbol: int  # that a hypothesis has written

    @classmethod
    def of(cls, spec: Seq2SeqSpec) -> Self:
        a = spec.architecture
        if a.arch == "transformer":  # which keeps each step's queries, keys and values
            position = (6 + 2 * a.layers) * a.hidden + a.feed_forward
            state, kept = 4 * a.hidden + a.feed_forward, 3 * a.layers * a.hidden + 4
        else:
            position = (4 + a.layers) * a.hidden
            state, kept = 4 * a.embedding + (6 * a.layers + 8) * a.hidden, 0
        return cls(4 * position * max(a.bands, 1), 4 * (state + len(spec.target)), 4 * (kept + 2))

    @classmethod
    def total(cls, members: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*members, strict=True)))

    def size(self, positions: int, hypotheses: int, length: int) -> int:
        # Each hypothesis also has a weight of attention for each position.
        return positions * self.position + hypotheses * (
            self.hypothesis + 4 * positions + length * self.symbol
        )


def by_group_size(sizes: Sequence[int], most: int) -> dict[int, list[int]]:
    """The sources' places, under how many of them fit a group. A few large ones do not slow the rest."""
    places = defaultdict(list)
    for place, size in enumerate(sizes):
        fitting = max(GROUP_BYTES // size, 1)
        places[most if fitting >= most else 1 << fitting.bit_length() - 1].append(place)
    return places


class Member(NamedTuple):
    spec: Seq2SeqSpec
    native: Engine  # which alone knows its attention
    engine: Engine


class Ensemble:
    """The first member's spec stands for all."""

    def __init__(self, members: Sequence[Member], threads: int) -> None:
        self.members, self.threads = tuple(members), threads
        self.footprint = Footprint.total(Footprint.of(member.spec) for member in members)

    def require_room(self, positions: int, limit: int, settings: SearchSettings, alignments: bool) -> None:
        """For one source's search, whose outputs have `limit` symbols at most."""
        usual = min(limit, self.members[0].spec.longest_output(positions))
        # Without a length penalty, a search ends long before a generous --max-length.
        length = limit if settings.length_penalty else usual
        size = self.footprint.size(positions, settings.beam, length) if self._is_native else 0
        if alignments:
            size = max(size, settings.n_best * usual * positions * BYTES_IN_A_WEIGHT)
        if size > GROUP_BYTES:
            drop = f"drop {flag('alignments')}, " if alignments else ""
            require_memory(
                size,
                f"a search for {max(settings.beam, settings.n_best):,} outputs of up to {length:,} symbols, "
                f"from a source of {positions:,},",
                f"Lower {flag('beam')}, {flag('n_best')} or {flag('max_length')}, {drop}or split the input",
                partial(SettingError, setting="beam"),
            )

    def encode(self, inputs: Sequence[Any]) -> tuple[list[Sequences], list[bool]]:
        """Each member's sources, and which of them any member cut."""
        encoded = [encode_inputs(member.spec, inputs) for member in self.members]
        sources = encoded[0][0]
        cut = list(map(any, zip(*(own for _, own in encoded), strict=True)))
        side = self.members[0].spec.source
        if side and side.unit != "word" and UNKNOWN in sources.values:  # unknown words are an everyday matter
            warn(f"{name_unseen(side.unseen(inputs))}; each is read as the unknown symbol")
        return [own for own, _ in encoded], cut

    @property
    def _is_native(self) -> bool:
        return all(member.engine is member.native for member in self.members)

    def decode(
        self,
        sources: list[Sequences],
        tasks: list[Any],
        size_of: Callable[[int, Any], int],
        work: Callable[..., list[Result]],
        beam: int = 1,
        batch: int | None = None,
    ) -> list[Result]:
        """Calls work(readings, tasks, end symbol, sources in a group, threads). Results come in order.

        `size_of` gives the most bytes that a source of so many positions may take for its task.
        """
        native = self._is_native
        most = max(min(batch or (_NATIVE_ROWS if native else _DEVICE_ROWS) // beam, _MOST_ROWS // beam), 1)

        def run(own: list[Sequences], own_tasks: list[Any], group: int, threads: int) -> list[Result]:
            readings = [member.engine.read(*each) for member, each in zip(self.members, own, strict=True)]
            return work(readings, own_tasks, self.members[0].spec.target.end, group, threads)

        if not native or len(tasks) == 1:
            return run(sources, tasks, most, 1)
        sizes = list(map(size_of, sources[0].positions.tolist(), tasks))
        if max(sizes) * most <= GROUP_BYTES:
            return run(sources, tasks, most, self.threads)
        results: dict[int, Result] = {}
        parts = [each.parts() for each in sources]
        for group, places in by_group_size(sizes, most).items():
            largest = group * max(sizes[place] for place in places)
            threads = int(max(min(self.threads, memory_limit() / 2 / largest), 1))
            chosen = [Sequences.of([own[place] for place in places]) for own in parts]
            found = run(chosen, [tasks[place] for place in places], group, threads)
            results.update(zip(places, found, strict=True))
        return [results[place] for place in range(len(tasks))]

    def attention(self, pairs: Sequence[tuple[Any, list[int]]]) -> list[list[list[float]]]:
        sources, _ = encode_inputs(self.members[0].spec, [source for source, _ in pairs])
        reading, outputs = self.members[0].native.read(*sources), [ids for _, ids in pairs]
        largest = self.footprint.size(int(sources.positions.max()), 1, max(map(len, outputs)))
        group = min(max(GROUP_BYTES // largest, 1), _NATIVE_ROWS)
        followed = _core.follow(
            [reading], outputs, True, self.members[0].spec.target.end, group, self.threads
        )
        return [attention for _, attention in followed]
