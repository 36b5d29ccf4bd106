"""`seqsmith export`."""

from pathlib import Path

import click

import seqsmith
from seqsmith.cli.options import PATH, Command
from seqsmith.terminal import tell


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
