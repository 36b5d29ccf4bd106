"""Speed on a GPU against a stock eager cuDNN loop: `python -m benchmarks.gpu DATA`."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import torch

import seqsmith
from benchmarks import stock
from benchmarks.harness import TRAINED, interleave, median, print_hardware, print_table, ratio, shakespeare
from benchmarks.labelling_sets import data_set, train_labelling
from benchmarks.quality import loss_against_time
from benchmarks.seq2seq_quality import g2p_files, train_pairs
from benchmarks.training_speed import PUBLISHED_SHAPES, trainer_speed

_STEPS = 300
_TARGETS = ["1.3×", "3×", "-", "-"]


def _rows(text: Path, device: str) -> Iterator[list[object]]:
    ids = stock.encode(text.read_text())
    for shape, target in zip(PUBLISHED_SHAPES, _TARGETS, strict=True):
        ours = partial(trainer_speed, text, shape, _STEPS, device=device, deterministic=False)
        contenders = {
            "stock": partial(stock.AdamLoop(ids, shape, device).characters_per_second, _STEPS),
            "graphs": ours,
            "fallback": mock.patch("seqsmith.training.step.MOST_SHAPES", 0)(lambda run=ours: run()),
            "eager": partial(ours, graphs=False),
        }
        samples = interleave(contenders, 3)
        ratios = [ratio(samples[name], samples["stock"]) for name in ("graphs", "fallback", "eager")]
        yield [shape, median(samples["stock"]), median(samples["graphs"]), ratios[0], target, *ratios[1:]]


def _labelling(data: Path, device: str) -> Iterator[list[object]]:
    for name in ("partut", "gsd", "intents", "trecqa"):
        with tempfile.TemporaryDirectory() as scratch:
            own, run = data_set(name, data, Path(scratch)), Path(scratch, "run")
            row = train_labelling(run, "20s", own, device)
            yield [f"{name}, {own.metric}", *row, f"{own.score(seqsmith.load(run, device=device)):.4g}"]


def main(data: Path, device: str = "cuda") -> None:
    print_hardware()
    header = [
        "Layers×units/window/batch",
        "Stock",
        "Seqsmith",
        "Ratio",
        "Target",
        "Falling back",
        "`--no-graphs`",
    ]
    print_table("Training step, characters a second", header, _rows(shakespeare(data), device))
    loss_against_time(data, [5, 10, 20], device)
    with tempfile.TemporaryDirectory() as run:
        train, dev, test = g2p_files(data, "fre")
        row = train_pairs(Path(run), "30s", [train], [dev], device)
        row += [f"{seqsmith.load(run, device=device).evaluate(test)['sequence_error']:.2f}"]
    print_table("G2P fre, defaults, `--time 30s`", [*TRAINED, "Wrong words, %"], [row])
    print_table("Labelling, defaults, `--time 20s`", ["Data", *TRAINED, "Score"], _labelling(data, device))


if __name__ == "__main__":
    if len(sys.argv) != 2 or not torch.cuda.is_available():
        sys.exit("usage, on a machine with a CUDA GPU: python -m benchmarks.gpu DATA")
    main(Path(sys.argv[1]))
