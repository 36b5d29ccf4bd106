"""The data set of a task that reads each text as a whole."""

import dataclasses
import statistics
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from seqsmith import _core
from seqsmith.data.scratch import Spooled
from seqsmith.data.sources import counted
from seqsmith.data.tokens import words
from seqsmith.data.word_lists import read_word_list
from seqsmith.errors import DataError, warn
from seqsmith.tasks.encoder.features import Unit
from seqsmith.tasks.encoder.settings import PooledSettings
from seqsmith.tasks.encoder.training import EncoderDataset, shortened

Pooled = TypeVar("Pooled", bound=PooledSettings)

_TEXTS_SAMPLED, _TEXTS_REMEMBERED = 1000, 256


class PooledDataset(EncoderDataset[Pooled]):
    def _choose_tokens(self, texts: Sequence[str], settings: Pooled) -> Sequence[list[str]]:
        """Chooses the unit, and returns the texts' tokens."""
        sample = list(texts[:: len(texts) // _TEXTS_SAMPLED + 1])
        # Names, codes and addresses have too few words to go by.
        short = statistics.median(len(words(text)) for text in sample) <= 2
        one_run = statistics.median(len(text.split()) for text in sample) == 1
        unspaced = one_run and all(map(str.isascii, sample))
        unit: Unit = settings.unit or ("char" if short or unspaced else "word")
        listed = read_word_list(Path(settings.stop_words), settings.encoding) if settings.stop_words else []
        self.spec = dataclasses.replace(
            self.spec, phrases=tuple(dict.fromkeys([*self.spec.phrases, *listed]))
        )
        self._fixed |= {"unit": unit}
        # A query comes again with each of its candidates.
        self._tokenizer = lru_cache(_TEXTS_REMEMBERED)(_core.TextTokenizer(unit == "word", self.spec.phrases))
        self._longest = settings.longest
        self._long: set[int] = set()  # hashes of the texts that a warning has counted
        tokens = self._tokenize(texts)
        if not any(tokens):
            raise DataError("no word is left in any text without those of --stop-words. Give a shorter list")
        return tokens

    def _tokens(self, text: str) -> list[str]:
        if len(tokens := self._tokenizer(text)) > self._longest:
            self._long.add(hash(text))
        return tokens[: self._longest]

    def _tokenize(self, texts: Iterable[str]) -> Sequence[list[str]]:
        before = len(self._long)
        tokens = Spooled(map(self._tokens, texts))
        if long := len(self._long) - before:
            warn(
                f"training reads only the first {self._longest} tokens (--longest) of {counted(long, 'text')}"
            )
        return tokens

    def _shown(self, text: str) -> str:
        return shortened(" ".join(map(repr, self._tokens(text))))


def evenly_spaced(text: str) -> str:
    """Texts that differ only in their white space have the same tokens."""
    return " ".join(text.split())
