"""The native pass, against PyTorch's autograd in float64."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from seqsmith.nn.ops import IGNORE
from seqsmith.nn.recurrent import Layout
from seqsmith.tasks.lm.counting import count_ngrams
from seqsmith.tasks.lm.data import Split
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
    table = count_ngrams(Split(ids, None), shape.ngrams, symbols) if shape.ngrams else None
    torch.manual_seed(0)
    network = LanguageNetwork(shape, symbols, table, dropout=dropout, weight_dropout=dropout)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=weight.shape[-1] ** -0.5)
    return network, torch.from_numpy(ids[: rows * 40].reshape(rows, 40))


def assert_same(network, loss, twin, wanted):
    assert loss.item() == pytest.approx(wanted.item(), rel=1e-5)
    gradients = (
        torch.autograd.grad(2 * loss, network.parameters()),
        torch.autograd.grad(2 * wanted, twin.parameters()),
    )
    for found, reference in zip(*gradients, strict=True):
        torch.testing.assert_close(found.double(), reference.double(), rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize(("rows", "threads"), [(1, 1), (5, 2), (19, 3)])
@pytest.mark.parametrize("shape", SHAPES)
def test_loss_gradients_and_state(torch_threads, shape, rows, threads):
    torch_threads(threads)
    network, symbols = example(rows, **SHAPES[shape])
    twin, counted = copy.deepcopy(network).double(), torch.arange(rows).remainder(2).eq(0).float()
    with torch.no_grad():
        before = network.loss(symbols[:, :9])[1]
    loss, after = network.loss(symbols[:, 8:], before, counted)
    wanted, state = twin.loss(symbols[:, 8:], State(*(own.double() for own in before)), counted)
    assert_same(network, loss, twin, wanted)
    torch.testing.assert_close([own.double() for own in after], list(state), rtol=0, atol=1e-5)


@pytest.mark.parametrize("threads", [1, 2])
def test_rows_of_any_length(torch_threads, threads):
    torch_threads(threads)
    network, symbols = example(14, layers=2)
    symbols[torch.arange(40) > torch.tensor([0, 39, 1, 0, 5, 2, 3, 1, 1, 2, 7, 1, 0, 0])[:, None]] = IGNORE
    twin = copy.deepcopy(network).double()
    assert_same(network, network.loss(symbols)[0], twin, twin.loss(symbols)[0])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("arch", ["lstm", "gru"])
def test_dropout_masks_what_the_separate_layers_do(torch_threads, arch, threads):
    torch_threads(threads)
    network, symbols = example(14, dropout=0.3, arch=arch, layers=2)
    torch.manual_seed(1)
    loss = network.loss(symbols)[0]
    torch.manual_seed(1)
    outputs, contexts, _ = network(symbols[:, :-1], Layout(14, 39, None, native=True), network.zero_state(14))
    wanted = F.cross_entropy(network.logits(outputs, contexts), symbols[:, 1:].flatten(), reduction="sum")
    assert_same(network, loss, network, wanted)
    assert network.eval().loss(symbols)[0].item() != pytest.approx(loss.item(), rel=1e-3)
