"""A small request's p95 beside clients that ask for wide beams or costly patterns, against its p95 alone.

Run as `python -m benchmarks.serving_neighbours`. It takes about 40 s, and needs no data.
"""

import http.client
import itertools
import json
import re
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from seqsmith.machine import usable_cores
from seqsmith.modelfile import ModelFile, read_file
from seqsmith.tasks.seq2seq.spec import Seq2SeqSpec

_FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures" / "format-1"
_ROUNDS, _SETTLE_SECONDS, _SECONDS, _GAP_SECONDS = 4, 1.0, 2.0, 0.005
_SMALL = "completions", {"model": "lm", "max_tokens": 200}
_COUNTS = itertools.count(40)  # a refused pattern is remembered, so each is new

Ask = Callable[[], tuple[str, dict[str, object]]]
_NEIGHBOURS: dict[str, Ask | None] = {
    "Alone": None,
    "Beside beams": lambda: (
        "predict",
        {"model": "big", "inputs": ["abc " * 200], "beam": 4, "max_length": 4096},
    ),
    "Beside patterns": lambda: ("completions", {"model": "lm", "regex": f"[ac]*a[ac]{{{next(_COUNTS)}}}"}),
}


def _write_translator(path: Path) -> None:
    """A Transformer of a usual size, with random weights, that never ends an output."""
    header = dict(read_file(_FIXTURES / "seq2seq" / "transformer.safetensors").header)
    sizes = {"hidden": 256, "heads": 4, "feed_forward": 1024, "layers": 3, "encoder_layers": 3}
    header["architecture"] |= sizes | {"embedding": 256}
    spec, generator = Seq2SeqSpec.from_header(header), np.random.default_rng(0)
    shapes = spec.architecture.shapes(*spec.symbol_counts)
    tensors = {name: generator.normal(0, 0.05, shape).astype(np.float32) for name, shape in shapes.items()}
    tensors["target.bias"][spec.target.end] = -1e9
    ModelFile(header, tensors).write(path)


def _send(client: http.client.HTTPConnection, route: str, fields: dict[str, object]) -> None:
    client.request("POST", f"/v1/{route}", json.dumps(fields).encode(), {"Content-Type": "application/json"})


def _latencies(port: int, ask: Ask | None, count: int) -> list[float]:
    with ExitStack() as stack:
        small, *others = (
            stack.enter_context(closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)))
            for _ in range(1 + count * bool(ask))
        )
        for other in others:
            _send(other, *ask())
        latencies, start = [], time.perf_counter() + _SETTLE_SECONDS
        while (began := time.perf_counter()) < start + _SECONDS:
            _send(small, *_SMALL)
            response = small.getresponse()
            answer = response.read()
            assert response.status == 200, answer
            if began > start:
                latencies.append(time.perf_counter() - began)
            for other in others:
                if select.select([other.sock], [], [], 0)[0]:
                    answer = other.getresponse().read()
                    assert b'"results"' in answer or b"too large an automaton" in answer, answer
                    _send(other, *ask())
            time.sleep(_GAP_SECONDS)
    return latencies


def main() -> None:
    count = 2 * usable_cores()
    samples: dict[str, list[float]] = {name: [] for name in _NEIGHBOURS}
    with tempfile.TemporaryDirectory() as folder:
        _write_translator(big := Path(folder) / "big")
        command = [sys.executable, "-m", "seqsmith", "serve", f"lm={_FIXTURES / 'run'}", big, "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                port = int(re.search(r"127\.0\.0\.1:(\d+)", server.stderr.readline())[1])
                for _, (name, ask) in itertools.product(range(_ROUNDS), _NEIGHBOURS.items()):
                    samples[name] += _latencies(port, ask, count)
            finally:
                server.kill()
    p95 = {name: statistics.quantiles(own, n=20)[-1] for name, own in samples.items()}
    print(f"{count} costly clients, {usable_cores()} workers")
    for name, own in samples.items():
        print(
            f"{name:16} {len(own):5} requests   p50 {1000 * statistics.median(own):6.2f} ms   "
            f"p95 {1000 * p95[name]:6.2f} ms   ratio {p95[name] / p95['Alone']:.2f}"
        )


if __name__ == "__main__":
    main()
