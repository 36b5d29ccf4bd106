"""A trained language model: generate, score and evaluate."""

import codecs
import copy
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, overload

import numpy as np

from seqsmith import _core
from seqsmith.data.records import Reading
from seqsmith.data.sources import Data, as_source
from seqsmith.errors import DataError, SettingError, flag
from seqsmith.settings import parse_values, whole_number
from seqsmith.tasks.lm.ngrams import NgramTable
from seqsmith.tasks.lm.novelty import Originals, as_corpus
from seqsmith.tasks.lm.patterns import Automata
from seqsmith.tasks.lm.settings import (
    DEFAULT_NOVEL_SPAN,
    LONGEST_NOVEL_SPAN,
    GenerationSettings,
)
from seqsmith.tasks.lm.spec import Floats, Ids, LanguageModelSpec, Longs
from seqsmith.tasks.model import SCORE, Model, Score, Step, as_list, pass_on, takes_frames

if TYPE_CHECKING:
    from seqsmith.tasks.lm.data import Split

_SYMBOLS_AT_ONCE = 1 << 18
_ITEMS_AT_ONCE = 1 << 13
# What copying is measured on.
_SAMPLE_ITEMS, _SAMPLE_TEXTS, _SAMPLE_LENGTH, _DATA_SYMBOLS = 1000, 20, 1000, 1 << 20


class Piece(NamedTuple):
    """`symbols`, `logprobs` and `alternatives` run in step, and are empty unless they were asked for."""

    index: int  # type: ignore[assignment]  # which of the texts this belongs to
    text: str
    symbols: list[str]
    logprobs: list[float]  # the model's own, before any setting has changed them
    alternatives: list[dict[str, float]]  # the likeliest symbols at each place, best first
    finish: Literal["stop", "length"] | None  # set on a text's last piece
    written: int  # symbols drawn for this piece, with those of an item's end or of a stop string


def _finished(result: Any) -> Any:
    """The core lists alternatives, since not every language's dictionaries keep their order."""
    if isinstance(result, str) or not result.alternatives:
        return result
    return result._replace(
        alternatives=[dict(zip(*own.values(), strict=True)) for own in result.alternatives]
    )


_PIECE = _core.Form(Piece)
_ONE = np.ones(1, np.int64)


class State:
    """Made by `LanguageModel.start`. `feed` changes it, so give each hypothesis and thread its own clone."""

    symbols: tuple[str, ...]  # the text of each id; id 0 is the unknown symbol
    logprobs: Floats  # of each of `symbols` coming next; read-only
    logprob = 0.0  # of all that has been fed, the prompt included

    def __init__(
        self, model: _core.LanguageModel, spec: LanguageModelSpec, encode: Callable[[str], Ids]
    ) -> None:
        self.symbols, self._model, self._encode = spec.vocabulary.symbols, model, encode
        self._advance(np.array([spec.start], np.int32), np.zeros((1, model.state_size), np.float32))

    def clone(self) -> Self:
        return copy.copy(self)

    def feed(self, text: str | int) -> float:
        """Reads text, or the one symbol with this id, and returns its log-probability."""
        if isinstance(text, str):
            ids = self._encode(text)
        elif isinstance(text, Integral) and not isinstance(text, bool) and 0 <= text < len(self.symbols):
            ids = np.array([text], np.int32)
        else:
            raise DataError(f"feed takes text, or an id from 0 to {len(self.symbols) - 1}, not {text!r:.80}")
        if not len(ids):
            return 0.0
        logprob, last, state = (
            float(self.logprobs[ids[0]]),
            ids[:1].copy(),
            self._state.copy(),
        )  # clones share it
        if len(ids) > 1:
            scores = np.empty(len(ids) - 1, np.float32)
            self._model.read(last, state, ids[1:], _ONE * len(scores), scores, 1)
            logprob += float(scores.sum(dtype=np.float64))
        self._advance(last, state)
        self.logprob += logprob
        return logprob

    def _advance(self, last: Ids, state: Floats) -> None:
        # The network takes a symbol in when it scores the next; which one that is does not matter here.
        table = np.empty((1, len(self.symbols)), np.float32)
        self._model.read(last, state, last.copy(), _ONE, None, 1, table)
        table.flags.writeable = False
        self._state, self.logprobs = state, table[0]


class LanguageModel(Model[_core.LanguageModel, LanguageModelSpec]):
    native_type, spec_type = _core.LanguageModel, LanguageModelSpec

    @cached_property
    def ngrams(self) -> NgramTable | None:
        orders = self.spec.architecture.ngrams
        return (
            NgramTable.from_tensors(self.file.tensors, orders, len(self.spec.vocabulary)) if orders else None
        )

    @cached_property
    def _automata(self) -> Automata:
        return Automata(self.native, self.spec)

    def __repr__(self) -> str:
        return "<LanguageModel: {layers}×{hidden} {arch}, {symbols} {unit} symbols, {weights}>".format(
            **self.info()
        )

    @overload
    def generate(self, prompt: str = "", *, count: None = None, **settings: Any) -> str: ...
    @overload
    def generate(self, prompt: str = "", *, count: int, **settings: Any) -> list[str]: ...
    def generate(self, prompt: str = "", *, count: int | None = None, **settings: Any) -> str | list[str]:
        """The continuation of `prompt` or, with `count`, a list of that many.

        The settings are the flags of `seqsmith generate --help`; `novel` also takes an `Originals`.
        """
        if count is None:
            return "".join(self.stream(prompt, **settings))
        return list(self.samples(prompt, count=count, **settings))

    def stream(self, prompt: str = "", **settings: Any) -> Iterator[str]:
        """The text of `generate`, in pieces as it is written."""
        generation = self._begin(prompt, settings, in_pieces=True)
        return (piece.text for piece in self._results(generation, warns=True))

    def samples(self, prompt: str = "", *, count: int, **settings: Any) -> Iterator[str]:
        """`count` continuations, written many at a time. Each is the same whatever the count."""
        count = whole_number("count", count, least=0)
        return self._results(self._begin(prompt, settings, in_pieces=False, count=count), warns=True)

    def compose(
        self, prompt: str = "", *, count: int = 1, logprobs: int | None = None, **settings: Any
    ) -> Iterator[Piece]:
        """The texts of `generate` in pieces, with why each ended. Each is written only when it is asked for.

        With `logprobs`, a piece also has its symbols, their scores and that many alternatives to each.
        """
        count = whole_number("count", count, least=0)
        if logprobs is not None:
            logprobs = whole_number("logprobs", logprobs, least=0)
        return self._results(self._begin(prompt, settings, in_pieces=True, count=count, logprobs=logprobs))

    def compose_in_steps(
        self, prompt: str, count: int, logprobs: int | None, **settings: Any
    ) -> Iterator[Piece | Step]:
        """`compose` for a server, which runs each `Step` before it goes on. Batching changes no text."""
        return self._steps(self._begin(prompt, settings, in_pieces=True, count=count, logprobs=logprobs))

    def annotate(self, text: str, alternatives: int = 0) -> Piece:
        """A given text as `compose` describes its own. Unlike `score`, it adds no end symbol."""
        alternatives = whole_number("alternatives", alternatives, least=0)
        (found,) = self._ask(self.native.annotate, [_as_prompt(text)], _PIECE, alternatives=alternatives)
        piece: Piece = _finished(found)
        return piece

    @overload
    def score(self, text: str) -> Score: ...  # type: ignore[overload-overlap]
    @overload
    def score(self, text: Iterable[str]) -> list[Score]: ...
    @takes_frames
    def score(self, text: str | Iterable[str]) -> Score | list[Score]:
        """The log-probability of a text, or of each of several, from a fresh state."""
        if isinstance(text, str):
            return self.score([text])[0]
        return self._ask(self.native.score, text, SCORE)

    def start(self, prompt: str = "") -> State:
        """The state after `prompt`, to be fed, cloned and asked what comes next."""
        state = State(self.native, self.spec, self._encode)
        state.feed(self.native.as_prompt(_as_prompt(prompt)))
        return state

    @takes_frames
    def embed(self, texts: str | Iterable[str]) -> Floats:
        """[texts, hidden], or [hidden] for one string: the last layer's mean output over a text's symbols."""
        if isinstance(texts, str):
            return self.embed([texts]).ravel()
        vectors = self.native.embed(as_list(texts), call := self._call({}))
        pass_on(call.warnings)
        return vectors

    def evaluate(
        self,
        data: Data,
        *,
        context: int | None = None,
        encoding: str | None = None,
        format: str | None = None,
        text_column: str | None = None,
        novel: Originals | Data | None = None,
        novel_span: int | None = None,
    ) -> dict[str, float]:
        """Loss on files (a path or several) or on texts in memory (a list of strings).

        With `context`: from a fresh state, read that many symbols and predict the one after each, then
        move on by as many. Without it, the state is carried through all of the text.
        With the corpus `novel`: also how much of a sample from the model, and of the data, is copied from it.
        """
        from seqsmith.tasks.lm.data import load_corpus  # the readers would slow the start of `generate`

        if novel_span is not None:
            novel_span = whole_number("novel_span", novel_span, least=1, most=LONGEST_NOVEL_SPAN)
            if novel is None:
                raise SettingError(
                    f"{flag('novel_span')} needs a corpus; name it with {flag('novel')}", "novel_span"
                )
        if context is not None:
            context = whole_number("context", context, least=1)
            if self.spec.lines:
                raise SettingError(
                    "this model reads each line from its start, so --context does not apply; drop it"
                )
        corpus = None if novel is None else as_corpus(novel, encoding)
        options: dict[str, Any] = {
            "lines": self.spec.lines,
            "holdout": 0,
            "base": self.spec.vocabulary,
            "frozen": True,
        }
        reading = Reading.recalled(
            self.file.header, encoding=encoding, format=format, text_column=text_column
        )
        text = load_corpus(as_source(data), reading=reading, **options).train

        nats, symbols, characters, decoder = 0.0, 0, 0, codecs.getincrementaldecoder("utf-8")("replace")
        for previous, states, ids, lengths in self._batches(text, context):
            nats -= float(self._read(previous, states, ids, lengths).sum(dtype=np.float64))
            symbols += len(ids)
            characters += len(decoder.decode(self.spec.vocabulary.spell(ids)))
        scores = {
            "loss": nats / symbols,
            "bits_per_char": nats / math.log(2) / max(characters, 1),
            "perplexity": math.exp(min(nats / symbols, 700)),
            "symbols": symbols,
        }
        return scores if corpus is None else scores | self._measure_copying(text, corpus, novel_span)

    def _batches(self, text: "Split", context: int | None) -> Iterator[tuple[Ids, Floats | None, Ids, Longs]]:
        """The arguments of `_read`, for items, for windows of `context` symbols or for one stream."""
        last = len(text.ids) - 1
        bounds: Longs | range
        if text.starts is not None:
            bounds, count = text.starts, _ITEMS_AT_ONCE
        elif context:  # the last window may be shorter, so that every symbol but the first is predicted once
            bounds, count = (
                range(0, last + min(context, last), min(context, last)),
                max(_SYMBOLS_AT_ONCE // context, 1),
            )
        else:
            previous, state = (
                np.array([self.spec.start], np.int32),
                np.zeros((1, self.native.state_size), np.float32),
            )
            for first in range(0, len(text.ids), _SYMBOLS_AT_ONCE):
                ids = text.ids[first : first + _SYMBOLS_AT_ONCE].astype(np.int32)
                yield previous, state, ids, np.array([len(ids)], np.int64)
            return
        for first in range(0, len(bounds) - 1, count):
            cuts = np.minimum(bounds[first : first + count + 1], last)
            ids = text.ids[cuts[0] + 1 : cuts[-1] + 1].astype(np.int32)
            yield text.ids[cuts[:-1]].astype(np.int32), None, ids, np.diff(cuts)

    def _measure_copying(self, data: "Split", corpus: Originals, span: int | None) -> dict[str, float]:
        """Percentages of items or, for running text or with a `span`, of characters."""
        lines, text = self.spec.lines, self.spec.vocabulary.decode(data.ids[:_DATA_SYMBOLS])
        settings, count = (
            {"seed": 0, "length": None if lines else _SAMPLE_LENGTH},
            _SAMPLE_ITEMS if lines else _SAMPLE_TEXTS,
        )
        sample = list(self._results(self._begin("", settings, in_pieces=False, count=count)))

        def share(texts: list[str]) -> float:
            if span or not lines:
                return corpus.copied(texts, span or DEFAULT_NOVEL_SPAN)
            return 100 * sum(item in corpus for item in texts) / max(len(texts), 1)

        return {
            "sample_copied": share(sample),
            "data_copied": share(text.split("\n")[1:-1] if lines else [text]),
        }

    def _begin(self, prompt: str, given: dict[str, Any], *, in_pieces: bool, **more: Any) -> _core.Generation:
        settings = parse_values(GenerationSettings, given)
        pattern, stops, corpus = (
            settings.pop("regex", None),
            settings.pop("stop", ()),
            settings.pop("novel", None),
        )
        is_guided = pattern is not None or stops or corpus is not None
        automaton = self._automata.get(pattern, stops) if is_guided else None
        originals = None if corpus is None else as_corpus(corpus).index
        call = self._call(settings | more)
        generation = _core.Generation(self.native, _as_prompt(prompt), call, in_pieces, automaton, originals)
        pass_on(call.warnings)
        return generation

    def _steps(self, generation: _core.Generation) -> Iterator[Any]:
        while not generation.is_done:
            yield Step(self._advance, generation)
            yield from map(_finished, generation.take_results(_PIECE))

    def _advance(self, generations: list[_core.Generation]) -> None:
        _core.advance(generations, self.threads)

    def _results(self, generation: _core.Generation, warns: bool = False) -> Iterator[Any]:
        while not generation.is_done:
            self._advance([generation])
            yield from map(_finished, generation.take_results(_PIECE))
        if warns:
            pass_on(generation.warnings)

    def _encode(self, text: str) -> Ids:
        ids = self.native.encode(text, call := self._call({}))
        pass_on(call.warnings)
        return ids

    def _read(self, previous: Ids, states: Floats | None, ids: Ids, lengths: Longs) -> Floats:
        self.native.read(previous, states, ids, lengths, out := np.empty(len(ids), np.float32), self.threads)
        return out


def _as_prompt(prompt: object) -> str:
    if not isinstance(prompt, str):
        raise SettingError(f"the prompt must be text, not {type(prompt).__name__}", "prompt")
    return prompt
