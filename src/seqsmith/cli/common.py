"""What the commands that use a trained model share."""

import json
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

import seqsmith
from seqsmith.cli.options import PATH
from seqsmith.errors import ModelError, SettingError, warn
from seqsmith.runtime import Model
from seqsmith.settings.schema import flag
from seqsmith.terminal import printable
from seqsmith.text.decoding import read_line_batches
from seqsmith.text.output import as_cell
from seqsmith.text.streams import suffix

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
