"""Damaged models, wrong settings and bad arguments end in an error, never in a crash."""

import numpy as np
import pytest
from inference_kit import IMAGE_SHAPES, SHAPES, random_file, random_model, side

from seqsmith import Seq2SeqModel, _core
from seqsmith.errors import DataError, ModelError, SettingError
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.seq2seq.search import native_engine

GREEDY = _core.Search(1, 1, 0, 0, [], None)


@pytest.mark.parametrize("shape", [SHAPES["lstm"], SHAPES["transformer"], IMAGE_SHAPES["two-bands"]])
def test_damaged_headers_and_tensors(shape):
    file = random_file(**shape)
    header, sizes = file.header, file.header["architecture"]

    def without(mapping, key):
        return {name: value for name, value in mapping.items() if name != key}

    headers = []
    for key in header.keys() - {"task"}:
        headers += [without(header, key), *(header | {key: odd} for odd in (None, "x", -1, [], {}))]
    for key in sizes:
        changes = [without(sizes, key), *(sizes | {key: odd} for odd in (None, "x", 0, -2, 96, 2**40, [1]))]
        headers += [header | {"architecture": changed} for changed in changes]
    headers += [
        header | {"length_ratio": float("nan")},
        header | {"decoding": {"beam": 0, "length_penalty": 0}},
        header | {"target": header["target"] | {"symbols": list("wxyz")}},
        header | {"source": {"unit": "image"} if "symbols" in header["source"] else header["target"]},
    ]
    damaged = [ModelFile(changed, file.tensors) for changed in headers]
    for name, array in file.tensors.items():
        damaged.append(ModelFile(header, without(file.tensors, name)))
        damaged += [ModelFile(header, file.tensors | {name: odd}) for odd in (array[1:], array * np.nan)]
    for each in damaged:
        with pytest.raises(ModelError):
            Seq2SeqModel(each)


@pytest.mark.parametrize("settings", [{}, {"n_best": 2}, {"sample": True}], ids=str)
def test_scores_that_overflow(settings):
    file = random_file(**SHAPES["transformer"])
    huge = {name: np.sign(array) * np.float32(1e30) for name, array in file.tensors.items()}
    model = Seq2SeqModel(ModelFile(file.header, huge))
    with pytest.raises(ModelError, match="not finite"):
        model.predict("a", **settings)
    with pytest.raises(ModelError, match="not finite"):
        model.score("a", "x")


@pytest.mark.parametrize(
    "settings",
    [
        {"beam": 0},
        {"beam": [1]},
        {"beam": 2, "n_best": 3},
        {"beam": 2, "top_k": 3},
        {"length_penalty": float("nan")},
        {"prefix": ["x", "y"]},
        {"prefix": None},
        {"bean": 3},
    ],
    ids=str,
)
def test_wrong_settings(settings):
    with pytest.raises(SettingError):
        random_model().predict(["a"], **settings)


def test_wrong_inputs():
    model = random_model()
    with pytest.raises(DataError, match="input 2 is of type bytes"):
        model.predict(["a", b"b"])
    for arguments in [("",), ("ab",), (["ab"],), ("a", 1), ([("a", "x", "y")],), ("a", "x" * 5000)]:
        with pytest.raises(DataError):
            model.score(*arguments)


def test_models_that_make_no_ensemble():
    for other in [random_model(target=side("char", "zyx")), random_model(**IMAGE_SHAPES["one-band"]), "path"]:
        with pytest.raises(ModelError, match="ensemble"):
            random_model().ensemble(other)


def test_bad_arguments_to_the_core():
    models = random_model(), random_model(**IMAGE_SHAPES["one-band"])
    text, images = (native_engine(model.spec, model.file) for model in models)
    ids, pixels, one = np.array([2, 1], np.int32), np.zeros((8, 32), np.uint8), [(3, [], 0)]
    reading = text.read(ids, np.array([2]))
    calls = [
        (text.read, ids + 99, np.array([2])),
        (text.read, -ids, np.array([2])),
        *((text.read, ids, np.array(lengths)) for lengths in ([1], [3], [2, 0], [3, -1])),
        (text.read, pixels, np.array([8])),
        (images.read, ids, np.array([2])),
        (images.read, pixels, np.array([3, 5])),
        (images.read, pixels[:, :16], np.array([8])),
        (_core.Search, 0, 1, 0, 0, [], None),
        (_core.Search, 1, 0, 0, 0, [], None),
        (_core.Search, 1, 1, float("nan"), 0, [], None),
        (_core.Search, 1, 1, 0, -1, [], None),
        (_core.search, [], GREEDY, one, 1, 1, 1),
        (_core.search, [reading, _core.Reading.from_function(print, 1, 6)], GREEDY, one, 1, 1, 1),
        (_core.search, [reading], _core.Search(1, 1, 0, 0, [5], None), one, 1, 1, 1),
        *((_core.search, [reading], GREEDY, bad, 1, 1, 1) for bad in (one * 2, [(-1, [], 0)], [(3, [5], 0)])),
        *((_core.search, [reading], GREEDY, one, *bad) for bad in ((5, 1, 1), (1, 0, 1), (1, 1, 0))),
        *((_core.follow, [reading], bad, False, 1, 1, 1) for bad in ([], [[5]], [[-1]])),
    ]
    for function, *arguments in calls:
        with pytest.raises(ValueError, match=r"must|range|shape|add up|need"):
            function(*arguments)
    with pytest.raises(ValueError, match="no matrix"):
        _core.Seq2Seq({}, {}, 5, 5, _core.Cell.lstm, 2, 2, 1, 1, 0, 0, False, 0, 0)
    with pytest.raises(ValueError, match="do not fit"):
        _core.Seq2Seq({}, {}, 5, 5, None, 2, 2, 1, 1, 0, 2, False, 0, 0)


def search_with(open_group, threads=1):
    reading = _core.Reading.from_function(open_group, 12, 5)
    return _core.search([reading], GREEDY, [(3, [], 0)] * 12, 1, 2, threads)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_an_exception_in_a_python_scorer_reaches_the_caller(error, threads):
    def fail(*_):
        raise error("from the scorer")

    def fail_later(step, parents, _):
        return fail() if step else np.zeros((len(parents), 5), np.float32)

    for open_group in (fail, lambda group: fail_later):
        with pytest.raises(error, match="from the scorer"):
            search_with(open_group, threads)


@pytest.mark.parametrize("logits", [None, np.zeros((2, 5)), np.zeros((1, 5), "f"), np.zeros((2, 4), "f")])
def test_a_python_scorer_must_return_logits(logits):
    with pytest.raises((ValueError, RuntimeError)):
        search_with(lambda group: lambda *_: logits)
