"""Matrix products, the output loss and dropout, on every instruction set."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from seqsmith import _core
from seqsmith.nn import ops

pytestmark = pytest.mark.usefixtures("instruction_set", "torch_threads")

# Rows, depth and columns: around the vector widths, and past each block size.
SHAPES = [(1, 1, 1), (1, 67, 131), (7, 3, 17), (13, 33, 65), (16, 32, 64), (97, 531, 5), (3, 9, 1031)]
EMPTY_SHAPES = [(0, 3, 4), (3, 0, 4), (3, 4, 0)]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def layouts(matrix):
    """By rows, by columns, and each of those amid NaN, which shows any read outside."""
    wider = np.pad(matrix, 3, constant_values=np.nan)
    inside = np.s_[3:-3, 3:-3]
    return [matrix, np.asfortranarray(matrix), wider[inside], np.asfortranarray(wider)[inside]]


def to_bf16(matrix):
    return torch.from_numpy(matrix).bfloat16().double().numpy()


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("shape", SHAPES + EMPTY_SHAPES, ids=str)
def test_product_in_every_layout(shape, bf16):
    if bf16 and not _core.has_bf16():
        pytest.skip("these kernels have no bf16")
    rows, depth, columns = shape
    a, b, bias = normal(rows, depth), normal(depth, columns), normal(columns)
    exact = to_bf16(a) @ to_bf16(b) if bf16 else a.astype(float) @ b.astype(float)
    core, tolerance = _core.Backend(1, bf16=bf16), 1e-6 + 2e-7 * depth
    for left, right in itertools.product(layouts(a), layouts(b)):
        frame = np.full((rows + 2, columns + 2), 7, np.float32)
        out = frame[1:-1, 1:-1]
        core.matmul(left, right, out)
        np.testing.assert_allclose(out, exact, rtol=0, atol=tolerance)
        core.matmul(left, right, out, bias, accumulate=True)
        np.testing.assert_allclose(out, 2 * exact + bias, rtol=0, atol=2 * tolerance)
        out[:] = 7
        assert (frame == 7).all()


@pytest.mark.parametrize(("rows", "columns"), [(401, 299), (299, 401)])
def test_threads_change_no_bit_of_a_product(rows, columns):
    a, b, bias = normal(rows, 300), normal(300, columns), normal(columns)
    outs = np.empty((3, rows, columns), np.float32)
    for threads, out in enumerate(outs, start=1):
        _core.Backend(threads).matmul(a, b, out, bias)
    assert (outs == outs[0]).all()


def test_denormals_are_flushed_inside_a_call_only():
    tiny, out = np.full((1, 1), 1e-20, np.float32), np.ones((1, 1), np.float32)
    _core.Backend(1).matmul(tiny, tiny, out)
    assert out.view(np.int32) == 0
    assert (tiny * tiny).view(np.int32) != 0


def test_a_caller_that_flushes_denormals_goes_on_doing_so():
    tiny = np.full((1, 1), 1e-20, np.float32)
    if not torch.set_flush_denormal(True):
        pytest.skip("PyTorch cannot flush denormals here")
    try:
        _core.Backend(1).matmul(tiny, tiny, np.empty_like(tiny))
        assert (tiny * tiny).view(np.int32) == 0
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("width", [1, 3, 64, 1001])
def test_int8_at_extreme_values_equals_plain_integers(random_model_file, width):
    # Only a model reaches the int8 product. This RNN's new state is tanh(weights · old state).
    generator = np.random.default_rng(0)
    weights = generator.choice(np.array([-128, -127, 127], np.int8), (width, width))
    weights[0], weights[-1] = 127, -128
    old = np.stack([np.full(width, 63), np.full(width, -63), *generator.choice([-63, 63], (5, width))])
    scale = 1 / (63 * 128 * width)

    file = random_model_file("\n", arch="rnn", hidden=width, embedding=0, ngrams=0)
    tensors = {name: np.zeros_like(own) for name, own in file.tensors.items()}
    tensors["layers.0.recurrent_weight"] = weights
    tensors["layers.0.recurrent_weight.scale"] = np.full(width, scale, np.float32)
    model = _core.open_model(file.header, tensors, False)
    states = np.hstack([old, old]).astype(np.float32)
    model.read(np.zeros(7, np.int32), states, np.zeros(7, np.int32), np.ones(7, np.int64), None, 1)
    exact = old @ weights.T.astype(np.int64)
    np.testing.assert_allclose(states[:, :width], np.tanh(exact * scale), rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("positions", "symbols", "spread", "ignored"),
    [(1, 1, 1, 0), (37, 65, 1, 9), (5, 7, 1, 5), (9, 33, 100, 0), (300, 9001, 1, 0)],
)
def test_output_loss_and_its_gradients(positions, symbols, spread, ignored):
    arrays = normal(positions, 5) * spread, normal(symbols, 5), normal(symbols)
    ours = [torch.tensor(array, requires_grad=True) for array in arrays]
    exact = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    targets = torch.arange(positions) * 7 % symbols
    targets[:ignored] = ops.IGNORE
    loss = ops.output_loss(*ours, targets)
    wanted = F.cross_entropy(F.linear(*exact), targets, ignore_index=ops.IGNORE, reduction="sum")
    assert loss.item() == pytest.approx(wanted.item(), rel=1e-6, abs=1e-6)
    (0.5 * (loss + wanted)).backward()
    for found, reference in zip(ours, exact, strict=True):
        torch.testing.assert_close(found.grad.double(), reference.grad, rtol=1e-4, atol=1e-5 * spread)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("place", [0, 20, 36])
def test_a_score_that_is_not_finite_shows_in_the_loss(value, place):
    logits = normal(1, 37)
    logits[0, place] = value
    assert not np.isfinite(_core.Backend(1).cross_entropy(logits, np.array([5])))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_is_independent_between_elements_and_calls(rate):
    torch.manual_seed(0)
    size = 200_001
    first, second = (ops.dropout(torch.ones(size), rate, True).numpy() for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 1 / (1 - rate)], rtol=1e-6)
    assert (first == 0).mean() == pytest.approx(rate, abs=0.005)
    for other in (second, *(np.roll(first, shift) for shift in (1, 16, 256))):
        assert abs(np.corrcoef(first, other)[0, 1]) < 0.01


def test_dropout_follows_the_seed_and_its_gradient_has_the_same_mask(torch_threads):
    values = torch.ones(301, 333, requires_grad=True)
    torch.manual_seed(1)
    dropped = ops.dropout(values, 0.5, True)
    upstream = torch.from_numpy(normal(333, 301)).T
    dropped.backward(upstream)
    assert torch.equal(values.grad, upstream * dropped)
    torch.manual_seed(1)
    torch_threads(3)
    assert torch.equal(ops.dropout(values, 0.5, True), dropped)
    assert ops.dropout(values, 0.5, False) is values
