"""What the benchmarks share: interleaved measuring, tables, and the description of the hardware."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import seqsmith

Samples = dict[str, list[float]]

SEQSMITH = [sys.executable, "-m", "seqsmith"]
TRAINED = ["Start to exit, s", "Chosen", "Steps"]


def shakespeare(data: Path) -> Path:
    return data / "tinyshakespeare" / "input.txt"


def interleave(contenders: Mapping[str, Callable[[], float]], rounds: int) -> Samples:
    """Each contender's result in each round. Taking turns spreads the machine's noise over all."""
    samples: Samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            samples[name].append(measure())
    return samples


def per_second(amount: float, work: Callable[[], object]) -> Callable[[], float]:
    def measure() -> float:
        began = time.perf_counter()
        work()
        return amount / (time.perf_counter() - began)

    return measure


def ask(worker: subprocess.Popen[str], line: str = "") -> float:
    """The figure with which a waiting process answers the line."""
    print(line, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def race(
    predictors: Mapping[str, Callable[[Any], list[Any]]], inputs: Sequence[Any], threads: int, rounds: int
) -> tuple[dict[str, list[Any]], Samples]:
    """Each one's outputs, from a pass that also warms it up, and its inputs a second."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        outputs = {name: predict(inputs) for name, predict in predictors.items()}
        timed = {name: per_second(len(inputs), partial(work, inputs)) for name, work in predictors.items()}
        return outputs, interleave(timed, rounds)
    finally:
        torch.set_num_threads(before)


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """The median of the rounds' ratios, and their range."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"


def median(values: Iterable[float]) -> str:
    return f"{statistics.median(values):,.0f}"


def spread(values: Sequence[float]) -> str:
    """The mean, and the range."""
    return f"{statistics.mean(values):.2f} ({min(values):.2f}–{max(values):.2f})"


def fastest(samples: Samples, prefix: str) -> list[float]:
    """Of the variants of a baseline, the one with the highest median."""
    return max((values for name, values in samples.items() if name.startswith(prefix)), key=statistics.median)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, a row at a time."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def print_hardware() -> None:
    from seqsmith.machine import describe_processor
    from seqsmith.training.devices import describe_torch

    machine = describe_processor() | describe_torch()
    print(f"{machine['processor']}, {machine['cores']} cores; {', '.join(machine['devices'])}; ", end="")
    print(f"PyTorch {machine['torch']}, Python {sys.version.split()[0]}", flush=True)


def in_int8(run: Path) -> Any:
    """On one thread."""
    model = seqsmith.load(run, threads=1)
    return type(model)(model.file.to_int8(), threads=1)


def settings_of(run: Path) -> dict[str, Any]:
    return json.loads((run / "run.json").read_text())["settings"]


def records(run: Path, key: str) -> list[dict[str, Any]]:
    """The lines of a run's metrics.jsonl that have `key`."""
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [record for record in map(json.loads, lines) if key in record]


def run_command(*arguments: object) -> float:
    """Runs the real command line, and returns its seconds from start to exit."""
    began = time.perf_counter()
    subprocess.run([*SEQSMITH, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def train_timed(
    task: str, network: str, run: Path, budget: str, data: list[Path], valid: list[Path], device: str = "cpu"
) -> list[str]:
    """The cells of `TRAINED`. `network` is a format over the run's settings."""
    flags = [word for path in valid for word in ("--valid", path)]
    wall = run_command(
        "train", task, *data, *flags, "--out", run, "--time", budget, "--device", device, "--quiet"
    )
    chosen = (network + ", {precision}").format(**settings_of(run))
    return [f"{wall:.0f}", chosen, f"{records(run, 'loss')[-1]['step']:,}"]


def status_megabytes(field: str, process: int | str = "self") -> float:
    """A figure of Linux's /proc/PID/status, such as VmHWM (peak resident memory) or RssAnon."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(f"{field}:")), 0.0)
