"""Sampling in a stream, and what constrains it: a corpus not to copy, a regular expression, stop strings."""

import io
import itertools
import json
import re
import signal
import sys
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from seqsmith import _core
from seqsmith.data.decoding import read_chunks
from seqsmith.data.folders import find_files
from seqsmith.data.formats.arrow import is_arrow
from seqsmith.data.items import all_cells
from seqsmith.data.normalisation import normalise
from seqsmith.data.sources import Data, Source, Texts, as_source, name_of, normalised
from seqsmith.data.tokenizers import UNKNOWN, Vocabulary, utf8
from seqsmith.errors import DataError, SeqsmithError, SettingError, warn
from seqsmith.machine import while_waiting
from seqsmith.settings import flag, whole_number
from seqsmith.tasks.lm.settings import (
    DEFAULT_NOVEL_SPAN,
    LONGEST_NOVEL_SPAN,
    GenerationSettings,
    span_needs_corpus,
)
from seqsmith.tasks.lm.spec import Engine, Floats, Ids, LanguageModelSpec, Stream
from seqsmith.tasks.model import Model, name_unseen, sampling_seed

Finish = Literal["stop", "length"]

# The most log-probabilities, positions times symbols, that one call to the engine writes.
SCORES_AT_ONCE = 1 << 18

_ENDLESS = 1 << 62
_LARGEST_CORPUS = (1 << 31) - 1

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

_LONGEST_PATTERN = 20_000
_STOP_BYTES = 4096
_KEPT_ENTRIES = 64
_KEPT_BYTES = 16 << 20
# The compiler limits its own processor time, where it can. This is for where it cannot.
_WAIT_SECONDS = 5 if sys.platform == "win32" else 60
_POLL_SECONDS = 0.05
# Seconds of processor time, and compilers at once. A usual pattern never waits for a costly one's second try.
_TRIES = ((0.15, threading.BoundedSemaphore(2)), (1, threading.BoundedSemaphore(1)))
_TOO_LARGE = (
    "needs too large an automaton. Lower its counts of repeats, write [a-z] or (?a)\\w for \\w, "
    "and avoid a long fixed count after an open repeat, as in .*a.{20}"
)


class Originals:
    """A corpus not to copy, indexed once. Immutable: any number of models and threads may share it."""

    def __init__(self, data: Data, *, encoding: str | None = None) -> None:
        source = as_source(data)
        self._name = name_of(source)
        parts, size = [b"\n"], 1
        for part in map(utf8, _chunks(source, encoding)):
            parts.append(part)
            if (size := size + len(part)) > _LARGEST_CORPUS:
                raise DataError(f"the corpus ({self._name}) has over 2 GB of text; give a part of it")
        text = b"".join(parts)
        parts.clear()
        if text.isspace():
            raise DataError(f"the corpus ({self._name}) is empty. Give the text that is not to be copied")
        self.index = _core.Originals(text + _trimmed_items(text))

    def __repr__(self) -> str:
        return f"<Originals: {self._name}>"

    def __contains__(self, item: object) -> bool:
        """Whether `item` is a whole line of the corpus."""
        return isinstance(item, str) and "\n" not in item and self.index.has_item(utf8(normalise(item)))

    def copied(self, texts: str | Iterable[str], span: int = DEFAULT_NOVEL_SPAN) -> float:
        """The percentage of the characters that lie in a copy of more than `span` characters."""
        span = whole_number("novel_span", span, least=1, most=LONGEST_NOVEL_SPAN)
        copied = characters = 0
        for text in normalised([texts] if isinstance(texts, str) else texts):
            copied += self.index.count_copied(utf8(text), span)
            characters += len(text)
        return 100 * copied / max(characters, 1)


def as_corpus(corpus: Any, encoding: str | None = None) -> Originals:
    return corpus if isinstance(corpus, Originals) else Originals(corpus, encoding=encoding)


def _trimmed_items(text: bytes) -> bytes:
    """Training drops the white space after an item, so a line that has some is listed again without it."""
    lines = (line.decode("utf-8", "surrogateescape") for line in io.BytesIO(text))
    trimmed = (item for line in lines if 0 < len(item := line.rstrip()) < len(line) - 1)
    return b"".join(utf8(item + "\n") for item in trimmed)


def _chunks(source: Source, encoding: str | None) -> Iterator[str]:
    """Each file or text ends with a newline."""
    documents: Iterable[Iterable[str]]
    if isinstance(source, Texts):
        documents = (
            [all_cells(source, None)] if source.names else ([text] for text in normalised(source.items))
        )
    else:
        paths = find_files(source)
        texts = (read_chunks(path, encoding) for path in paths if not is_arrow(path))
        documents = itertools.chain(texts, filter(None, (list(all_cells(path, encoding)) for path in paths)))
    for document in documents:
        last = ""
        for last in document:
            yield last
        if not last.endswith("\n"):
            yield "\n"


class Automata:
    """One model's automata. It keeps the latest, and the latest refusals, which cost more to make."""

    def __init__(self, spec: LanguageModelSpec) -> None:
        self._spec = spec
        self._kept: OrderedDict[Hashable, _core.Automaton | tuple[str, str | None]] = OrderedDict()
        self._lock = threading.Lock()

    @cached_property
    def spellings(self) -> list[bytes]:
        """The UTF-8 of each symbol; empty for those that are never part of a text."""
        spellings = list(self._spec.vocabulary.spellings)
        spellings[UNKNOWN] = b""
        if self._spec.lines:
            spellings[self._spec.start] = b""
        return spellings

    def get(self, pattern: str | None, stops: tuple[str, ...]) -> _core.Automaton:
        encoded = tuple(map(utf8, stops))
        if sum(map(len, encoded)) > _STOP_BYTES:
            raise _refusal(f"takes {_STOP_BYTES:,} bytes in all; give fewer or shorter strings", "stop")
        if len(pattern or "") > _LONGEST_PATTERN:
            raise _refusal(f"takes {_LONGEST_PATTERN:,} characters at most; shorten it")
        key = pattern, encoded, flag("regex")  # a refusal is kept as it was worded for its caller
        with self._lock:
            found = self._kept.get(key)
        if found is None:
            try:
                found = self._build(pattern, encoded)
            except SettingError as error:
                found = str(error), error.setting
        with self._lock:
            is_new = key not in self._kept
            self._kept[key] = found
            self._kept.move_to_end(key)
            while is_new and (len(self._kept) > _KEPT_ENTRIES or self._kept_bytes() > _KEPT_BYTES):
                self._kept.popitem(last=False)
        if isinstance(found, tuple):
            raise SettingError(*found)
        return found

    def _kept_bytes(self) -> int:
        return sum(each.size for each in self._kept.values() if not isinstance(each, tuple))

    def _characters(self) -> tuple[str | None, str]:
        """The alphabet, or None if the model builds characters from bytes; and a class of those it knows."""
        parts = {own[0] for own in self.spellings if len(own) == 1 and not own.isascii()}
        whole = b"".join(own for own in self.spellings if len(own) > 1 or own.isascii())
        alphabet = "".join(sorted(set(whole.decode())))
        # A byte model has only the bytes that it has seen, and a subword model all of them.
        seen = map(_starting_with, parts) if self._spec.vocabulary.unit == "byte" else ()
        return None if parts else alphabet, f"[\\x00{re.escape(alphabet)}{''.join(seen)}]"

    def _build(self, pattern: str | None, stops: tuple[bytes, ...]) -> _core.Automaton:
        compiled, lacking = (None, []) if pattern is None else compile_pattern(pattern, *self._characters())
        try:
            automaton = _core.Automaton(self.spellings, compiled, stops)
        except ValueError:
            if not stops:
                raise _refusal(_TOO_LARGE) from None
            cause = "needs too large an automaton" + f" with this {flag('regex')}" * bool(pattern)
            raise _refusal(f"{cause}; give fewer or shorter strings", "stop") from None
        if automaton.shortest is not None:
            return automaton
        if lacking and self._spec.vocabulary.unit != "subword":  # which spells any character
            cause = f"it has no symbol for {', '.join(map(_quoted, lacking[:5]))}"
        else:
            cause = f"its {self._spec.vocabulary.unit} symbols cannot spell a match"
            cause += " without a line break" * self._spec.lines + f" that is free of {flag('stop')}" * bool(
                stops
            )
        raise _refusal(f"matches nothing that this model can write: {cause}. Change the pattern")


def compile_pattern(pattern: str, alphabet: str | None, familiar: str) -> tuple[_core.Pattern, list[str]]:
    """The automaton, and the parts of the pattern that match nothing that `familiar` does.

    Of Unicode's ranges of letters and digits, \\w and \\d keep those in which `familiar` finds a character.
    """
    request = {"pattern": pattern, "alphabet": alphabet, "familiar": familiar}
    for seconds, semaphore in _TRIES:
        while not semaphore.acquire(timeout=_POLL_SECONDS):
            while_waiting.get()()
        try:
            status, output, log = _run_compiler(request | {"seconds": seconds})
        except OSError as error:
            raise SeqsmithError(
                f"{flag('regex')} needs to start {sys.executable!r}, and could not: {error}"
            ) from error
        finally:
            semaphore.release()
        if sys.platform == "win32" or status != -signal.SIGPROF:
            break
    # Its timer ran out, or Rust was refused memory.
    if sys.platform != "win32" and -status in (signal.SIGPROF, signal.SIGABRT):
        raise _refusal(_TOO_LARGE)
    if status:
        cause = log.decode(errors="replace").strip().rpartition("\n")[2] or f"status {status}"
        raise SeqsmithError(
            f"the compiler of {flag('regex')} failed ({cause}); check that outlines-core is installed"
        )
    head, _, columns = output.partition(b"\n")
    answer = json.loads(head)
    if not columns:
        raise _refusal(answer.get("refusal", _TOO_LARGE))
    accepting = np.array(answer["accepting"], np.uint8)
    table = np.frombuffer(columns, np.int32).reshape(-1, len(accepting)).T.copy()
    return _core.Pattern(np.array(answer["classes"], np.int32), table, accepting), answer["lacking"]


def _run_compiler(request: Mapping[str, object]) -> tuple[int, bytes, bytes]:
    import subprocess
    from concurrent.futures import ThreadPoolExecutor

    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("pattern_compiler.py"))]
    given = json.dumps({**request, "path": list(map(str, sys.path))}).encode()
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as child,
        ThreadPoolExecutor() as pool,
    ):
        try:
            answer = pool.submit(child.communicate, given)  # after a timeout, it would send no more input
            for _ in range(round(_WAIT_SECONDS / _POLL_SECONDS)):
                while_waiting.get()()
                with suppress(TimeoutError):
                    output, log = answer.result(_POLL_SECONDS)
                    return child.returncode, output, log
        finally:
            child.kill()
    raise _refusal(_TOO_LARGE)


def _starting_with(byte: int) -> str:
    """The range of the characters whose UTF-8 starts so, as part of a class."""
    if not 0xC2 <= byte <= 0xF4:
        return ""
    base, bits, least = (
        (0xC0, 6, 0) if byte < 0xE0 else (0xE0, 12, 0x800) if byte < 0xF0 else (0xF0, 18, 0x10000)
    )
    first, after = (byte - base) << bits, (byte - base + 1) << bits
    return f"{chr(max(first, least))}-{chr(min(after - 1, sys.maxunicode))}"


def _quoted(part: str) -> str:
    """As it was typed: `repr` would double each backslash."""
    return f"'{part[:40]}'" if part.isprintable() else repr(part[:40])


def _refusal(reason: str, setting: str = "regex") -> SettingError:
    return SettingError(f"{flag(setting)} {reason}", setting)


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
        self._spec, self._threads, self._logprobs = spec, model.threads, logprobs
        self._engine: Engine = model.engine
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

        self._prompt = Stream(self._engine, spec.start)
        if len(ids):
            self._prompt.read(ids)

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
            # An item that may not end where the model would end it rambles on, however long it may be.
            remedy = "bound the pattern's repeats, as in {1,12}" if self._regex else f"raise {flag('length')}"
            warn(f"{self._cut_items:,} item(s) had not ended after {self._length:,} symbols; {remedy}")
        if self._blocked:
            warn(f"{self._blocked:,} text(s) ended early, as any more would copy; raise {flag('novel_span')}")
        yield from ()

    def _groups(self, count: int, most: int) -> Iterator[range]:
        size = min(most, _STREAMS_AT_ONCE, self._at_once)
        return (range(first, min(first + size, count)) for first in range(0, count, size))

    def _write(self, streams: range, largest: int) -> Iterator[Piece]:
        vocabulary, guide = self._spec.vocabulary, self._guide
        texts: dict[int, _Detokenizer] = {}
        numbers = np.arange(streams.start, streams.stop, dtype=np.int64)
        previous = self._prompt.previous.repeat(len(streams))
        states = self._prompt.state.repeat(len(streams), axis=0)
        if guide:
            guide.start(streams.start, len(streams))
        position, size, table = 0, _FIRST_PIECE, None
        while True:
            size = min(size, largest, self._at_once // len(numbers), self._length - position)
            out = np.empty((len(numbers), size), np.int32)
            lengths = np.empty(len(numbers), np.int64)
            if self._logprobs is not None:
                table = np.empty((out.size, len(vocabulary)), np.float32)
            draw = self._sampling, numbers, position, self._end
            self._engine.write(previous, states, *draw, out, lengths, self._threads, table, guide)
            position += size
            going = []
            results = zip(numbers.tolist(), lengths.tolist(), previous.tolist(), strict=True)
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
