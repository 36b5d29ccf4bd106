"""The commands that use a trained model."""

import itertools
import json
import math
import os
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby, starmap
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

import seqsmith
from seqsmith.cli.options import PATH, Command, as_typed, settings_options
from seqsmith.data.decoding import read_line_batches, read_whole
from seqsmith.data.formats import conllu
from seqsmith.data.labels import Spellings
from seqsmith.data.normalisation import looks_blank
from seqsmith.data.streams import suffix
from seqsmith.data.tables import as_input, item_rows
from seqsmith.data.tokenizers import utf8
from seqsmith.errors import DataError, ModelError, SeqsmithError, SettingError, warn
from seqsmith.machine import describe_processor, in_runs, require_short, torch_problem
from seqsmith.server.settings import ListeningSettings, ServingSettings
from seqsmith.settings import build, definitions, flag, whole_number
from seqsmith.tasks import Model
from seqsmith.tasks.encoder.model import LabellingModel
from seqsmith.tasks.lm.settings import GenerationSettings
from seqsmith.tasks.seq2seq.images import are_images, locate, read_image
from seqsmith.tasks.seq2seq.model import NOTHING
from seqsmith.tasks.seq2seq.search import SOURCES_AT_ONCE, ImagePixels
from seqsmith.tasks.seq2seq.settings import MOST_SYMBOLS, SearchSettings
from seqsmith.terminal import as_cell, as_line, printable, tell

Kind = TypeVar("Kind", bound=Model)

LINES_AT_ONCE = 8192
_LABELLED_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".conll", ".conllu")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
encoding_option = click.option("--encoding", help="Encoding of the input, if it is not detected.")
device_option = click.option(
    "--device", default="cpu", help="cpu, auto, cuda, cuda:N or mps. All but cpu need PyTorch."
)
dictionary_option = click.option(
    "--dictionary", type=PATH, metavar="FILE", help="segmenter: keep these words whole, one a line."
)
threads_option = click.option("--threads", type=int, metavar="N", help="CPU threads; they change no result.")

ensemble_option = click.option(
    "--ensemble",
    multiple=True,
    type=PATH,
    metavar="MODEL",
    help="Average with this seq2seq model; may be repeated.",
)

# The options that each task takes, besides those of every task.
_EVAL_OPTIONS = {
    "lm": ("context", "novel", "novel_span"),
    "seq2seq": ("source_column", "target_column", "ensemble", *definitions(SearchSettings)),
    "tagger": ("token_column", "tag_column", "label_spellings"),
    "segmenter": ("dictionary",),
    "classifier": ("text_column", "label_column", "label_spellings"),
    "ranker": ("query_column", "candidate_column", "label_column"),
}

# The options that each task takes, besides those of every task.
_PREDICT_OPTIONS = {
    "tagger": ("batch", "conllu", "tag_column"),
    "segmenter": ("batch", "dictionary"),
    "classifier": ("batch", "n_best", "top_k"),
    "ranker": ("batch", "n_best", "top_k", "candidates"),
}
_WIDEST_CONFUSION, _CONFUSIONS_SHOWN = 15, 20
_HITS = 3
_CANDIDATE_NAMES = ("candidate", "candidates", "answer", "answers", "text", "passage", "document")

_Lines = Callable[[list[str], int], list[str]]  # takes lines, and the number of the first

_VARIABLE = "_SEQSMITH_COMPLETE"


def write(text: str) -> None:
    sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def print_table(values: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        write(json.dumps(values) + "\n")
        return
    rows: dict[str, object] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            rows |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            rows[name] = value
    width = max(map(len, rows))
    write("".join(f"{name:<{width}}  {_format(value)}\n" for name, value in rows.items()))


def _format(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_format, value)) or "none"
    return f"{value:.4f}" if isinstance(value, float) else as_cell(str(value))


def name_of_input(file: Path | None) -> str:
    return "standard input" if file is None or str(file) == "-" else str(file)


def input_lines(
    file: Path | None, encoding: str | None, *, compose: bool = True, most: int = LINES_AT_ONCE
) -> Iterator[list[str]]:
    """Those that have arrived, and `most` at a time: their results are held until all are written."""
    source = sys.stdin.buffer if file is None or str(file) == "-" else file
    most = max(most, 1)
    for lines in read_line_batches(source, encoding, compose=compose):
        yield from (lines[first : first + most] for first in range(0, len(lines), most))


def warn_of_columns(file: Path | None) -> None:
    if file and suffix(file) in _LABELLED_SUFFIXES:
        warn(
            f"each line of {file} is read as one input, with all its columns. "
            "For labelled data, use `seqsmith eval`"
        )


def load_as(kind: type[Kind], use: str, path: Path, device: str, threads: int | None) -> Kind:
    model = seqsmith.load(path, device=device, threads=threads)
    if not isinstance(model, kind):
        raise wrong_task(model, use, path)
    return model


def wrong_task(model: Model, use: str, path: Path) -> ModelError:
    task = model.file.header["task"]
    command = "generate" if task == "lm" else "predict"
    return ModelError(f"{use} takes no model of the task {task}; give {path} to `seqsmith {command}`")


def refuse_options(task: str, options: Mapping[str, object], taken: Collection[str]) -> dict[str, Any]:
    """Returns the options that the task takes. Any other that was given would silently do nothing."""
    for name, value in options.items():
        if name not in taken and value not in (None, (), ""):
            raise SettingError(f"{flag(name)} does not apply to a model of the task {task}; drop it")
    return {name: options[name] for name in taken}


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


def _as_source(model: seqsmith.Seq2SeqModel, text: str, place: str, file: Path | None) -> str | ImagePixels:
    if model.spec.source or not text.strip():
        return text
    return ImagePixels(read_image(locate(text.strip(), file), model.spec.architecture.image_height, place))


def _size(source: str | ImagePixels) -> int:
    return len(source.pixels if isinstance(source, ImagePixels) else source)


def score_pairs(
    model: seqsmith.Seq2SeqModel, file: Path | None, encoding: str | None
) -> Iterator[list[seqsmith.Score]]:
    def as_pair(line: str, place: str) -> tuple[str | ImagePixels, str]:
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

    def size_of(source: str | ImagePixels) -> int:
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


def predict_labels(
    model: LabellingModel, file: Path | None, encoding: str | None, as_json: bool, options: Mapping[str, Any]
) -> None:
    refuse_options(model.task, options, _PREDICT_OPTIONS[model.task])
    batch = options["batch"] and whole_number("batch", options["batch"], least=1, most=65536)
    if options["n_best"] and options["top_k"]:
        raise SettingError("--top-k is another name for --n-best here; give one of them")
    name = "top_k" if options["top_k"] else "n_best"
    count = options[name] and whole_number(name, options[name], least=1)
    if isinstance(model, seqsmith.Tagger) and (options["conllu"] or (file and suffix(file) == ".conllu")):
        if as_json:
            raise SettingError(
                "CoNLL-U is written back as CoNLL-U; drop --json, or give a sentence on each line"
            )
        _tag_conllu(model, file, encoding, options["tag_column"], batch)
        return
    if options["tag_column"]:
        raise SettingError("--tag-column needs CoNLL-U; add --conllu")
    if not (model.task == "ranker" and file and suffix(file) in (".tsv", ".xlsx")):  # its pairs have tabs
        warn_of_columns(file)
    if isinstance(model, seqsmith.Segmenter) and options["dictionary"]:
        model = model.with_dictionary(options["dictionary"], encoding=encoding)
    if isinstance(model, seqsmith.Ranker) and options["candidates"]:
        if batch:
            raise SettingError("--batch does not apply with --candidates, which are encoded once; drop it")
        convert = _searcher(model, options["candidates"], encoding, count or _HITS, as_json)
    else:
        convert = _predictor(model, name_of_input(file), count, batch, as_json)
    first = 1
    results = min(count or 1, len(model.spec.labels) or sys.maxsize)  # of each line
    padding = "" if model.task == "segmenter" else "\0"  # its words must spell the line
    # Results quote the text, so its accents stay as they were written.
    for lines in input_lines(file, encoding, compose=False, most=max(batch or 0, LINES_AT_ONCE) // results):
        inputs = [as_input(line.rstrip(padding), file) for line in lines]
        write("".join(f"{line}\n" for line in convert(inputs, first)))
        first += len(lines)


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _predictor(model: Any, name: str, count: int | None, batch: int | None, as_json: bool) -> _Lines:
    if count and model.task == "ranker":
        raise SettingError("the best candidates are those of a file; add --candidates FILE")

    def shown(result: Any) -> str:
        if as_json:
            return _as_json(result.to_json())
        if count:
            return "\t".join(f"{as_cell(label)}\t{probability:.4f}" for label, probability in result.n_best)
        if model.task == "tagger":
            return " ".join(as_cell(tag).replace(" ", "_") for tag in result.output)
        if model.task == "segmenter":  # running text, which its words must spell
            return " ".join(result.output)
        return f"{result.output:.6g}" if isinstance(result.output, float) else as_cell(result.output)

    def convert(lines: list[str], first: int) -> list[str]:
        for number, line in enumerate(lines if model.task == "ranker" else (), start=first):
            if line.strip() and line.count("\t") != 1:
                raise DataError(
                    f"{name}, line {number:,}: give a query, one tab and a candidate; or give queries alone, "
                    "with --candidates FILE"
                )
        return list(map(shown, model.predict(lines, batch=batch, **({"n_best": count} if count else {}))))

    return convert


def _searcher(model: seqsmith.Ranker, path: Path, encoding: str | None, count: int, as_json: bool) -> _Lines:
    rows = item_rows(path, read_whole(path, encoding, compose=False), _CANDIDATE_NAMES)
    rows = [row for row in rows if not looks_blank(row.cells[0])]
    if not rows:
        raise DataError(f"{path} is empty. Give a candidate on each line")
    candidates = model.index([row.cells[0] for row in rows])

    def shown(hits: list[seqsmith.Hit]) -> str:
        if as_json:
            return _as_json(
                {
                    "output": [
                        {"text": text, "score": score, "line": rows[row].line} for text, score, row in hits
                    ]
                }
            )
        return "\t".join(f"{as_cell(' '.join(text.split()))}\t{score:.6g}" for text, score, _ in hits)

    return lambda lines, _: [shown(candidates.top(query, count)) for query in lines]


def _tag_conllu(
    model: seqsmith.Tagger, file: Path | None, encoding: str | None, column: str | None, batch: int | None
) -> None:
    """Writes each line back, with only the tags' column changed."""
    # Entities have no column of their own, and must not replace the parts of speech.
    joins_misc = not column and model.spec.scheme != "plain" and model.spec.column == "upos"
    place = conllu.conllu_column("misc" if joins_misc else column or model.spec.column)
    if model.spec.features.unit != "word" or place <= conllu.FORM:
        raise SettingError("writing CoNLL-U needs a tagger of words, and a --tag-column after the form")
    name, first = name_of_input(file), 1
    line_ends: list[str] = []
    source = file if file and str(file) != "-" else sys.stdin.buffer
    batches = read_line_batches(source, encoding, compose=False, line_ends=line_ends)
    for lines in _whole_sentences(batches, name):
        rows = [conllu.conllu_row(name, *numbered) for numbered in enumerate(lines, start=first)]
        groups = groupby(zip(lines, rows, strict=True), key=lambda entry: looks_blank(entry[0]))
        sentences = [[row for _, row in group if row and conllu.is_word(row)] for _, group in groups]
        results = model.predict(
            [[row.cells[conllu.FORM].strip(" ") or "_" for row in words] for words in sentences], batch=batch
        )
        for row, tag in zip(chain(*sentences), chain(*(result.output for result in results)), strict=True):
            cell = as_cell(tag)
            if joins_misc:
                others = [
                    own for own in row.cells[place].split("|") if own.split("=")[0] not in ("", "_", "NER")
                ]
                cell = "|".join([*others, f"NER={cell}"])
            lines[row.line - first] = "\t".join([*row.cells[:place], cell, *row.cells[place + 1 :]])
        end = line_ends[0] if line_ends and os.linesep == "\n" else "\n"  # Windows adds the CR itself
        write("".join(line + end for line in lines))
        first += len(lines)


def _whole_sentences(batches: Iterable[list[str]], name: str) -> Iterator[list[str]]:
    waiting: list[str] = []
    done = size = 0  # lines, and the characters that wait
    for lines in batches:
        if end := max((number for number, line in enumerate(lines, start=1) if looks_blank(line)), default=0):
            yield waiting + lines[:end]
            done, size, waiting = done + len(waiting) + end, 0, []
        waiting += lines[end:]
        size += sum(map(len, lines[end:]))
        require_short(
            size, f"{name}, line {done + 1:,}: the sentence", "Put an empty line after each sentence"
        )
    yield waiting


def label_tables(scores: dict[str, Any]) -> str:
    """Takes the per-label scores and the confusion out of `scores`, and lays them out."""
    text = ""
    if each := scores.pop("per_label", None):
        names = ["precision", "recall", "f1"]
        rows = [
            [label, *(f"{own[name]:.2f}" for name in names), own["support"]] for label, own in each.items()
        ]
        text += _columns([["label", *names, "support"], *rows])
    if confusion := scores.pop("confusion", None):
        if len(each) <= _WIDEST_CONFUSION:
            numbers = range(1, len(each) + 1)
            rows = [
                [f"{number} {as_cell(label)}", *(confusion.get(label, {}).get(found, ".") for found in each)]
                for number, label in zip(numbers, each, strict=True)
            ]
            text += _columns([["true \\ predicted", *numbers], *rows])
        else:
            rows = [
                [label, found, count]
                for label, own in confusion.items()
                for found, count in own.items()
                if found != label
            ]
            rows.sort(key=lambda row: -int(row[2]))
            text += _columns([["commonest mistakes: true", "predicted", "count"], *rows[:_CONFUSIONS_SHOWN]])
    return text


def _columns(rows: Sequence[Sequence[object]]) -> str:
    """The first is flush left, and the others flush right."""
    rows = [[as_cell(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    text = "\n"
    for row in rows:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        others = (f"  {gap}{cell}" for gap, cell in zip(gaps[1:], row[1:], strict=True))
        text += f"{row[0]}{gaps[0]}{''.join(others)}\n"
    return text


def _width(cell: object) -> int:
    """In a terminal, where a Chinese character takes two columns and an accent none."""
    letters = (letter for letter in str(cell) if unicodedata.category(letter) != "Mn")
    return sum(1 + (unicodedata.east_asian_width(letter) in ("W", "F")) for letter in letters)


@click.command(cls=Command, short_help="Describe a model, or this machine.")
@click.argument("model", type=PATH, required=False)
@json_option
def info(model: Path | None, as_json: bool) -> None:
    """Describe a model or, with none, this machine's devices and kernels.

    \b
    Example:
      seqsmith info runs/play
    """
    if model:
        print_table(seqsmith.load(model).info(), as_json)
        return
    if problem := torch_problem():
        machine = describe_processor() | {"devices": ["cpu"], "torch": None if as_json else problem}
    else:
        from seqsmith.tasks.training import describe_machine

        machine = describe_machine()
    print_table({"version": seqsmith.__version__} | machine, as_json)


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.option("--out", required=True, metavar="FILE", help="The file to write.")
@click.option("--int8", is_flag=True, help="Quantise the weights: a quarter of the size, and faster.")
@click.option("--onnx", is_flag=True, help="Write an ONNX graph, with the vocabularies in its metadata.")
@click.option("--average", type=int, metavar="N", help="Take the mean of a run's N newest checkpoints.")
def export(model: Path, out: str, int8: bool, onnx: bool, average: int | None) -> None:
    """Write a model as one file, for use elsewhere.

    \b
    Examples:
      seqsmith export runs/play --out play-int8.safetensors --int8
      seqsmith export runs/play --out play.onnx --onnx
    """
    seqsmith.export(model, out, int8=int8, average=average, onnx=onnx)
    tell(f"wrote {out} ({Path(out).stat().st_size / 1000:,.0f} kB)")


@click.command(cls=Command)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option(
    "--novel",
    multiple=True,
    metavar="[NAME=]CORPUS",
    help='What a language model must not copy when a request says "novel": true. May be repeated.',
)
@settings_options(ListeningSettings)
@settings_options(ServingSettings)
def serve(models: tuple[str, ...], **settings: Any) -> None:
    """Serve models over HTTP, with a playground at /.

    A model is named after its file or folder, unless it is given as NAME=MODEL. A file that is replaced by a
    finished model is loaded again. If SEQSMITH_API_KEY is set, clients must send that key.

    \b
    Example:
      seqsmith serve runs/play g2p=french.safetensors --port 8000
    """
    from seqsmith.server import create_app, running

    listening = build(
        ListeningSettings, {name: settings.pop(name) for name in definitions(ListeningSettings)}
    )
    settings["allow_host"] = (*(settings["allow_host"] or ()), listening.host or "localhost")
    running.run(create_app(models, **settings), listening)


@click.command(cls=Command)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands and flags.

    \b
    Examples, for ~/.bashrc, ~/.zshrc and ~/.config/fish/config.fish:
      eval "$(seqsmith completion bash)"
      eval "$(seqsmith completion zsh)"
      seqsmith completion fish | source
    """
    _answer(context.find_root().command, f"{shell}_source")


def complete_if_asked(root: click.Command) -> None:
    """The script runs the program with a variable set. Then this answers, and exits."""
    if instruction := os.environ.get(_VARIABLE):
        with suppress(SeqsmithError):  # a mistake earlier in the line has no completions
            sys.exit(_answer(root, instruction))
        sys.exit(0)


def _answer(root: click.Command, instruction: str) -> int:
    from click.shell_completion import shell_complete

    return shell_complete(root, {}, "seqsmith", _VARIABLE, instruction)
