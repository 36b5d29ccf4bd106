"""The native pass, against PyTorch's autograd in float64."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from ngram_kit import sample_of

from seqsmith.nn.ops import IGNORE, array, optional_array
from seqsmith.nn.recurrent import Layout
from seqsmith.tasks.lm.counting import count_ngrams
from seqsmith.tasks.lm.native_pass import NativePass
from seqsmith.tasks.lm.network import LanguageNetwork, State
from seqsmith.tasks.lm.spec import Architecture

SHAPES = {
    "lstm": {},
    "no n-grams": {"ngrams": 0, "layers": 2},
    "gru": {"arch": "gru", "layers": 2},
    "rnn": {"arch": "rnn", "layers": 3},
    "one-hot": {"embedding": 0},
    "tied": {"tie": True, "embedding": 19},
    "projected, in several stretches": {"tie": True, "symbols": 3000},
}


def example(rows, symbols=11, dropout=0.0, **changes):
    usual = {"arch": "lstm", "hidden": 19, "layers": 1, "embedding": 7, "tie": False, "ngrams": 3}
    shape, ids = Architecture(**usual | changes), np.random.default_rng(0).zipf(1.6, 2000) % symbols
    table = count_ngrams(sample_of(ids), shape.ngrams, symbols) if shape.ngrams else None
    torch.manual_seed(0)
    network = LanguageNetwork(shape, symbols, table, dropout=dropout, weight_dropout=dropout)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=weight.shape[-1] ** -0.5)
    return network, torch.from_numpy(ids[: rows * 40].reshape(rows, 40))


def native_pass(network, symbols, state=None, counted=None):
    """The loss, the gradients and the state after. The gradients are added to sums that begin at 1."""
    sums = {weight: torch.ones_like(weight) for weight in network.parameters()}
    state = State(*(own.clone() for own in state or network.zero_state(len(symbols))))
    loss = NativePass(network, sums)(array(symbols), *map(array, state), optional_array(counted))
    return loss, [summed - 1 for summed in sums.values()], state


def assert_same(found, twin, wanted):
    assert found[0] == pytest.approx(wanted.item(), rel=1e-5)
    for gradient, reference in zip(found[1], torch.autograd.grad(wanted, twin.parameters()), strict=True):
        torch.testing.assert_close(gradient.double(), reference.double(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("rows", "threads"), [(1, 1), (5, 2), (19, 3)])
@pytest.mark.parametrize("shape", SHAPES)
def test_loss_gradients_and_state(torch_threads, shape, rows, threads):
    torch_threads(threads)
    network, symbols = example(rows, **SHAPES[shape])
    twin, counted = copy.deepcopy(network).double(), torch.rand(rows, 31) < 0.6
    before = native_pass(network, symbols[:, :9])[2]
    found = native_pass(network, symbols[:, 8:], before, counted)
    wanted, state = twin.loss(symbols[:, 8:], State(*(own.double() for own in before)), counted)
    assert_same(found, twin, wanted)
    torch.testing.assert_close([own.double() for own in found[2]], list(state), rtol=0, atol=1e-5)


@pytest.mark.parametrize("threads", [1, 2])
def test_rows_of_any_length(torch_threads, threads):
    torch_threads(threads)
    network, symbols = example(14, layers=2)
    symbols[torch.arange(40) > torch.tensor([0, 39, 1, 0, 5, 2, 3, 1, 1, 2, 7, 1, 0, 0])[:, None]] = IGNORE
    twin = copy.deepcopy(network).double()
    assert_same(native_pass(network, symbols), twin, twin.loss(symbols)[0])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("arch", ["lstm", "gru"])
def test_dropout_masks_what_the_separate_layers_do(torch_threads, arch, threads):
    torch_threads(threads)
    network, symbols = example(14, dropout=0.3, arch=arch, layers=2)
    torch.manual_seed(1)
    found = native_pass(network, symbols)
    torch.manual_seed(1)
    outputs, contexts, _ = network(symbols[:, :-1], Layout(14, 39, None, native=True), network.zero_state(14))
    wanted = F.cross_entropy(network.logits(outputs, contexts), symbols[:, 1:].flatten(), reduction="sum")
    assert_same(found, network, wanted)
    assert native_pass(network.eval(), symbols)[0] != pytest.approx(found[0], rel=1e-3)
