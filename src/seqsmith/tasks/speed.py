"""What the recipes predict a training step's time from: counts of operations, and the device's speed."""

import time
from collections.abc import Iterable

import torch

from seqsmith.nn.ops import is_native, output_loss
from seqsmith.nn.recurrent import Layout, RecurrentLayer, Symbols
from seqsmith.training.optimizers import ITERATIONS

# Gates, dropout and softmax wait on memory. For each value, they take as long as this many operations.
_ELEMENT_COST = 60
_PROBE_SECONDS = 0.1


def operations_per_symbol(weights: int, units: int, symbols: int) -> float:
    """Forward and backward, for recurrent `units` under a softmax. Leave out looked-up `weights`."""
    return 6 * weights + _ELEMENT_COST * (6 * units + symbols)


def muon_operations(matrices: Iterable[tuple[int, ...]]) -> float:
    return sum(
        4 * max(shape) * min(shape) ** 2 + 2 * (4 * ITERATIONS - 3) * min(shape) ** 3 for shape in matrices
    )


def rows_in_parallel(device: torch.device) -> int:
    """With fewer rows in a batch, the device waits: a CPU thread for the weights, a GPU for launches."""
    return 12 * torch.get_num_threads() if device.type == "cpu" else 256


def measure_speed(device: torch.device) -> float:
    """Operations a second in the passes of a mid-sized LSTM, at the precision and threads in force."""
    hidden, width, symbols = 192 if device.type == "cpu" else 512, 64, 64
    rows, steps = rows_in_parallel(device), 64
    layer = RecurrentLayer("lstm", width, hidden, 0.0).to(device)
    embedding = torch.randn(symbols, width, device=device, requires_grad=True)
    weight = torch.randn(symbols, hidden, device=device).div_(hidden).requires_grad_()
    bias = torch.zeros(symbols, device=device, requires_grad=True)
    ids = torch.randint(symbols, (rows * steps,), device=device)
    durations: list[float] = []
    # The first pass warms up. The fastest counts: a pause of the machine says nothing about the next minute.
    while len(durations) < 3 or sum(durations[1:]) < _PROBE_SECONDS:
        began = time.perf_counter()
        output, _ = layer(Symbols(ids, embedding), Layout(rows, steps, None, native=is_native(bias)), None)
        loss = output_loss(output, weight, bias, ids)
        gradients = torch.autograd.grad(loss, [weight, bias, *layer.parameters(), embedding])
        gradients[-1].sum().item()  # waits for the device
        durations.append(time.perf_counter() - began)
    return len(ids) * operations_per_symbol((4 * hidden + symbols) * hidden, hidden, symbols) / min(durations)
