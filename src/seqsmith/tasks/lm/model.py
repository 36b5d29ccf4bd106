"""A trained language model: generate, score and evaluate."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np

from seqsmith.data.normalisation import normalise
from seqsmith.data.records import Reading
from seqsmith.data.sources import Data, as_source, normalised
from seqsmith.data.tokenizers import UNKNOWN
from seqsmith.errors import DataError, SettingError, warn
from seqsmith.modelfile import ModelFile
from seqsmith.settings import parse_values, whole_number
from seqsmith.tasks.lm.generation import SCORES_AT_ONCE, Piece, Sampler, read_scores
from seqsmith.tasks.lm.ngrams import TENSORS, NgramTable
from seqsmith.tasks.lm.novelty import Originals, as_corpus
from seqsmith.tasks.lm.patterns import Automata
from seqsmith.tasks.lm.settings import (
    DEFAULT_NOVEL_SPAN,
    LONGEST_NOVEL_SPAN,
    GenerationSettings,
    span_needs_corpus,
)
from seqsmith.tasks.lm.spec import Engine, Floats, Ids, LanguageModelSpec, Longs, Stream, native_engine
from seqsmith.tasks.model import Model, Score, Step, name_unseen, takes_frames

if TYPE_CHECKING:
    from seqsmith.tasks.lm.data import Split

_TEXTS_AT_ONCE = 1024
_SYMBOLS_AT_ONCE = 1 << 18
_ITEMS_AT_ONCE = 1 << 13
# What copying is measured on.
_SAMPLE_ITEMS, _SAMPLE_TEXTS, _SAMPLE_LENGTH, _DATA_SYMBOLS = 1000, 20, 1000, 1 << 20


class State:
    """Made by `LanguageModel.start`. `feed` changes it, so give each hypothesis and thread its own clone."""

    symbols: tuple[str, ...]  # the text of each id; id 0 is the unknown symbol
    logprobs: Floats  # of each of `symbols` coming next; read-only
    logprob = 0.0  # of all that has been fed, the prompt included

    def __init__(self, spec: LanguageModelSpec, engine: Engine, encode: Callable[[str], Ids]) -> None:
        self.symbols, self._encode = spec.vocabulary.symbols, encode
        self._advance(Stream(engine, spec.start))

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
        logprob, stream = float(self.logprobs[ids[0]]), copy.copy(self._stream)
        stream.previous = ids[:1]
        if len(ids) > 1:
            stream.read(ids[1:], scores := np.empty(len(ids) - 1, np.float32))
            logprob += float(scores.sum(dtype=np.float64))
        self._advance(stream)
        self.logprob += logprob
        return logprob

    def _advance(self, stream: Stream) -> None:
        # The engine takes a symbol in when it scores the next; which one that is does not matter here.
        stream.read(stream.previous, table=(table := np.empty((1, len(self.symbols)), np.float32)))
        table.flags.writeable = False
        self._stream, self.logprobs = stream, table[0]


class LanguageModel(Model):
    spec: LanguageModelSpec
    engine: Engine

    def __init__(self, file: ModelFile, *, threads: int | None = None) -> None:
        super().__init__(file, threads=threads)
        self.spec = LanguageModelSpec.from_header(file.header)
        shape, symbols = self.spec.architecture, len(self.spec.vocabulary)
        self.ngrams = NgramTable.from_tensors(file.tensors, shape.ngrams, symbols) if shape.ngrams else None
        file.check_tensors(shape.shapes(symbols), others=TENSORS if shape.ngrams else ())
        self.engine = native_engine(shape, file, self.ngrams)
        self._automata = Automata(self.spec)

    def __repr__(self) -> str:
        return "<LanguageModel: {layers}×{hidden} {arch}, {symbols} {unit} symbols, {weights}>".format(
            **self.info()
        )

    def info(self) -> dict[str, Any]:
        spec = self.spec
        details = {"unit": spec.vocabulary.unit, "symbols": len(spec.vocabulary), "lines": spec.lines}
        details["stored_ngrams"] = len(self.ngrams or ())
        return self._info(dataclasses.asdict(spec.architecture), details)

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
        sampler = self._sampler(prompt, settings)
        return itertools.chain((piece.text for piece in sampler.pieces(1)), sampler.warnings())

    def samples(self, prompt: str = "", *, count: int, **settings: Any) -> Iterator[str]:
        """`count` continuations, written many at a time. Each is the same whatever the count."""
        count = whole_number("count", count, least=0)
        sampler = self._sampler(prompt, settings)
        return itertools.chain(sampler.texts(count), sampler.warnings())

    def compose(
        self, prompt: str = "", *, count: int = 1, logprobs: int | None = None, **settings: Any
    ) -> Iterator[Piece]:
        """The texts of `generate` in pieces, with why each ended. Each is written only when it is asked for.

        With `logprobs`, a piece also has its symbols, their scores and that many alternatives to each.
        """
        count = whole_number("count", count, least=0)
        if logprobs is not None:
            logprobs = whole_number("logprobs", logprobs, least=0)
        return self._sampler(prompt, settings, logprobs).pieces(count)

    def compose_in_steps(
        self, prompt: str, count: int, logprobs: int | None, **settings: Any
    ) -> Iterator[Piece | Step]:
        """`compose` for a server, which runs each `Step` before it goes on. Batching changes no text."""
        return self._sampler(prompt, settings, logprobs).steps(count)

    def annotate(self, text: str, alternatives: int = 0) -> Piece:
        """A given text as `compose` describes its own. Unlike `score`, it adds no end symbol."""
        alternatives = whole_number("alternatives", alternatives, least=0)
        text, vocabulary = self._as_prompt(text), self.spec.vocabulary
        ids = self._encode([text])[0]
        piece = Piece(0, text, vocabulary.split(text), [], [], None, 0)
        stream = Stream(self.engine, self.spec.start)
        size = max(1, SCORES_AT_ONCE // len(vocabulary))
        for part in np.split(ids, range(size, len(ids), size)):
            stream.read(part, table=(table := np.empty((len(part), len(vocabulary)), np.float32)))
            logprobs, likeliest = read_scores(table, part, alternatives, vocabulary.symbols)
            piece.logprobs.extend(logprobs)
            piece.alternatives.extend(likeliest)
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
        ids, lengths = self._encode(self._as_scored(text))
        values = self._read(np.full(len(lengths), self.spec.start, np.int32), None, ids, lengths).tolist()
        bounds = [0, *np.cumsum(lengths).tolist()]
        parts = (values[start:stop] for start, stop in itertools.pairwise(bounds))
        return [Score(sum(part, 0.0), part) for part in parts]

    def start(self, prompt: str = "") -> State:
        """The state after `prompt`, to be fed, cloned and asked what comes next."""
        state = State(self.spec, self.engine, lambda text: self._encode([normalise(text)])[0])
        state.feed(self._as_prompt(prompt))
        return state

    @takes_frames
    def embed(self, texts: str | Iterable[str]) -> Floats:
        """[texts, hidden], or [hidden] for one string: the last layer's mean output over a text's symbols."""
        if isinstance(texts, str):
            return self.embed([texts]).ravel()
        items = self._as_scored(texts, end="")
        start = Stream(self.engine, self.spec.start)
        start.read(start.previous)
        vectors = np.empty((len(items), self.spec.architecture.hidden), np.float32)
        for first in range(0, len(items), _TEXTS_AT_ONCE):
            ids, lengths = self._encode(items[first : first + _TEXTS_AT_ONCE])
            # The engine runs a symbol behind, so each text's first symbol is given as the previous one.
            padded = np.append(ids, start.previous)
            previous, states = padded[np.cumsum(lengths) - lengths], start.state.repeat(len(lengths), axis=0)
            sums = vectors[first : first + len(lengths)]
            self.engine.pool(previous, states, padded[1:], lengths, sums, self.threads)
            sums /= np.maximum(lengths, 1)[:, None]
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
                raise span_needs_corpus()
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

        nats, symbols, characters, decode = 0.0, 0, 0, self.spec.vocabulary.decoder()
        for previous, states, ids, lengths in self._batches(text, context):
            nats -= float(self._read(previous, states, ids, lengths).sum(dtype=np.float64))
            symbols += len(ids)
            characters += len(decode(ids, False))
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
            stream = Stream(self.engine, self.spec.start)
            for first in range(0, len(text.ids), _SYMBOLS_AT_ONCE):
                ids = text.ids[first : first + _SYMBOLS_AT_ONCE].astype(np.int32)
                yield stream.previous, stream.state, ids, np.array([len(ids)], np.int64)
            return
        for first in range(0, len(bounds) - 1, count):
            cuts = np.minimum(bounds[first : first + count + 1], last)
            ids = text.ids[cuts[0] + 1 : cuts[-1] + 1].astype(np.int32)
            yield text.ids[cuts[:-1]].astype(np.int32), None, ids, np.diff(cuts)

    def _measure_copying(self, data: "Split", corpus: Originals, span: int | None) -> dict[str, float]:
        """Percentages of items or, for running text or with a `span`, of characters."""
        lines, text = self.spec.lines, self.spec.vocabulary.decode(data.ids[:_DATA_SYMBOLS])
        sampler = self._sampler("", {"seed": 0, "length": None if lines else _SAMPLE_LENGTH})
        sample = list(sampler.texts(_SAMPLE_ITEMS if lines else _SAMPLE_TEXTS))

        def share(texts: list[str]) -> float:
            if span or not lines:
                return corpus.copied(texts, span or DEFAULT_NOVEL_SPAN)
            return 100 * sum(item in corpus for item in texts) / max(len(texts), 1)

        return {
            "sample_copied": share(sample),
            "data_copied": share(text.split("\n")[1:-1] if lines else [text]),
        }

    def _sampler(self, prompt: str, given: dict[str, Any], logprobs: int | None = None) -> Sampler:
        settings = dataclasses.replace(self.spec.decoding, **parse_values(GenerationSettings, given))
        return Sampler(self, self._automata, self._as_prompt(prompt), settings, logprobs)

    def _as_prompt(self, prompt: str) -> str:
        if not isinstance(prompt, str):
            raise SettingError(f"the prompt must be text, not {type(prompt).__name__}", "prompt")
        prompt = normalise(prompt)
        if self.spec.lines and "\n" in prompt:
            raise DataError(
                "this model writes one line at a time; take the line break out of the prompt", "prompt"
            )
        return prompt

    def _encode(self, texts: Sequence[str]) -> tuple[Ids, Longs]:
        ids, lengths = self.spec.vocabulary.encode_many(texts)
        if UNKNOWN in ids:
            unseen = dict.fromkeys(symbol for text in texts for symbol in self.spec.vocabulary.unseen(text))
            warn(f"{name_unseen(list(unseen))}; each is scored as the unknown symbol")
        return ids, lengths

    def _as_scored(self, given: Iterable[str], end: str = "\n") -> list[str]:
        """Normalised and, for a model of lines, each one line and then `end`."""
        items = list(given) if isinstance(given, Iterable) and not isinstance(given, bytes) else [given]
        if not self.spec.lines:
            return list(normalised(items))
        texts = [text.removesuffix("\n") for text in normalised(items)]
        for number, text in enumerate(texts, start=1):
            if "\n" in text:
                raise DataError(f"this model scores one line at a time; split text {number:,} into lines")
        return [text + end for text in texts]

    def _read(self, previous: Ids, states: Floats | None, ids: Ids, lengths: Longs) -> Floats:
        self.engine.read(previous, states, ids, lengths, out := np.empty(len(ids), np.float32), self.threads)
        return out
