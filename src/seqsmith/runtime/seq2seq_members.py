"""A sequence-to-sequence model's networks, one or an ensemble, and how sources are dealt to them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from seqsmith import _core
from seqsmith.errors import SettingError, warn
from seqsmith.limits import memory_limit, require_memory
from seqsmith.runtime.common import name_unseen
from seqsmith.runtime.seq2seq_engine import Engine, Sequences, encode_inputs
from seqsmith.runtime.seq2seq_memory import BYTES_IN_A_WEIGHT, GROUP_BYTES, Footprint, by_group_size
from seqsmith.runtime.seq2seq_spec import Seq2SeqSpec
from seqsmith.settings.seq2seq import SearchSettings
from seqsmith.text.units import UNKNOWN

Result = TypeVar("Result")

# Hypotheses that one thread advances together: what stays in a CPU's cache, and what keeps a GPU busy.
_NATIVE_ROWS, _DEVICE_ROWS = 72, 1024
_MOST_ROWS = 8192


class Member(NamedTuple):
    spec: Seq2SeqSpec
    native: Engine  # which alone knows its attention
    engine: Engine


class Team:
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
            require_memory(
                size,
                f"a search for {max(settings.beam, settings.n_best):,} outputs of up to {length:,} symbols, "
                f"from a source of {positions:,},",
                f"Lower --beam, --n-best or --max-length, {'drop --alignments, ' * alignments}"
                "or split the input",
                SettingError,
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
