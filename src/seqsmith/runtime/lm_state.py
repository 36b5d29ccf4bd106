"""A language model part of the way through a text, for searches that others run."""

import copy
import numbers
from collections.abc import Callable
from typing import Self

import numpy as np

from seqsmith.errors import DataError
from seqsmith.runtime.lm_engine import Engine, Floats, Ids
from seqsmith.runtime.lm_spec import LanguageModelSpec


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
