"""RecurrentLayer against torch.nn's cells in float64: outputs, final states and every gradient."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn

from seqsmith import _core
from seqsmith.nn.ops import kernels
from seqsmith.nn.recurrent import Layout, RecurrentLayer, Symbols

pytestmark = [
    pytest.mark.usefixtures("torch_threads"),
    pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"]),
]

WIDTH = 5


@dataclass(frozen=True)
class Case:
    hidden: int = 19
    lengths: tuple[int, ...] = (4, 4, 4)
    reverse: bool = False
    initial_state: bool = True
    inputs: str = "dense"
    symbols: int = 3


CASES = {
    "1 unit": Case(hidden=1),
    "100 units": Case(hidden=100),
    "whole vectors": Case(hidden=32),
    "batch 1": Case(lengths=(9,)),
    "window 1": Case(lengths=(1,) * 5),
    "1 of everything": Case(hidden=1, lengths=(1,)),
    "no initial state": Case(initial_state=False),
    "reverse": Case(reverse=True),
    "ragged": Case(lengths=(2, 0, 5, 1, 5, 0)),
    "ragged reverse": Case(lengths=(0, 2, 5, 1), reverse=True),
    "several blocks": Case(hidden=7, lengths=(2, 1, 0) * 17),
    "embedding": Case(inputs="embedding"),
    "embedding of many symbols": Case(inputs="embedding", symbols=40, lengths=(3, 0, 6)),
    "one-hot": Case(inputs="one-hot"),
    "one-hot of many symbols": Case(inputs="one-hot", symbols=40, lengths=(3, 0, 6)),
}
THREADED_CASES = {
    "shared rows": Case(hidden=100, lengths=(6, 5, 0, 6, 3, 6, 6), inputs="embedding"),
    "shared weights": Case(hidden=515, lengths=(3, 2)),
}


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


def reference(layer, rows, state, case):
    """Each sequence on its own, so that the reference knows nothing of padding."""
    kind = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}[layer.cell]
    module = kind(rows.shape[2], case.hidden, dtype=torch.float64)
    recurrent_bias = layer.recurrent_bias if layer.cell == "gru" else torch.zeros_like(layer.input_bias)
    weights = {
        "weight_ih_l0": layer.input_weight.double(),
        "weight_hh_l0": layer.recurrent_weight.double(),
        "bias_ih_l0": layer.input_bias.double(),
        "bias_hh_l0": recurrent_bias.double(),
    }
    outputs, finals = [], []
    for row, (h, c), length in zip(rows.double(), state.double()[:, :, None], case.lengths, strict=True):
        if length:
            order = torch.arange(length).flip(0) if case.reverse else torch.arange(length)
            start = (h, c) if layer.cell == "lstm" else h
            output, last = torch.func.functional_call(module, weights, (row[order], start))
            h, c = last if layer.cell == "lstm" else (last, c)
            outputs.append(output[order])
        finals.append(torch.cat([h, c]))
    return torch.cat(outputs), torch.stack(finals)


def compare(cell, case, *, native=True, bf16=False):
    torch.manual_seed(0)
    sequences, steps = len(case.lengths), max(case.lengths)
    layer = RecurrentLayer(cell, case.symbols if case.inputs == "one-hot" else WIDTH, case.hidden)
    leaves = dict(layer.named_parameters())
    for name in leaves.keys() & {"input_bias", "recurrent_bias"}:
        nn.init.uniform_(leaves[name], -1, 1)
    state = torch.zeros(sequences, 2, case.hidden)
    if case.initial_state:
        leaves["state"] = state.normal_().requires_grad_()

    lengths = torch.tensor(case.lengths)
    layout = Layout(sequences, steps, None if min(case.lengths) == steps else lengths, native=native)
    ids = torch.randint(case.symbols, (sequences, steps))
    if case.inputs == "dense":
        rows = leaves["inputs"] = torch.randn(sequences, steps, WIDTH, requires_grad=True)
        inputs = layout.flatten(rows)
    elif case.inputs == "embedding":
        embedding = leaves["embedding"] = torch.randn(case.symbols, WIDTH, requires_grad=True)
        rows, inputs = embedding[ids], Symbols(layout.flatten(ids), embedding)
    else:
        rows, inputs = torch.eye(case.symbols)[ids], Symbols(layout.flatten(ids), None)

    with kernels(native=native, bf16=bf16):
        arguments = inputs, layout, state if case.initial_state else None, case.reverse
        output, final = layer(*arguments)
        with torch.no_grad():  # saves nothing for a backward pass, so it takes another path
            torch.testing.assert_close(layer(*arguments), (output, final))
    found = layout.pad(output)[torch.arange(steps) < lengths[:, None]], final
    wanted = reference(layer, rows, state, case)

    upstream = [torch.randn(result.shape) for result in wanted]
    found += torch.autograd.grad(found, list(leaves.values()), upstream)
    wanted += torch.autograd.grad(wanted, list(leaves.values()), upstream)
    for name, ours, exact in zip(["output", "final state", *leaves], found, wanted, strict=True):
        assert ours.shape == exact.shape
        assert (ours - exact).abs().max() <= (2e-2 if bf16 else 3e-6) * max(exact.abs().max(), 1), name


@each(CASES)
def test_native_kernels(instruction_set, cell, case):
    compare(cell, case)


@each(CASES)
def test_pytorch_path(cell, case):
    compare(cell, case, native=False)


@each(THREADED_CASES)
@pytest.mark.parametrize("threads", [2, 3])
def test_native_kernels_on_threads(instruction_set, torch_threads, threads, cell, case):
    torch_threads(threads)
    compare(cell, case)


@each(CASES)
@pytest.mark.skipif(not _core.has_bf16(), reason="this processor has no bf16 instructions")
def test_bf16_is_within_its_rounding(cell, case):
    compare(cell, case, bf16=True)


def test_nan_passes_through_and_stays_in_its_sequence(instruction_set, cell):
    inputs, layout = torch.ones(2, 3, WIDTH), Layout(2, 3, None, native=True)
    inputs[0, 1, 0] = torch.nan
    output = layout.pad(RecurrentLayer(cell, WIDTH, 19)(layout.flatten(inputs), layout)[0])
    assert output.isnan().sum(dim=2).tolist() == [[0, 19, 19], [0, 0, 0]]


def test_saturated_gates_stay_finite(instruction_set, cell):
    torch.manual_seed(0)
    layer, inputs = RecurrentLayer(cell, WIDTH, 19), 1e30 * torch.randn(1, 6, WIDTH)
    output, _ = layer(inputs[0], Layout(1, 6, None, native=True))
    wanted, _ = reference(layer, inputs, torch.zeros(1, 2, 19), Case(lengths=(6,)))
    torch.testing.assert_close(output, wanted.float())


def test_a_second_backward_pass_is_refused_rather_than_wrong(cell):
    output, _ = RecurrentLayer(cell, WIDTH, 4)(torch.ones(2, WIDTH), Layout(1, 2, None, native=True))
    output.sum().backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="one backward pass"):
        output.sum().backward()
