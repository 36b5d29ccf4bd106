"""The C library's start, the Go service's memory, and WebAssembly beside ONNX Runtime Web."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import seqsmith
from benchmarks.harness import (
    ask,
    fastest,
    interleave,
    median,
    print_table,
    ratio,
    run_command,
    shakespeare,
    status_megabytes,
)
from benchmarks.seq2seq_quality import g2p_files, train_pairs

_ROOT = Path(__file__).parents[1]
_STARTS = 200
_REQUESTS, _WARM_UP, _CLIENTS = 1_000_000, 20_000, 4
_PEER = "onnxruntime-web@1.31.1"
_PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


def _make(target: str) -> None:
    subprocess.run(["make", "-C", _ROOT, target], check=True, stdout=subprocess.DEVNULL)


def _in_both_precisions(run: Path) -> dict[str, Path]:
    seqsmith.export(run, small := run.with_name(f"{run.name}-int8.safetensors"), int8=True)
    return {"fp32": run / "model.safetensors", "int8": small}


def _g2p(data: Path, runs: Path) -> dict[str, Path]:
    """The French model of the part `g2p`."""
    if not (run := runs / "fre").exists():
        train, dev, _ = g2p_files(data, "fre")
        train_pairs(run, "180s", [train], [dev])
    return _in_both_precisions(run)


def _first_answer(model: Path) -> tuple[float, float]:
    """Milliseconds from before the process is started, and its peak memory by then."""
    began = time.perf_counter()
    with subprocess.Popen([_ROOT / "build" / "c" / "bin" / "seqsmith-run", model], **_PIPES) as process:
        print("bonjour", file=process.stdin, flush=True)
        answer = process.stdout.readline()
        seconds = time.perf_counter() - began
        assert json.loads(answer)["output"]
        return 1000 * seconds, status_megabytes("VmHWM", process.pid)


def start(data: Path, runs: Path) -> None:
    def row(name: str, model: Path) -> list[str]:
        times, peaks = zip(*(_first_answer(model) for _ in range(_STARTS)), strict=True)
        figures = (
            model.stat().st_size / 1e6,
            statistics.median(times),
            statistics.quantiles(times, n=100)[-1],
            max(peaks),
        )
        return [name, *(f"{figure:.1f}" for figure in figures)]

    _make("c")
    header = ["Weights", "File, MB", "Median, ms", "99th percentile", "Peak memory, MB"]
    print_table(
        "C, from start to the first answer", header, [row(*entry) for entry in _g2p(data, runs).items()]
    )


def go_memory(data: Path, runs: Path) -> None:
    _make("go")
    words = [line.split("\t")[0] for line in g2p_files(data, "fre")[0].read_text().splitlines()]
    command = [_ROOT / "build" / "go" / "example", _g2p(data, runs)["int8"], "127.0.0.1:0"]
    with subprocess.Popen(command, **_PIPES) as service, tempfile.TemporaryDirectory() as folder:
        try:
            address, load = service.stdout.readline().split()[-1], Path(folder, "load")
            paths = os.pathsep.join([os.environ["PATH"], str(_ROOT / "build" / "tools" / "go" / "bin")])
            subprocess.run(
                ["go", "build", "-o", load, Path(__file__).with_name("embedding_load.go")],
                check=True,
                env=os.environ | {"PATH": paths},
            )

            def memory_after(requests: int) -> float:
                subprocess.run(
                    [load, address, str(requests), str(_CLIENTS)],
                    input="\n".join(words),
                    text=True,
                    check=True,
                )
                return status_megabytes("VmRSS", service.pid)

            first, began = memory_after(_WARM_UP), time.perf_counter()
            sizes = [first, *(memory_after(_REQUESTS // 50) for _ in range(50))]
            speed = _REQUESTS / (time.perf_counter() - began)
        finally:
            service.kill()
    figures = first, sizes[-1], min(sizes), max(sizes)
    header = ["Requests/s", "After warming up, MB", "At the end", "Least", "Most"]
    print_table(
        f"Go, {_REQUESTS:,} requests", header, [[f"{speed:,.0f}", *(f"{size:.1f}" for size in figures)]]
    )


def wasm(data: Path, runs: Path, rounds: int) -> None:
    def rows(folder: str) -> Iterator[list[str]]:
        networks = {
            "The default, with n-grams": [],
            "1×256, no n-grams": ["--hidden", 256, "--layers", 1, "--ngrams", 0],
        }
        for number, (name, flags) in enumerate(networks.items()):
            if not (run := runs / f"wasm-{number}").exists():
                run_command(
                    "train", "lm", shakespeare(data), "--out", run, "--time", "20s", "--quiet", *flags
                )
            files = _in_both_precisions(run)
            for precision in list(files):
                files[f"peer {precision}"] = graph = Path(folder, f"{number}-{precision}.onnx")
                seqsmith.export(files[precision], graph, onnx=True)
            # Its own quantiser gives it int8 products, which an int8 export does not.
            files["peer quantised"] = Path(folder, f"{number}-quantised.onnx")
            quantize_dynamic(files["peer fp32"], files["peer quantised"])
            with subprocess.Popen(
                ["node", "embedding_wasm.mjs", run.absolute() / "model.safetensors"], cwd=folder, **_PIPES
            ) as node:
                speeds = interleave(
                    {key: partial(ask, node, str(path.absolute())) for key, path in files.items()}, rounds
                )
            peer = fastest(speeds, "peer")
            yield [
                name,
                median(peer),
                *(
                    cell
                    for own in ("fp32", "int8")
                    for cell in (median(speeds[own]), ratio(speeds[own], peer))
                ),
            ]

    from onnxruntime.quantization import quantize_dynamic

    _make("wasm")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(Path(__file__).with_name("embedding_wasm.mjs"), folder)
        subprocess.run(
            ["npm", "install", "--silent", "--prefix", folder, _PEER, _ROOT / "build" / "npm"], check=True
        )
        header = ["Network", "ONNX Runtime Web, symbols/s", "fp32", "Ratio", "int8", "Ratio"]
        print_table("WebAssembly in Node, one stream", header, rows(folder))
