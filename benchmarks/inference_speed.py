"""Generation, scoring and start-up against PyTorch and ONNX Runtime, on one 1×256 LSTM."""

import itertools
import logging
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

import seqsmith
from benchmarks import stock
from benchmarks.harness import (
    SEQSMITH,
    fastest,
    interleave,
    median,
    per_second,
    print_table,
    ratio,
    shakespeare,
)
from benchmarks.quality import last_tenth, train_for

_HIDDEN = 256
_LINES = 10_000


def stock_twin(model: seqsmith.LanguageModel) -> stock.Network:
    """The same weights in PyTorch's own layers."""
    weights = {name: torch.tensor(array) for name, array in model.file.tensors.items()}
    network = stock.Network(len(weights["output_bias"]), _HIDDEN)
    network.load_state_dict({
        "lstm.weight_ih_l0": weights["layers.0.input_weight"],
        "lstm.weight_hh_l0": weights["layers.0.recurrent_weight"],
        "lstm.bias_ih_l0": weights["layers.0.input_bias"],
        "lstm.bias_hh_l0": torch.zeros(4 * _HIDDEN),
        "output.weight": weights["output_weight"],
        "output.bias": weights["output_bias"],
    })  # fmt: skip
    return network.eval()


@torch.inference_mode()
def pytorch_generate(network: stock.Network, length: int, onednn: bool) -> None:
    torch.backends.mkldnn.enabled = onednn
    symbol, state = torch.ones(1, 1, dtype=torch.long), None
    for _ in range(length):
        logits, state = network(symbol, state)
        symbol = torch.multinomial(logits[0].softmax(dim=1), 1)
    torch.backends.mkldnn.enabled = True


class _OneStep(nn.Module):
    def __init__(self, network: stock.Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, symbol: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, (h, c) = self.network(symbol, (h, c))
        return logits[0, 0].softmax(dim=0).cumsum(dim=0), h, c


def onnx_sessions(network: stock.Network, folder: Path) -> dict[str, onnxruntime.InferenceSession]:
    fp32, int8, state = folder / "fp32.onnx", folder / "int8.onnx", torch.zeros(1, 1, _HIDDEN)
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"):
        inputs = (torch.ones(1, 1, dtype=torch.long), state, state.clone())
        torch.onnx.export(_OneStep(network), inputs, fp32, input_names=["symbol", "h", "c"], dynamo=False)
        quantize_dynamic(fp32, int8, op_types_to_quantize=["LSTM", "MatMul"], weight_type=QuantType.QInt8)
    logging.disable(logging.NOTSET)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return {path.stem: onnxruntime.InferenceSession(path, options) for path in (fp32, int8)}


def onnx_generate(session: onnxruntime.InferenceSession, length: int) -> None:
    symbol = np.ones((1, 1), np.int64)
    h = c = np.zeros((1, 1, _HIDDEN), np.float32)
    for draw in np.random.default_rng(0).random(length).astype(np.float32) * np.float32(0.9999):
        cumulative, h, c = session.run(None, {"symbol": symbol, "h": h, "c": c})
        symbol[0, 0] = cumulative.searchsorted(draw)


@torch.inference_mode()
def pytorch_score(
    network: stock.Network, symbols: tuple[str, ...], lines: list[str], batch: int
) -> list[float]:
    """Sorted by length, so that padding costs next to nothing."""
    numbers = {symbol: number for number, symbol in enumerate(symbols)}
    order = sorted(range(len(lines)), key=lambda index: len(lines[index]))
    scores = torch.empty(len(lines))
    for first in range(0, len(order), batch):
        chosen = order[first : first + batch]
        rows = [torch.tensor([numbers[character] for character in "\n" + lines[index]]) for index in chosen]
        ids = pad_sequence(rows)  # [steps, batch]; 0 is never a real symbol
        picked = network(ids[:-1])[0].log_softmax(dim=2).gather(2, ids[1:, :, None])[..., 0]
        scores[chosen] = (picked * (ids[1:] > 0)).sum(dim=0)
    return scores.tolist()


def _generation(paths: dict[str, Path], network: stock.Network, folder: Path, rounds: int) -> None:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    contenders = {
        f"pytorch {on}": per_second(1000, partial(pytorch_generate, network, 1000, on))
        for on in (True, False)
    }
    for kind, session in onnx_sessions(network, folder).items():
        contenders[f"onnx {kind}"] = per_second(10_000, partial(onnx_generate, session, 10_000))
    for kind, path in paths.items():
        model = seqsmith.load(path, threads=1)
        contenders[kind] = per_second(50_000, partial(model.generate, length=50_000, seed=0))
    samples = interleave(contenders, rounds)
    torch.set_num_threads(threads)
    pairs = [
        ("fp32", "PyTorch loop", "pytorch"),
        ("fp32", "ONNX Runtime fp32", "onnx fp32"),
        ("int8", "ONNX Runtime int8", "onnx int8"),
        ("default int8", "ONNX Runtime int8", "onnx int8"),
    ]
    print_table(
        "Generation, one stream on one thread, characters a second",
        ["Weights", "Baseline", "Baseline's speed", "Seqsmith", "Ratio"],
        (
            [
                kind,
                name,
                median(fastest(samples, key)),
                median(samples[kind]),
                ratio(samples[kind], fastest(samples, key)),
            ]
            for kind, name, key in pairs
        ),
    )


def _scoring(paths: dict[str, Path], network: stock.Network, text: str, rounds: int) -> None:
    lines = list(itertools.islice(filter(None, text.split("\n")), _LINES))
    models = {kind: seqsmith.load(path, threads=torch.get_num_threads()) for kind, path in paths.items()}
    baseline = partial(pytorch_score, network, models["fp32"].spec.vocabulary.symbols)
    ours = [score.logprob for score in models["fp32"].score(lines[:500])]
    np.testing.assert_allclose(ours, baseline(lines[:500], 64), rtol=1e-4)
    contenders = {
        f"pytorch {batch}": per_second(_LINES, partial(baseline, lines, batch)) for batch in (64, 256)
    }
    contenders |= {kind: per_second(_LINES, partial(model.score, lines)) for kind, model in models.items()}
    samples = interleave(contenders, rounds)
    theirs = fastest(samples, "pytorch")
    print_table(
        f"Scoring {_LINES:,} lines of {statistics.fmean(map(len, lines)):.0f} characters, lines a second",
        ["Weights", "Batched PyTorch", "Seqsmith", "Ratio"],
        ([kind, median(theirs), median(samples[kind]), ratio(samples[kind], theirs)] for kind in models),
    )


def _start_up(model: Path, rounds: int) -> None:
    def milliseconds(command: list[str]) -> float:
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return 1000 * (time.perf_counter() - began)

    ours = [*SEQSMITH, "generate", str(model)]
    samples = interleave(
        {
            "torch": partial(milliseconds, [sys.executable, "-c", "import torch"]),
            "ours": partial(milliseconds, ours),
        },
        rounds,
    )
    # Asked of a small parent: a child's peak counts that of the process it was forked from.
    probe = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL); "
    probe += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    peak = float(subprocess.run([sys.executable, "-c", probe, *ours], check=True, capture_output=True).stdout)
    row = [
        median(samples["torch"]),
        median(samples["ours"]),
        ratio(samples["ours"], samples["torch"]),
        f"{peak:.0f}",
    ]
    print_table(
        "Start to exit", ["`import torch`, ms", "`seqsmith generate`, ms", "Ratio", "Peak memory, MB"], [row]
    )


def run(data: Path, rounds: int) -> None:
    text = shakespeare(data).read_text()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shape = {"arch": "lstm", "layers": 1, "hidden": _HIDDEN, "embedding": 0, "ngrams": 0}
        model = seqsmith.train("lm", shakespeare(data), out=folder / "run", time=15, quiet=True, **shape)
        train_for(shakespeare(data), folder / "default", 20, "--device", "cpu")
        paths = {"fp32": folder / "run", "int8": folder / "int8.safetensors"}
        seqsmith.export(paths["fp32"], paths["int8"], int8=True)
        defaults = {"default fp32": folder / "default", "default int8": folder / "default.safetensors"}
        seqsmith.export(*defaults.values(), int8=True)
        network = stock_twin(model)
        _generation(paths | defaults, network, folder, rounds)
        print()
        for kind, path in (paths | defaults).items():
            loss = seqsmith.load(path).evaluate([last_tenth(text)], context=256)["loss"]
            print(f"Held-out loss, {kind}: {loss:.4f}")
        _scoring(paths, network, text, rounds)
        _start_up(paths["fp32"], rounds)
