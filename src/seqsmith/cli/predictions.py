"""`seqsmith predict`, and how `score` and `eval` treat models of pairs."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

import click

import seqsmith
from seqsmith.cli.common import (
    LINES_AT_ONCE,
    device_option,
    dictionary_option,
    encoding_option,
    input_lines,
    load_as,
    name_of_input,
    refuse_options,
    threads_option,
    warn_of_columns,
    write,
    wrong_task,
)
from seqsmith.cli.labelling import predict_labels
from seqsmith.cli.options import PATH, Command, settings_options
from seqsmith.errors import DataError
from seqsmith.limits import in_runs
from seqsmith.runtime.predictions import NOTHING
from seqsmith.runtime.seq2seq_engine import Ink
from seqsmith.runtime.seq2seq_memory import SOURCES_AT_ONCE
from seqsmith.settings.schema import build, definitions
from seqsmith.settings.seq2seq import MOST_SYMBOLS, SearchSettings
from seqsmith.text.images import are_images, locate, read_image
from seqsmith.text.one_column import as_input
from seqsmith.text.output import as_cell, as_line
from seqsmith.text.units import utf8

ensemble_option = click.option(
    "--ensemble",
    multiple=True,
    type=PATH,
    metavar="MODEL",
    help="Average with this seq2seq model; may be repeated.",
)


def with_ensemble(
    model: seqsmith.Seq2SeqModel, others: Sequence[Path], device: str, threads: int | None
) -> seqsmith.Seq2SeqModel:
    return model.ensemble(
        *(load_as(seqsmith.Seq2SeqModel, "--ensemble", path, device, threads) for path in others)
    )


def _numbered_lines(file: Path | None, encoding: str | None) -> Iterator[list[tuple[str, str]]]:
    """Each line with its place, many at a time."""
    name, done = name_of_input(file), 0
    for lines in input_lines(file, encoding):
        numbered = enumerate(lines, start=done + 1)
        yield [(as_input(line, file), f"{name}, line {number:,}") for number, line in numbered]
        done += len(lines)


def _as_source(model: seqsmith.Seq2SeqModel, text: str, place: str, file: Path | None) -> str | Ink:
    if model.spec.source or not text.strip():
        return text
    return Ink(read_image(locate(text.strip(), file), model.spec.architecture.image_height, place))


def _size(source: str | Ink) -> int:
    return len(source.pixels if isinstance(source, Ink) else source)


def score_pairs(
    model: seqsmith.Seq2SeqModel, file: Path | None, encoding: str | None
) -> Iterator[list[seqsmith.Score]]:
    def as_pair(line: str, place: str) -> tuple[str | Ink, str]:
        if line.strip() and line.count("\t") != 1:
            raise DataError(f"{place}: give a source, one tab and a target")
        source, _, target = line.partition("\t")
        return _as_source(model, source, place, file), target

    start = 1
    for lines in _numbered_lines(file, encoding):
        for pairs in in_runs(
            starmap(as_pair, lines), lambda pair: _size(pair[0]), SOURCES_AT_ONCE, len(lines)
        ):
            yield model.score(pairs, start=start)
            start += len(pairs)


def score_as_json(score: seqsmith.Score) -> str:
    # JSON has no infinity.
    return json.dumps(score._asdict() | ({} if math.isfinite(score.logprob) else {"logprob": None}))


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.argument("file", type=PATH, required=False)
@settings_options(SearchSettings, "Settings of the search")
@click.option("--prefix", help="Every output begins with this.")
@click.option(
    "--alignments",
    is_flag=True,
    default=None,
    help="Add each output's attention over its source. Implies --json.",
)
@ensemble_option
@click.option(
    "--conllu",
    is_flag=True,
    default=None,
    help="tagger: read CoNLL-U, and write it back with the tags. On for a .conllu file.",
)
@click.option("--tag-column", help="tagger: the column of CoNLL-U to write, if not the one that was learnt.")
@dictionary_option
@click.option(
    "--candidates", type=PATH, metavar="FILE", help="ranker: find each query's best lines in this file."
)
@click.option(
    "--json", "as_json", is_flag=True, help='Print a JSON line for each: "output", and its details.'
)
@encoding_option
@device_option
@threads_option
def predict(
    model: Path,
    file: Path | None,
    as_json: bool,
    encoding: str | None,
    device: str,
    threads: int | None,
    **options: Any,
) -> None:
    """Print one result for each line. FILE defaults to standard input.

    \b
    Task        A line holds               Its result is
    seq2seq     a text or an image's path  the output
    tagger      tokens, with spaces        their tags
    segmenter   raw text                   its words
    classifier  a text                     its label
    ranker      query, tab, candidate      the probability of a match

    With --n-best, a line holds each result and its score, with tabs between. A classifier and a ranker also
    take it as --top-k. The other settings of the search, but for --batch, belong to seq2seq.

    \b
    Example:
      echo bonjour | seqsmith predict runs/g2p --n-best 3
    """
    loaded = seqsmith.load(model, device=device, threads=threads)
    if isinstance(loaded, seqsmith.LanguageModel):
        raise wrong_task(loaded, "predict", model)
    if file and str(file) != "-" and (not os.path.lexists(file) or are_images([str(file)])):
        what = "is an image" if os.path.lexists(file) else "does not exist"
        raise DataError(f"{file} {what}. FILE holds the inputs, one a line; to give one input, pipe it in")
    if isinstance(loaded, seqsmith.Seq2SeqModel):
        settings = refuse_options(
            "seq2seq", options, [*definitions(SearchSettings), "prefix", "alignments", "ensemble"]
        )
        _transduce(
            with_ensemble(loaded, settings.pop("ensemble"), device, threads),
            file,
            encoding,
            as_json,
            settings,
        )
    else:
        predict_labels(loaded, file, encoding, as_json, options)


def _transduce(
    loaded: seqsmith.Seq2SeqModel,
    file: Path | None,
    encoding: str | None,
    as_json: bool,
    settings: dict[str, Any],
) -> None:
    alignments = bool(settings["alignments"])
    # In an ASCII locale, Python leaves the bytes of an argument undecoded.
    settings |= {
        "prefix": utf8(settings["prefix"] or "").decode("utf-8", "surrogateescape"),
        "alignments": alignments,
    }
    loaded.predict([], **settings)  # refuses bad settings before any input is awaited
    if not build(SearchSettings, {name: settings[name] for name in definitions(SearchSettings)}).samples:
        settings["seed"] = None  # that has been warned of, and once is enough
    warn_of_columns(file)
    results = int(settings["n_best"] or 1)

    def size_of(source: str | Ink) -> int:
        """Of its results, or of its attention, which grows with the square."""
        size = _size(source) + 1
        return results * size * (min(size, MOST_SYMBOLS) if alignments else 1)

    def shown(prediction: seqsmith.Prediction) -> str:
        if as_json or alignments:
            return json.dumps(prediction.to_json(), ensure_ascii=False)
        if results == 1 or prediction.n_best == [NOTHING]:
            return as_line(prediction.output)
        return "\t".join(f"{as_cell(each.output)}\t{each.score:.4f}" for each in prediction.n_best)

    for lines in _numbered_lines(file, encoding):
        sources = (_as_source(loaded, line, place, file) for line, place in lines)
        for inputs in in_runs(sources, size_of, SOURCES_AT_ONCE, LINES_AT_ONCE // results):
            write("".join(f"{shown(prediction)}\n" for prediction in loaded.predict(inputs, **settings)))
