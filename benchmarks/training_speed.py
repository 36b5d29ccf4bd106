"""A whole training step with Adam, through the real trainer, against stock PyTorch."""

import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import seqsmith
from benchmarks import stock
from benchmarks.harness import (
    fastest,
    interleave,
    median,
    per_second,
    print_table,
    ratio,
    records,
    shakespeare,
)
from benchmarks.stock import Shape
from seqsmith import _core
from seqsmith.nn.ops import backend

PUBLISHED_SHAPES = [
    Shape(1, 256, 180, 256),
    Shape(1, 100, 25, 32),
    Shape(2, 128, 50, 50),
    Shape(2, 512, 100, 32),
]
# Where the native kernels should be at their worst: one row, few rows of a wide layer, a tiny layer.
AWKWARD_SHAPES = [Shape(1, 100, 25, 1), Shape(1, 1024, 32, 4), Shape(3, 33, 7, 19), Shape(1, 1024, 32, 64)]
_SYMBOLS = 65


def settings_for(shape: Shape) -> dict[str, Any]:
    """The baseline's network and optimiser. Logging, the norm of the gradient and its checks stay on."""
    return shape._asdict() | {
        "embedding": 0,
        "ngrams": 0,
        "dropout": 0,
        "weight_dropout": 0,
        "windows": "offsets",
        "optimizer": "adam",
        "rate": 0.002,
        "weight_decay": 0,
        "average": 0,
        "schedule": "constant",
        "holdout": 0,
        "valid_every": 10**9,
        "quiet": True,
    }


def trainer_speed(text: Path, shape: Shape, steps: int, **settings: Any) -> float:
    """Characters a second over `steps` steps, by the run's own log, after a few to warm up."""
    every = 10 if steps >= 30 else 1
    warm_up = max(every, 2)
    with tempfile.TemporaryDirectory() as run:
        settings |= {"steps": warm_up + steps // every * every, "log_every": every}
        seqsmith.train("lm", text, out=run, **settings_for(shape) | settings)
        first, *_, last = (record for record in records(Path(run), "loss") if record["step"] >= warm_up)
    return (last["step"] - first["step"]) * shape.window * shape.batch / (last["elapsed"] - first["elapsed"])


def useful_operations(shape: Shape) -> int:
    """Floating-point operations a character: 6 for each weight that is not a table look-up."""
    return 6 * ((2 * shape.layers - 1) * 4 * shape.hidden**2 + shape.hidden * _SYMBOLS)


def best_product_gflops() -> dict[str, float]:
    a, b, out = torch.randn(1536, 1536), torch.randn(1536, 1536), torch.empty(1536, 1536)
    operations = 2e-9 * 1536**3
    contenders = {
        "PyTorch": per_second(operations, lambda: torch.mm(a, b, out=out)),
        "Seqsmith": per_second(operations, lambda: backend().matmul(a.numpy(), b.numpy(), out.numpy())),
    }
    return {name: max(values) for name, values in interleave(contenders, 10).items()}


def _rows(text: Path, shapes: list[Shape], rounds: int) -> Iterator[list[object]]:
    ids = stock.encode(text.read_text())
    for shape in shapes:
        loop = stock.AdamLoop(ids, shape)
        steps = max(4, min(200, round(6e10 / (useful_operations(shape) * shape.window * shape.batch))))
        contenders = {
            f"stock {on}": partial(loop.characters_per_second, steps, onednn=on) for on in (True, False)
        }
        for precision in ("fp32", "bf16") if _core.has_bf16() else ("fp32",):
            contenders[precision] = partial(
                trainer_speed, text, shape, steps, device="cpu", precision=precision
            )
        samples = interleave(contenders, rounds)
        baseline = fastest(samples, "stock")
        gflops = statistics.median(samples["fp32"]) * useful_operations(shape) / 1e9
        bf16 = ratio(samples["bf16"], baseline) if "bf16" in samples else "-"
        yield [
            shape,
            median(baseline),
            median(samples["fp32"]),
            ratio(samples["fp32"], baseline),
            f"{gflops:.0f}",
            bf16,
        ]


def run(data: Path, rounds: int) -> None:
    header = ["Layers×units/window/batch", "Stock", "Seqsmith", "Ratio", "Useful GFLOP/s", "Ratio in bf16"]
    rows = _rows(shakespeare(data), PUBLISHED_SHAPES + AWKWARD_SHAPES, rounds)
    print_table("Training step, characters a second", header, rows)
    print(
        "\nBest fp32 matrix product, GFLOP/s:",
        ", ".join(f"{name} {best:.0f}" for name, best in best_product_gflops().items()),
    )
