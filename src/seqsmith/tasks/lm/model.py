"""A trained language model: generate, score and evaluate."""

import copy
import dataclasses
import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self, overload

import numpy as np

from seqsmith.data.normalisation import normalise
from seqsmith.data.sources import Data, as_source
from seqsmith.data.tokenizers import UNKNOWN
from seqsmith.errors import DataError, SettingError, warn
from seqsmith.modelfile import ModelFile
from seqsmith.settings import parse_values, whole_number
from seqsmith.tasks.lm.generation import (
    SCORES_AT_ONCE,
    Originals,
    Piece,
    Writer,
    as_originals,
    read_scores,
    symbols_of,
)
from seqsmith.tasks.lm.patterns import Automata
from seqsmith.tasks.lm.settings import LONGEST_NOVEL_SPAN, GenerationSettings, span_needs_corpus
from seqsmith.tasks.lm.spec import Engine, Floats, Ids, LanguageModelSpec, Longs, native_engine
from seqsmith.tasks.model import Model, Score, name_unseen

_TEXTS_AT_ONCE = 1024


class State:
    """Made by `LanguageModel.start`. `feed` changes it, so give each hypothesis and thread its own clone."""

    def __init__(self, spec: LanguageModelSpec, engine: Engine, encode: Callable[[str], Ids]) -> None:
        self._spec, self._engine, self._encode = spec, engine, encode
        self._logprob = 0.0
        # The arrays are replaced, never changed, so that clones can share them.
        self._state = np.zeros((1, engine.state_size), np.float32)
        self._read(np.array([spec.start], np.int32))

    @property
    def symbols(self) -> tuple[str, ...]:
        """The text of each id. Id 0 is the unknown symbol."""
        return self._spec.vocabulary.symbols

    @property
    def logprobs(self) -> Floats:
        """The log-probability of each of `symbols` coming next. Read-only."""
        return self._logprobs

    @property
    def logprob(self) -> float:
        """The log-probability of all that has been fed, the prompt included."""
        return self._logprob

    def clone(self) -> Self:
        return copy.copy(self)

    def feed(self, text: str | int) -> float:
        """Reads text, or the one symbol with this id, and returns its log-probability."""
        if isinstance(text, str):
            ids = self._encode(text)
        elif (
            isinstance(text, numbers.Integral)
            and not isinstance(text, bool)
            and 0 <= text < len(self.symbols)
        ):
            ids = np.array([text], np.int32)
        else:
            raise DataError(f"feed takes text, or an id from 0 to {len(self.symbols) - 1}, not {text!r:.80}")
        if not len(ids):
            return 0.0
        logprob = float(self._logprobs[ids[0]])
        logprob += self._read(ids)
        self._logprob += logprob
        return logprob

    def _read(self, ids: Ids) -> float:
        """Returns the log-probability of all symbols but the first."""
        state, previous, logprob = self._state.copy(), ids[:1].copy(), 0.0
        if len(ids) > 1:
            scores = np.empty(len(ids) - 1, np.float32)
            self._engine.read(previous, state, ids[1:], np.array([len(scores)], np.int64), scores, 1)
            logprob = float(scores.sum(dtype=np.float64))
        # The engine takes a symbol in when it scores the next; which one that is does not matter here.
        table = np.empty((1, len(self.symbols)), np.float32)
        self._engine.read(previous, state, ids[:1], np.ones(1, np.int64), None, 1, table)
        table.flags.writeable = False
        self._state = state
        self._logprobs: Floats = table[0]
        return logprob


class LanguageModel(Model):
    spec: LanguageModelSpec
    engine: Engine

    def __init__(self, file: ModelFile, *, threads: int | None = None) -> None:
        super().__init__(file, threads=threads)
        self.spec = LanguageModelSpec.from_header(file.header)
        file.check_tensors(self.spec.architecture.shapes(len(self.spec.vocabulary)))
        self.engine = native_engine(self.spec.architecture, file)
        self._automata = Automata(self.spec)

    def __repr__(self) -> str:
        return "<LanguageModel: {layers}×{hidden} {arch}, {symbols} {unit} symbols, {weights}>".format(
            **self.info()
        )

    def info(self) -> dict[str, Any]:
        spec = self.spec
        details = {"unit": spec.vocabulary.unit, "symbols": len(spec.vocabulary), "lines": spec.lines}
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
        writer = self._writer(prompt, settings)
        return itertools.chain((piece.text for piece in writer.pieces(1)), writer.warnings())

    def samples(self, prompt: str = "", *, count: int, **settings: Any) -> Iterator[str]:
        """`count` continuations, written many at a time. Each is the same whatever the count."""
        count = whole_number("count", count, least=0)
        writer = self._writer(prompt, settings)
        return itertools.chain(writer.texts(count), writer.warnings())

    def compose(
        self, prompt: str = "", *, count: int = 1, logprobs: int | None = None, **settings: Any
    ) -> Iterator[Piece]:
        """The texts of `generate` in pieces, with why each ended. Each is written only when it is asked for.

        With `logprobs`, a piece also has its symbols, their scores and that many alternatives to each.
        """
        count = whole_number("count", count, least=0)
        if logprobs is not None:
            logprobs = whole_number("logprobs", logprobs, least=0)
        return self._writer(prompt, settings, logprobs).pieces(count)

    def annotate(self, text: str, alternatives: int = 0) -> Piece:
        """A given text as `compose` describes its own. Unlike `score`, it adds no end symbol."""
        alternatives = whole_number("alternatives", alternatives, least=0)
        text, vocabulary = self._as_prompt(text), self.spec.vocabulary
        ids = self._encode([text])[0]
        piece = Piece(0, text, symbols_of(text, ids, vocabulary), [], [], None, 0)
        previous = np.array([self.spec.start], np.int32)
        state = np.zeros((1, self.engine.state_size), np.float32)
        size = max(1, SCORES_AT_ONCE // len(vocabulary))
        for part in np.split(ids, range(size, len(ids), size)):
            table = np.empty((len(part), len(vocabulary)), np.float32)
            self.engine.read(previous, state, part, np.array([len(part)], np.int64), None, 1, table)
            logprobs, likeliest = read_scores(table, part, alternatives, vocabulary.symbols)
            piece.logprobs.extend(logprobs)
            piece.alternatives.extend(likeliest)
        return piece

    @overload
    def score(self, text: str) -> Score: ...  # type: ignore[overload-overlap]
    @overload
    def score(self, text: Iterable[str]) -> list[Score]: ...
    def score(self, text: str | Iterable[str]) -> Score | list[Score]:
        """The log-probability of a text, or of each of several, from a fresh state."""
        if isinstance(text, str):
            return self.score([text])[0]
        ids, lengths = self._encode(self._as_scored(text))
        values = self._read(ids, lengths).tolist()
        bounds = [0, *np.cumsum(lengths).tolist()]
        parts = (values[start:stop] for start, stop in itertools.pairwise(bounds))
        return [Score(sum(part, 0.0), part) for part in parts]

    def start(self, prompt: str = "") -> State:
        """The state after `prompt`, to be fed, cloned and asked what comes next."""
        state = State(self.spec, self.engine, lambda text: self._encode([normalise(text)])[0])
        state.feed(self._as_prompt(prompt))
        return state

    def embed(self, texts: str | Iterable[str]) -> Floats:
        """[texts, hidden], or [hidden] for one string: the last layer's mean output over a text's symbols."""
        if isinstance(texts, str):
            return self.embed([texts]).ravel()
        items = self._as_scored(texts, end="")
        after_start = np.zeros((1, self.engine.state_size), np.float32)
        start = np.array([self.spec.start], np.int32)
        self.engine.read(start.copy(), after_start, start, np.ones(1, np.int64), None, 1)
        vectors = np.empty((len(items), self.spec.architecture.hidden), np.float32)
        for first in range(0, len(items), _TEXTS_AT_ONCE):
            ids, lengths = self._encode(items[first : first + _TEXTS_AT_ONCE])
            # The engine runs a symbol behind, so each text's first symbol is given as the previous one.
            padded = np.append(ids, start)
            previous, states = padded[np.cumsum(lengths) - lengths], after_start.repeat(len(lengths), axis=0)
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
        novel: Originals | Data | None = None,
        novel_span: int | None = None,
    ) -> dict[str, float]:
        """Loss on files (a path or several) or on texts in memory (a list of strings).

        With `context`: from a fresh state, read that many symbols and predict the one after each, then
        move on by as many. Without it, the state is carried through all of the text.
        With the corpus `novel`: also how much of a sample from the model, and of the data, is copied from it.
        """
        from seqsmith.tasks.lm.evaluation import evaluate, load_text, measure_copying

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
        originals = None if novel is None else as_originals(novel, encoding)
        text = load_text(self.spec, as_source(data), encoding)
        scores = evaluate(self.spec, self.engine, self.threads, text, context)
        if originals is not None:
            scores |= measure_copying(self.spec, self.compose, text, originals, novel_span)
        return scores

    def _writer(self, prompt: str, given: dict[str, Any], logprobs: int | None = None) -> Writer:
        settings = dataclasses.replace(self.spec.decoding, **parse_values(GenerationSettings, given))
        prompt = self._as_prompt(prompt)
        ids = self.spec.vocabulary.encode(prompt)
        if UNKNOWN in ids:
            warn(f"{self._name_unseen([prompt])}; it reads the prompt without them")
            ids = ids[ids != UNKNOWN]
        return Writer(self.spec, self.engine, self.threads, self._automata, prompt, ids, settings, logprobs)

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
            warn(f"{self._name_unseen(texts)}; each is scored as the unknown symbol")
        return ids, lengths

    def _as_scored(self, given: Iterable[str], end: str = "\n") -> list[str]:
        """Normalised and, for a model of lines, each one line and then `end`."""
        items = list(given) if isinstance(given, Iterable) and not isinstance(given, bytes) else [given]
        texts = []
        for number, item in enumerate(items, start=1):
            if not isinstance(item, str):
                raise DataError(f"text {number:,} is of type {type(item).__name__}; give strings")
            text = normalise(item)
            if self.spec.lines:
                text = text.removesuffix("\n")
                if "\n" in text:
                    raise DataError(f"this model scores one line at a time; split text {number:,} into lines")
                text += end
            texts.append(text)
        return texts

    def _read(self, ids: Ids, lengths: Longs) -> Floats:
        out = np.empty(len(ids), np.float32)
        previous = np.full(len(lengths), self.spec.start, np.int32)
        self.engine.read(previous, None, ids, lengths, out, self.threads)
        return out

    def _name_unseen(self, texts: Sequence[str]) -> str:
        unseen = self.spec.vocabulary.unseen("\n".join(texts))
        if not any("\n" in text for text in texts):
            unseen = [symbol for symbol in unseen if symbol != "\n"]
        return name_unseen(unseen)
