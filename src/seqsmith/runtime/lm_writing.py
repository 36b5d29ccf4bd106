"""One request for a language model's text, answered piece by piece."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from seqsmith import _core
from seqsmith.errors import warn
from seqsmith.runtime.common import sampling_seed
from seqsmith.runtime.lm_engine import Engine, Floats, Ids
from seqsmith.runtime.lm_guidance import guide_for
from seqsmith.runtime.lm_pieces import SCORES_AT_ONCE, Finish, Piece, read_scores
from seqsmith.runtime.lm_spec import LanguageModelSpec
from seqsmith.runtime.patterns import Automata
from seqsmith.settings.lm import GenerationSettings
from seqsmith.text.vocabulary import UNKNOWN, Vocabulary

# Bounds on one call to the engine. They keep memory level and Ctrl-C prompt, and change no result.
_STREAMS_AT_ONCE = 1024
_SYMBOLS_AT_ONCE = 1 << 16
_FIRST_PIECE = 32
_LARGEST_PIECE = 4096
# For a caller who takes piece by piece, as a server does for many requests at once: a thread's streams, which
# fill its batch; the most multiplications in a call, so that a large model streams evenly and can be stopped
# soon; and the least in a piece, which outweigh the handling of it.
_STREAMS_A_THREAD = 48
_WORK_AT_ONCE, _LEAST_WORK = 1 << 28, 1 << 23

_FINISHES: dict[_core.Ending, Finish | None] = {
    _core.Ending.none: None,
    _core.Ending.stop: "stop",
    _core.Ending.length: "length",
    _core.Ending.blocked: "stop",
}


class _Text:
    """Makes one stream's symbols into pieces. It holds back those that may yet be part of a stop string."""

    def __init__(
        self, index: int, vocabulary: Vocabulary, spellings: Sequence[bytes], logprobs: int | None
    ) -> None:
        self._index, self._count = index, logprobs
        self._names, self._spellings = vocabulary.symbols, spellings
        self._decode = vocabulary.decoder()
        self._held: Ids | None = None
        self._logprobs: list[float] = []
        self._alternatives: list[dict[str, float]] = []

    def piece(
        self, ids: Ids, table: Floats | None, held_bytes: int, finish: Finish | None, written: int
    ) -> Piece:
        if table is not None:
            logprobs, alternatives = read_scores(table[: len(ids)], ids, self._count or 0, self._names)
            self._logprobs += logprobs
            self._alternatives += alternatives
        if self._held is not None:
            ids = np.concatenate([self._held, ids])
        whole = len(ids)
        while held_bytes > 0:
            whole -= 1
            held_bytes -= len(self._spellings[ids[whole]])
        self._held = ids[whole:] if whole < len(ids) else None
        text = self._decode(ids[:whole], finish is not None)
        # A stop string may begin inside a word, whose start is then the last symbol.
        part = (
            self._spellings[ids[whole]][:-held_bytes].decode(errors="replace")
            if finish and held_bytes
            else ""
        )
        if table is None:
            return Piece(self._index, text + part, [], [], [], finish, written)
        symbols = [self._names[symbol] for symbol in ids[:whole].tolist()] + [part] * bool(part)
        logprobs, alternatives = self._logprobs[: len(symbols)], self._alternatives[: len(symbols)]
        del self._logprobs[: len(symbols)], self._alternatives[: len(symbols)]
        return Piece(self._index, text + part, symbols, logprobs, alternatives, finish, written)


class Writer:
    """The settings, and the state after the prompt."""

    def __init__(
        self,
        spec: LanguageModelSpec,
        engine: Engine,
        threads: int,
        automata: Automata,
        prompt: str,
        ids: Ids,
        settings: GenerationSettings,
        logprobs: int | None,
    ) -> None:
        self._spec, self._engine, self._threads, self._logprobs = spec, engine, threads, logprobs
        self._length = settings.most_symbols
        self._guide = guide_for(settings, spec, automata, prompt, ids)
        self._spellings = automata.spellings if self._guide else []
        temperature = 0.0 if settings.greedy else settings.temperature
        seed = sampling_seed(settings.seed)
        self._sampling = _core.Sampling(
            temperature, settings.top_k, settings.top_p, seed, [UNKNOWN], settings.min_p
        )
        self._end = spec.start if spec.lines else -1
        self._cut_items = self._blocked = 0
        # An item that may not end where the model would end it rambles on, however long it may be.
        self._remedy = "bound the pattern's repeats, as in {1,12}" if settings.regex else "raise --length"
        self._at_once = _SYMBOLS_AT_ONCE
        if logprobs is not None:
            self._at_once = max(1, min(_SYMBOLS_AT_ONCE, SCORES_AT_ONCE // len(spec.vocabulary)))

        self._previous = np.array([spec.start], np.int32)
        self._state = np.zeros((1, engine.state_size), np.float32)
        if len(ids):
            engine.read(self._previous, self._state, ids, np.array([len(ids)], np.int64), None, 1)

    def pieces(self, count: int) -> Iterator[Piece]:
        """Each text's pieces come in order, between those of its neighbours."""
        for streams in self._groups(count, _STREAMS_A_THREAD * self._threads):
            work = max(_WORK_AT_ONCE // len(streams), _LEAST_WORK)
            yield from self._write(streams, min(_LARGEST_PIECE, max(1, work // self._spec.parameters)))

    def texts(self, count: int) -> Iterator[str]:
        for streams in self._groups(count, _STREAMS_AT_ONCE):
            parts: list[list[str]] = [[] for _ in streams]
            for piece in self._write(streams, _LARGEST_PIECE):
                parts[piece.index - streams.start].append(piece.text)
            yield from map("".join, parts)

    def warnings(self) -> Iterator[str]:
        """Yields nothing; chained after the texts, it warns once they are all written."""
        if self._cut_items:
            warn(f"{self._cut_items:,} item(s) had not ended after {self._length:,} symbols; {self._remedy}")
        if self._blocked:
            warn(f"{self._blocked:,} text(s) ended early, as every way on would copy; raise --novel-span")
        yield from ()

    def _groups(self, count: int, most: int) -> Iterator[range]:
        size = min(most, _STREAMS_AT_ONCE, self._at_once)
        return (range(first, min(first + size, count)) for first in range(0, count, size))

    def _write(self, streams: range, largest: int) -> Iterator[Piece]:
        vocabulary, guide = self._spec.vocabulary, self._guide
        texts: dict[int, _Text] = {}
        numbers = np.arange(streams.start, streams.stop, dtype=np.int64)
        previous, states = self._previous.repeat(len(streams)), self._state.repeat(len(streams), axis=0)
        extras: dict[str, Any] = {}
        if guide:
            guide.start(streams.start, len(streams))
            extras["guide"] = guide
        position, size, table = 0, _FIRST_PIECE, None
        while True:
            size = min(size, largest, self._at_once // len(numbers), self._length - position)
            out = np.empty((len(numbers), size), np.int32)
            lengths = np.empty(len(numbers), np.int64)
            if self._logprobs is not None:
                extras["table"] = table = np.empty((out.size, len(vocabulary)), np.float32)
            self._engine.write(
                previous, states, self._sampling, numbers, position, self._end, out, lengths, self._threads,
                **extras,
            )  # fmt: skip
            position += size
            going = []
            for row, (number, length, last) in enumerate(
                zip(numbers.tolist(), lengths.tolist(), previous.tolist(), strict=True)
            ):
                has_end = last == self._end and self._spec.lines and length > 0
                finish: Finish | None = "stop" if has_end else "length" if position == self._length else None
                if guide:
                    ending = guide.ending(number)
                    finish = _FINISHES[ending] or finish
                    self._blocked += ending is _core.Ending.blocked
                if finish is None:
                    going.append(row)
                self._cut_items += self._spec.lines and finish == "length"
                ids = out[row, : length - has_end]
                if number not in texts:
                    if finish and not extras:  # most items end in their first piece, and need no keeping
                        yield Piece(number, vocabulary.decode(ids), [], [], [], finish, length)
                        continue
                    texts[number] = _Text(number, vocabulary, self._spellings, self._logprobs)
                scores = None if table is None else table[row * size :]
                yield texts[number].piece(ids, scores, guide.held(number) if guide else 0, finish, length)
            if not going:
                return
            if len(going) < len(numbers):
                numbers, previous, states = numbers[going], previous[going], states[going]
            size *= 2  # the first piece shows at once, and the later ones spread the cost of a call
