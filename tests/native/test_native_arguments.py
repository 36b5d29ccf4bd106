"""Every array that the native core takes is spoilt in every way: each call must raise, and none crash."""

import numpy as np
import pytest

from seqsmith import LanguageModel, ModelError, _core
from seqsmith.data.tokenizers import Vocabulary
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.lm.settings import GenerationSettings
from seqsmith.tasks.lm.spec import Architecture, LanguageModelSpec

CORE = _core.Backend(1)
LSTM = _core.Cell.lstm
HIDDEN, TERMS, SYMBOLS = 3, 12, 5
WRITTEN = {"out", "output", "saved", "h", "c", "d_h", "d_c", "logits", "previous", "states", "table"}
WRITTEN |= {"mean", "square", "weight"}  # by Adam
WRITTEN |= {"velocity", "contexts", "summed", "scores", "transitions"}
INDEXES = {"ids", "targets", "previous", "lengths", "classes"}


def floats(*shape):
    return np.ones(shape, np.float32)


def ints(*values):
    return np.array(values, np.int32)


def longs(*values):
    return np.array(values, np.int64)


def model_file(symbols="\nabc"):
    shape, vocabulary = Architecture("lstm", HIDDEN, 1, 2, False), Vocabulary.from_symbols("char", symbols)
    header = LanguageModelSpec(shape, vocabulary, False, 1, GenerationSettings()).to_header()
    return ModelFile(header, {name: floats(*sizes) for name, sizes in shape.shapes(len(vocabulary)).items()})


def language_loss(recurrent_weight, summed, **arrays):
    weights = {"layers.0.input_weight": floats(TERMS, SYMBOLS), "layers.0.input_bias": floats(TERMS)}
    weights |= {"output_weight": floats(SYMBOLS, HIDDEN), "output_bias": floats(SYMBOLS)}
    weights |= {"ngrams.weight": floats(4, HIDDEN + 4), "ngrams.bias": floats(4)}
    gradients = [*(floats(own.size) for own in weights.values()), summed]
    weights["layers.0.recurrent_weight"] = recurrent_weight
    ngrams = _core.Ngrams(np.uint32([1]), np.uint32([0]), np.uint8([2]), np.uint8([1]), 2, SYMBOLS)
    plain = {"weight_dropout": 0, "dropout": 0, "keys": [0, 0], "gradients": gradients}
    return _core.language_loss(CORE, LSTM, list(weights), list(weights.values()), ngrams, **arrays | plain)


def muon(gradient, velocity, weight, rows):
    CORE.muon([(gradient, velocity, weight, rows, 0.5)], gradient_scale=1, momentum=0.5, shrink=1)


def good_calls():
    """Functions with arguments that fit: two sequences, of four positions in all."""
    model = LanguageModel(model_file()).native
    layer = {"cell": LSTM, "weights": floats(TERMS, HIDDEN), "lengths": longs(1, 3), "reverse": False}
    layer["saved"] = floats(4, TERMS + 2 * HIDDEN)
    forward = {"terms": floats(SYMBOLS, TERMS), "ids": longs(0, 1, 2, 4), "bias": floats(TERMS)}
    forward |= {"h": floats(2, HIDDEN), "c": floats(2, HIDDEN), "output": floats(4, HIDDEN)}
    backward = {"d_output": floats(4, HIDDEN), "d_h": floats(2, HIDDEN), "d_c": floats(2, HIDDEN)}
    streams = {"previous": ints(0, 4), "states": floats(2, 2 * HIDDEN), "lengths": longs(1, 3), "threads": 1}
    moments = {name: floats(4) for name in ("gradient", "mean", "square", "weight")}
    factors = dict.fromkeys(
        ["gradient_scale", "mean_weight", "square_weight", "epsilon", "step", "shrink"], 0.5
    )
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
        "muon": (muon, {name: floats(6) for name in ("gradient", "velocity", "weight")} | {"rows": 3}),
        "language_loss": (
            language_loss,
            rows | {"recurrent_weight": floats(TERMS, HIDDEN), "summed": floats(TERMS * HIDDEN)},
        ),
        "read": (
            model.read,
            streams | {"ids": ints(0, 1, 2, 4), "out": floats(4), "table": floats(4, SYMBOLS)},
        ),
        "pattern": (
            _core.Pattern,
            {
                "classes": np.arange(256, dtype=np.int32) % 2,
                "next": np.int32([[1, -1], [0, 1]]),
                "accepting": np.uint8([0, 1]),
            },
        ),
        "constrain": (_core.Boundaries(("ab",)).constrain, {"tokens": ["a", "b"], "scores": floats(2, 4)}),
        "forbid": (
            _core.forbid_transitions,
            {"scheme": "bio", "tags": ["O", "I-A"], "transitions": floats(3, 3)},
        ),
    }


def spoilt(name, array):
    yield "wider type", array.astype(np.float64)
    yield "a list", array.tolist()
    yield "another axis", array[None]
    yield "gaps", array.repeat(2, axis=-1)[..., ::2]
    yield "backwards", array[..., ::-1]
    yield "a row short", array[:-1]
    yield "empty", array[:0]
    if array.ndim == 2:
        yield "a column short", array[:, :-1]
    if array.itemsize > 1:
        yield (
            "unaligned",
            np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape),
        )
    if name in WRITTEN:
        yield "read-only", np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
        yield "overlapping", np.lib.stride_tricks.as_strided(array, strides=(0, *array.strides[1:]))
    if name in INDEXES:
        for value in (-1, SYMBOLS, np.iinfo(array.dtype).max, np.iinfo(array.dtype).min):
            yield f"holding {value}", np.append(array[:-1], array.dtype.type(value))


@pytest.mark.parametrize("call", good_calls())
def test_spoilt_arrays_are_refused(call):
    function, arguments = good_calls()[call]
    function(**arguments)
    accepted = []
    for name, array in arguments.items():
        for fault, bad in spoilt(name, array) if isinstance(array, np.ndarray) else ():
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
        ("pattern", {"next": np.int32([[2, 0], [0, 0]])}, "out of range"),
        ("pattern", {"next": np.int32([[-2, 0], [0, 0]])}, "out of range"),
    ],
)
def test_numbers_out_of_range_are_refused(call, change, message):
    function, arguments = good_calls()[call]
    with pytest.raises(ValueError, match=message):
        function(**arguments | change)


@pytest.mark.parametrize("int8", [False, True])
def test_spoilt_tensors_are_refused(int8):
    file = model_file().to_int8() if int8 else model_file()
    for name, array in file.tensors.items():
        for fault, bad in spoilt(name, array):
            if fault in ("gaps", "backwards"):  # these are copied
                _core.open_model(file.header, file.tensors | {name: bad}, True)
                continue
            with pytest.raises((TypeError, ValueError, RuntimeError, ModelError)):
                _core.open_model(file.header, file.tensors | {name: bad}, True)


@pytest.mark.parametrize("symbol", [-1, SYMBOLS, 2**31 - 1])
def test_only_a_vocabularys_own_ids_are_spelt(symbol):
    with pytest.raises(ValueError, match="out of range"):
        Vocabulary(model_file().header["vocabulary"]).spell([1, symbol])


def generation(model, automaton=None, **settings):
    return _core.Generation(model, "", _core.Call(settings, 1, 1, print), True, automaton, None)


def test_only_distinct_running_generations_of_one_model_advance_together():
    model, other = (LanguageModel(model_file()).native for _ in range(2))
    own = generation(model)
    for second in (own, generation(other), generation(model, count=0), None):
        with pytest.raises((TypeError, ValueError), match=r"distinct, running and of one model|incompatible"):
            _core.advance([own, second], 1)
    with pytest.raises(ValueError, match="threads"):
        _core.advance([own], 0)
    _core.advance([own, generation(model)], 1)


def test_an_automaton_serves_its_own_vocabulary():
    automaton = LanguageModel(model_file("\na")).native.automaton(None, ("a",))
    with pytest.raises(ValueError, match="another vocabulary"):
        generation(LanguageModel(model_file()).native, automaton)


def test_a_model_needs_layers():
    file = model_file()
    file.header["architecture"]["layers"] = 0
    with pytest.raises(ModelError, match="layers"):
        _core.open_model(file.header, file.tensors, False)


def test_unknown_kernels_are_refused():
    with pytest.raises(ValueError, match="cannot run"):
        _core.activate_kernels("abacus")
