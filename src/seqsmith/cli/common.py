"""What the commands that use a trained model share."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import click

import seqsmith
from seqsmith.errors import ModelError
from seqsmith.runtime import Model
from seqsmith.terminal import printable
from seqsmith.text.decoding import read_line_batches

Kind = TypeVar("Kind", bound=Model)

_COMMANDS = {"lm": "generate", "seq2seq": "predict"}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
encoding_option = click.option("--encoding", help="Encoding of the input, if it is not detected.")
device_option = click.option(
    "--device", default="cpu", help="cpu, auto, cuda, cuda:N or mps. All but cpu need PyTorch."
)
threads_option = click.option("--threads", type=int, metavar="N", help="CPU threads; they change no result.")


def write(text: str) -> None:
    sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def input_lines(file: Path | None, encoding: str | None) -> Iterator[list[str]]:
    return read_line_batches(sys.stdin.buffer if file is None or str(file) == "-" else file, encoding)


def load_as(kind: type[Kind], use: str, path: Path, device: str, threads: int | None) -> Kind:
    model = seqsmith.load(path, device=device, threads=threads)
    if not isinstance(model, kind):
        task = model.file.header["task"]
        raise ModelError(
            f"{use} takes no model of the task {task}; give {path} to `seqsmith {_COMMANDS[task]}`"
        )
    return model
