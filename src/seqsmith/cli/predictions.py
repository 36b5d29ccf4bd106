"""`seqsmith predict`, and how `score` and `eval` treat models of pairs."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import seqsmith
from seqsmith.cli.common import device_option, encoding_option, input_lines, load_as, threads_option, write
from seqsmith.cli.options import PATH, Command, settings_options
from seqsmith.errors import DataError
from seqsmith.runtime.predictions import NOTHING
from seqsmith.runtime.seq2seq_engine import Ink
from seqsmith.settings.seq2seq import SearchSettings
from seqsmith.text.images import are_images, locate, read_image
from seqsmith.text.units import utf8

ensemble_option = click.option(
    "--ensemble",
    multiple=True,
    type=PATH,
    metavar="MODEL",
    help="Average with this seq2seq model; may be repeated.",
)
# A file's lines arrive by the thousand, and images are large.
_IMAGES_AT_ONCE = 256


def with_ensemble(
    model: seqsmith.Seq2SeqModel, others: Sequence[Path], device: str, threads: int | None
) -> seqsmith.Seq2SeqModel:
    return model.ensemble(
        *(load_as(seqsmith.Seq2SeqModel, "--ensemble", path, device, threads) for path in others)
    )


def _numbered_lines(
    model: seqsmith.Seq2SeqModel, file: Path | None, encoding: str | None
) -> Iterator[list[tuple[str, str]]]:
    """Each line with its place, many at a time."""
    name, done = "standard input" if file is None or str(file) == "-" else file, 0
    for lines in input_lines(file, encoding):
        placed = [(line, f"{name}, line {number:,}") for number, line in enumerate(lines, start=done + 1)]
        done += len(lines)
        size = len(lines) if model.spec.source else _IMAGES_AT_ONCE
        yield from (placed[first : first + size] for first in range(0, len(lines), size))


def _as_input(model: seqsmith.Seq2SeqModel, text: str, place: str, file: Path | None) -> str | Ink:
    if model.spec.source or not text.strip():
        return text
    return Ink(read_image(locate(text.strip(), file), model.spec.architecture.image_height, place))


def score_pairs(
    model: seqsmith.Seq2SeqModel, file: Path | None, encoding: str | None
) -> Iterator[list[seqsmith.Score]]:
    start = 1
    for lines in _numbered_lines(model, file, encoding):
        pairs = []
        for line, place in lines:
            if line.strip() and line.count("\t") != 1:
                raise DataError(f"{place}: give a source, one tab and a target")
            source, _, target = line.partition("\t")
            pairs.append((_as_input(model, source, place, file), target))
        yield model.score(pairs, start=start)
        start += len(pairs)


def score_as_json(score: seqsmith.Score) -> str:
    # JSON has no infinity.
    return json.dumps(score._asdict() | ({} if math.isfinite(score.logprob) else {"logprob": None}))


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.argument("file", type=PATH, required=False)
@settings_options(SearchSettings)
@click.option("--prefix", default="", help="Every output begins with this.")
@click.option(
    "--alignments", is_flag=True, help="Add each output's attention over its source. Implies --json."
)
@ensemble_option
@click.option(
    "--json", "as_json", is_flag=True, help='Print a JSON line for each: "output", its scores and "n_best".'
)
@encoding_option
@device_option
@threads_option
def predict(
    model: Path,
    file: Path | None,
    prefix: str,
    alignments: bool,
    ensemble: tuple[Path, ...],
    as_json: bool,
    encoding: str | None,
    device: str,
    threads: int | None,
    **settings: Any,
) -> None:
    """Print one result for each line: a source text, or an image's path. FILE defaults to standard input.

    With --n-best, a line holds each output and its score, with tabs between.

    \b
    Example:
      echo bonjour | seqsmith predict runs/g2p --n-best 3
    """
    loaded = with_ensemble(
        load_as(seqsmith.Seq2SeqModel, "predict", model, device, threads), ensemble, device, threads
    )
    # In an ASCII locale, Python leaves the bytes of an argument undecoded.
    settings |= {"prefix": utf8(prefix).decode("utf-8", "surrogateescape"), "alignments": alignments}
    loaded.predict([], **settings)  # refuses bad settings before any input is awaited

    def shown(prediction: seqsmith.Prediction) -> str:
        if as_json or alignments:
            return json.dumps(prediction.to_json(), ensure_ascii=False)
        if int(settings["n_best"] or 1) == 1 or prediction.n_best == [NOTHING]:
            return prediction.output
        return "\t".join(f"{each.output}\t{each.score:.4f}" for each in prediction.n_best)

    if file and str(file) != "-" and (not os.path.lexists(file) or are_images([str(file)])):
        what = "is an image" if os.path.lexists(file) else "does not exist"
        raise DataError(f"{file} {what}. FILE holds the inputs, one a line; to give one input, pipe it in")
    for lines in _numbered_lines(loaded, file, encoding):
        inputs = [_as_input(loaded, line, place, file) for line, place in lines]
        write("".join(f"{shown(prediction)}\n" for prediction in loaded.predict(inputs, **settings)))
