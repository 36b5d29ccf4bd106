"""From files to arrays: reads pairs and images, looks for misalignment, and splits and encodes them."""

import dataclasses
import functools
import hashlib
import io
import json
import os
import re
import struct
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import compress
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqsmith.data.detection import format_of
from seqsmith.data.formats import delimited, lexicon
from seqsmith.data.formats.delimited import is_sheet
from seqsmith.data.holdout import Holdout, apart
from seqsmith.data.normalisation import in_form
from seqsmith.data.reader import ExampleReader, read_valid
from seqsmith.data.records import File, Reading, Row, as_text, keep, kept, one_line
from seqsmith.data.sources import Source, counted
from seqsmith.data.tables import Column, aligned, has_header, refuse_chosen
from seqsmith.data.tokenizers import UNIT_NOUNS, Unit
from seqsmith.errors import DataError, warn
from seqsmith.machine import fitting_in_memory, require_memory
from seqsmith.settings import flag
from seqsmith.tasks.model import Model, Sequences
from seqsmith.tasks.seq2seq.settings import BAND_HEIGHT, POSITION_WIDTH, Seq2SeqSettings
from seqsmith.tasks.seq2seq.spec import (
    Side,
    decomposing_helps,
    detect_unit,
    learn_side,
    loses_words,
    positions_of,
    rows_with_unknown,
)
from seqsmith.training.job import Job

if TYPE_CHECKING:
    from PIL.Image import Image

Floats = NDArray[np.float64]
Pixels = NDArray[np.uint8]  # [width, height]: 0 is the background, 255 the strongest foreground

_SOURCE = Column(
    "source",
    """source src source_text src_text source_sentence input inputs input_text image img image_path img_path
    path file filename file_name word words grapheme graphemes spelling orthography original question query
    prompt text""",
)
_TARGET = Column(
    "target",
    """target tgt trg targets target_text tgt_text target_sentence output outputs output_text translation
    reference pronunciation pron phonemes phones phoneme ipa arpabet transcription transcript transliteration
    answer response completion summary caption ground_truth label text""",
)
_FEATURES = ("features", "feats", "msd")  # names of a column

_SHIFTS = (1, -1, 2, -2, 3, -3)  # lines by which one side may have slipped
_SHORTEST_RUN = 20  # pairs whose alignment can be tested

_IMAGE_NAME = re.compile(r"\.(png|jpe?g|jfif|bmp|gif|tiff?|webp|p[gpb]m)\Z", re.IGNORECASE)
# Not all that Pillow knows: some of its readers start other programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_WIDEST = 1 << 16
BYTES_A_PIXEL = 7  # at least: as decoded, turned upright, grey, and in floats
_SHRINK = "Scale it down or crop it"

# The share of the sources; the fewest that can spare enough to validate on; the most to validate on.
_HELD_OUT = 0.05, 100, 1000
_SYMBOLS_SHOWN = 16


class Pair(NamedTuple):
    source: str
    target: str
    file: Path | None
    line: int
    features: str = ""  # on which the target depends besides the source, such as V;PST

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line:,}" if self.file else f"pair {self.line:,}"


class Pairs(NamedTuple):
    items: list[Pair]
    form: str
    misaligned: bool


class PairReader(ExampleReader[Pair]):
    """Pairs with an empty side are dropped, and counted in a warning."""

    columns = (_SOURCE, _TARGET)

    def __iter__(self) -> Iterator[Pair]:
        return kept(
            ((pair, pair.source and pair.target) for pair in super().__iter__()), "with an empty side"
        )

    def are_aligned(self, first: File, second: File) -> bool:
        return not (first.suffix == second.suffix in lexicon.SUFFIXES) and super().are_aligned(first, second)

    def from_aligned(self, first: File, second: File) -> Iterator[Pair]:
        # In plain files, `word` and `text` may be a pair.
        table = aligned(first, second, self.columns, may_be_named=is_sheet(first) and is_sheet(second))
        self.note(table.form)
        return (_pair(first, row) for row in table)

    def from_file(self, file: File) -> Iterator[Pair]:
        format = format_of(file)
        is_open = format in (None, "tsv") and not self.reading.is_chosen and not self.reading.format
        if format == "lexicon" or (
            is_open and not has_header(file, self.columns) and lexicon.is_lexicon(file)
        ):
            refuse_chosen(file, "a lexicon")
            self.note("lexicon", file)
            return (_pair(file, row) for row in lexicon.read(file).rows)
        if format == "unimorph" or (is_open and lexicon.is_unimorph(file)):
            refuse_chosen(file, "UniMorph's triples")
            table = self.table(
                file, delimited.read(file)._replace(form="UniMorph", names=["source", "target", "features"])
            )
        else:
            table = self.table(file)
            table.doubt_first_row()
        places = table.places(self.columns)
        if not self.reading.columns:
            places += [table.names.index(name) for name in _FEATURES if name in table.names][:1]
        self.note(table.form, file)
        return (_pair(file, row) for row in table.pick(places))


def _pair(file: File, row: Row) -> Pair:
    place = file.place(row.line)
    source, target, *features = (one_line(as_text(cell, place)) for cell in row.cells)
    return Pair(source, target, file.path, row.line, "".join(features))


def read_pairs(data: Source, reading: Reading | None = None) -> Pairs:
    reader = PairReader(data, reading)
    items = reader.read()
    if first := next((pair for pair in items if pair.features), None):
        raise DataError(
            f"{first.place}: the target depends on the features {first.features!r:.40}, which a model cannot "
            "be given apart. Join them to the source or, to ignore them, give --source-column and "
            "--target-column"
        )
    misaligned = not are_images([pair.source for pair in items]) and warn_of_misalignment(items)
    return Pairs(items, reader.form, misaligned)


def warn_of_misalignment(items: Sequence[Pair]) -> bool:
    """Says whether it warned.

    Where one side has slipped, the targets' lengths follow those of other lines' sources for a while.
    """
    if len(items) < _SHORTEST_RUN:
        return False
    # Decomposed, since a Korean syllable is two or three letters.
    sources = np.log([len(in_form("NFD", pair.source)) for pair in items])
    targets = np.log([len(in_form("NFD", pair.target)) for pair in items])
    sources, targets = sources - sources.mean(), targets - targets.mean()
    enough = np.log(len(items)) + 8  # more data gives chance more places to try
    evidence, shift, first, last = _likeliest_slip(sources, targets)
    owners = f"the sources {counted(abs(shift), 'line')} {'above' if shift > 0 else 'below'}"
    if evidence <= enough:
        (evidence, first, last), owners = _likeliest_jumble(sources, targets), "other sources"
    if evidence > enough:
        warn(
            f"the two sides may be misaligned from about {items[first].place} to {items[last].line:,}: by "
            f"their lengths, the targets there belong to {owners}"
        )
    return bool(evidence > enough)


def _likeliest_slip(sources: Floats, targets: Floats) -> tuple[float, int, int, int]:
    """From log lengths: the log-likelihood ratio of the best run, its shift, and its first and last pair."""
    # Fitted at the shift that suits most pairs, for it may be that all of them have slipped.
    usual = max((np.roll(sources, shift) for shift in (0, *_SHIFTS)), key=lambda moved: moved @ targets)
    expected = sources * (slope := float(usual @ targets) / max(float(usual @ usual), 1e-9))
    spread = _spread(targets - slope * usual)
    # A shift must also beat no relation at all, or any stretch of unusual pairs could favour it by chance.
    otherwise = np.maximum(_fit(targets - expected, spread), _fit(targets, _spread(targets)) - 0.5)
    runs = []
    for shift in _SHIFTS:
        evidence, first, last = _best_run(_fit(targets - np.roll(expected, shift), spread) - otherwise - 0.1)
        runs.append((evidence, shift, first, last))
    return max(runs)


def _likeliest_jumble(sources: Floats, targets: Floats) -> tuple[float, int, int]:
    """The same for a run whose lengths are unrelated, amid pairs whose lengths go together."""
    errors = targets - sources * (float(sources @ targets) / max(float(sources @ sources), 1e-9))
    errors -= np.median(errors)  # medians, so that the run itself does not set what is usual
    spread = max(1.2 * float(np.median(np.abs(errors))), 0.03)
    evidence, first, last = _best_run(_fit(targets, _spread(targets)) - _fit(errors, spread) - 0.1)
    inside = np.zeros(len(sources), bool)
    inside[first : last + 1] = True
    # A large part at either end is rather a second kind of data.
    is_appended = 5 * inside.sum() > len(inside) and min(first, len(inside) - last) < _SHORTEST_RUN
    if inside.sum() < _SHORTEST_RUN or is_appended:
        return 0, first, last
    # Sorting by length gathers the odd pairs.
    if any(min(np.mean(np.diff(side) > 0), np.mean(np.diff(side) < 0)) < 0.05 for side in (sources, targets)):
        return 0, first, last
    within, around = (_correlation(sources[part], targets[part]) for part in (inside, ~inside))
    return evidence * (within < 0.3 and around > 0.7), first, last


def _best_run(gains: Floats) -> tuple[float, int, int]:
    """The largest sum of neighbours, and the first and last of these."""
    totals = np.cumsum(np.append(0, gains))
    stop = int(np.argmax(totals - np.minimum.accumulate(totals)))
    start = int(np.argmin(totals[: stop + 1]))
    return float(totals[stop] - totals[start]), start, stop - 1


def _correlation(first: Floats, second: Floats) -> float:
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / max(np.sqrt((first @ first) * (second @ second)), 1e-9))


def _spread(errors: Floats) -> float:
    return max(float(np.abs(errors).mean()), 0.03)


def _fit(errors: Floats, spread: float) -> Floats:
    """Log density of Student's t with 5 degrees of freedom, whose tails forgive a few odd pairs."""
    density: Floats = -3 * np.log1p((errors / spread) ** 2 / 5) - np.log(spread)
    return density


@dataclasses.dataclass(frozen=True)
class ImagePixels:
    """An image that has been read already, at the model's height."""

    pixels: Pixels


def are_images(sources: Sequence[str]) -> bool:
    return sum(bool(_IMAGE_NAME.search(source)) for source in sources) > 0.9 * len(sources)


def locate(name: str, listed_in: Path | None) -> Path:
    """A relative path is tried beside the file that lists it, and then from the working folder."""
    spellings = (name, unicodedata.normalize("NFD", name), name.replace("\\", "/"))
    folders = [listed_in.parent, Path()] if listed_in else [Path()]
    paths = [folder / spelling for folder in folders for spelling in spellings]
    return next(filter(os.path.exists, paths), paths[0])


def read_image(path: Path, height: int, place: str) -> Pixels:
    """`place` says where the path was given."""
    from PIL import Image, ImageOps

    with (
        _refusing(f"{place}: cannot read the image {path}", "Check the path and the file"),
        fitting_in_memory(f"{place}: the image {path}", _SHRINK),
        warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
        Image.open(path, formats=_FORMATS) as image,
    ):
        what = f"{place}: the image {path}, of {image.width:,} × {image.height:,} pixels,"
        require_memory(BYTES_A_PIXEL * image.width * image.height, what, _SHRINK)
        return normalise_image(ImageOps.exif_transpose(image), height)


def decode_image(content: bytes, height: int, place: str, admit: Callable[[int], None]) -> Pixels:
    """`admit` is told the number of pixels before any is decoded, and may raise."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    with _refusing(f"{place}: cannot read the image", f"Give a whole {', '.join(_FORMATS)} file"):
        try:
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
        except UnidentifiedImageError:  # whose message holds an address in memory
            raise ValueError("its format is unknown") from None
        with image:
            admit(image.width * image.height)
            return normalise_image(ImageOps.exif_transpose(image), height)


@contextmanager
def _refusing(failure: str, remedy: str) -> Iterator[None]:
    from PIL import Image

    try:
        yield
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise DataError(f"{failure}: it has over {Image.MAX_IMAGE_PIXELS:,} pixels. {_SHRINK}") from error
    # The last three come from damaged EXIF and TIFF tags.
    except (OSError, ValueError, SyntaxError, TypeError, AttributeError, struct.error) as error:
        raise DataError(f"{failure}: {getattr(error, 'strerror', None) or error}. {remedy}") from error


def normalise_image(image: "Image", height: int) -> Pixels:
    """Dark on light and light on dark give the same, as do faint and strong print."""
    from PIL import Image

    positions = min(
        max(round(image.width * height / image.height / POSITION_WIDTH), 1), _WIDEST // POSITION_WIDTH
    )
    grey = _grey(image).resize((positions * POSITION_WIDTH, height), Image.Resampling.BILINEAR)
    values = np.asarray(grey).T
    values = values - np.median(values)  # most of an image is background
    if values.mean() < 0:
        values = -values
    strongest = max(float(np.quantile(values, 0.995)), float(values.max()) / 2, 1e-3)
    return np.ascontiguousarray(np.rint(np.clip(values / strongest, 0, 1) * 255), np.uint8)


def _grey(image: "Image") -> "Image":
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # more than 8 bits, which other modes would clip
        return Image.fromarray(np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0))
    if not image.has_transparency_data:
        return image.convert("L").convert("F")
    grey, alpha = image.convert("RGBA").convert("LA").split()
    values, opacity = np.asarray(grey), np.asarray(alpha)
    if not opacity.any():  # some programs leave the channel unused
        return grey.convert("F")
    background = int(np.median(values[opacity > opacity.max() // 2]))
    if np.median(opacity) <= opacity.max() // 2:  # then what shows is the foreground, and it may be white
        background = 255 if background < 128 else 0
    return Image.composite(grey, Image.new("L", image.size, background), alpha).convert("F")


@dataclasses.dataclass(frozen=True)
class Examples:
    pairs: list[Pair]
    sources: Sequences
    targets: Sequences

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def sizes(self) -> Floats:
        """What each pair counts for in --batch-tokens."""
        return (positions_of(self.sources) + self.targets.lengths) / 2

    @functools.cached_property
    def inputs(self) -> list[Any]:
        """The sources, as `predict` takes them."""
        if self.sources.values.ndim == 1:
            return [pair.source for pair in self.pairs]
        return list(map(ImagePixels, self.sources.parts()))

    def select(self, wanted: NDArray[np.bool_]) -> "Examples":
        sources, targets = (
            Sequences(side.values[np.repeat(wanted, side.lengths)], side.lengths[wanted])
            for side in (self.sources, self.targets)
        )
        return Examples(list(compress(self.pairs, wanted)), sources, targets)


class PairCorpus:
    """The training and validation examples, and the two sides' vocabularies. `chosen` names their units."""

    def __init__(self, job: Job, settings: Seq2SeqSettings, parent: Model | None) -> None:
        self._settings, self._min_count, self.misaligned = settings, job.rules.min_count, False
        data, valid = apart(job.data, job.valid, job.rules)
        everything, self._form = self._read(data)
        valid_pairs = (
            read_valid(lambda source: self._read(source, is_valid=True)[0], valid, data) if valid else []
        )
        unit = settings.source_unit
        images = unit == "image" if unit else are_images([pair.source for pair in everything])

        header = parent.file.header if parent else None
        self.holdout = Holdout(settings.holdout, job.rules, header, has_valid=bool(valid))
        # Sources rather than pairs, so that the variants of a word stay together.
        sources = list({pair.source: pair for pair in everything}.values())
        input_of = _image_digest if images else attrgetter("source")
        parts = self.holdout.split(sources, input_of, *_HELD_OUT, valid=valid_pairs)
        kept, held = ({pair.source for pair in part} for part in (parts[0], [] if valid else parts[1]))
        pairs = [pair for pair in everything if pair.source in kept or pair.source in held]
        seen = [pair for pair in pairs if pair.source not in held]

        self.source = None if images else self._learn("source", everything, seen, parent)
        self.target = self._learn("target", everything, seen, parent, spelt=images)
        self.chosen: dict[str, Any] = {"target_unit": self.target.unit}
        if self.source:
            self.chosen |= {"source_unit": self.source.unit, "decompose": self.source.decompose}
        else:
            self.chosen |= {"source_unit": "image", "image_height": settings.image_height or BAND_HEIGHT}
        self._settings = dataclasses.replace(settings, **self.chosen)

        self.train = self._encode(pairs)
        self.valid = self._encode(valid_pairs) if valid_pairs else None
        is_held = np.array([pair.source in held for pair in self.train.pairs])
        if is_held.all():  # the rest was too long
            self.holdout.share = 0.0
        elif is_held.any():
            self.train, self.valid = self.train.select(~is_held), self.train.select(is_held)
        self._warn_of_unknown("source", self.source, self.train.sources)
        self._warn_of_unknown("target", self.target, self.train.targets)

    @property
    def symbol_counts(self) -> tuple[int, int]:
        return len(self.source or ()), len(self.target)

    @property
    def has_sentences(self) -> bool:
        """As targets, rather than words or short strings, of which the whole must be right."""
        return self.target.unit in ("word", "subword")

    def fingerprint(self) -> str:
        """Of the parsed data, however and wherever it was stored."""
        digest = hashlib.sha256(
            json.dumps([side.to_json() for side in (self.source, self.target) if side]).encode()
        )
        for examples in filter(None, (self.train, self.valid)):
            for array in (*examples.sources, *examples.targets):
                digest.update(array.data)
        return digest.hexdigest()[:32]

    def describe(self) -> list[str]:
        first = self.train.pairs[0]
        held_out = self.holdout.describe(counted(len(self.valid), "pair") if self.valid else None)
        images = f"images, {self._settings.image_height} pixels high"
        return [
            self._form,
            f"training on {counted(len(self.train), 'pair')}; {held_out}",
            f"source: {_describe(self.source) if self.source else images}; target: {_describe(self.target)}",
            f"example: {_shown(self.source, first.source)} -> {_shown(self.target, first.target)}",
        ]

    def _read(self, data: Source, is_valid: bool = False) -> tuple[list[Pair], str]:
        reading = Reading.of(**vars(self._settings))
        found = read_pairs(data, reading.validation if is_valid else reading)
        self.misaligned |= found.misaligned
        return found.items, found.form

    def _learn(
        self, name: str, pairs: list[Pair], seen: list[Pair], parent: Model | None, spelt: bool = False
    ) -> Side:
        """The source's or the target's side. Its unit suits all `pairs`; its symbols are those of `seen`."""
        settings, given = self._settings, getattr(self._settings, f"{name}_unit")
        texts, seen_texts = (list(map(attrgetter(name), part)) for part in (pairs, seen))
        rows = [f"{pair.source}\0{pair.target}" for pair in seen]
        inherited = getattr(parent.spec, name) if parent else None

        def learn(unit: Unit) -> Side:
            decompose = name == "source" and settings.decompose
            if decompose is None:
                decompose = unit == "char" and decomposing_helps(texts)
            size = settings.vocabulary_size
            return learn_side(seen_texts, unit, decompose, size, inherited, self._min_count, rows)

        side = learn(given or detect_unit(texts, spelt))
        if not given and loses_words(side, seen_texts):
            side = learn(detect_unit(texts, spelt, symbols=False))
        return side

    def _encode(self, pairs: list[Pair]) -> Examples:
        height, longest = self._settings.image_height, self._settings.longest
        if self.source:
            sources = self.source.encode([pair.source for pair in pairs])
        else:
            sources = Sequences.of(
                [read_image(locate(pair.source, pair.file), height, pair.place) for pair in pairs]
            )
        examples = Examples(pairs, sources, self.target.encode([pair.target for pair in pairs]))
        # --longest does not count the end symbol.
        fits = np.maximum(positions_of(sources) - bool(self.source), examples.targets.lengths - 1) <= longest
        keep(pairs, fits.tolist(), f"longer than --longest {longest}")
        return examples if fits.all() else examples.select(fits)

    def _warn_of_unknown(self, name: str, side: Side | None, encoded: Sequences) -> None:
        if side and len(rows := rows_with_unknown(encoded)):
            warn(
                f"the {name}s of {counted(len(set(rows)), 'pair')} lose {counted(len(rows), 'rare word')} "
                "to the unknown symbol; the first is at "
                f"{self.train.pairs[rows[0]].place}. To keep them, use {flag(f'{name}_unit')} char or subword"
            )


def _image_digest(pair: Pair) -> str:
    """Copies of an image have different names."""
    with suppress(OSError, ValueError):  # reading its pixels names the fault
        if (path := locate(pair.source, pair.file)).is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return pair.source


def _describe(side: Side) -> str:
    spaced, decomposed = " between spaces" * (side.unit == "symbols"), ", decomposed" * side.decompose
    size = len(side) - 2  # without the unknown and the end
    return counted(size, UNIT_NOUNS[side.unit]) + spaced + decomposed


def _shown(side: Side | None, text: str) -> str:
    if side is None:
        return repr(text)
    pieces = side.pieces(text)
    shown = " ".join(
        repr(piece.strip() if side.unit == "symbols" else piece) for piece in pieces[:_SYMBOLS_SHOWN]
    )
    return shown + " ..." * (len(pieces) > _SYMBOLS_SHOWN)
