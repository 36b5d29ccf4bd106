"""A trained word segmenter."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self, overload

from seqsmith import _core
from seqsmith.data.records import Reading
from seqsmith.data.sources import Data, Location, as_source
from seqsmith.data.word_lists import read_dictionary
from seqsmith.tasks.encoder.model import ChainModel
from seqsmith.tasks.model import as_list, takes_frames
from seqsmith.tasks.segmenter.corpus import read_segmented
from seqsmith.tasks.segmenter.data import SegmentedReader


class Segmentation(NamedTuple):
    output: list[str]  # the words
    offsets: list[tuple[int, int]]  # of each word, in characters of the text as given
    confidences: list[float]  # for each word, the lowest probability among its characters' tags

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


_SEGMENTATION = _core.Form(Segmentation, offsets=_core.Form(tuple))


class Segmenter(ChainModel[_core.Segmenter]):
    task, reader, native_type = "segmenter", SegmentedReader, _core.Segmenter

    def with_dictionary(self, words: Location | Iterable[str], *, encoding: str | None = None) -> Self:
        """The same model, which also keeps these words whole: a file with one on each line, or a list."""
        listed = read_dictionary(Path(words), encoding) if isinstance(words, str | os.PathLike) else words
        return self._around(self.native.with_dictionary(as_list(listed)))

    @overload
    def predict(self, inputs: str, *, batch: int | None = None) -> Segmentation: ...  # type: ignore[overload-overlap]
    @overload
    def predict(self, inputs: Iterable[str], *, batch: int | None = None) -> list[Segmentation]: ...
    @takes_frames
    def predict(self, inputs: Any, *, batch: int | None = None) -> Any:
        """Each text's words. Joined, they are its characters other than white space, as they were given."""
        return self._predict(inputs, _SEGMENTATION, batch=batch)

    def evaluate(self, data: Data, **reading: Any) -> dict[str, Any]:
        """A word is right if both of its ends are."""
        sums = self.tallies(
            read_segmented(as_source(data), Reading.recalled(self.file.header, **reading)).items
        )
        return self.rates(sums) | {"words": sums["wanted:"]}
