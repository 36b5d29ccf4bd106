"""Samples texts from a language model, piece by piece."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from seqsmith import _core
from seqsmith.data.normalisation import normalise
from seqsmith.data.tokenizers import UNKNOWN, Vocabulary, utf8
from seqsmith.errors import SettingError, warn
from seqsmith.settings import flag
from seqsmith.tasks.lm.novelty import as_corpus
from seqsmith.tasks.lm.patterns import Automata
from seqsmith.tasks.lm.settings import DEFAULT_NOVEL_SPAN, GenerationSettings, span_needs_corpus
from seqsmith.tasks.lm.spec import Floats, Ids, LanguageModelSpec, Stream, Writing
from seqsmith.tasks.model import Model, Step, name_unseen, sampling_seed

Finish = Literal["stop", "length"]

# The most log-probabilities, positions times symbols, that one call to the engine writes.
SCORES_AT_ONCE = 1 << 18

_ENDLESS = 1 << 62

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


def _guide_for(
    settings: GenerationSettings, spec: LanguageModelSpec, automata: Automata, prompt: str, ids: Ids
) -> _core.Guide | None:
    """None if plain sampling does all that is asked. Refuses a request that no text can meet."""
    wants_novelty = settings.novel is not None
    if settings.novel_span and not wants_novelty:
        raise span_needs_corpus()
    automaton = None
    if settings.regex is not None or settings.stop or wants_novelty:
        automaton = automata.get(settings.regex, tuple(filter(None, map(normalise, settings.stop))))
        if (automaton.shortest or 0) > settings.most_symbols:
            raise SettingError(
                f"{flag('length')} {settings.most_symbols} is too short for {flag('regex')}, whose shortest "
                f"match takes {automaton.shortest:,} symbols; raise it",
                "length",
            )
    elif settings.repetition_penalty == 1:
        return None
    guide = _core.Guide(
        symbols=len(spec.vocabulary),
        end=spec.start if spec.lines else -1,
        length=min(settings.most_symbols, _ENDLESS),
        prompt=ids,
        penalty=settings.repetition_penalty,
        window=settings.repetition_window,
        automaton=automaton,
        originals=as_corpus(settings.novel).index if wants_novelty else None,
        span=settings.novel_span or (DEFAULT_NOVEL_SPAN if wants_novelty and not spec.lines else 0),
        item_start=utf8(prompt) if wants_novelty and spec.lines else None,
    )
    if not guide.is_satisfiable:
        raise SettingError(
            f"{flag('novel')} cannot be met: every text that was tried within the other settings copies "
            f"the corpus. Raise {flag('length')} or {flag('novel_span')}, or loosen {flag('regex')}",
            "novel",
        )
    return guide


class Piece(NamedTuple):
    """`symbols`, `logprobs` and `alternatives` run in step, and are empty unless they were asked for."""

    index: int  # type: ignore[assignment]  # which of the texts this belongs to
    text: str
    symbols: list[str]
    logprobs: list[float]  # the model's own, before any setting has changed them
    alternatives: list[dict[str, float]]  # the likeliest symbols at each place, best first
    finish: Finish | None  # set on a text's last piece
    written: int  # symbols drawn for this piece, with those of an item's end or of a stop string


def read_scores(
    table: Floats, ids: Ids, count: int, symbols: Sequence[str]
) -> tuple[list[float], list[dict[str, float]]]:
    """From table [positions, symbols]: each id's log-probability, and the `count` likeliest known symbols."""
    chosen = table[np.arange(len(ids)), ids].tolist()
    count = min(count, len(symbols) - 1)
    if not count:
        return chosen, [{} for _ in chosen]
    costs = -table[:, UNKNOWN + 1 :]
    best = np.sort(np.argpartition(costs, count - 1, axis=1)[:, :count], axis=1)
    order = np.argsort(np.take_along_axis(costs, best, 1), axis=1, kind="stable")
    best = np.take_along_axis(best, order, 1) + UNKNOWN + 1
    return chosen, [
        {symbols[symbol]: value for symbol, value in zip(*row, strict=True)}
        for row in zip(best.tolist(), np.take_along_axis(table, best, 1).tolist(), strict=True)
    ]


class _Detokenizer:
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
        part = ""
        if finish and held_bytes:
            part = self._spellings[ids[whole]][:-held_bytes].decode(errors="replace")
        if table is None:
            return Piece(self._index, text + part, [], [], [], finish, written)
        symbols = [self._names[symbol] for symbol in ids[:whole].tolist()] + [part] * bool(part)
        logprobs, alternatives = self._logprobs[: len(symbols)], self._alternatives[: len(symbols)]
        del self._logprobs[: len(symbols)], self._alternatives[: len(symbols)]
        return Piece(self._index, text + part, symbols, logprobs, alternatives, finish, written)


class Sampler:
    """Continues one prompt under one set of settings."""

    def __init__(
        self,
        model: Model,
        automata: Automata,
        prompt: str,
        settings: GenerationSettings,
        logprobs: int | None,
    ) -> None:
        spec: LanguageModelSpec = model.spec
        self._model, self._spec, self._logprobs = model, spec, logprobs
        ids = spec.vocabulary.encode(prompt)
        if UNKNOWN in ids:
            warn(f"{name_unseen(spec.vocabulary.unseen(prompt))}; it reads the prompt without them")
            ids = ids[ids != UNKNOWN]
        self._length = settings.most_symbols
        self._guide = _guide_for(settings, spec, automata, prompt, ids)
        self._spellings = automata.spellings if self._guide else []
        temperature = 0.0 if settings.greedy else settings.temperature
        seed = sampling_seed(settings.seed)
        self._sampling = _core.Sampling(
            temperature, settings.top_k, settings.top_p, seed, [UNKNOWN], settings.min_p
        )
        self._end = spec.start if spec.lines else -1
        self._cut_items = self._blocked = 0
        self._regex = settings.regex
        self._at_once = _SYMBOLS_AT_ONCE
        if logprobs is not None:
            self._at_once = max(1, min(_SYMBOLS_AT_ONCE, SCORES_AT_ONCE // len(spec.vocabulary)))

        self._prompt = Stream(model.engine, spec.start)
        if len(ids):
            self._prompt.read(ids)

    def steps(self, count: int) -> Iterator[Piece | Step]:
        """As `pieces`, but the caller runs each `Step` before it goes on."""
        for streams in self._groups(count, _STREAMS_A_THREAD * self._model.threads):
            yield from self._write(streams)

    def pieces(self, count: int) -> Iterator[Piece]:
        """Each text's pieces come in order, between those of its neighbours."""
        for step in self.steps(count):
            if isinstance(step, Step):
                step.run([step.part])
            else:
                yield step

    def texts(self, count: int) -> Iterator[str]:
        for streams in self._groups(count, _STREAMS_AT_ONCE):
            parts: list[list[str]] = [[] for _ in streams]
            for step in self._write(streams):
                if isinstance(step, Step):
                    self._model.engine.write([step.part], _LARGEST_PIECE, self._model.threads)
                else:
                    parts[step.index - streams.start].append(step.text)
            yield from map("".join, parts)

    def warnings(self) -> Iterator[str]:
        """Yields nothing; chained after the texts, it warns once they are all written."""
        if self._cut_items:
            # An item that may not end where the model would end it rambles on, however long it may be.
            remedy = "bound the pattern's repeats, as in {1,12}" if self._regex else f"raise {flag('length')}"
            warn(f"{self._cut_items:,} item(s) had not ended after {self._length:,} symbols; {remedy}")
        if self._blocked:
            warn(f"{self._blocked:,} text(s) ended early, as any more would copy; raise {flag('novel_span')}")
        yield from ()

    def _groups(self, count: int, most: int) -> Iterator[range]:
        size = min(most, _STREAMS_AT_ONCE, self._at_once)
        return (range(first, min(first + size, count)) for first in range(0, count, size))

    def _advance(self, writings: list[Writing]) -> None:
        """Any samplers' writings, as one batch, for a few milliseconds."""
        work = max(_WORK_AT_ONCE // sum(len(own.numbers) for own in writings), _LEAST_WORK)
        self._model.engine.write(writings, max(1, work // self._spec.parameters), self._model.threads)

    def _write(self, streams: range) -> Iterator[Piece | Step]:
        vocabulary, guide = self._spec.vocabulary, self._guide
        texts: dict[int, _Detokenizer] = {}
        numbers = np.arange(streams.start, streams.stop, dtype=np.int64)
        previous = self._prompt.previous.repeat(len(streams))
        states = self._prompt.state.repeat(len(streams), axis=0)
        if guide:
            guide.start(streams.start, len(streams))
        position, size, table = 0, _FIRST_PIECE, None
        while True:
            size = min(size, _LARGEST_PIECE, self._at_once // len(numbers), self._length - position)
            out = np.empty((len(numbers), size), np.int32)
            lengths = np.empty(len(numbers), np.int64)
            if self._logprobs is not None:
                table = np.empty((out.size, len(vocabulary)), np.float32)
            draw = self._sampling, numbers, position, self._end
            yield Step(self._advance, Writing(previous, states, *draw, out, lengths, table, guide))
            written, going = lengths.tolist(), []
            position += max(written)  # which is that of each stream that goes on
            results = zip(numbers.tolist(), written, previous.tolist(), strict=True)
            for row, (number, length, last) in enumerate(results):
                has_end = last == self._end and self._spec.lines and length > 0
                finish: Finish | None = "stop" if has_end else "length" if position == self._length else None
                if guide:
                    ending = guide.ending(number)
                    if ending is not _core.Ending.none:
                        finish = "length" if ending is _core.Ending.length else "stop"
                    self._blocked += ending is _core.Ending.blocked
                if finish is None:
                    going.append(row)
                self._cut_items += self._spec.lines and finish == "length"
                ids = out[row, : length - has_end]
                if number not in texts:
                    if finish and not guide and table is None:  # most items end in their first piece
                        yield Piece(number, vocabulary.decode(ids), [], [], [], finish, length)
                        continue
                    texts[number] = _Detokenizer(number, vocabulary, self._spellings, self._logprobs)
                scores = None if table is None else table[row * size :]
                yield texts[number].piece(ids, scores, guide.held(number) if guide else 0, finish, length)
            if not going:
                return
            if len(going) < len(numbers):
                numbers, previous, states = numbers[going], previous[going], states[going]
            size *= 2  # the first piece shows at once, and the later ones spread the cost of a call
