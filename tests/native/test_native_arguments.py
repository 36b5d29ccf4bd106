"""Every array that the native core takes is spoilt in every way: each call must raise, and none crash."""

import numpy as np
import pytest

from seqsmith import _core
from seqsmith.tasks.lm.spec import Writing

CORE = _core.Backend(1)
LSTM = _core.Cell.lstm
HIDDEN, TERMS, SYMBOLS = 3, 12, 5
WRITTEN = {"out", "output", "saved", "h", "c", "d_h", "d_c", "logits", "previous", "states", "table"}
WRITTEN |= {"mean", "square", "weight"}  # by Adam
WRITTEN |= {"velocity", "contexts", "summed"}
INDEXES = {"ids", "targets", "previous", "lengths", "classes"}


def floats(*shape):
    return np.ones(shape, np.float32)


def ints(*values):
    return np.array(values, np.int32)


def longs(*values):
    return np.array(values, np.int64)


def build_model(embedding, input_weight, input_bias, recurrent_weight, scales, output_weight):
    layer = _core.Linear.fp32(input_weight, input_bias), _core.Linear.int8(recurrent_weight, scales, None)
    return _core.LanguageModel(LSTM, embedding, [layer], [_core.Linear.fp32(output_weight, None)])


def model_arrays():
    return {
        "embedding": floats(SYMBOLS, 2),
        "input_weight": floats(TERMS, 2),
        "input_bias": floats(TERMS),
        "recurrent_weight": np.ones((TERMS, HIDDEN), np.int8),
        "scales": floats(TERMS),
        "output_weight": floats(SYMBOLS, HIDDEN),
    }


def language_loss(recurrent_weight, summed, **arrays):
    weights = {"layers.0.input_weight": floats(TERMS, SYMBOLS), "layers.0.input_bias": floats(TERMS)}
    weights |= {"output_weight": floats(SYMBOLS, HIDDEN), "output_bias": floats(SYMBOLS)}
    weights |= {"ngrams.weight": floats(4, HIDDEN + 4), "ngrams.bias": floats(4)}
    gradients = [*(floats(own.size) for own in weights.values()), summed]
    weights["layers.0.recurrent_weight"] = recurrent_weight
    ngrams = _core.Ngrams(np.uint32([1]), np.uint32([0]), np.uint8([2]), np.uint8([1]), 2, SYMBOLS)
    plain = {"weight_dropout": 0, "dropout": 0, "keys": [0, 0], "gradients": gradients}
    return _core.language_loss(CORE, LSTM, list(weights), list(weights.values()), ngrams, **arrays | plain)


def sampling(banned=()):
    return _core.Sampling(1.0, 0, 1.0, 0, banned)


def guide(symbols=SYMBOLS, **changes):
    """With streams 0 and 1 running."""
    usual = {"end": -1, "length": 9, "prompt": ints(1), "penalty": 2.0, "window": 4, "span": 0}
    made = _core.Guide(symbols, **usual | dict.fromkeys(["automaton", "originals", "item_start"]) | changes)
    made.start(0, 2)
    return made


def good_calls():
    """Functions with arguments that fit: two sequences, of four positions in all."""
    model = build_model(**model_arrays())
    layer = {"cell": LSTM, "weights": floats(TERMS, HIDDEN), "lengths": longs(1, 3), "reverse": False}
    layer["saved"] = floats(4, TERMS + 2 * HIDDEN)
    forward = {"terms": floats(SYMBOLS, TERMS), "ids": longs(0, 1, 2, 4), "bias": floats(TERMS)}
    forward |= {"h": floats(2, HIDDEN), "c": floats(2, HIDDEN), "output": floats(4, HIDDEN)}
    backward = {"d_output": floats(4, HIDDEN), "d_h": floats(2, HIDDEN), "d_c": floats(2, HIDDEN)}
    streams = {"previous": ints(0, 4), "states": floats(2, 2 * HIDDEN), "lengths": longs(1, 3), "threads": 1}
    draws = {"numbers": longs(0, 1), "position": 0}
    write = {"sampling": sampling(), "stop": -1, "out": np.ones((2, 3), np.int32)}
    moments = {name: floats(4) for name in ("gradient", "mean", "square", "weight")}
    factors = dict.fromkeys(
        ["gradient_scale", "mean_weight", "square_weight", "epsilon", "step", "shrink"], 0.5
    )
    muon = {"rows": 3, "gradient_scale": 1, "momentum": 0.5, "step": 0.5, "shrink": 1}
    rows = {"symbols": np.int64([[0, 1, -1], [1, 4, 2]]), "counted": np.ones((2, 2), bool)}
    rows |= {"states": floats(2, 2 * HIDDEN), "contexts": floats(2, 2)}
    return {
        "matmul": (
            CORE.matmul,
            {"a": floats(2, 3), "b": floats(3, 4), "out": floats(2, 4), "bias": floats(4)},
        ),
        "forward": (CORE.recurrent_forward, layer | forward),
        "backward": (CORE.recurrent_backward, layer | backward),
        "cross_entropy": (CORE.cross_entropy, {"logits": floats(2, SYMBOLS), "targets": longs(0, 4)}),
        "add_rows": (CORE.add_rows, {"values": floats(2, 3), "ids": longs(0, 4), "out": floats(SYMBOLS, 3)}),
        "dropout": (CORE.dropout, {"values": floats(4), "out": floats(4), "rate": 0.5, "key": 1}),
        "adam": (CORE.adam, moments | factors),
        "muon": (CORE.muon, {name: floats(6) for name in ("gradient", "velocity", "weight")} | muon),
        "language_loss": (
            language_loss,
            rows | {"recurrent_weight": floats(TERMS, HIDDEN), "summed": floats(TERMS * HIDDEN)},
        ),
        "model": (build_model, model_arrays()),
        "read": (
            model.read,
            streams | {"ids": ints(0, 1, 2, 4), "out": floats(4), "table": floats(4, SYMBOLS)},
        ),
        "pool": (model.pool, streams | {"ids": ints(0, 1, 2, 4), "out": floats(2, HIDDEN)}),
        "pattern": (
            _core.Pattern,
            {
                "classes": np.arange(256, dtype=np.int32) % 2,
                "next": np.int32([[1, -1], [0, 1]]),
                "accepting": np.uint8([0, 1]),
            },
        ),
        "guide": (guide, {}),
        "draw": (
            guide().draw,
            {"sampling": sampling(), "logits": floats(2, SYMBOLS), "numbers": longs(0, 1), "out": ints(0, 0)},
        ),
        "write": (
            lambda threads, copies=1, **fields: model.write([Writing(**fields)] * copies, 3, threads),
            streams | draws | write | {"table": floats(6, SYMBOLS)},
        ),
        "sample": (sampling([4]).sample, draws | {"logits": floats(2, SYMBOLS), "out": ints(0, 0)}),
    }


def spoilt(call, name, array):
    yield "wider type", array.astype(np.float64)
    yield "a list", array.tolist()
    yield "another axis", array[None]
    yield "gaps", array.repeat(2, axis=-1)[..., ::2]
    yield "backwards", array[..., ::-1]
    yield "a row short", array[:-1]
    yield "empty", array[:0]
    if array.ndim == 2 and (call, name) != ("write", "out"):  # whose width says how much to write
        yield "a column short", array[:, :-1]
    if array.itemsize > 1:
        yield (
            "unaligned",
            np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape),
        )
    is_count = (call, name) == ("write", "lengths")
    if name in WRITTEN or is_count:
        yield "read-only", np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
        yield "overlapping", np.lib.stride_tricks.as_strided(array, strides=(0, *array.strides[1:]))
    if name in INDEXES and not is_count:
        for value in (-1, SYMBOLS, np.iinfo(array.dtype).max, np.iinfo(array.dtype).min):
            yield f"holding {value}", np.append(array[:-1], array.dtype.type(value))


@pytest.mark.parametrize("call", good_calls())
def test_spoilt_arrays_are_refused(call):
    function, arguments = good_calls()[call]
    function(**arguments)
    accepted = []
    for name, array in arguments.items():
        for fault, bad in spoilt(call, name, array) if isinstance(array, np.ndarray) else ():
            try:
                function(**arguments | {name: bad})
            except (TypeError, ValueError):
                continue
            accepted.append(f"{name}: {fault}")
    assert accepted == []


@pytest.mark.parametrize(
    ("call", "change", "message"),
    [
        ("dropout", {"rate": 1.0}, "rate"),
        ("dropout", {"rate": np.nan}, "rate"),
        ("language_loss", {"symbols": np.full((2, 3), SYMBOLS)}, "out of range"),
        ("muon", {"rows": 4}, "rows"),
        ("read", {"threads": 0}, "threads"),
        ("read", {"lengths": longs(5, -1)}, "lengths"),
        ("write", {"sampling": sampling([SYMBOLS])}, "banned"),
        ("write", {"sampling": sampling([-1])}, "banned"),
        ("write", {"guide": guide(SYMBOLS + 1)}, "another vocabulary"),
        ("write", {"guide": guide(), "numbers": longs(1, 1)}, "running streams"),
        ("draw", {"numbers": longs(1, 2)}, "running streams"),
        ("pattern", {"next": np.int32([[2, 0], [0, 0]])}, "out of range"),
        ("pattern", {"next": np.int32([[-2, 0], [0, 0]])}, "out of range"),
        ("guide", {"end": SYMBOLS}, "end"),
        ("guide", {"prompt": ints(SYMBOLS)}, "prompt"),
        ("guide", {"span": 3}, "originals"),
        ("guide", {"automaton": _core.Automaton([b"a"], None, [])}, "another vocabulary"),
    ],
)
def test_numbers_out_of_range_are_refused(call, change, message):
    function, arguments = good_calls()[call]
    with pytest.raises(ValueError, match=message):
        function(**arguments | change)


def test_a_guide_serves_one_writing_of_a_call():
    write, arguments = good_calls()["write"]
    with pytest.raises(ValueError, match="given twice"):
        write(**arguments, guide=guide(), copies=2)


def test_a_model_needs_layers():
    with pytest.raises(ValueError, match="needs a layer"):
        _core.LanguageModel(LSTM, None, [], [])


def test_unknown_kernels_are_refused():
    with pytest.raises(ValueError, match="cannot run"):
        _core.activate_kernels("abacus")
