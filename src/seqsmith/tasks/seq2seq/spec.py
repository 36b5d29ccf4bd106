"""A model's header: its two tokenizers and how they are chosen, its architecture, and its tensors."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Any, NamedTuple, Self

import numpy as np

from seqsmith import _core
from seqsmith.data.conditions import Symbol
from seqsmith.data.normalisation import to_nfd
from seqsmith.data.scratch import Item, batched, distinct
from seqsmith.data.sources import MIN_COUNT
from seqsmith.data.tokenizers import (
    UNKNOWN,
    Unit,
    Vocabulary,
    learn_vocabulary,
    letters,
    train_subwords,
)
from seqsmith.modelfile import Shapes
from seqsmith.tasks.model import (
    NORMALISATION,
    Longs,
    Sequences,
    given_in,
    linear_shapes,
    recurrent_shapes,
)
from seqsmith.tasks.seq2seq.settings import (
    BAND_HEIGHT,
    MOST_SYMBOLS,
    POSITION_WIDTH,
    Arch,
    SearchSettings,
    Seq2SeqSettings,
)

_LINES_SAMPLED = 20_000
_SUBWORD_SAMPLE_CHARACTERS = 8_000_000
_LARGEST_INVENTORY = 300  # of phones, tags or commands
_MOST_SYLLABLES = 2000
_STRAYS = 0.01  # the share of a lexicon's entries that may hold a note or a slip among their phones
# With less text, subwords would be too rare to learn.
_FEWEST_CHARACTERS_FOR_SUBWORDS = 150_000

FORMAT_VERSION = 3  # of a file with a transducer, conditions, a lexicon or a least probability
_NGRAM_WEIGHT = 0.3  # against the network's, in the score of a path of edits
LENGTH_MARGIN = 10
_DECODING = ("beam", "length_penalty")
BAND_FEATURES = 4 * 4  # the rows that are left of a band × the last widening


@dataclass(frozen=True)
class Side:
    """Texts are single normalised lines. Each is encoded with the newline, which is its end symbol."""

    vocabulary: Vocabulary
    decompose: bool = False

    @property
    def unit(self) -> Unit:
        return self.vocabulary.unit

    @property
    def end(self) -> int:
        assert self.vocabulary.newline is not None
        return self.vocabulary.newline

    @property
    def has_sentences(self) -> bool:
        """Rather than words or short strings, of which the whole must be right."""
        return self.unit in ("word", "subword")

    def __len__(self) -> int:
        return len(self.vocabulary)

    @cached_property
    def native(self) -> _core.Side:
        return _core.Side(self.to_json())

    def encode(self, texts: Sequence[str]) -> Sequences:
        return Sequences(*self.native.encode(list(texts)))

    def tokens(self, text: str) -> Sequence[str]:
        """What an error rate counts: characters, or whatever stands between spaces."""
        return text if self.unit == "char" else text.split()

    def to_json(self) -> dict[str, Any]:
        return self.vocabulary.to_json() | {"decompose": self.decompose}

    @classmethod
    def from_json(cls, obj: Any) -> Self:
        return cls(Vocabulary(obj), obj["decompose"])


def positions_of(sources: Sequences) -> Longs:
    """Of each source; for an image, in each band."""
    return sources.lengths // POSITION_WIDTH if sources.values.ndim > 1 else sources.lengths


def rows_with_unknown(encoded: Sequences) -> Longs:
    """For each unknown symbol, the number of its sequence."""
    return np.searchsorted(np.cumsum(encoded.lengths), np.flatnonzero(encoded.values == UNKNOWN), "right")


def sample_of(texts: Sequence[Item], most: int) -> Sequence[Item]:
    return texts[:: -(-len(texts) // max(most, 1))]


def detect_unit(texts: Sequence[str], spelt: bool = False, symbols: bool = True) -> Unit:
    """`spelt` keeps words in letters however often they recur, as those read off an image must be.

    Without `symbols`, the choice is between characters and subwords, which can spell any word.
    """
    texts = distinct(texts)  # repeats would make any vocabulary look closed
    lines = [text.split() for text in sample_of(texts, _LINES_SAMPLED)]
    counts = Counter(token for tokens in lines for token in tokens)
    total = counts.total()
    if total < 1.5 * len(lines):
        return "char"

    def mean(measure: Callable[[str], float]) -> float:
        return sum(measure(token) * count for token, count in counts.items()) / total

    size = mean(letters)
    if symbols and size <= 1.2:
        return "symbols"
    # Names have few parts, and years and amounts never all turn up in training.
    if symbols and total >= 2.5 * len(lines) and mean(lambda token: bool(re.search(r"\d{3}", token))) < 0.05:
        # Good and Turing's estimate of how often a new text would bring a new token.
        novelty = mean(lambda token: counts[token] == 1)
        few = len(counts) < _LARGEST_INVENTORY
        phones = few and size <= 2 and novelty < 0.25
        closed = novelty < 0.01 and (len(counts) < _MOST_SYLLABLES if size <= 3.3 else few)
        if phones or (closed and (size <= 2 or not spelt)):
            return "symbols"
    sentences = total >= 5 * len(lines) and sum(map(len, texts)) >= _FEWEST_CHARACTERS_FOR_SUBWORDS
    return "subword" if sentences and not spelt else "char"


def loses_words(side: Side, texts: Sequence[str]) -> bool:
    """Whether whole symbols leave words of these texts unknown, beyond a few strays among phones."""
    if side.unit != "symbols":
        return False
    counts, lossy = np.zeros(len(side), np.int64), 0
    for encoded in map(side.encode, batched(texts)):
        np.add.at(counts, encoded.values, 1)
        lossy += len(set(rows_with_unknown(encoded)))
    counts[side.end] = 0
    mean_size = np.average([letters(symbol.strip()) for symbol in side.vocabulary.symbols], weights=counts)
    strays = math.ceil(_STRAYS * len(texts)) if len(side) < _LARGEST_INVENTORY and mean_size <= 2 else 0
    return lossy > strays


def decomposing_helps(texts: Sequence[str]) -> bool:
    """It does where many characters share a few parts, as in Korean and Vietnamese."""
    alphabet = "".join(set("".join(sample_of(texts, _LINES_SAMPLED))))
    return len(set(to_nfd(alphabet))) < 0.7 * len(alphabet)


def learn_side(
    texts: Sequence[str],
    unit: Unit,
    decompose: bool,
    size: int | None,
    parent: Side | None,
    min_count: int = MIN_COUNT,
    rows: Iterator[str] | None = None,
) -> Side:
    """The parent's symbols keep their ids. `size` limits words and subwords. `rows` are whole pairs."""

    def prepared(own: Sequence[str]) -> Iterator[str]:
        return map("".join, batched(_core.prepare_side(text, unit, decompose) for text in own))

    if unit != "subword":
        known, most = parent.vocabulary if parent else None, size if unit == "word" else None
        return Side(learn_vocabulary(unit, prepared(texts), most, known, True, min_count, rows), decompose)
    if parent:  # bytes spell whatever is new
        return parent
    characters = sum(map(len, prepared(texts)))
    sample = "".join(prepared(sample_of(texts, len(texts) * _SUBWORD_SAMPLE_CHARACTERS // characters)))
    return Side(Vocabulary.from_subwords(train_subwords(sample, characters, size, min_count)), decompose)


class Stage(NamedTuple):
    """A 3×3 convolution, a ReLU and a pool. native/models/seq2seq/convolutions.cpp has the same list."""

    widening: int  # its channels, as a multiple of the first stage's
    pool: tuple[int, int]  # width, height
    average: bool


STAGES = (Stage(1, (2, 2), False), Stage(2, (2, 2), False), Stage(4, (1, 2), True), Stage(4, (1, 1), True))


@dataclass(frozen=True)
class Architecture:
    """Each field is the setting of the same name, or 0 where that does not apply."""

    arch: Arch
    hidden: int
    embedding: int
    layers: int
    encoder_layers: int
    heads: int = 0
    feed_forward: int = 0
    input_feeding: bool = False
    image_height: int = 0
    channels: int = 0
    members: int = 0
    ngrams: int = 0

    @classmethod
    def of(cls, settings: Seq2SeqSettings) -> Self:
        values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in values.items() if value})

    def as_settings(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value}

    @property
    def bands(self) -> int:
        return self.image_height // BAND_HEIGHT

    @property
    def convolutions(self) -> list[tuple[int, int]]:
        """Each as a matrix, as Muon and int8 want it: 3 columns · 3 rows · input channels, and outputs."""
        channels = [1, *(stage.widening * self.channels for stage in STAGES)]
        return [(9 * inputs, outputs) for inputs, outputs in pairwise(channels)]

    def shapes(self, source_symbols: int, target_symbols: int, conditions: int = 0) -> Shapes:
        source = (
            self._image_shapes() if self.image_height else {"source.weight": (source_symbols, self.embedding)}
        )
        if conditions:
            source["conditions.weight"] = (conditions, self.embedding)
        if self.arch == "transducer":
            member = source | self._transducer_shapes(2 * target_symbols)
            return {
                f"members.{number}.{name}": own
                for number in range(self.members)
                for name, own in member.items()
            }
        body = self._transformer_shapes() if self.arch == "transformer" else self._recurrent_shapes()
        return source | body | linear_shapes("target.", target_symbols, self.embedding)

    def _image_shapes(self) -> Shapes:
        shapes = linear_shapes("source.projection.", self.embedding, BAND_FEATURES * self.channels)
        shapes["source.bands"] = (self.bands, self.embedding)
        for depth, (inputs, outputs) in enumerate(self.convolutions):
            shapes |= linear_shapes(f"source.convolutions.{depth}.", outputs, inputs)
        return shapes

    def _encoder_shapes(self, cell: str) -> Shapes:
        shapes: Shapes = {}
        for depth, direction in product(range(self.encoder_layers), ("ahead", "back")):
            inputs = self.hidden if depth else self.embedding
            shapes |= recurrent_shapes(f"encoder.layers.{depth}.{direction}.", cell, inputs, self.hidden // 2)
        return shapes

    def _recurrent_shapes(self) -> Shapes:
        hidden, embedding = self.hidden, self.embedding
        shapes = linear_shapes("decoder.bridge.", self.layers * hidden, hidden)
        shapes |= linear_shapes("decoder.keys.", self.layers * hidden, hidden, bias=False)
        shapes |= linear_shapes("decoder.readout.", embedding, 2 * hidden) | self._encoder_shapes(self.arch)
        for depth in range(self.layers):
            inputs = 2 * hidden if depth else embedding * (1 + self.input_feeding)
            shapes |= recurrent_shapes(f"decoder.layers.{depth}.", self.arch, inputs, hidden)
        return shapes

    def _transducer_shapes(self, actions: int) -> Shapes:
        hidden = self.hidden
        shapes = self._encoder_shapes("lstm") | {"actions.weight": (actions, self.embedding)}
        for depth in range(self.layers):
            shapes |= recurrent_shapes(
                f"decoder.{depth}.", "lstm", hidden + self.embedding * (not depth), hidden
            )
        return (
            shapes | linear_shapes("readout.", hidden, 2 * hidden) | linear_shapes("output.", actions, hidden)
        )

    def _transformer_shapes(self) -> Shapes:
        width = self.hidden
        shapes = linear_shapes("decoder.keys.", 2 * self.layers * width, width, bias=False)
        norms = ["encoder.norm.", "decoder.norm."]
        blocks = {"attention": (3 * width, width), "feed": (self.feed_forward, self.feed_forward)}
        stacks = {
            "encoder": (self.encoder_layers, blocks),
            "decoder": (self.layers, blocks | {"source": (width, width)}),
        }
        for stack, (layers, own_blocks) in stacks.items():
            for depth in range(layers):
                for block, (projected, inner) in own_blocks.items():
                    prefix = f"{stack}.layers.{depth}.{block}."
                    shapes |= linear_shapes(f"{prefix}inward.", projected, width, bias=block == "feed")
                    shapes |= linear_shapes(f"{prefix}outward.", width, inner, bias=False)
                    norms.append(f"{prefix}norm.")
        return shapes | {prefix + name: (width,) for prefix in norms for name in ("weight", "bias")}


@dataclass(frozen=True)
class Seq2SeqSpec:
    architecture: Architecture
    source: Side | None  # None for images
    target: Side
    length_ratio: float  # an output may have this many symbols for each position of its source, and a margin
    decoding: SearchSettings
    conditions: tuple[Symbol, ...] = ()
    cases: tuple[str, ...] = ()  # of the sources, the commonest first
    copies: bool = False  # most of a source comes again in its target
    # The columns that training chose. Only written: `eval` looks in the header.
    reading: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def symbol_counts(self) -> tuple[int, int, int]:
        return len(self.source or ()), len(self.target), len(self.conditions)

    @property
    def has_sentences(self) -> bool:
        return self.target.has_sentences

    def longest_output(self, positions: int) -> int:
        return min(math.ceil(self.length_ratio * positions) + LENGTH_MARGIN, MOST_SYMBOLS)

    def to_header(self) -> dict[str, Any]:
        additions = {
            "conditions": list(map(list, self.conditions)),
            "cases": list(self.cases),
            "copies": self.copies,
        }
        # Any other file keeps to version 1, which earlier releases read.
        is_new = self.conditions or self.architecture.arch == "transducer"
        return {
            "task": "seq2seq",
            **({"format_version": FORMAT_VERSION} if is_new else {}),
            **({"ngram_weight": _NGRAM_WEIGHT} if self.architecture.ngrams else {}),
            **{name: value for name, value in additions.items() if value},
            "architecture": self.architecture.as_settings(),
            "source": self.source.to_json() if self.source else {"unit": "image"},
            "target": self.target.to_json(),
            "normalisation": NORMALISATION,
            "length_ratio": self.length_ratio,
            **({"reading": self.reading} if self.reading else {}),
            "decoding": {name: getattr(self.decoding, name) for name in _DECODING},
        }

    @classmethod
    def from_header(cls, header: Mapping[str, Any]) -> Self:
        return cls(
            Architecture(**given_in(header["architecture"])),
            None if header["source"]["unit"] == "image" else Side.from_json(header["source"]),
            Side.from_json(header["target"]),
            header["length_ratio"],
            SearchSettings(**header["decoding"]),
            tuple(map(tuple, header.get("conditions") or ())),
            tuple(header.get("cases") or ()),
            bool(header.get("copies")),
        )
