"""The commands that use a trained model."""

import itertools
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import seqsmith
from seqsmith.cli.options import PATH, Command, settings_options
from seqsmith.machine import select_kernels
from seqsmith.settings.lm import GenerationSettings
from seqsmith.terminal import printable, tell
from seqsmith.text.decoding import read_line_batches
from seqsmith.text.units import utf8

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_encoding_option = click.option("--encoding", help="Encoding of the input, if it is not detected.")
_device_option = click.option(
    "--device", default="cpu", help="cpu, auto, cuda, cuda:N or mps. All but cpu need PyTorch."
)
_threads_option = click.option("--threads", type=int, metavar="N", help="CPU threads; they change no result.")


def _write(text: str) -> None:
    sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def _print_table(values: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        _write(json.dumps(values) + "\n")
        return
    rows: dict[str, object] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            rows |= {f"{name}.{key}": inner for key, inner in value.items()}
        else:
            rows[name] = value
    width = max(map(len, rows))
    _write("".join(f"{name:<{width}}  {_format(value)}\n" for name, value in rows.items()))


def _format(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_format, value))
    return f"{value:.4f}" if isinstance(value, float) else str(value)


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.option("--prompt", default="", help="Text to go on from; it is printed too.")
@click.option(
    "--count", type=int, default=1, metavar="N", help="How many texts or, from a --lines model, items."
)
@settings_options(GenerationSettings)
@click.option("--json", "as_json", is_flag=True, help='Print a JSON line for each: "prompt" and "output".')
@_device_option
@_threads_option
def generate(
    model: Path, prompt: str, count: int, as_json: bool, device: str, threads: int | None, **settings: Any
) -> None:
    """Write text with a language model.

    \b
    Example:
      seqsmith generate runs/play --prompt "ROMEO:" --temperature 0.8
    """
    loaded = seqsmith.load(model, device=device, threads=threads)
    # In an ASCII locale, Python leaves the bytes of an argument undecoded.
    prompt = utf8(prompt).decode("utf-8", "surrogateescape")
    if count == 1 and not as_json:
        for piece in itertools.chain([prompt], loaded.stream(prompt, **settings), ["\n"]):
            _write(piece)
        return
    for number, text in enumerate(loaded.samples(prompt, count=count, **settings)):
        if as_json:
            _write(json.dumps({"prompt": prompt, "output": text}, ensure_ascii=False) + "\n")
        else:
            _write(("---\n" if number and not loaded.spec.lines else "") + prompt + text + "\n")


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.argument("file", type=PATH, required=False)
@click.option(
    "--json", "as_json", is_flag=True, help='Print a JSON line for each: "logprob" and "per_symbol".'
)
@_encoding_option
@_device_option
@_threads_option
def score(
    model: Path, file: Path | None, as_json: bool, encoding: str | None, device: str, threads: int | None
) -> None:
    """Print each line's log-probability, in nats. FILE defaults to standard input.

    \b
    Example:
      echo "To be, or not to be" | seqsmith score runs/play
    """
    loaded = seqsmith.load(model, device=device, threads=threads)
    source = sys.stdin.buffer if file is None or str(file) == "-" else file
    for lines in read_line_batches(source, encoding):
        results = (
            json.dumps(result._asdict()) if as_json else f"{result.logprob:.4f}"
            for result in loaded.score(lines)
        )
        _write("\n".join(results) + "\n")


@click.command("eval", cls=Command)
@click.argument("model", type=PATH)
@click.argument("data", nargs=-1, required=True, type=PATH)
@click.option(
    "--context", type=int, metavar="N", help="Start afresh every N symbols, as nanoGPT's evaluation does."
)
@_json_option
@_encoding_option
@_device_option
@_threads_option
def evaluate(
    model: Path,
    data: tuple[Path, ...],
    context: int | None,
    as_json: bool,
    encoding: str | None,
    device: str,
    threads: int | None,
) -> None:
    """Measure a model on files or folders.

    \b
    Example:
      seqsmith eval runs/play held-out.txt --context 256
    """
    loaded = seqsmith.load(model, device=device, threads=threads)
    _print_table(loaded.evaluate(data, context=context, encoding=encoding), as_json)


@click.command(cls=Command)
@click.argument("model", type=PATH, required=False)
@_json_option
def info(model: Path | None, as_json: bool) -> None:
    """Describe a model or, with none, this machine's devices and kernels.

    \b
    Example:
      seqsmith info runs/play
    """
    if model:
        _print_table(seqsmith.load(model).info(), as_json)
        return
    select_kernels()
    from seqsmith.tasks import describe_machine

    _print_table({"version": seqsmith.__version__} | describe_machine(), as_json)


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.option("--out", required=True, metavar="FILE", help="The file to write.")
@click.option("--int8", is_flag=True, help="Quantise the weights: a quarter of the size, and faster.")
def export(model: Path, out: str, int8: bool) -> None:
    """Write a model as one file, for use elsewhere.

    \b
    Example:
      seqsmith export runs/play --out play-int8.safetensors --int8
    """
    seqsmith.export(model, out, int8=int8)
    tell(f"wrote {out} ({Path(out).stat().st_size / 1000:,.0f} kB)")
