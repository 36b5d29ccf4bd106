"""Feeds sources to the native searches, for one model or an ensemble, in bounded memory."""

import dataclasses
import hashlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.cells import one_line
from seqsmith.data.tokenizers import UNKNOWN, utf8
from seqsmith.errors import DataError, ModelError, SettingError, warn
from seqsmith.machine import memory_limit, require_memory, select_kernels
from seqsmith.modelfile import ModelFile
from seqsmith.settings import flag
from seqsmith.tasks.model import NOT_FINITE, Longs, Sequences, name_unseen, native_tensors
from seqsmith.tasks.seq2seq.images import ImagePixels, locate, normalise_image, read_image
from seqsmith.tasks.seq2seq.settings import MOST_SYMBOLS, POSITION_WIDTH, SearchSettings
from seqsmith.tasks.seq2seq.spec import Seq2SeqSpec, positions_of

SOURCES_AT_ONCE = 1 << 18  # characters, or columns of pixels
GROUP_BYTES = 64 << 20  # of the sources that one thread decodes together
BYTES_IN_A_WEIGHT = 32  # of attention, as a float in a list

# Hypotheses that one thread advances together: what stays in a CPU's cache, and what keeps a GPU busy.
_NATIVE_ROWS, _DEVICE_ROWS = 72, 1024
_MOST_ROWS = 8192


class Engine(Protocol):
    def read(self, sources: NDArray[Any], lengths: Longs) -> _core.Reading:
        """The fields of `Sequences`."""


class Request(NamedTuple):
    """One search, or one sample."""

    source: Any  # from `as_input`, and not empty
    prefix: list[int]
    draw: int  # which of its source's samples this is

    def stream(self) -> int:
        """Of random numbers. By the source itself, so that its samples do not depend on its neighbours."""
        content = utf8(self.source) if isinstance(self.source, str) else self.source.tobytes()
        return int.from_bytes(hashlib.blake2b(content, digest_size=8, salt=self.draw.to_bytes(8)).digest())


Hypothesis = tuple[list[int], float, float, bool]  # symbols, log-probability, score, whether it was cut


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
        return normalise_image(item, height) if item.width and item.height else ""
    raise DataError(
        f"{place} is of type {type(item).__name__}; give {'paths or Pillow images' if height else 'strings'}"
    )


def encode_inputs(spec: Seq2SeqSpec, inputs: Sequence[Any]) -> tuple[Sequences, list[bool]]:
    """Of inputs that are not empty. Also says which were cut to the most symbols that a model reads."""
    sources = spec.source.encode(inputs) if spec.source else Sequences.of(inputs)
    cut = [positions > MOST_SYMBOLS + 1 for positions in positions_of(sources).tolist()]
    if any(cut):
        # The last position stays: a model has never read a text that lacks its end symbol.
        unit = 1 if spec.source else POSITION_WIDTH
        sources = Sequences.of(
            [np.delete(part, np.s_[MOST_SYMBOLS * unit : -unit], 0) for part in sources.parts()]
        )
    return sources, cut


def length_limit(
    spec: Seq2SeqSpec, settings: SearchSettings, positions: int, prefix: Sequence[int] = ()
) -> int:
    return (
        spec.longest_output(positions) + len(prefix) if settings.max_length is None else settings.max_length
    )


class Footprint(NamedTuple):
    """In bytes. It follows the buffers of native/seq2seq/ and native/decode/search.cpp."""

    position: int  # of a source
    hypothesis: int
    symbol: int  # that a hypothesis has written

    @classmethod
    def of(cls, spec: Seq2SeqSpec) -> Self:
        a = spec.architecture
        if a.arch == "transformer":  # which keeps each step's keys and values
            position = (6 + 2 * a.layers) * a.hidden + a.feed_forward
            state, kept = 6 * a.hidden + a.feed_forward, 2 * a.layers * a.hidden + 20
        else:
            position = (4 + a.layers) * a.hidden
            state, kept = 4 * a.embedding + (6 * a.layers + 8) * a.hidden, 0
        return cls(4 * position * max(a.bands, 1), 4 * (state + len(spec.target)), 4 * (kept + 2))

    def size(self, positions: int, hypotheses: int, length: int) -> int:
        # Each hypothesis also has a weight of attention for each position.
        return positions * self.position + hypotheses * (
            self.hypothesis + 4 * positions + length * self.symbol
        )


def by_group_size(sizes: Sequence[int], most: int) -> dict[int, list[int]]:
    """The sources' numbers, under how many of them fit a group. A few large ones do not slow the rest."""
    rows = defaultdict(list)
    for row, size in enumerate(sizes):
        fitting = max(GROUP_BYTES // size, 1)
        rows[most if fitting >= most else 1 << fitting.bit_length() - 1].append(row)
    return rows


class Ensemble:
    """Models whose probabilities are averaged, or a single one. The first one's spec stands for all."""

    def __init__(self, members: Sequence[tuple[Seq2SeqSpec, Engine]], threads: int) -> None:
        self.members, self._spec, self._threads = tuple(members), members[0][0], threads
        self._is_native = all(isinstance(engine, _core.Seq2Seq) for _, engine in members)
        self._footprint = Footprint(*map(sum, zip(*(Footprint.of(spec) for spec, _ in members), strict=True)))

    def encode(self, inputs: Sequence[Any]) -> tuple[list[Sequences], list[bool]]:
        """Each member's sources, and which of them any member cut."""
        sources, cuts = zip(*(encode_inputs(spec, inputs) for spec, _ in self.members), strict=True)
        side = self._spec.source
        if side and side.unit != "word" and UNKNOWN in sources[0].values:  # unknown words are common
            warn(f"{name_unseen(side.unseen(inputs))}; each is read as the unknown symbol")
        return list(sources), list(map(any, zip(*cuts, strict=True)))

    def search(
        self, requests: Sequence[Request], settings: SearchSettings, alignments: bool
    ) -> list[list[Hypothesis]]:
        sources, cut = self.encode([request.source for request in requests])
        lengths = positions_of(sources[0]).tolist()
        self._require_room(max(lengths), settings, alignments)
        sampling, wanted = None, settings.n_best
        if settings.samples:
            temperature = 1.0 if settings.temperature is None else settings.temperature
            sampling = _core.Sampling(
                temperature, settings.top_k or 0, settings.top_p or 1.0, settings.seed or 0, []
            )
        elif wanted > 1:  # other symbols may spell the same text
            wanted = min(2 * wanted, settings.beam)
        banned = [] if self._spec.target.unit == "word" else [UNKNOWN]
        search = _core.Search(
            settings.beam, wanted, settings.length_penalty, settings.no_repeat_ngram, banned, sampling
        )
        tasks = [
            (
                length_limit(self._spec, settings, positions, own.prefix),
                own.prefix,
                own.stream() if sampling else 0,
            )
            for own, positions in zip(requests, lengths, strict=True)
        ]
        results: list[list[Hypothesis]] = self._run(
            lambda readings, *rest: _core.search(readings, search, *rest),
            sources,
            tasks,
            [limit for limit, *_ in tasks],
            settings.beam,
            settings.batch,
        )
        if not all(results):
            raise ModelError(NOT_FINITE)
        return [
            [(*found[:3], True) for found in own] if was_cut else own
            for own, was_cut in zip(results, cut, strict=True)
        ]

    def follow(
        self, sources: list[Sequences], outputs: list[list[int]], attention: bool = False
    ) -> list[tuple[list[float], list[list[float]]]]:
        """Forced decoding: each output's log-probabilities and, of one native model, its attention."""

        def work(readings: list[_core.Reading], own: list[list[int]], *rest: int) -> Any:
            return _core.follow(readings, own, attention, *rest)

        return self._run(work, sources, outputs, list(map(len, outputs)))

    def _require_room(self, positions: int, settings: SearchSettings, alignments: bool) -> None:
        """For one source's search."""
        limit = length_limit(self._spec, settings, positions)
        usual = min(limit, self._spec.longest_output(positions))
        # Without a length penalty, a search ends long before a generous --max-length.
        length = limit if settings.length_penalty else usual
        size = self._footprint.size(positions, settings.beam, length) if self._is_native else 0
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

    def _run(
        self,
        work: Callable[..., list[Any]],
        sources: list[Sequences],
        tasks: list[Any],
        lengths: list[int],
        beam: int = 1,
        batch: int | None = None,
    ) -> list[Any]:
        """Calls work(readings, tasks, end symbol, sources in a group, threads). Results come in order.

        Each source has a task, whose outputs have its number in `lengths` of symbols at most.
        """
        rows = _NATIVE_ROWS if self._is_native else _DEVICE_ROWS
        most = max(min(batch or rows // beam, _MOST_ROWS // beam), 1)

        def run(own: list[Sequences], own_tasks: list[Any], group: int, threads: int) -> list[Any]:
            readings = [engine.read(*each) for (_, engine), each in zip(self.members, own, strict=True)]
            return work(readings, own_tasks, self._spec.target.end, group, threads)

        if not self._is_native or len(tasks) == 1:
            return run(sources, tasks, most, 1)
        sizes = list(map(self._footprint.size, positions_of(sources[0]).tolist(), repeat(beam), lengths))
        if max(sizes) * most <= GROUP_BYTES:
            return run(sources, tasks, most, self._threads)
        results: dict[int, Any] = {}
        parts = [each.parts() for each in sources]
        for group, numbers in by_group_size(sizes, most).items():
            largest = group * max(sizes[number] for number in numbers)
            threads = int(max(min(self._threads, memory_limit() / 2 / largest), 1))
            chosen = [Sequences.of([own[number] for number in numbers]) for own in parts]
            found = run(chosen, [tasks[number] for number in numbers], group, threads)
            results.update(zip(numbers, found, strict=True))
        return [results[number] for number in range(len(tasks))]
