"""The native kernels, and whole networks on them, against PyTorch in float64."""

import math

import pytest
import torch
import torch.nn.functional as F
from pairs_kit import ALL_SMOOTHING, NETWORKS, data_for, loss_and_gradients, make_task

from seqsmith.nn.attention import Ragged, attend
from seqsmith.nn.ops import IGNORE, Soft, kernels, soft_output_loss
from seqsmith.training.task import row_count, take_rows

each_network = pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
both_paths = pytest.mark.parametrize("native", [True, False], ids=["native", "pytorch"])


def assert_close(found, expected, tolerance=2e-5):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, check_dtype=False)


def attention_by_the_formula(queries, keys, values, asking, asked, heads, causal):
    outputs = []
    for own in zip(queries.split(asking), keys.split(asked), values.split(asked), strict=True):
        q, k, v = (part.unflatten(1, (heads, -1)).transpose(0, 1) for part in own)
        scores = q @ k.mT / math.sqrt(q.shape[2])
        if causal:  # the last query sees the last key
            later = torch.ones(scores.shape[1:], dtype=torch.bool).triu(1 + k.shape[1] - q.shape[1])
            scores = scores.masked_fill(later, -math.inf)
        outputs.append((scores.softmax(dim=2) @ v).transpose(0, 1).flatten(1))
    return torch.cat(outputs)


ATTENTIONS = [
    ([1], [1], 1, 1, False),
    ([3, 1, 7], [5, 9, 1], 1, 13, False),
    ([4, 18, 2], [33, 17, 16], 3, 7, False),
    ([2, 5], [70, 3], 2, 65, False),
    ([6, 1, 35, 17], [6, 1, 35, 17], 4, 16, True),
    ([9, 2], [9, 2], 1, 3, True),
    ([1, 1], [19, 19], 2, 5, True),
]


def compare_attention(asking, asked, heads, size, causal, *, native, scale=1.0):
    torch.manual_seed(0)
    # Keys and values are halves of one matrix, as in the networks: their rows are not adjacent.
    inputs = [scale * torch.randn(sum(asking), heads * size), torch.randn(sum(asked), 2 * heads * size)]
    upstream = torch.randn(sum(asking), heads * size)

    def run(function, dtype):
        queries, both = (tensor.to(dtype).requires_grad_() for tensor in inputs)
        output = function(queries, *both.chunk(2, dim=1))
        return output, *torch.autograd.grad(output, (queries, both), upstream.to(dtype))

    def ours(queries, keys, values):
        ours, theirs = (Ragged.of_lengths(torch.tensor(n), max(n), native=native) for n in (asking, asked))
        if native:
            return attend(queries, ours, keys, values, theirs, heads, causal=causal)

        def padded(flat, ragged):
            filled = flat.new_full((*ragged.mask.shape, flat.shape[1]), 3.0)
            return filled.index_put((ragged.mask,), flat).flatten(0, 1)

        memory = padded(keys, theirs), padded(values, theirs)
        return attend(padded(queries, ours), ours, *memory, theirs, heads, causal=causal)[ours.mask.flatten()]

    expected = run(lambda *all_: attention_by_the_formula(*all_, asking, asked, heads, causal), torch.float64)
    assert_close(run(ours, torch.float32), expected, 2e-5 * scale)


@pytest.mark.parametrize("case", ATTENTIONS, ids=str)
def test_native_attention_and_its_gradients(instruction_set, case):
    compare_attention(*case, native=True)


@pytest.mark.parametrize("case", ATTENTIONS, ids=str)
def test_padded_attention_and_its_gradients(case):
    compare_attention(*case, native=False)


def test_large_scores_do_not_overflow(instruction_set):
    compare_attention([5, 3], [20, 4], 2, 8, False, native=True, scale=100.0)


def test_attention_has_the_same_bits_on_more_threads(torch_threads):
    torch.manual_seed(0)
    ragged = Ragged.of_lengths(torch.randint(1, 40, (24,)), 40, native=True)
    inputs = torch.randn(int(ragged.lengths.sum()), 3 * 64, requires_grad=True)

    def run():
        queries, keys, values = inputs.chunk(3, dim=1)
        output = attend(queries, ragged, keys, values, ragged, 2, causal=True)
        return output, *torch.autograd.grad(output, inputs, output)

    alone = run()
    torch_threads(2)
    assert_close(run(), alone, 0)


@pytest.mark.parametrize(
    ("positions", "symbols", "entries"), [(1, 2, 1), (7, 17, 5), (33, 131, 40), (300, 8209, 3)]
)
def test_native_soft_cross_entropy(instruction_set, positions, symbols, entries):
    """The last case takes two blocks of logits. Ids repeat within a row, and weights add up to anything."""
    torch.manual_seed(0)
    inputs = [torch.randn(positions, 5), torch.randn(symbols, 5), torch.randn(symbols)]
    targets, size = torch.randint(symbols, (positions,)), (positions, entries)
    soft = Soft(torch.randint(symbols, size), torch.randn(size).relu(), torch.randn(positions).relu())
    dense = torch.zeros(positions, symbols).double().scatter_add(1, soft.ids, soft.weights.double())
    dense += soft.uniform[:, None] / symbols

    def by_the_formula(*layer):
        logits = F.linear(*layer)
        return [F.cross_entropy(logits, wanted, reduction="sum") for wanted in (dense, targets)]

    def run(function, dtype):
        layer = [tensor.to(dtype).requires_grad_() for tensor in inputs]
        total, plain = function(*layer)
        return total, plain, *torch.autograd.grad(total / positions, layer)

    found = run(lambda *layer: soft_output_loss(*layer, targets, soft), torch.float32)
    assert_close(found, run(by_the_formula, torch.float64))


def ragged_batch(task):
    batches = map(task.batch, range(task.steps_per_epoch))
    return next(
        batch for batch in batches if IGNORE in batch["target"] and len(batch["lengths"].unique()) > 1
    )


@each_network
@pytest.mark.parametrize("smoothing", [{}, ALL_SMOOTHING], ids=["plain", "smoothed"])
def test_loss_and_gradients_match_pytorch_in_float64(images, network, smoothing):
    task, _ = make_task(data_for(network, images), **network | smoothing)
    with torch.no_grad():  # biases of 0 on a blank ground would sit on the kink of a ReLU
        for parameter in task.network.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    batch = ragged_batch(task)
    found = loss_and_gradients(task, batch)
    task.network.double()
    assert_close(found, loss_and_gradients(task, batch))
    assert all(found[name].any() for name, _ in task.network.named_parameters())


@each_network
@both_paths
def test_padding_and_neighbours_change_no_loss(images, network, native):
    task, _ = make_task(data_for(network, images), **network | {"label_smoothing": 0.1})
    batch = ragged_batch(task)

    def trimmed(row):
        own = take_rows(batch, range(row, row + 1))
        source, target = own["source"][:, : own["lengths"][0]], own["target"]
        return own | {"source": source, "target": target[target != IGNORE][None]}

    source = torch.cat([batch["source"]] * 2, dim=1)
    source[torch.arange(source.shape[1]) >= batch["lengths"][:, None]] = 255 if source.dim() == 3 else 3
    wider = batch | {"source": source, "target": F.pad(batch["target"], (0, 3), value=IGNORE)}
    with kernels(native=native), torch.no_grad():
        alone = [task.loss(trimmed(row), {}) for row in range(row_count(batch))]
        for together in (task.loss(batch, {}), task.loss(wider, {})):
            assert_close(together.total, sum(loss.total for loss in alone))
            assert together.count == sum(loss.count for loss in alone)


@each_network
@both_paths
@torch.no_grad()
def test_decoding_step_by_step_equals_the_full_pass(images, network, native):
    task, _ = make_task(data_for(network, images), **network)
    batch, net = ragged_batch(task), task.network
    with kernels(native=native):
        memory, ragged = net.encode(batch["source"], batch["lengths"]), net.ragged(batch["target"])
        inputs, state, steps = net.shifted(batch["target"]), None, []
        whole = ragged.pad(net.target(net.decode(inputs, ragged, memory)))
        for symbols in inputs.unbind(1):
            logits, state = net.step(symbols, memory, state)
            steps.append(logits)
    assert_close(torch.stack(steps, dim=1)[ragged.mask], whole[ragged.mask])


@each_network
def test_muon_drives_no_embedding(images, network):
    task, _ = make_task(data_for(network, images), **network)
    driven = set(map(id, task.hidden_matrices()))
    left = {name for name, weight in task.network.named_parameters() if id(weight) not in driven}
    assert {"target.weight", "source.bands" if "image_height" in network else "source.weight"} <= left
    assert "decoder.keys.weight" not in left
