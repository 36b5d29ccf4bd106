"""Lexicons: read as a model's exact entries, and written for Kaldi and the Montreal Forced Aligner."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from seqsmith import _core
from seqsmith.data.conditions import columns_of
from seqsmith.data.detection import format_of
from seqsmith.data.folders import find_files
from seqsmith.data.headers import Names
from seqsmith.data.inputs import File
from seqsmith.data.records import Reading, Tally
from seqsmith.data.sources import Data, Texts, as_source, counted
from seqsmith.errors import DataError, warn
from seqsmith.files import replacing
from seqsmith.tasks.seq2seq.data import Pair, PairReader
from seqsmith.tasks.seq2seq.results import Prediction, Word
from seqsmith.tasks.seq2seq.spec import Seq2SeqSpec

Entry = tuple[str, list[int], str, float]  # a word, the ids of its condition, an output, and its weight

SUFFIXES = (".dict", ".lex", ".txt")
_WORDS_NAMED = 20
_LEAST_PROBABILITY = 0.01  # that MFA takes


def read_lexicons(
    data: Data | Mapping[str, str], spec: Seq2SeqSpec, reading: Reading
) -> Iterator[list[Entry]]:
    """Each file's entries."""
    source = as_source(list(data.items()) if isinstance(data, Mapping) else data)
    for part in [source] if isinstance(source, Texts) else [[path] for path in find_files(source)]:
        is_plain = not isinstance(part, Texts) and not spec.conditions and _is_plain(File(part[0], reading))
        own = Reading(format="lexicon") if is_plain else reading
        yield _entries(list(PairReader(part, own, columns_of(spec.conditions))), spec)


def _is_plain(file: File) -> bool:
    """A few corrections have too few lines to be known for a lexicon by their looks."""
    if format_of(file) or Names(PairReader.columns, file.reading).head_a_line(file):
        return False
    return max(map(file.share_with, ",;|"), default=0) < 0.5


def _entries(pairs: list[Pair], spec: Seq2SeqSpec) -> list[Entry]:
    conditions, is_spaced = _core.Conditions(spec.conditions or None), spec.target.unit == "symbols"
    entries, known, odd = [], set(map(str.strip, spec.target.vocabulary.symbols)), Tally()
    for pair in pairs:
        try:
            ids = conditions.encode(pair.condition) if pair.condition.strip() else []
        except DataError as error:
            raise DataError(f"{pair.place}: {error}") from None
        if is_spaced and not known.issuperset(symbols := pair.target.split()):
            odd.add(f"{pair.place}: {next(own for own in symbols if own not in known)!r:.40}")
        output = " ".join(pair.target.split()) if is_spaced else pair.target
        entries.append((pair.source, ids, output, min(max(pair.weight, 1e-4), 1.0)))
    odd.warn("the lexicon has {} with a symbol that the model never writes", "line")
    return entries


def write_lexicon(path: Path, answers: Iterable[tuple[str, Prediction | Word]]) -> None:
    """Each entry once. As both tools expect, a word's likeliest variant has the probability 1."""
    has_probabilities = path.suffix.lower() == ".dict" or "lexiconp" in path.name.lower()
    seen, left_out = set[tuple[str, str]](), dict[str, None]()
    with replacing(path) as file:
        for word, answer in answers:
            if not answer.output or not answer.probability or word.split() != [word]:
                left_out |= dict.fromkeys([word] * bool(word))
                continue
            for variant in answer.n_best or ():
                share, phones = variant.probability / answer.probability, " ".join(variant.output.split())
                if (
                    phones
                    and (word, phones) not in seen
                    and (share >= _LEAST_PROBABILITY or answer.origin == "lexicon")
                ):
                    seen.add((word, phones))
                    weight = [f"{min(max(share, _LEAST_PROBABILITY), 1):.4f}"] * has_probabilities
                    file.write("\t".join([word, *weight, f"{phones}\n"]).encode(errors="replace"))
        if left_out:
            named = ", ".join(f"{word!r:.40}" for word in islice(left_out, _WORDS_NAMED)) + ", ..." * (
                len(left_out) > _WORDS_NAMED
            )
            reasons = "a space, a symbol that cannot be read, or too low a probability"
            cause = f"{counted(len(left_out), 'word')} with {reasons}: {named}"
            if not seen:
                raise DataError(f"no entry is left without {cause}")
            warn(f"left out {cause}")
