"""Chooses what is held out: by an input's content, so that its repeats and later runs find it on one side."""

import math
import re
import zlib
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqsmith.data.decoding import find_files
from seqsmith.data.normalisation import INVISIBLE
from seqsmith.data.sources import DataRules, Source, Texts, counted, name_of
from seqsmith.data.spool import Spool, as_text
from seqsmith.errors import DataError
from seqsmith.modelfile import is_number

Item = TypeVar("Item")

_SPACING = re.compile(rf"[^\S\n]|[{INVISIBLE}]")
_ASCII_SPACING = bytes(code for code in range(128) if _SPACING.match(chr(code)))
SHORTEST_PASSAGE = 30  # in running text, shorter lines repeat by chance
_USUAL_REPEATS = 0.02  # this share of any new text is refrains and set phrases


class Holdout:
    """The automatic split of one run. `asked` is --holdout, and `parent` the header of the --from model."""

    def __init__(
        self, asked: float | None, rules: DataRules, parent: Mapping[str, Any] | None, *, has_valid: bool
    ) -> None:
        self._asked, self._by_content, self._has_valid = asked, rules.split == "content", has_valid
        stored = parent.get("held_out") if parent and self._by_content else 1.0
        self._unseen: float = stored if is_number(stored) and 0 < stored <= 1 else 0.0  # type: ignore[assignment,operator]
        self.share = 0.0  # of all possible inputs, those that this run does not train on
        self.overlap: list[Any] = []  # the items that --valid has too, which are left out of training
        self._unscored = 0

    @property
    def is_fair_to_parent(self) -> bool:
        return self._has_valid or self.share <= self._unseen

    def header(self) -> dict[str, float]:
        """What a model that is fine-tuned from this one may hold out."""
        share = min(self.share, self._unseen) * self._by_content
        return {"held_out": share} if share else {}

    def describe(self, validated: str | None) -> str:
        if validated:
            unscored = f" ({self._unscored:,} more are held out)" * bool(self._unscored)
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
        strata: Sequence[Hashable] | None = None,
        *,
        valid: Sequence[Item] = (),
    ) -> tuple[list[Item], list[Item]]:
        """Those to train on and to validate on.

        By default that is the share `usual` of `fewest` or more inputs, of which validation scores `most`.
        Given the items of --valid, it is those, and training has none of their inputs.
        """

        def inputs(part: Sequence[Item]) -> bytes:
            return "\n".join(input_of(item).replace("\n", "") for item in part).encode(errors="replace")

        if self._has_valid and not self._by_content:
            return list(items), list(valid)
        if self._has_valid:
            shared = np.isin(_keys(inputs(items)), _keys(inputs(valid)))
            if shared.all():
                raise _only_repeats()
            self.overlap = list(compress(items, shared))
            return list(compress(items, ~shared)), list(valid)
        if not self._by_content:
            share = min(usual, most / len(items)) * (len(items) >= fewest)
            held = _by_position(strata or [None] * len(items), share if self._asked is None else self._asked)
            return list(compress(items, ~held)), list(compress(items, held))
        draws = _draws(inputs(items))
        distinct = np.unique(draws)
        share, limit = self.bounds(usual * (len(distinct) >= fewest))
        self.share = _fitted(share, limit, distinct[0], distinct[-1])
        held = draws < self.share
        learnt = {label for item in compress(items, ~held) for label in labels_of(item)}
        for row in np.flatnonzero(held):  # a label that is only held out could never be learnt
            if not learnt.issuperset(own := labels_of(items[int(row)])):
                learnt.update(own)
                held[draws == draws[row]] = False
        scored = held & (draws < distinct[most]) if self._asked is None and len(distinct) > most else held
        self._unscored = int(held.sum() - scored.sum())
        return list(compress(items, ~held)), list(compress(items, scored))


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


def _deal(block: bytes, held: NDArray[np.bool_], train: Spool, valid: Spool) -> None:
    """`held` has a flag for each line, the last of which is empty or goes on in the next block."""
    data = np.frombuffer(block, np.uint8)
    flags = np.repeat(held, np.diff(np.flatnonzero(data == ord("\n")) + 1, prepend=0, append=len(data)))
    train.write(data[~flags].tobytes())
    valid.write(data[flags].tobytes())


def split_lines(items: Spool, share: float, limit: float, train: Spool, valid: Spool) -> float:
    """Deals the lines in a stream. Returns the share that was held out, as `Holdout.share`."""
    lowest, highest, begun = 1.0, 0.0, None
    for block in items.blocks():
        draws = _draws(block)
        draws[0] = draws[0] if begun is None else begun  # a line's first block decides
        begun = None if block.endswith(b"\n") else draws[-1]
        real = draws[: -1 if begun is None else None]
        lowest, highest = min(lowest, real.min()), max(highest, real.max())
        _deal(block, draws < share, train, valid)
    if (fitted := _fitted(share, limit, lowest, highest)) == share:
        return share
    train.truncate(0)
    valid.truncate(0)
    return split_lines(items, fitted, limit, train, valid)


def split_off_overlap(items: Spool, valid: Spool, train: Spool, overlap: Spool) -> None:
    """Deals the lines that `valid` has too to `overlap`."""
    known = np.unique(np.concatenate([_keys(block) for block in valid.blocks()]))
    begun = None
    for block in items.blocks():
        keys = _keys(block)
        shared = known.take(np.searchsorted(known, keys), mode="clip") == keys
        shared[0] = shared[0] if begun is None else begun  # a line's first block decides
        begun = None if block.endswith(b"\n") else shared[-1]
        _deal(block, shared, train, overlap)
    if not train.size:
        raise _only_repeats()


def split_off_new_tail(text: Spool, share: float, train: Spool, valid: Spool) -> bool:
    """If the last `share` of running text repeats much of the rest, deals its new passages to `valid`."""
    cut = int(text.size * (1 - share))

    def lines() -> Iterator[tuple[bytes, NDArray[np.float64], NDArray[np.int64], NDArray[np.bool_]]]:
        """Each block, with its lines' draws and sizes, and which of them lie in the tail."""
        start = 0
        for block in text.blocks():
            sizes = np.fromiter(map(len, block.split(b"\n")), np.int64) + 1
            yield block, _draws(block), sizes, start + sizes.cumsum() - sizes >= cut
            start += len(block)

    tail = np.unique(np.concatenate([draws[late] for _, draws, _, late in lines()]))
    if not len(tail):
        return False
    is_repeat, repeated, held = np.zeros(len(tail), bool), 0, np.zeros(1, bool)
    verdicts = []
    for _, draws, sizes, late in lines():
        places = np.searchsorted(tail, draws).clip(max=len(tail) - 1)
        long = sizes > SHORTEST_PASSAGE
        is_repeat[places[~late & long & (tail[places] == draws)]] = True
        repeated += sizes[late & long & is_repeat[places]].sum()
        # A short line goes with the last long one.
        held = np.append(held[-1], (late & ~is_repeat[places])[long])[long.cumsum()]
        verdicts.append((np.packbits(held), len(held)))
    if repeated <= _USUAL_REPEATS * (text.size - cut):
        return False
    for block, (bits, count) in zip(text.blocks(), verdicts, strict=True):
        _deal(block, np.unpackbits(bits, count=count).astype(bool), train, valid)
    return True


def apart(data: Source, valid: Source | None, rules: DataRules) -> tuple[Source, Source | None]:
    """The data without the validation files, which a folder or a shell's pattern takes in."""
    if isinstance(data, Texts) or isinstance(valid, Texts) or not valid or rules.split != "content":
        return data, valid
    files, valid = find_files(data), find_files(valid)

    def identity(path: Path) -> object:
        return (path.stat().st_dev, path.stat().st_ino) if path.is_file() else object()

    held = set(map(identity, valid))
    rest = [path for path in files if identity(path) not in held]
    if not rest or len(rest) < len(files) == len(valid) == 2:  # aligned files go together
        raise DataError(
            f"--valid names the training data ({name_of(files)}), so its score would mean nothing. "
            "Give other data, or drop --valid to hold out a part"
        )
    return rest, valid


def split_lines_by_position(items: Spool, count: int, share: float, train: Spool, valid: Spool) -> None:
    held_count, first = min(max(round(count * share), 1), count - 1), 0
    for block in items.blocks():
        ends = block.count(b"\n")
        _deal(block, _one_of_each_stretch(first + np.arange(ends + 1), count, held_count), train, valid)
        first += ends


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
