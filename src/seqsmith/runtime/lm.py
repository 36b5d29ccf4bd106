"""A trained language model: generate, score and evaluate."""

import copy
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, overload

import numpy as np

from seqsmith import _core
from seqsmith.data import Data, as_source
from seqsmith.errors import DataError, SettingError, warn
from seqsmith.machine import usable_cores
from seqsmith.modelfile import ModelFile
from seqsmith.runtime.common import Score, describe, name_unseen, sampling_seed
from seqsmith.runtime.lm_engine import Engine, Floats, Ids, Longs, native_engine
from seqsmith.runtime.lm_spec import LanguageModelSpec
from seqsmith.settings.lm import GenerationSettings
from seqsmith.settings.schema import parse_values, whole_number
from seqsmith.text.decoding import normalise
from seqsmith.text.vocabulary import UNKNOWN

# Bounds on one call to the engine. They keep memory level and Ctrl-C prompt, and change no result.
_STREAMS_AT_ONCE = 1024
_SYMBOLS_AT_ONCE = 1 << 16
_FIRST_PIECE = 32


class LanguageModel:
    """Immutable, so threads may share it. It releases the GIL while it computes."""

    def __init__(self, file: ModelFile, *, threads: int | None = None) -> None:
        self._file = file
        self._spec = LanguageModelSpec.from_header(file.header)
        file.check_tensors(self._spec.architecture.shapes(len(self._spec.vocabulary)))
        self._engine = native_engine(self._spec.architecture, file)
        self._threads = threads or usable_cores()

    def __repr__(self) -> str:
        return "<LanguageModel: {layers}×{hidden} {arch}, {symbols} {unit} symbols, {weights}>".format(
            **self.info()
        )

    @property
    def file(self) -> ModelFile:
        return self._file

    @property
    def spec(self) -> LanguageModelSpec:
        return self._spec

    def with_engine(self, engine: Engine) -> Self:
        """The same model, computed elsewhere: on a GPU, for one."""
        twin = copy.copy(self)
        twin._engine = engine
        return twin

    def info(self) -> dict[str, Any]:
        spec = self._spec
        details = {"unit": spec.vocabulary.unit, "symbols": len(spec.vocabulary), "lines": spec.lines}
        return describe(self._file, dataclasses.asdict(spec.architecture), details)

    @overload
    def generate(self, prompt: str = "", *, count: None = None, **settings: Any) -> str: ...
    @overload
    def generate(self, prompt: str = "", *, count: int, **settings: Any) -> list[str]: ...
    def generate(self, prompt: str = "", *, count: int | None = None, **settings: Any) -> str | list[str]:
        """The continuation of `prompt` or, with `count`, a list of that many.

        Settings: length, temperature, greedy, top_k, top_p and seed, as in `seqsmith generate --help`.
        """
        if count is None:
            return "".join(self.stream(prompt, **settings))
        return list(self.samples(prompt, count=count, **settings))

    def stream(self, prompt: str = "", **settings: Any) -> Iterator[str]:
        """The text of `generate`, in pieces as it is written."""
        writer = _Writer(self, prompt, settings)
        return itertools.chain((pieces[0] for pieces in writer.pieces(range(1))), writer.finish())

    def samples(self, prompt: str = "", *, count: int, **settings: Any) -> Iterator[str]:
        """`count` continuations, written many at a time. Each is the same whatever the count."""
        count = whole_number("count", count, least=0)
        writer = _Writer(self, prompt, settings)
        groups = (
            range(first, min(first + _STREAMS_AT_ONCE, count)) for first in range(0, count, _STREAMS_AT_ONCE)
        )
        texts = ("".join(parts) for group in groups for parts in zip(*writer.pieces(group), strict=True))
        return itertools.chain(texts, writer.finish())

    @overload
    def score(self, text: str) -> Score: ...  # type: ignore[overload-overlap]
    @overload
    def score(self, text: Iterable[str]) -> list[Score]: ...
    def score(self, text: str | Iterable[str]) -> Score | list[Score]:
        """The log-probability of a text, or of each of several, from a fresh state."""
        if isinstance(text, str):
            return self.score([text])[0]
        texts = self._as_scored(text)
        ids, lengths = self._spec.vocabulary.encode_many(texts)
        if (ids == UNKNOWN).any():
            warn(f"{self._name_unseen(texts)}; each is scored as the unknown symbol")
        values = self._read(ids, lengths).tolist()
        bounds = [0, *np.cumsum(lengths).tolist()]
        parts = (values[start:stop] for start, stop in itertools.pairwise(bounds))
        return [Score(sum(part, 0.0), part) for part in parts]

    def evaluate(
        self, data: Data, *, context: int | None = None, encoding: str | None = None
    ) -> dict[str, float]:
        """Loss on files (a path or several) or on texts in memory (a list of strings).

        With `context`: from a fresh state, read that many symbols and predict the one after each, then
        move on by as many. Without it, the state is carried through all of the text.
        """
        from seqsmith.runtime.lm_evaluation import evaluate

        return evaluate(self._spec, self._engine, self._threads, as_source(data), context, encoding)

    def _as_scored(self, given: Iterable[str]) -> list[str]:
        """Normalised and, for a model of lines, each with one end symbol."""
        items = list(given) if isinstance(given, Iterable) and not isinstance(given, bytes) else [given]
        texts = []
        for number, item in enumerate(items, start=1):
            if not isinstance(item, str):
                raise DataError(f"text {number:,} is of type {type(item).__name__}; give strings")
            text = normalise(item)
            if self._spec.lines:
                text = text.removesuffix("\n")
                if "\n" in text:
                    raise DataError(f"this model scores one line at a time; split text {number:,} into lines")
                text += "\n"
            texts.append(text)
        return texts

    def _read(self, ids: Ids, lengths: Longs) -> Floats:
        out = np.empty(len(ids), np.float32)
        previous = np.full(len(lengths), self._spec.start, np.int32)
        self._engine.read(previous, None, ids, lengths, out, self._threads)
        return out

    def _name_unseen(self, texts: Sequence[str]) -> str:
        unseen = self._spec.vocabulary.unseen("\n".join(texts))
        if not any("\n" in text for text in texts):
            unseen = [symbol for symbol in unseen if symbol != "\n"]
        return name_unseen(unseen)


class _Writer:
    """One request for text: the settings, and the state after the prompt."""

    def __init__(self, model: LanguageModel, prompt: str, given: dict[str, Any]) -> None:
        self.engine, self.threads, self.spec = model._engine, model._threads, model.spec
        settings = dataclasses.replace(self.spec.decoding, **parse_values(GenerationSettings, given))
        self.length = 500 if settings.length is None else settings.length
        seed = sampling_seed(settings.seed)
        temperature = 0.0 if settings.greedy else settings.temperature
        self.sampling = _core.Sampling(temperature, settings.top_k, settings.top_p, seed, [UNKNOWN])
        self.stop = self.spec.start if self.spec.lines else -1
        self.cut_items = 0

        if not isinstance(prompt, str):
            raise SettingError(f"the prompt must be text, not {type(prompt).__name__}")
        prompt = normalise(prompt)
        if self.spec.lines and "\n" in prompt:
            raise DataError("this model writes one line at a time; take the line break out of the prompt")
        ids = self.spec.vocabulary.encode(prompt)
        if (ids == UNKNOWN).any():
            warn(f"{model._name_unseen([prompt])}; it reads the prompt without them")
            ids = ids[ids != UNKNOWN]
        self.previous = np.array([self.spec.start], np.int32)
        self.state = np.zeros((1, self.engine.state_size), np.float32)
        self.engine.read(self.previous, self.state, ids, np.array([len(ids)], np.int64), None, 1)

    def pieces(self, streams: range) -> Iterator[list[str]]:
        """The next piece of each stream's text, until all have ended."""
        decoders = [self.spec.vocabulary.decoder() for _ in streams]
        running = np.arange(len(streams))
        previous, states = self.previous.repeat(len(streams)), self.state.repeat(len(streams), axis=0)
        position, size = 0, _FIRST_PIECE
        while True:
            # Pieces grow: the first shows at once, and the later ones spread the cost of a call.
            size = min(size, self.length - position)
            out = np.empty((len(running), size), np.int32)
            lengths = np.empty(len(running), np.int64)
            self.engine.write(
                previous,
                states,
                self.sampling,
                running + streams.start,
                position,
                self.stop,
                out,
                lengths,
                self.threads,
            )
            position += size
            stopped = (previous == self.stop) & (lengths > 0)
            texts = [""] * len(streams)
            for stream, ids, length, ended in zip(
                running.tolist(), out, lengths.tolist(), stopped.tolist(), strict=True
            ):
                texts[stream] = decoders[stream](ids[: length - ended], ended or position == self.length)
            yield texts
            running, previous, states = running[~stopped], previous[~stopped], states[~stopped]
            if position == self.length or not len(running):
                self.cut_items += len(running) if self.spec.lines else 0
                return
            size = min(2 * size, 4096, _SYMBOLS_AT_ONCE // len(running))

    def finish(self) -> Iterator[str]:
        """Yields nothing; chained after the texts, it warns once they are all written."""
        if self.cut_items:
            warn(f"{self.cut_items:,} item(s) had not ended after {self.length:,} symbols; raise --length")
        yield from ()
