"""The commands that use a trained model."""

import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

import click

import seqsmith
from seqsmith.cli.common import (
    device_option,
    dictionary_option,
    encoding_option,
    input_lines,
    json_option,
    load_as,
    print_table,
    refuse_options,
    threads_option,
    write,
    wrong_task,
)
from seqsmith.cli.labelling import label_tables
from seqsmith.cli.options import PATH, Command, as_typed, settings_options
from seqsmith.cli.predictions import ensemble_option, score_as_json, score_pairs, with_ensemble
from seqsmith.settings.lm import GenerationSettings
from seqsmith.settings.schema import definitions
from seqsmith.settings.seq2seq import SearchSettings
from seqsmith.text.labelling.spellings import Spellings

# The options that each task takes, besides those of every task.
_EVAL_OPTIONS = {
    "lm": ("context", "novel", "novel_span"),
    "seq2seq": ("source_column", "target_column", "ensemble", *definitions(SearchSettings)),
    "tagger": ("token_column", "tag_column", "label_spellings"),
    "segmenter": ("dictionary",),
    "classifier": ("text_column", "label_column", "label_spellings"),
    "ranker": ("query_column", "candidate_column", "label_column"),
}


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.option("--prompt", default="", help="Text to go on from; it is printed too.")
@click.option(
    "--count", type=int, default=1, metavar="N", help="How many texts or, from a --lines model, items."
)
@settings_options(GenerationSettings)
@click.option("--json", "as_json", is_flag=True, help='Print a JSON line for each: "prompt" and "output".')
@encoding_option
@device_option
@threads_option
def generate(
    model: Path,
    prompt: str,
    count: int,
    as_json: bool,
    encoding: str | None,
    device: str,
    threads: int | None,
    **settings: Any,
) -> None:
    """Write text with a language model.

    \b
    Example:
      seqsmith generate runs/play --prompt "ROMEO:" --temperature 0.8
      seqsmith generate runs/names --count 20 --regex "z[a-z]{3,6}" --novel names.txt
    """
    loaded = load_as(seqsmith.LanguageModel, "generate", model, device, threads)
    prompt = as_typed(prompt)
    settings["regex"] = settings["regex"] and as_typed(settings["regex"])
    if settings["novel"]:
        settings["novel"] = seqsmith.Originals(settings["novel"], encoding=encoding)
    elif encoding:
        raise seqsmith.SettingError("--encoding is that of the corpus; name one with --novel, or drop it")
    if count == 1 and not as_json:
        for piece in itertools.chain([prompt], loaded.stream(prompt, **settings), ["\n"]):
            write(piece)
        return
    for number, text in enumerate(loaded.samples(prompt, count=count, **settings)):
        if as_json:
            write(json.dumps({"prompt": prompt, "output": text}, ensure_ascii=False) + "\n")
        else:
            write(("---\n" if number and not loaded.spec.lines else "") + prompt + text + "\n")


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.argument("file", type=PATH, required=False)
@click.option(
    "--json", "as_json", is_flag=True, help='Print a JSON line for each: "logprob" and "per_symbol".'
)
@ensemble_option
@encoding_option
@device_option
@threads_option
def score(
    model: Path,
    file: Path | None,
    as_json: bool,
    ensemble: tuple[Path, ...],
    encoding: str | None,
    device: str,
    threads: int | None,
) -> None:
    """Print each line's log-probability, in nats. FILE defaults to standard input.

    For a seq2seq model, a line is a source, a tab and a target.

    \b
    Example:
      echo "To be, or not to be" | seqsmith score runs/play
    """
    loaded = seqsmith.load(model, device=device, threads=threads)
    if isinstance(loaded, seqsmith.LanguageModel):
        refuse_options("lm", {"ensemble": ensemble}, ())
        batches: Iterable[list[seqsmith.Score]] = (
            loaded.score(lines) for lines in input_lines(file, encoding)
        )
    elif isinstance(loaded, seqsmith.Seq2SeqModel):
        batches = score_pairs(with_ensemble(loaded, ensemble, device, threads), file, encoding)
    else:
        raise wrong_task(loaded, "score", model)
    for scores in batches:
        write("".join(f"{score_as_json(each)}\n" if as_json else f"{each.logprob:.4f}\n" for each in scores))


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.argument("file", type=PATH, required=False)
@encoding_option
@device_option
@threads_option
def embed(model: Path, file: Path | None, encoding: str | None, device: str, threads: int | None) -> None:
    """Print a language model's vector for each line, as a JSON list. FILE defaults to standard input.

    \b
    Example:
      seqsmith embed runs/names names.txt > vectors.jsonl
    """
    loaded = load_as(seqsmith.LanguageModel, "embed", model, device, threads)
    for lines in input_lines(file, encoding):
        for vector in loaded.embed(lines):
            write(f"[{', '.join(map(str, vector))}]\n")  # NumPy writes the fewest digits that keep an fp32


@click.command("eval", cls=Command)
@click.argument("model", type=PATH)
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option(
    "--context", type=int, metavar="N", help="lm: start afresh every N symbols, as nanoGPT's evaluation does."
)
@click.option(
    "--novel",
    type=PATH,
    multiple=True,
    metavar="CORPUS",
    callback=lambda _, __, paths: paths or None,
    help="lm: report how much of a sample from the model, and of DATA, is copied from this corpus.",
)
@click.option("--novel-span", type=int, metavar="N", help="lm: a copy is longer than N characters.")
@click.option("--token-column", help="tagger: the tokens' column, by name or number.")
@click.option("--tag-column", help="tagger: the tags' column.")
@dictionary_option
@click.option("--text-column", help="classifier: the texts' column.")
@click.option("--label-column", help="classifier and ranker: the labels' column.")
@click.option(
    "--label-spellings",
    type=click.Choice(get_args(Spellings)),
    help="classifier and tagger: labels that differ only in case or spaces; by default as in training.",
)
@click.option("--query-column", help="ranker: the queries' column.")
@click.option("--candidate-column", help="ranker: the candidates' column.")
@click.option("--source-column", help="seq2seq: the source's column.")
@click.option("--target-column", help="seq2seq: the target's column.")
@settings_options(SearchSettings, "Settings of seq2seq's search")
@ensemble_option
@json_option
@encoding_option
@device_option
@threads_option
def evaluate(
    model: Path,
    data: tuple[Path, ...],
    as_json: bool,
    encoding: str | None,
    device: str,
    threads: int | None,
    **options: Any,
) -> None:
    """Measure a model on data, in any form that training takes.

    \b
    Example:
      seqsmith eval runs/play held-out.txt --context 256
    """
    loaded = seqsmith.load(model, device=device, threads=threads)
    task = loaded.file.header["task"]
    settings = refuse_options(task, options, _EVAL_OPTIONS[task])
    if isinstance(loaded, seqsmith.Seq2SeqModel):
        loaded = with_ensemble(loaded, settings.pop("ensemble"), device, threads)
    elif isinstance(loaded, seqsmith.Segmenter) and (dictionary := settings.pop("dictionary")):
        loaded = loaded.with_dictionary(dictionary, encoding=encoding)
    scores: dict[str, Any] = loaded.evaluate(data, encoding=encoding, **settings)
    tables = "" if as_json else label_tables(scores)
    print_table(scores, as_json)
    write(tables)
