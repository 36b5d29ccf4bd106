"""Damaged models, wrong settings and bad arguments end in an error, never in a crash."""

from types import SimpleNamespace

import numpy as np
import pytest
from inference_kit import IMAGE_SHAPES, SHAPES, random_file, random_model, side

from seqsmith import Seq2SeqModel, _core
from seqsmith.errors import DataError, ModelError, SettingError
from seqsmith.modelfile import ModelFile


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
        {"prefix": 3},
        {"prefix": [None]},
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
    model, images = random_model(), random_model(**IMAGE_SHAPES["one-band"])
    spec, target, call = (
        _core.Seq2SeqSpec(dict(model.file.header)),
        model.spec.target.native,
        _core.Call({}, 1, 1, print),
    )
    assert spec.restore([0], "?", [[1, 0]], call) == "?"
    calls = [
        *((target.decode, [symbol]) for symbol in (-1, 5)),
        *((spec.restore, [symbol], "a", [[1, 0]], call) for symbol in (-1, 5)),
        *((spec.restore, [0], "ab", attention, call) for attention in ([], [[]], [[1]], [[1], [1]])),
        *((_core.normalise_image, np.zeros(shape, "f"), 32) for shape in ((0, 3), (3, 0))),
        *((_core.normalise_image, np.zeros((3, 3), "f"), height) for height in (0, -1, 2**40)),
        (_core.normalise_image, np.zeros((3, 6), "f")[:, ::2], 32),
        (_core.Call, {}, 0, 1, print),
    ]
    for function, *arguments in calls:
        with pytest.raises(ValueError, match=r"must|range|shape"):
            function(*arguments)
    with pytest.raises(TypeError):
        _core.normalise_image(np.zeros((3, 3)), 32)
    # Pixels must fill whole positions, and only a model of images takes them.
    for own, given in [(model, bytes(256)), (images, bytes(3 * 32)), (images, bytes(255)), (images, 1)]:
        with pytest.raises(DataError, match="input 1"):
            own.native.predict([given], _core.Call({}, 1, 1, print), None)


@pytest.mark.parametrize(
    "settings",
    [
        {"beam": 0},
        {"n_best": 0},
        {"length_penalty": np.nan},
        {"no_repeat_ngram": -1},
        {"max_length": -1},
        {"batch": 0},
    ],
    ids=str,
)
def test_the_core_checks_settings_itself(settings):
    with pytest.raises(SettingError, match=next(iter(settings)).replace("_", "-")):
        random_model().native.predict(["a"], _core.Call(settings, 1, 1, print), None)


def search_with(open_group, threads=1):
    model = Seq2SeqModel(random_file(), threads=threads)
    engine = SimpleNamespace(read=lambda *_: open_group)
    return model.with_engine(engine).predict(["a"] * 12, beam=1, max_length=3, batch=2)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_an_exception_in_a_python_scorer_reaches_the_caller(error, threads):
    def fail(*_):
        raise error("from the scorer")

    def fail_later(step, parents, _):
        return fail() if step else np.tile(np.arange(5, dtype=np.float32), (len(parents), 1))

    for open_group in (fail, lambda group: fail_later):
        with pytest.raises(error, match="from the scorer"):
            search_with(open_group, threads)


@pytest.mark.parametrize("logits", [None, np.zeros((2, 5)), np.zeros((1, 5), "f"), np.zeros((2, 4), "f")])
def test_a_python_scorer_must_return_logits(logits):
    with pytest.raises((ValueError, RuntimeError)):
        search_with(lambda group: lambda *_: logits)
