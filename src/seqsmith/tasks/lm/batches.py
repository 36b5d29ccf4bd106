"""Which stretches of a corpus make up each batch. All is a function of the step, in level memory."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqsmith.nn.ops import IGNORE
from seqsmith.tasks.lm.data import Split
from seqsmith.tasks.lm.settings import LanguageModelSettings

Longs = NDArray[np.int64]

# Validation reads running text as `eval --context 1024` does.
VALIDATION_CONTEXT = 1024
# Unless --window says otherwise, a longer item is cut: all of an item's activations are held at once.
LONGEST_ITEM = 4096
_VALIDATION_BATCH_SYMBOLS = 1 << 14
# A larger corpus stays in the host's memory map, and only each batch is sent to the GPU.
_MOST_SYMBOLS_ON_DEVICE = 1 << 28
_SHUFFLED_AT_ONCE = 1 << 14


class Text:
    """A corpus from which windows are cut, on the device if it fits."""

    def __init__(self, split: Split, device: torch.device) -> None:
        self.ids, self.starts, self.device = np.asarray(split.ids), split.starts, device
        resident = device.type != "cpu" and len(self.ids) <= _MOST_SYMBOLS_ON_DEVICE
        self._resident = torch.from_numpy(self.ids.astype(np.int32)).to(device) if resident else None

    def send(self, values: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(values).to(self.device, non_blocking=self.device.type == "cuda")

    def windows(self, firsts: Longs, steps: int, lengths: Longs | None = None) -> Tensor:
        """[windows, steps + 1]: inputs and, one further on, targets. IGNORE follows `lengths` targets."""
        if self._resident is None:
            offsets = np.arange(steps + 1)
            symbols = self.ids.take(firsts[:, None] + offsets, mode="wrap").astype(np.int64)
            return self.send(
                symbols if lengths is None else np.where(offsets <= lengths[:, None], symbols, IGNORE)
            )
        ramp = torch.arange(steps + 1, device=self.device)
        found = self._resident[(self.send(firsts)[:, None] + ramp) % len(self.ids)].long()
        return found if lengths is None else found.masked_fill(ramp > self.send(lengths)[:, None], IGNORE)

    def items(self, numbers: Longs, most_steps: int) -> Tensor:
        assert self.starts is not None
        firsts = self.starts[numbers]
        lengths = np.minimum(self.starts[numbers + 1] - firsts, most_steps)
        steps = int(lengths.max())
        if self.device.type != "cpu":  # few shapes, so that each can have a CUDA graph
            steps = max(16, 1 << (steps - 1).bit_length())
        return self.windows(firsts, steps, lengths)

    def validation_batches(self, most_symbols: int, most_steps: int) -> Iterator[Tensor]:
        """All of the text or, past `most_symbols`, an evenly spread part of it."""
        targets = len(self.ids) - 1
        units = math.ceil(targets / VALIDATION_CONTEXT) if self.starts is None else len(self.starts) - 1
        kept = min(units, math.ceil(units * most_symbols / targets))
        numbers = np.arange(kept) * units // kept
        if self.starts is None:
            firsts = numbers * VALIDATION_CONTEXT
            lengths = np.minimum(targets - firsts, VALIDATION_CONTEXT)
        else:
            firsts = self.starts[numbers]
            lengths = np.minimum(self.starts[numbers + 1] - firsts, most_steps)
        # Longest first, so that a batch's first row bounds its padded size.
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            steps = int(lengths[order[0]])
            part, order = np.split(order, [max(1, _VALIDATION_BATCH_SYMBOLS // steps)])
            yield self.windows(firsts[part], steps, lengths[part])


def examples_per_epoch(split: Split, settings: LanguageModelSettings) -> int:
    if split.starts is not None:
        return len(split.starts) - 1
    return (
        len(split.ids) - settings.window
        if settings.windows == "offsets"
        else (len(split.ids) - 1) // settings.window
    )


class Shuffle:
    """A new order of range(size) for each epoch."""

    def __init__(self, size: int, seed: int) -> None:
        self._size, self._seed = size, seed
        self._epoch, self._first, self._values = -1, 0, np.empty(0, np.int64)

    def take(self, epoch: int, first: int, count: int) -> Longs:
        """The values at `count` places from `first`. Those that follow are worked out along with them."""
        if epoch != self._epoch or not self._first <= first <= self._first + len(self._values) - count:
            places = np.arange(first, min(first + max(count, _SHUFFLED_AT_ONCE), self._size))
            self._epoch, self._first, self._values = epoch, first, self._permute(epoch, places)
        return self._values[first - self._first :][:count]

    def _permute(self, epoch: int, places: Longs) -> Longs:
        # A Feistel network permutes a power of four; values past the end go round again until they fit.
        half = np.uint64(max(2, math.ceil(self._size.bit_length() / 2)))
        mask = (np.uint64(1) << half) - np.uint64(1)
        keys = np.random.SeedSequence([self._seed, epoch]).generate_state(6, np.uint64)
        values = places.astype(np.uint64)
        pending = np.arange(len(values))
        while len(pending):
            left, right = values[pending] >> half, values[pending] & mask
            for key in keys:
                mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
                mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
                left, right = right, left ^ (mixed >> (np.uint64(64) - half))
            values[pending] = left << half | right
            pending = pending[values[pending] >= self._size]
        return values.astype(np.int64)


class Windows:
    def __init__(self, split: Split, settings: LanguageModelSettings, device: torch.device) -> None:
        self._text, self._settings = Text(split, device), settings
        examples = examples_per_epoch(split, settings)
        self._shuffle = Shuffle(examples, settings.seed)
        self.steps_per_epoch = examples // settings.batch  # a last, partial batch is left out
        self.carried = settings.windows == "carried" and not settings.lines

    def batch(self, step: int) -> dict[str, Tensor]:
        settings, text = self._settings, self._text
        if self.carried:
            rows = np.arange(settings.batch)
            # The streams start evenly spaced and go round and round the text. Each pass is a little
            # shorter than their spacing, so the borders of the windows move from epoch to epoch.
            firsts = (rows * len(text.ids) // settings.batch + step * settings.window) % len(text.ids)
            keep = np.random.default_rng([settings.seed, step]).random(settings.batch) >= settings.reset
            return {
                "symbols": text.windows(firsts, settings.window),
                "keep": text.send(keep.astype(np.float32)),
            }
        epoch, number = divmod(step, self.steps_per_epoch)
        chosen = self._shuffle.take(epoch, number * settings.batch, settings.batch)
        if settings.lines:
            return {"symbols": text.items(chosen, settings.window)}
        return {
            "symbols": text.windows(
                chosen if settings.windows == "offsets" else chosen * settings.window, settings.window
            )
        }
