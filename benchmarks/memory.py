"""Peak memory of training against stock PyTorch, and level memory in long runs. Linux only."""

import multiprocessing
import statistics
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import seqsmith
from benchmarks.harness import print_table, shakespeare, status_megabytes

_TRAINING_STEPS = 20_000
_GENERATED = 10_000_000


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _peak_above_torch(text: Path, contender: str) -> float:
    import torch  # noqa: F401

    imported = status_megabytes("VmRSS")
    from benchmarks import stock, training_speed

    shape = training_speed.PUBLISHED_SHAPES[0]
    if contender == "seqsmith":
        training_speed.trainer_speed(text, shape, 2, device="cpu")
    else:
        stock.AdamLoop(stock.encode(text.read_text()), shape).characters_per_second(
            3, onednn=contender == "onednn"
        )
    return status_megabytes("VmHWM") - imported


def _training_levels(text: Path, run: Path) -> tuple[float, float]:
    """The median resident memory in the second tenth of the run, and in the last."""
    levels, done = [], threading.Event()

    def watch() -> None:
        while not done.wait(0.2):
            levels.append(status_megabytes("VmRSS"))

    threading.Thread(target=watch).start()
    try:
        shape = {"hidden": 64, "batch": 16, "window": 16, "dropout": 0.1, "valid_every": 1000}
        seqsmith.train("lm", text, out=run, steps=_TRAINING_STEPS, device="cpu", quiet=True, **shape)
    finally:
        done.set()
    tenth = len(levels) // 10
    return statistics.median(levels[tenth : 2 * tenth]), statistics.median(levels[-tenth:])


def _generation_levels(run: Path) -> tuple[float, float]:
    model = seqsmith.load(run)
    model.generate(length=10_000)
    before = highest = status_megabytes("VmRSS")
    for _ in model.stream(length=_GENERATED, seed=0):
        highest = max(highest, status_megabytes("VmRSS"))
    return before, highest


def run(data: Path) -> None:
    text = shakespeare(data)
    ours, *stocks = (
        _in_new_process(_peak_above_torch, text, name) for name in ("seqsmith", "onednn", "plain")
    )
    print_table(
        "Peak training memory above the import of torch, 1×256/180/256, MB",
        ["Stock, oneDNN on", "Stock, oneDNN off", "Seqsmith", "Share of the smaller"],
        [[*(f"{peak:.0f}" for peak in (*stocks, ours)), f"{ours / min(stocks):.2f}"]],
    )
    with tempfile.TemporaryDirectory() as folder:
        levels = {
            f"{_TRAINING_STEPS:,} training steps": _in_new_process(_training_levels, text, Path(folder)),
            f"{_GENERATED:,} generated characters": _in_new_process(_generation_levels, Path(folder)),
        }
    rows = (
        [name, f"{early:.1f}", f"{late:.1f}", f"{late - early:+.1f}"]
        for name, (early, late) in levels.items()
    )
    print_table("Resident memory, MB", ["Across", "Early", "Late", "Growth"], rows)
