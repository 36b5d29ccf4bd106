"""`seqsmith serve` on loopback: speed beside FastAPI and PyTorch, then a long run. Linux only."""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from safetensors.torch import save_file

import seqsmith
from benchmarks.harness import (
    SEQSMITH,
    interleave,
    median,
    print_table,
    ratio,
    shakespeare,
    status_megabytes,
)
from benchmarks.inference_speed import stock_twin
from benchmarks.serving_load import CLIENTS, LENGTH, PROMPT, Load, send_load
from seqsmith.machine import usable_cores

_SEEDS = 1000
_WARM_UP = 2000
_ONE, _MANY = "FastAPI and PyTorch", "FastAPI and PyTorch, a process a core"


class _Server(NamedTuple):
    process: int
    port: int


@contextmanager
def _started(*command: object) -> Iterator[_Server]:
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if address := re.search(r"at http://127\.0\.0\.1:(\d+)", line):
                    break
                sys.stderr.write(line)
            else:
                raise RuntimeError(f"{command} did not start")
            threading.Thread(target=sys.stderr.writelines, args=[process.stderr], daemon=True).start()
            yield _Server(process.pid, int(address[1]))
        finally:
            process.terminate()


def _ours(model: Path) -> AbstractContextManager[_Server]:
    return _started(*SEQSMITH, "serve", f"lm={model}", "--port", 0)


def _speed(folder: Path, rounds: int) -> None:
    with ExitStack() as stack:
        groups = {
            (f"Seqsmith, {kind}", None): [stack.enter_context(_ours(folder / f"{kind}.safetensors"))]
            for kind in ("fp32", "int8")
        }
        for onednn in (True, False):
            stock = partial(_started, sys.executable, "-m", "benchmarks.serving_stock", folder, onednn)
            servers = [stack.enter_context(stock()) for _ in range(min(usable_cores(), CLIENTS))]
            groups |= {(_ONE, onednn): servers[:1], (_MANY, onednn): servers}
        loads = {key: Load() for key in groups}

        def measure(key: tuple[str, bool | None], count: int) -> float:
            own = send_load([server.port for server in groups[key]], count, _SEEDS)
            assert not own.errors
            loads[key].latencies += own.latencies
            return own.rate

        # The first pass warms each up, and finds how many requests take it about three seconds.
        counts = {key: CLIENTS * max(round(3 * measure(key, CLIENTS) / CLIENTS), 2) for key in groups}
        loads = {key: Load() for key in groups}
        samples = interleave({key: partial(measure, key, counts[key]) for key in groups}, rounds)
        memory = {
            key: sum(status_megabytes("VmHWM", server.process) for server in servers)
            for key, servers in groups.items()
        }
    # The baselines run with oneDNN and without it, and the faster stands.
    best = {key[0]: key for key in sorted(groups, key=lambda key: statistics.median(samples[key]))}
    print_table(
        f"Serving {LENGTH}-character completions to {CLIENTS} clients",
        ["Server", "Requests/s", "p50, ms", "p99, ms", "Peak memory, MB", "To one process", "To one a core"],
        (
            [
                name,
                median(samples[key]),
                *(f"{loads[key].milliseconds(percentile):.1f}" for percentile in (50, 99)),
                f"{memory[key]:.0f}",
                *(ratio(samples[key], samples[best[baseline]]) for baseline in (_ONE, _MANY)),
            ]
            for name, key in best.items()
        ),
    )


def _long_run(model: Path, requests: int) -> None:
    warm_up = min(_WARM_UP, requests)
    with _ours(model) as server:
        load = Load(texts=send_load([server.port], warm_up, _SEEDS).texts)
        resident = [status_megabytes("VmRSS", server.process)]
        for first in range(0, requests, _WARM_UP):
            send_load([server.port], min(_WARM_UP, requests - first), _SEEDS, load)
            resident.append(status_megabytes("VmRSS", server.process))
        peak = status_megabytes("VmHWM", server.process)
    loaded = seqsmith.load(model)
    unlike = sum(
        text != loaded.generate(PROMPT, length=LENGTH, seed=seed) for seed, text in load.texts.items()
    )
    figures = {
        "Requests": f"{len(load.latencies):,}",
        "Errors": load.errors,
        "Answers unlike the first to their seed": load.differing,
        "Seeds whose answer is unlike `generate`'s": f"{unlike} of {len(load.texts):,}",
        "Requests/s": f"{load.rate:,.0f}",
        "p50, ms": f"{load.milliseconds(50):.1f}",
        "p99, ms": f"{load.milliseconds(99):.1f}",
        "Peak resident memory, MB": f"{peak:.1f}",
        f"Growth after {warm_up:,} requests of warm-up, MB": f"{max(resident) - resident[0]:.1f}",
    }
    print_table(f"A long run from {CLIENTS} clients, in fp32", ["Figure", "Value"], figures.items())


def run(data: Path, rounds: int, requests: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shape = {"arch": "lstm", "layers": 1, "hidden": 256, "embedding": 0, "ngrams": 0}  # as the baseline
        model = seqsmith.train("lm", shakespeare(data), out=folder / "run", steps=100, quiet=True, **shape)
        model.file.model_only().write(folder / "fp32.safetensors")
        seqsmith.export(folder / "run", folder / "int8.safetensors", int8=True)
        save_file(stock_twin(model).state_dict(), folder / "weights.safetensors")
        (folder / "symbols.json").write_text(json.dumps(["\ufffd", *model.spec.vocabulary.symbols[1:]]))
        _speed(folder, rounds)
        _long_run(folder / "fp32.safetensors", requests)
