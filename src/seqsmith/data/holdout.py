"""Chooses what is held out: by an input's content, so that its repeats and later runs find it on one side."""

import math
import re
import zlib
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqsmith.data.folders import find_files
from seqsmith.data.normalisation import INVISIBLE
from seqsmith.data.scratch import batched, concatenated, select
from seqsmith.data.sources import DataRules, Source, Texts, counted, name_of
from seqsmith.data.spool import Spool, as_text
from seqsmith.errors import DataError, collect_warnings
from seqsmith.modelfile import is_number

Item = TypeVar("Item")

_SPACING = re.compile(rf"[^\S\n]|[{INVISIBLE}]")
_ASCII_SPACING = bytes(code for code in range(128) if _SPACING.match(chr(code)))
_FEWEST_ITEMS, _MANY_COPIES = 32, 100  # so few items, each so often, are the outcomes of a distribution

# Repeats in running text. Sizes are in bytes.
SHORTEST_PASSAGE = 30  # shorter lines repeat by chance
_WINDOW = 256  # across lines, so does a shorter stretch of DNA or of a small grammar
_COPY = 24  # once there are repeats, training shares no run of this size with validation
_LONGEST_CYCLE = 320  # text that only repeats so little is a pattern to learn, and has no passages
_USUAL_REPEATS = 0.02  # this share of any new text is refrains and set phrases
_PROBES = 1 << 14  # these two keep memory level
_MOST_HELD = 1 << 20


class Holdout:
    """The automatic split of one run. `asked` is --holdout, and `parent` the header of the --from model."""

    def __init__(
        self,
        asked: float | None,
        rules: DataRules,
        parent: Mapping[str, Any] | None,
        *,
        has_valid: bool,
        is_tail: bool = False,
    ) -> None:
        self._asked, self._by_content, self._has_valid = asked, rules.split == "content", has_valid
        self._is_tail = is_tail  # of running text, which a parent that records nothing held out too
        stored = parent.get("held_out", float(is_tail)) if parent and self._by_content else 1.0
        self._unseen: float = stored if is_number(stored) and 0 < stored <= 1 else 0.0
        self.share = 0.0  # of all possible inputs, those that this run does not train on
        self.overlap: Sequence[Any] = ()  # the items that --valid has too, which are left out of training
        self.unscored: Sequence[
            Any
        ] = ()  # the items that are held out, beyond the most that validation takes

    @property
    def is_fair_to_parent(self) -> bool:
        return self._has_valid or (
            self.share <= self._unseen and not self._is_tail
        )  # a tail moves as text grows

    def header(self) -> dict[str, float]:
        """What a model that is fine-tuned from this one may hold out."""
        share = min(self.share, self._unseen)
        return {"held_out": share} if self._by_content and (share or self._is_tail) else {}

    def describe(self, validated: str | None) -> str:
        if validated:
            unscored = f" ({len(self.unscored):,} more are held out)" * bool(self.unscored)
            overlap = f" (training leaves out {counted(len(self.overlap), 'repeat')} of them)"
            return f"validating on {validated}{unscored}{overlap * bool(self.overlap)}"
        if self._unseen or self._asked == 0:
            return "validating on nothing, so quality is not measured"
        return (
            "validating on nothing, since the model of --from may have trained on any of them. "
            "Give --valid or, if they are all new, --holdout"
        )

    def bounds(self, usual: float) -> tuple[float, float]:
        """The share to hold out, and the most that it may grow to, so as to hold anything."""
        if self._has_valid:
            return 0.0, 0.0
        return (min(usual, self._unseen), self._unseen) if self._asked is None else (self._asked, 1.0)

    def split(
        self,
        items: Sequence[Item],
        input_of: Callable[[Item], str],
        usual: float,
        fewest: int,
        most: int,
        labels_of: Callable[[Item], Collection[str]] = lambda item: (),
        strata: Iterable[Hashable] | None = None,
        *,
        valid: Sequence[Item] = (),
    ) -> tuple[Sequence[Item], Sequence[Item]]:
        """Those to train on and to validate on.

        By default that is the share `usual` of `fewest` or more inputs, of which validation scores `most`.
        Given the items of --valid, it is those, and training has none of their inputs.
        """

        def of_inputs(part: Sequence[Item], values_of: Callable[[bytes], NDArray[Any]]) -> NDArray[Any]:
            chunks = batched(input_of(item).replace("\n", "") for item in part)
            return concatenated([values_of("\n".join(own).encode(errors="replace"))] for own in chunks)[0]

        if self._has_valid and not self._by_content:
            return items, valid
        if self._has_valid:
            shared = np.isin(of_inputs(items, _keys), of_inputs(valid, _keys))
            if shared.all():
                raise _only_repeats()
            self.overlap = select(items, shared)
            return select(items, ~shared), valid
        if not self._by_content:
            share = min(usual, most / len(items)) * (len(items) >= fewest)
            held = _by_position(
                list(strata or [None] * len(items)), share if self._asked is None else self._asked
            )
            return select(items, ~held), select(items, held)
        draws = of_inputs(items, _draws)
        distinct = np.unique(draws)
        share, limit = self.bounds(usual * (len(distinct) >= fewest))
        self.share = _fitted(share, limit, distinct[0], distinct[-1])
        held = draws < self.share
        unlearnt = {label for item in select(items, held) for label in labels_of(item)}
        for item in select(items, ~held):
            if not unlearnt:
                break
            unlearnt.difference_update(labels_of(item))
        needed = []  # a label that is only held out could never be learnt
        for item, draw in zip(select(items, held), draws[held], strict=True) if unlearnt else ():
            if not unlearnt.isdisjoint(own := labels_of(item)):
                unlearnt.difference_update(own)
                needed.append(draw)
        held &= ~np.isin(draws, needed)
        scored = held & (draws < distinct[most]) if self._asked is None and len(distinct) > most else held
        self.unscored = select(items, held & ~scored)
        return select(items, ~held), select(items, scored)


def folds_of(inputs: Sequence[str], strata: Sequence[Any], count: int) -> NDArray[np.int64]:
    """Each input's fold. Repeats share one, and each stratum is spread evenly."""
    draws = _draws("\n".join(own.replace("\n", "") for own in inputs).encode(errors="replace")).tolist()
    order = dict.fromkeys(draw for _, draw in sorted(zip(strata, draws, strict=True)))
    numbers = {draw: number % count for number, draw in enumerate(order)}
    return np.array([numbers[draw] for draw in draws])


def apart(data: Source, valid: Source | None, rules: DataRules) -> tuple[Source, Source | None]:
    """The data without the validation files, which a folder or a shell's pattern takes in."""
    if isinstance(data, Texts) or isinstance(valid, Texts) or not valid or rules.split != "content":
        return data, valid
    if list(data) == list(valid) and [Path(path).suffix for path in data] == [".json"]:  # it has splits
        return data, valid
    with collect_warnings([]):  # those come when the files are read
        files, held_files = find_files(data), find_files(valid)

    def identity(path: Path) -> object:
        return (path.stat().st_dev, path.stat().st_ino) if path.is_file() else object()

    held = set(map(identity, held_files))
    rest = [path for path in files if identity(path) not in held]
    if not rest or len(rest) < len(files) == len(held_files) == 2:  # aligned files go together
        raise DataError(
            f"--valid names the training data ({name_of(files)}), so its score would mean nothing. "
            "Give other data, or drop --valid to hold out a part"
        )
    return (rest if len(rest) < len(files) else data), valid  # a folder's layout may name classes


def split_lines(items: Spool, share: float, limit: float, train: Spool, valid: Spool) -> float:
    """Deals the lines in a stream. Returns the share that was held out, as `Holdout.share`."""
    lowest, highest, count, distinct = 1.0, 0.0, 0, set[float]()
    for block, draws in _by_line(items, _draws):
        real = draws[: -1 if block.endswith(b"\n") else None]
        lowest, highest, count = min(lowest, real.min()), max(highest, real.max()), count + len(real)
        if len(distinct) < _FEWEST_ITEMS:
            distinct.update(real.tolist())
        _deal(block, draws < share, train, valid)
    is_closed_set = len(distinct) < _FEWEST_ITEMS and count >= _MANY_COPIES * len(distinct)
    if (fitted := _fitted(share, limit, lowest, highest)) == share and not is_closed_set:
        return share
    train.truncate(0)
    valid.truncate(0)
    if not is_closed_set:
        return split_lines(items, fitted, limit, train, valid)
    split_lines_by_position(
        items, count, share, train, valid
    )  # an outcome held out whole could not be learnt
    return 0.0


def split_lines_by_position(items: Spool, count: int, share: float, train: Spool, valid: Spool) -> None:
    held_count, first = min(max(round(count * share), 1), count - 1), 0
    for block in items.blocks():
        ends = block.count(b"\n")
        _deal(block, _one_of_each_stretch(first + np.arange(ends + 1), count, held_count), train, valid)
        first += ends


def split_off_overlap(items: Spool, valid: Spool, train: Spool, overlap: Spool) -> None:
    """Deals the lines that `valid` has too to `overlap`."""
    known = np.unique(np.concatenate([_keys(block) for block in valid.blocks()]))
    for block, keys in _by_line(items, _keys):
        _deal(block, _are_among(keys, known), train, overlap)
    if not train.size:
        raise _only_repeats()


def split_off_passages(text: Spool, share: float, train: Spool, valid: Spool) -> bool:
    """If the last `share` of running text repeats what came before, holds out its last distinct passages.

    Training then has no copy of them. Returns False if the tail can be held out as it is.
    """
    starts, is_repeat = _probe(text)
    sizes, late = np.diff(starts, append=text.size), starts >= text.size * (1 - share)
    new = sizes * ~is_repeat
    if is_repeat[late].sum() <= _USUAL_REPEATS * late.sum() or new.sum() < _LONGEST_CYCLE:
        return False
    wanted = min(max(share * new.sum(), 3 * _COPY), _MOST_HELD)
    is_held = new.sum() - new.cumsum() < wanted

    def read(chosen: NDArray[np.bool_]) -> bytes:
        return b"".join(map(text.read, starts[chosen].tolist(), sizes[chosen].tolist()))

    valid.write(held := read(~is_repeat & is_held))
    # What the other passages share among themselves, such as the template of a log, is no copy.
    others, counts = np.unique(
        _runs(read(~is_repeat & ~is_held & (new.cumsum() < _MOST_HELD))), return_counts=True
    )
    runs = np.unique(_runs(held))
    if 2 * np.isin(runs, others).sum() >= len(runs):  # all of the text is alike, so it repeats by chance
        return False
    _copy_without(np.setdiff1d(runs, others[counts > 1]), text, train)
    return train.size > _COPY


def _probe(text: Spool) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Places that are chosen by content, and so alike in each copy, and whether each is in a repeat."""
    spacing, offset = max(text.size // _PROBES, 4), 0
    seen: dict[int, int] = {}  # a passage's hash, and its first place
    verdicts = {0: False}
    for block in text.blocks():
        places = np.flatnonzero(_rolling_hashes(block.lower().replace(b"\n", b" "), 16) < 2**64 // spacing)
        for place in places[: 8 * len(block) // spacing + 8].tolist():
            if block[place] <= ord(" ") or block[place] >> 6 == 2:  # spacing, or inside a character
                continue
            start, passages = place, []
            if len(window := b"".join(_folded(block[place : place + 2 * _WINDOW]))) >= _WINDOW:
                passages.append((window[:_WINDOW], offset + place))
            first = block.rfind(b"\n", max(place - _WINDOW, 0), place) + 1
            if (size := block.find(b"\n", place, first + _WINDOW) - first) >= SHORTEST_PASSAGE:
                start = first
                passages.append((_folded(block[first : first + size])[0], offset + first))
            if passages:
                repeats = [at - seen.setdefault(hash(passage), at) > _COPY for passage, at in passages]
                verdicts[offset + start] = verdicts.get(offset + start, False) or any(repeats)
        offset += len(block)
    return np.array(list(verdicts)), np.array(list(verdicts.values()))


def _copy_without(known: NDArray[np.uint64], text: Spool, out: Spool) -> None:
    """Leaves out each run that has one of the sorted hashes `known`."""
    sieve = np.zeros(1 << 24, bool)  # spares most windows the search
    sieve[known >> 40] = True
    for block in text.blocks():
        data, hashes = np.frombuffer(block, np.uint8), _runs(block)
        places = np.flatnonzero(data > ord(" "))
        hits = np.flatnonzero(sieve[hashes >> 40])
        hits = hits[_are_among(hashes[hits], known)]
        edges = np.zeros(len(data) + 1, np.int8)
        edges[places[hits]] += 1
        edges[places[hits + _COPY - 1] + 1] -= 1
        copied = edges[:-1].cumsum(dtype=np.int8) > 0
        for _ in range(3):  # the later bytes of a character go with its first
            np.copyto(copied[1:], copied[:-1], where=data[1:] >> 6 == 2)
        out.write(data[~copied].tobytes())


def _runs(text: bytes) -> NDArray[np.uint64]:
    """A hash of each run of `_COPY` bytes, whatever its spacing and the case of its ASCII."""
    return _rolling_hashes(text.lower().translate(None, bytes(range(ord(" ") + 1))), _COPY)


def _rolling_hashes(data: bytes, size: int) -> NDArray[np.uint64]:
    """Of the `size` bytes at each place, eight at a time."""
    hashes = np.zeros(max(len(data) - size + 1, 0), np.uint64)
    for first in range(0, size if len(hashes) else 0, 8):
        hashes ^= hashes >> 32
        hashes += np.ndarray(len(hashes), "<u8", data, first, (1,))
        hashes *= np.uint64(0x9E3779B97F4A7C15)
    return hashes


def _are_among(values: NDArray[Any], ordered: NDArray[Any]) -> NDArray[np.bool_]:
    """As `np.isin`, which would sort `ordered` again for each block."""
    found: NDArray[np.bool_] = ordered.take(np.searchsorted(ordered, values), mode="clip") == values
    return found


def _by_line(
    items: Spool, values_of: Callable[[bytes], NDArray[Any]]
) -> Iterator[tuple[bytes, NDArray[Any]]]:
    """Each block, with a value for each line. For a line of several blocks, the first decides."""
    begun = None
    for block in items.blocks():
        values = values_of(block)
        values[0] = values[0] if begun is None else begun
        begun = None if block.endswith(b"\n") else values[-1]
        yield block, values


def _deal(block: bytes, held: NDArray[np.bool_], train: Spool, valid: Spool) -> None:
    """`held` has a flag for each line, the last of which is empty or goes on in the next block."""
    data = np.frombuffer(block, np.uint8)
    flags = np.repeat(held, np.diff(np.flatnonzero(data == ord("\n")) + 1, prepend=0, append=len(data)))
    train.write(data[~flags].tobytes())
    valid.write(data[flags].tobytes())


def _fitted(share: float, limit: float, lowest: float, highest: float) -> float:
    """A share that leaves an input on each side, if there are two."""
    return float(min(max(share, math.nextafter(lowest, 1)), limit, highest)) if share else 0.0


def _folded(lines: bytes) -> list[bytes]:
    if lines.isascii():
        return lines.lower().translate(None, _ASCII_SPACING).split(b"\n")
    # By way of capitals, since a dotless i has the same as a dotted one.
    return _SPACING.sub("", as_text(lines).upper().casefold()).encode(errors="surrogateescape").split(b"\n")


def _keys(lines: bytes) -> NDArray[np.int64]:
    """For each line a hash, whatever its case and spacing. Unlike draws, these are too wide to collide."""
    return np.fromiter(map(hash, _folded(lines)), np.int64)


def _only_repeats() -> DataError:
    return DataError(
        "all of the training data is in --valid too, so its score would mean nothing. "
        "Give other data, or drop --valid to hold out a part"
    )


def _draws(lines: bytes) -> NDArray[np.float64]:
    """For each line a number from 0 to 1, whatever its case and spacing. It must never change."""
    return _scramble(np.fromiter(map(zlib.crc32, _folded(lines)), np.int64)) / 2**63


def _scramble(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """SplitMix64. Unlike NumPy's generators, it gives the same split in every release."""
    mixed = (values + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((mixed ^ (mixed >> 31)) >> 1).astype(np.int64)


def _by_position(strata: Sequence[Hashable], share: float) -> NDArray[np.bool_]:
    """Each stratum gives its share, but never all that it has."""
    groups: dict[Hashable, list[int]] = {}
    for row, stratum in enumerate(strata):
        groups.setdefault(stratum, []).append(row)
    held, owed = np.zeros(len(strata), bool), 0.0
    for rows in groups.values():
        owed += share * len(rows)
        least = len(rows) >= 5 and len(groups) <= share * len(strata)
        if (count := min(max(round(owed), least), len(rows) - 1)) > 0:
            held[rows] = _one_of_each_stretch(np.arange(len(rows)), len(rows), count)
        owed = min(owed - count, 0.5)
    if share and not held.any() and len(rows := max(groups.values(), key=len)) > 1:
        held[rows] = _one_of_each_stretch(np.arange(len(rows)), len(rows), 1)
    return held


def _one_of_each_stretch(index: NDArray[np.int64], count: int, stretches: int) -> NDArray[np.bool_]:
    stretch = index * stretches // count
    start, stop = (-(-own * count // stretches) for own in (stretch, stretch + 1))
    held: NDArray[np.bool_] = index == start + _scramble(stretch) % (stop - start)
    return held
