"""Training with the default threads against one thread, while other programs keep every core busy."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import seqsmith
from benchmarks.harness import interleave, median, print_table, ratio, records, shakespeare
from seqsmith.machine import usable_cores


@contextmanager
def busy_cores() -> Iterator[None]:
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(usable_cores())]
    try:
        yield
    finally:
        for other in others:
            other.kill()
            other.wait()


def _milliseconds(task: str, examples: Path, steps: int, threads: int | None) -> float:
    """Of the steps after the tenth, by the run's own log."""
    with tempfile.TemporaryDirectory() as run:
        settings = {"steps": 10 + steps, "log_every": 10, "valid_every": 10**9, "threads": threads}
        seqsmith.train(task, examples, out=run, device="cpu", quiet=True, **settings)
        first, *_, last = (record for record in records(Path(run), "loss") if record["step"] >= 10)
    return 1000 * (last["elapsed"] - first["elapsed"])


def _rows(data: Path, rounds: int) -> Iterator[list[object]]:
    work = {
        "lm": (shakespeare(data), 400),
        "seq2seq": (data / "g2p" / "fre_dev.tsv", 250),
        "tagger": (data / "ud_en_partut" / "en_partut-ud-dev.conllu", 150),
    }
    for task, (examples, steps) in work.items():
        measure = partial(_milliseconds, task, examples, steps)
        samples = interleave({"default": partial(measure, None), "one": partial(measure, 1)}, rounds)
        yield [task, steps, median(samples["one"]), median(samples["default"]), ratio(*samples.values())]


def run(data: Path, rounds: int) -> None:
    header = ["Task", "Steps", "One thread, ms", "Default threads, ms", "Ratio of times"]
    with busy_cores():
        print_table("Training while every core is busy", header, _rows(data, rounds))
