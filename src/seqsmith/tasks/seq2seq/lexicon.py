"""Lexicons: read as a model's exact entries, and written for Kaldi and the Montreal Forced Aligner."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from seqsmith import _core
from seqsmith.data.folders import find_files
from seqsmith.data.records import Reading
from seqsmith.data.sources import Data, Texts, as_source, counted
from seqsmith.errors import DataError, warn
from seqsmith.files import replacing
from seqsmith.tasks.seq2seq.data import PairReader
from seqsmith.tasks.seq2seq.results import Prediction, Word

Entry = tuple[str, list[int], str, float]  # a word, the ids of its condition, an output, and its weight

SUFFIXES = (".dict", ".lex", ".txt")
_LEAST_PROBABILITY = 0.01  # that MFA takes


def read_lexicons(
    data: Data | Mapping[str, str], header: Mapping[str, Any], columns: int
) -> Iterator[list[Entry]]:
    """Each file's entries. `columns` counts the model's conditions."""
    source = as_source(list(data.items()) if isinstance(data, Mapping) else data)
    conditions = _core.Conditions(header.get("conditions"))
    for part in [source] if isinstance(source, Texts) else [[path] for path in find_files(source)]:
        entries = []
        for pair in PairReader(part, Reading.recalled(header), columns):
            try:
                ids = conditions.encode(pair.condition) if pair.condition.strip() else []
            except DataError as error:
                raise DataError(f"{pair.place}: {error}") from None
            entries.append((pair.source, ids, pair.target, min(max(pair.weight, 1e-4), 1.0)))
        yield entries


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
        warn(
            f"left out {counted(len(left_out), 'word')} with a space, a symbol that cannot be read, "
            f"or too low a probability; the first is {next(iter(left_out))!r:.40}"
        )
