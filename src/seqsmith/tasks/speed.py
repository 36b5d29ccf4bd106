"""Predicts how long a training step takes, from one quick measurement of the device."""

import math
import time
from collections.abc import Iterable

import torch

from seqsmith.tasks.lm.network import LanguageNetwork
from seqsmith.tasks.lm.spec import Architecture
from seqsmith.training.optimizers import ITERATIONS

# What a step costs whatever its size: the interpreter on a CPU, kernel launches on a GPU.
_OVERHEAD_SECONDS = 0.0015
# Gates, dropout and softmax wait on memory. For each value, they take as long as this many operations.
_ELEMENT_COST = 60
_PROBE_SYMBOLS = 64
_PROBE_SECONDS = 0.1


def operations_per_symbol(architecture: Architecture, symbols: int) -> float:
    """Forward and backward: 6 for each weight that is multiplied and not looked up."""
    shapes = architecture.shapes(symbols)
    looked_up = {"layers.0.input_weight"} | (set() if architecture.tie else {"embedding"})
    weights = sum(
        math.prod(shape) for name, shape in shapes.items() if len(shape) == 2 and name not in looked_up
    )
    return 6 * weights + _ELEMENT_COST * (6 * architecture.layers * architecture.hidden + symbols)


def output_share(architecture: Architecture, symbols: int) -> float:
    """Of a symbol's operations, those that grow with the vocabulary."""
    return 1 - operations_per_symbol(architecture, 0) / operations_per_symbol(architecture, symbols)


def muon_operations(matrices: Iterable[tuple[int, ...]]) -> float:
    return sum(
        4 * max(shape) * min(shape) ** 2 + 2 * (4 * ITERATIONS - 3) * min(shape) ** 3 for shape in matrices
    )


def step_seconds(architecture: Architecture, symbols: int, step_symbols: float, speed: float) -> float:
    """With Muon, which is the dearest optimiser. `speed` is in operations a second."""
    shapes = architecture.shapes(symbols).items()
    muon = muon_operations(shape for name, shape in shapes if name.startswith("layers") and len(shape) == 2)
    return _OVERHEAD_SECONDS + (step_symbols * operations_per_symbol(architecture, symbols) + muon) / speed


def rows_in_parallel(device: torch.device) -> int:
    """With fewer rows in a batch, the device waits: a CPU thread for the weights, a GPU for launches."""
    return 12 * torch.get_num_threads() if device.type == "cpu" else 256


def measure_speed(device: torch.device) -> float:
    """Operations a second in the passes of a mid-sized LSTM, at the precision and threads in force."""
    hidden, window, batch = 192 if device.type == "cpu" else 512, 64, rows_in_parallel(device)
    architecture = Architecture("lstm", hidden, 1, 64, False)
    network = LanguageNetwork(architecture, _PROBE_SYMBOLS).to(device)
    symbols = torch.randint(_PROBE_SYMBOLS, (batch, window + 1), device=device)
    durations: list[float] = []
    # The first pass warms up. The fastest counts: a pause of the machine says nothing about the next minute.
    while len(durations) < 3 or sum(durations[1:]) < _PROBE_SECONDS:
        began = time.perf_counter()
        gradients = torch.autograd.grad(network.loss(symbols)[0], list(network.parameters()))
        gradients[-1].sum().item()  # waits for the device
        durations.append(time.perf_counter() - began)
    return batch * window * operations_per_symbol(architecture, _PROBE_SYMBOLS) / min(durations)
