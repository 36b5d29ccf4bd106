"""Labelling models against another installation of Seqsmith, on the same files and from text to result."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.harness import ask, interleave, median, print_table, ratio
from benchmarks.labelling_sets import NAMES, data_set
from benchmarks.labelling_speed import inputs_of

_TEXTS = 2000
# Answers each line with its texts a second, in the fastest of three passes.
_WORKER = """
import json, sys, timeit, seqsmith
model, inputs = seqsmith.load(sys.argv[1], threads=1), json.loads(input())
for _ in sys.stdin:
    seconds = timeit.repeat(lambda: model.predict(inputs), "import gc; gc.enable()", number=1, repeat=3)
    print(len(inputs) / min(seconds), flush=True)
"""


def _compare(other: Path, model: Path, inputs: list[object], rounds: int) -> list[str]:
    with ExitStack() as stack:
        workers = {}
        for name, python in (("theirs", other), ("ours", sys.executable)):
            command, pipe = [python, "-c", _WORKER, model], subprocess.PIPE
            worker = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
            print(json.dumps(inputs), file=worker.stdin)
            workers[name] = partial(ask, worker)
        speeds = interleave(workers, rounds)
    return [*map(median, speeds.values()), ratio(speeds["ours"], speeds["theirs"])]


def run(data: Path, runs: Path, rounds: int, other: Path | None) -> None:
    """Uses the models that `labelling_quality.quality` has left in `runs`."""
    if other is None:
        sys.exit("give --python, the interpreter of the other installation")

    def rows() -> Iterator[list[object]]:
        for name in NAMES:
            own = data_set(name, data, runs)
            inputs = inputs_of(own.task, [*own.read(own.test), *own.read(own.dev), *own.read(own.train)])[
                :_TEXTS
            ]
            models = runs / name, runs / f"{name}-int8.safetensors"
            yield [name, *(cell for model in models for cell in _compare(other, model, inputs, rounds))]

    columns = ["Its texts/s", "Ours", "Ratio"]
    print_table(f"{_TEXTS:,} texts, one thread: fp32, then int8", ["Data", *columns, *columns], rows())
