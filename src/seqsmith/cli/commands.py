"""The commands that use a trained model. Each task's interface does their work, and adds its own flags."""

import json
import math
import os
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

import seqsmith
from seqsmith.cli.options import PATH, Command, Setting, as_typed, json_option, task_settings
from seqsmith.data.records import Ahead, Reading
from seqsmith.errors import DataError, ModelError, SettingError, flag
from seqsmith.machine import describe_processor, torch_problem
from seqsmith.server.settings import ListeningSettings, ServingSettings
from seqsmith.settings import build, definitions, pick
from seqsmith.tasks import TASKS, options_of, task_of
from seqsmith.tasks.interface import InputFile, as_lines
from seqsmith.terminal import as_cell, tell, write
from seqsmith.training.settings import TrainingSettings

_WIDEST_CONFUSION, _CONFUSIONS_SHOWN = 15, 20
_LINES = "\n".join(f"{task:<12}{row.line}" for task, row in TASKS.items() if row.line)

_file_argument = click.argument("file", type=PATH, required=False)


def _model_command(name: str) -> Callable[[Callable[..., Iterable[str]]], click.Command]:
    """The function gets the model's interface, the task's options that were given, and its own parameters.

    It returns the text to print.
    """

    def decorate(function: Any) -> click.Command:
        flags = task_settings(options_of(name))

        def run(model: Path, device: str, threads: int | None, **given: Any) -> None:
            load = partial(seqsmith.load, device=device, threads=threads)
            loaded = load(model)
            task, row = loaded.file.header["task"], task_of(loaded.file.header)
            if name not in row.commands:
                usual = next(iter(row.commands))
                raise ModelError(
                    f"{name} takes no model of the task {task}; give {model} to `seqsmith {usual}`"
                )
            taken, options = {own.name: own for own in row.commands[name]}, {}
            for key in (str(own.name) for own in flags):
                if (value := given.pop(key)) is None:
                    continue
                if key not in taken:  # it would silently do nothing
                    advice = (
                        "for several results, give --n-best"
                        if key == "top_k" and "n_best" in taken
                        else "drop it"
                    )
                    raise SettingError(f"{flag(key)} does not apply to a model of the task {task}; {advice}")
                is_text = isinstance(value, str) and not taken[key].rules.path
                options[key] = taken[key].parse(as_typed(value) if is_text else value)
            if "file" in given:
                path = given["file"] if str(given["file"]) != "-" else None
                columns = {
                    f"{own.role}_column"
                    for own in loaded.reader.columns[: None if name == "score" else loaded.reader.inputs]
                }
                if "condition_column" in options.keys() - columns:
                    raise SettingError("this model was trained without conditions; drop --condition-column")
                chosen = {key: options.pop(key) for key in columns & options.keys()}
                reading = Reading.recalled(
                    loaded.file.header, encoding=given.pop("encoding"), format=given.pop("format"), **chosen
                )
                given["file"] = InputFile(path, reading, loaded.reader_for(options, reading))
            for text in function(row(loaded, load), options, **given):
                write(text)

        parameters = [
            click.Argument(["model"], type=PATH),
            *reversed(getattr(function, "__click_params__", [])),
            click.Option(["--encoding"], help="Encoding of the input, if it is not detected."),
            *map(Setting, pick(TrainingSettings, "format") * (name != "generate")),
            click.Option(
                ["--device"], default="cpu", help="cpu, auto, cuda, cuda:N or mps. All but cpu need PyTorch."
            ),
            click.Option(["--threads"], type=int, metavar="N", help="CPU threads; they change no result."),
        ]
        return Command(
            name,
            callback=run,
            params=[*parameters, *flags],
            help=function.__doc__.format(lines=_LINES.replace("\n", "\n    ")),
        )

    return decorate


@_model_command("generate")
@json_option
def generate(interface: Any, options: dict[str, Any], as_json: bool, encoding: str | None) -> Any:
    """Write text with a language model.

    \b
    Example:
      seqsmith generate runs/play --prompt "ROMEO:" --temperature 0.8
      seqsmith generate runs/names --count 20 --regex "z[a-z]+" --novel names.txt
    """
    return interface.generate(as_json, encoding, **options)


@_model_command("predict")
@_file_argument
@json_option
@click.option(
    "--out",
    type=PATH,
    metavar="FILE",
    help="Write each row with its prediction and probability: .csv, .tsv, .jsonl or .parquet. "
    "For seq2seq also a lexicon: NAME.dict for MFA, lexicon.txt or lexiconp.txt for Kaldi.",
)
def predict(interface: Any, options: dict[str, Any], file: InputFile, as_json: bool, out: Path | None) -> Any:
    """Print one result for each line, or for each row of a table. FILE defaults to standard input.

    \b
    {lines}

    With --n-best, a line holds each result and its score, with tabs between.

    \b
    Example:
      echo bonjour | seqsmith predict runs/g2p --n-best 3
      seqsmith predict runs/mood reviews.csv --out answered.csv
    """
    if file.path and not os.path.lexists(file.path):
        raise DataError(f"{file} does not exist. FILE holds the inputs, one a line; to give one, pipe it in")
    if not out:
        return interface.predict(file, as_json, **options)
    from rich.console import Console
    from rich.progress import track

    from seqsmith.data.results import check_target, write_table

    check_target(out, interface.own_suffixes)
    if out.suffix.lower() in interface.own_suffixes and not as_json:
        interface.write(out, file, **options)
        tell(f"wrote {out}")
        return ()
    if unwritten := [key for key in ("n_best", "alignments") if key in options] + ["json"] * as_json:
        raise SettingError(f"--out writes one prediction a row; drop {flag(unwritten[0])}")
    rows = file.rows = deque()
    answers = interface.answer(file, **options)
    console = Console(stderr=True)
    shown = track(answers, f"writing {out}", console=console, transient=True, disable=not console.is_terminal)
    answered: Ahead[Any] = Ahead((rows.popleft(), *answer) for answer in shown)
    # By now the interface has said which columns it takes.
    write_table(out, file.table, answered)
    tell(f"wrote {out}")
    return ()


@_model_command("score")
@_file_argument
@json_option
def score(interface: Any, options: dict[str, Any], file: InputFile, as_json: bool) -> Iterable[str]:
    """Print each line's log-probability, in nats. FILE defaults to standard input.

    For a model of pairs, a line is a source, a tab and a target.

    \b
    Example:
      echo "To be, or not to be" | seqsmith score runs/play
    """

    def shown(score: seqsmith.Score) -> str:
        logprob = score.logprob if math.isfinite(score.logprob) else None  # JSON has no infinity
        return json.dumps(score._asdict() | {"logprob": logprob}) if as_json else f"{score.logprob:.4f}"

    file.inputs = len(file.reader.columns)
    return (as_lines(map(shown, scores)) for scores in interface.score(file, **options))


@_model_command("embed")
@_file_argument
def embed(interface: Any, options: dict[str, Any], file: InputFile) -> Any:
    """Print a language model's vector for each line, as a JSON list. FILE defaults to standard input.

    \b
    Example:
      seqsmith embed runs/names names.txt > vectors.jsonl
    """
    return interface.embed(file, **options)


@_model_command("eval")
@click.argument("data", nargs=-1, required=True, type=PATH)
@json_option
def evaluate(interface: Any, options: dict[str, Any], data: Any, as_json: bool, **reading: Any) -> list[str]:
    """Measure a model on data, in any form that training takes.

    \b
    Example:
      seqsmith eval runs/play held-out.txt --context 256
    """
    scores = interface.evaluate(data, **reading, **options)
    tables = "" if as_json else label_tables(scores)
    return [_table(scores, as_json), tables]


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
        write(_table(seqsmith.load(model).info(), as_json))
        return
    if problem := torch_problem():
        machine = {"devices": ["cpu"], "torch": None if as_json else problem}
    else:
        from seqsmith.training.devices import describe_torch

        machine = describe_torch()
    write(_table({"version": seqsmith.__version__} | describe_processor() | machine, as_json))


@click.command(cls=Command, params=task_settings(options_of("export")))
@click.argument("model", type=PATH)
@click.option("--out", required=True, metavar="FILE", help="The file to write.")
@click.option("--int8", is_flag=True, help="Quantise the weights: a quarter of the size, and faster.")
@click.option("--onnx", is_flag=True, help="Write an ONNX graph, with the vocabularies in its metadata.")
@click.option("--average", type=int, metavar="N", help="Take the mean of a run's N newest checkpoints.")
def export(model: Path, out: str, **options: Any) -> None:
    """Write a model as one file, for use elsewhere.

    \b
    Examples:
      seqsmith export runs/play --out play-int8.safetensors --int8
      seqsmith export runs/play --out play.onnx --onnx
    """
    seqsmith.export(model, out, **options)
    tell(f"wrote {out} ({Path(out).stat().st_size / 1000:,.0f} kB)")


@click.command(cls=Command, params=list(map(Setting, (*pick(ListeningSettings), *pick(ServingSettings)))))
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option(
    "--novel",
    multiple=True,
    metavar="[NAME=]CORPUS",
    help='What a language model must not copy when a request says "novel": true. May be repeated.',
)
@click.option(
    "--lexicon",
    multiple=True,
    metavar="[NAME=]FILE",
    help="Entries that a seq2seq model answers exactly. May be repeated; later files win.",
)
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


def _table(values: Mapping[str, Any], as_json: bool) -> str:
    if as_json:
        return json.dumps(values) + "\n"
    rows: dict[str, object] = {}
    for name, value in values.items():
        rows |= (
            {f"{name}.{key}": own for key, own in value.items()} if isinstance(value, dict) else {name: value}
        )
    width = max(map(len, rows))
    return as_lines(f"{name:<{width}}  {_format(value)}" for name, value in rows.items())


def _format(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_format, value)) or "none"
    return f"{value:.4f}" if isinstance(value, float) else as_cell(str(value))


def label_tables(scores: dict[str, Any]) -> str:
    """Takes the scores of labels and conditions, and the confusions, out of `scores`, and lays them out."""
    text = ""
    if each := scores.pop("per_label", None):
        names = ["precision", "recall", "f1"]
        rows = [
            [label, *(f"{own[name]:.2f}" for name in names), own["support"]] for label, own in each.items()
        ]
        text += _columns([["label", *names, "support"], *rows])
    if levels := scores.pop("abstaining", None):
        rows = [
            [
                f"{own['min_probability']:g}",
                *("" if own[name] is None else f"{own[name]:.1f}" for name in ("coverage", "accuracy")),
            ]
            for own in levels
        ]
        text += _columns([["--min-probability", "answered, %", "of those right, %"], *rows])
    if groups := scores.pop("per_condition", None):
        rows = [[name, *map(_format, own.values())] for name, own in groups.items()]
        text += _columns([["condition", *next(iter(groups.values()))], *rows])
    if mistakes := scores.pop("confusions", None):
        rows = [[own["wanted"] or "(nothing)", own["found"] or "(nothing)", own["count"]] for own in mistakes]
        text += _columns([["commonest mistakes: wanted", "found", "count"], *rows])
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
