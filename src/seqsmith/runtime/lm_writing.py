"""One request for a language model's text, answered piece by piece."""

from collections.abc import Iterator

import numpy as np

from seqsmith import _core
from seqsmith.errors import warn
from seqsmith.runtime.common import sampling_seed
from seqsmith.runtime.lm_engine import Engine, Ids
from seqsmith.runtime.lm_pieces import SCORES_AT_ONCE, Finish, Piece, read_scores
from seqsmith.runtime.lm_spec import LanguageModelSpec
from seqsmith.settings.lm import GenerationSettings
from seqsmith.text.vocabulary import UNKNOWN

# Bounds on one call to the engine. They keep memory level and Ctrl-C prompt, and change no result.
_STREAMS_AT_ONCE = 1024
_SYMBOLS_AT_ONCE = 1 << 16
_FIRST_PIECE = 32
_LARGEST_PIECE = 4096


class Writer:
    """The settings, and the state after the prompt."""

    def __init__(
        self,
        spec: LanguageModelSpec,
        engine: Engine,
        threads: int,
        prompt: Ids,
        settings: GenerationSettings,
        logprobs: int | None,
    ) -> None:
        self._spec, self._engine, self._threads, self._logprobs = spec, engine, threads, logprobs
        self._length = 500 if settings.length is None else settings.length
        temperature = 0.0 if settings.greedy else settings.temperature
        seed = sampling_seed(settings.seed)
        self._sampling = _core.Sampling(temperature, settings.top_k, settings.top_p, seed, [UNKNOWN])
        self._end = spec.start if spec.lines else -1
        self._cut_items = 0
        self._at_once = _SYMBOLS_AT_ONCE
        if logprobs is not None:
            self._at_once = max(1, min(_SYMBOLS_AT_ONCE, SCORES_AT_ONCE // len(spec.vocabulary)))

        self._previous = np.array([spec.start], np.int32)
        self._state = np.zeros((1, engine.state_size), np.float32)
        if len(prompt):
            engine.read(self._previous, self._state, prompt, np.array([len(prompt)], np.int64), None, 1)

    def pieces(self, count: int) -> Iterator[Piece]:
        """Each text's pieces come in order, between those of its neighbours."""
        for streams in self._groups(count):
            yield from self._write(streams)

    def texts(self, count: int) -> Iterator[str]:
        for streams in self._groups(count):
            parts: list[list[str]] = [[] for _ in streams]
            for piece in self._write(streams):
                parts[piece.index - streams.start].append(piece.text)
            yield from map("".join, parts)

    def warnings(self) -> Iterator[str]:
        """Yields nothing; chained after the texts, it warns once they are all written."""
        if self._cut_items:
            warn(f"{self._cut_items:,} item(s) had not ended after {self._length:,} symbols; raise --length")
        yield from ()

    def _groups(self, count: int) -> Iterator[range]:
        size = min(_STREAMS_AT_ONCE, self._at_once)
        return (range(first, min(first + size, count)) for first in range(0, count, size))

    def _write(self, streams: range) -> Iterator[Piece]:
        vocabulary = self._spec.vocabulary
        decoders = {number: vocabulary.decoder() for number in streams}
        numbers = np.arange(streams.start, streams.stop)
        previous, states = self._previous.repeat(len(streams)), self._state.repeat(len(streams), axis=0)
        position, size = 0, _FIRST_PIECE
        while True:
            size = min(size, _LARGEST_PIECE, self._at_once // len(numbers), self._length - position)
            out = np.empty((len(numbers), size), np.int32)
            lengths = np.empty(len(numbers), np.int64)
            table = None if self._logprobs is None else np.empty((out.size, len(vocabulary)), np.float32)
            self._engine.write(
                previous, states, self._sampling, numbers, position, self._end, out, lengths, self._threads,
                **({} if table is None else {"table": table}),
            )  # fmt: skip
            position += size
            going = []
            for row, (number, length, last) in enumerate(
                zip(numbers.tolist(), lengths.tolist(), previous.tolist(), strict=True)
            ):
                ended = last == self._end and length > 0
                ids = out[row, : length - ended]
                finish: Finish | None = "stop" if ended else "length" if position == self._length else None
                piece = Piece(number, decoders[number](ids, finish is not None), [], [], [], finish, length)
                if table is not None:
                    scores = read_scores(
                        table[row * size :][: len(ids)], ids, self._logprobs or 0, vocabulary.symbols
                    )
                    piece.symbols.extend(vocabulary.symbols[symbol] for symbol in ids.tolist())
                    piece.logprobs.extend(scores[0])
                    piece.alternatives.extend(scores[1])
                if finish is None:
                    going.append(row)
                self._cut_items += self._spec.lines and finish == "length"
                yield piece
            if not going:
                return
            if len(going) < len(numbers):
                numbers, previous, states = numbers[going], previous[going], states[going]
            size *= 2  # the first piece shows at once, and the later ones spread the cost of a call
