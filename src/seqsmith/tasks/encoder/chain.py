"""The data set of a task that tags each token."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.findings import Row
from seqsmith.data.scratch import Spooled, batched, column, concatenated, select
from seqsmith.data.sources import counted
from seqsmith.data.tags import Chunk, Scheme, Sentence, Speller, chunks, misfits, tags_of
from seqsmith.errors import warn
from seqsmith.tasks.encoder.examples import Encoded, Examples
from seqsmith.tasks.encoder.model import ChainModel
from seqsmith.tasks.encoder.network import ChainNetwork, Encoder
from seqsmith.tasks.encoder.spec import ChainSpec
from seqsmith.tasks.encoder.training import HELD_OUT, EncoderDataset, Settings
from seqsmith.tasks.model import Sequences
from seqsmith.training.task import Outcome


class ChainDataset(EncoderDataset[Settings]):
    noun, window = "sentence", 512
    spec: ChainSpec

    def outcomes(self, model: ChainModel[Any], items: Sequence[Sentence]) -> Iterator[Outcome]:
        """Only the spans that one side lacks: in a whole sentence they would be hard to find."""
        join = self.spec.separator.join

        def spelt(tokens: list[str], spans: set[Chunk]) -> str:
            return " · ".join(
                join(tokens[start:end]).strip() + (label and f"/{label}")
                for label, start, end in sorted(spans, key=lambda span: span.start)
            )

        for (tokens, tags, _), path in zip(items, model.best_paths(items), strict=True):
            wanted, found = set(self.spec.spans(tags)), set(self.spec.spans(path))
            missed, spurious = spelt(tokens, wanted - found), spelt(tokens, found - wanted)
            yield Outcome(join(tokens), missed, spurious, len(wanted ^ found))

    def _rows(self, item: Sentence) -> list[Row]:
        labels = tuple(span.label for span in self.spec.spans(item.tags) if span.label)
        return [Row(self.spec.separator.join(item.tokens), tuple(item.tags), labels, item.place)]

    def _network(self, spec: ChainSpec, settings: Settings) -> Encoder:
        return ChainNetwork(spec, settings.dropout, settings.weight_dropout)

    def _split(
        self, train: Sequence[Sentence], valid: Sequence[Sentence], scheme: Scheme, settings: Settings
    ) -> tuple[Sequence[Sentence], Sequence[Sentence]]:
        """With legal tags, and none too long."""
        train = self._legal(train, scheme, settings)
        return self._hold_out(train, valid and self._legal(valid, scheme, settings, tags_of(train)))

    def _legal(
        self, sentences: Sequence[Sentence], scheme: Scheme, settings: Settings, known: Iterable[str] = ()
    ) -> Sequence[Sentence]:
        longest = settings.longest
        if self.spec.pretrained:  # each must fit one window
            longest = min(longest, (self.spec.pretrained.window - 2) // _core.PIECES_IN_TOKEN)
        return _in_pieces(sentences, scheme, longest, {*self.spec.labels, *known})

    def _inputs(self) -> Iterator[tuple[Examples, str, Sequence[Any]]]:
        return ((own, "ids", column(own.items, "tokens")) for own in self._all_examples())

    def _hold_out(
        self, train: Sequence[Sentence], valid: Sequence[Sentence]
    ) -> tuple[Sequence[Sentence], Sequence[Sentence]]:
        return self._holdout.split(
            train, lambda each: "".join(each.tokens), *HELD_OUT, lambda each: each.tags, valid=valid
        )

    def _encode(self, train: Sequence[Sentence], valid: Sequence[Sentence]) -> None:
        numbers, known = {tag: number for number, tag in enumerate(self.spec.labels)}, set(self.spec.labels)

        def encode_tags(part: list[list[str]]) -> tuple[NDArray[Any], NDArray[np.float32]]:
            ids = np.fromiter(
                map(numbers.get, chain.from_iterable(part), repeat(0)), np.min_scalar_type(len(known))
            )
            # A sentence with an unknown tag has no loss, but still counts in the scores.
            return ids, np.fromiter(map(known.issuperset, part), np.float32)

        def encode(sentences: Sequence[Sentence]) -> Examples:
            ids = Encoded.of(column(sentences, "tokens"), self.spec.features)
            tags, weights = concatenated(map(encode_tags, batched(column(sentences, "tags"))))
            return Examples(sentences, {"ids": ids}, {"weight": weights}, Sequences(tags, ids.lengths))

        self.train, self.valid = encode(train), encode(valid) if valid else None


def _in_pieces(
    sentences: Sequence[Sentence], scheme: Scheme, longest: int, known: set[str]
) -> Sequence[Sentence]:
    """Mended tags are spelt like the `known` ones. A tag that the scheme cannot have stays, and is wrong."""
    every = known | tags_of(sentences)
    odd = misfits(scheme, every)
    speller = Speller(scheme, every - odd)

    def legal(tags: list[str]) -> list[str]:
        return speller.tags(chunks(tags), len(tags)) if scheme != "plain" and odd.isdisjoint(tags) else tags

    def pieces(sentence: Sentence) -> Iterator[Sentence]:
        tokens, tags, place = sentence
        start = 0
        while len(tokens) - start > longest:
            # Between entities, if one leaves room.
            last = chunks(tags[start : start + longest + 1])[-1:] if scheme != "plain" else []
            size = last[0].start if last and last[0].start and last[0].end > longest else longest
            yield Sentence(tokens[start : start + size], legal(tags[start : start + size]), place)
            start += size
        yield Sentence(tokens[start:], legal(tags[start:]), place)

    faults = ((legal(tags) != tags, len(tags) > longest) for tags in column(sentences, "tags"))
    mended, long = (select(sentences, own) for own in np.fromiter(faults, (bool, 2)).T)
    if mended:
        warn(
            f"mended the tags of {counted(len(mended), 'sentence')} that {scheme.upper()} does not allow, as "
            f"conlleval reads them; the first is at {mended[0].place}"
        )
    if long:
        warn(
            f"split {counted(len(long), 'sentence')} longer than --longest {longest}; the first is at "
            f"{long[0].place}"
        )
    return Spooled(chain.from_iterable(map(pieces, sentences))) if mended or long else sentences
