"""Damaged models, wrong inputs and bad arguments end in an error, never in a crash."""

import subprocess
import sys

import numpy as np
import pytest
from random_labellers import model_of, random_file, random_model

from seqsmith import _core
from seqsmith.errors import DataError, ModelError, SettingError
from seqsmith.modelfile import ModelFile
from seqsmith.tasks import find_task

MODELS = {"tagger": {"vector_width": 3}, "segmenter": {}, "classifier": {}, "ranker": {"widths": (2, 3)}}
INPUT = "the cat\t北京"  # suits every task


def without(mapping, key):
    return {name: value for name, value in mapping.items() if name != key}


@pytest.mark.parametrize("task", MODELS)
def test_damaged_headers_and_tensors(task):
    file = random_file(task, **MODELS[task])
    header, sizes, features = (file.header, file.header["architecture"], file.header["features"])
    headers = []
    for key in header:
        headers += [without(header, key), *(header | {key: odd} for odd in (None, "x", -1, [1], {}))]
    for key in sizes:
        changes = [
            without(sizes, key),
            *(sizes | {key: odd} for odd in (None, "x", 0, -2, 7, 2**40, [0], [])),
        ]
        headers += [header | {"architecture": changed} for changed in changes]
    for key in features.keys() - {"spacing"}:
        changes = [without(features, key), *(features | {key: odd} for odd in (None, "x", 1, [], [1], ["a"]))]
        headers += [header | {"features": changed} for changed in changes]
    headers += [
        *(header | {"usual_length": odd} for odd in (0, float("nan"), 1e300, 10**400)),
        *(header | {"task": other} for other in MODELS.keys() - {task}),
        header | {"labels": [*header["labels"], "O"]},
        header | {"labels": ["O"] * (len(header["labels"]) or 1)},
    ]
    damaged = [ModelFile(changed, file.tensors) for changed in headers]
    for tensors in (file.tensors, file.to_int8().tensors):
        damaged.append(ModelFile(header, tensors | {"more": np.zeros(1, "f")}))
        for name, array in tensors.items():
            odd = array[1:], array * np.float32("nan"), array.astype(np.float64), array[None]
            damaged += [ModelFile(header, without(tensors, name))]
            damaged += [ModelFile(header, tensors | {name: each}) for each in odd]
    for each in damaged:
        with pytest.raises(ModelError):
            find_task(task).model_type(each)


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("task", MODELS)
def test_scores_that_overflow(task, int8):
    file = random_file(task, **MODELS[task])
    huge = ModelFile(file.header, {name: np.full_like(array, 2e38) for name, array in file.tensors.items()})
    with pytest.raises(ModelError, match="not finite"):
        model_of(huge.to_int8() if int8 else huge).predict(INPUT)


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("changes", [{"widths": (1,)}, {"widths": (2,), "pool": "average"}, {}], ids=str)
def test_no_pool_or_rounding_hides_an_overflow_in_one_word(changes, int8, instruction_set):
    file = random_file("classifier", **changes)
    cat, the = model_of(file).spec.features.encode([["cat", "the"]])[0]
    file.tensors["embedding"][np.setdiff1d(cat, the)] = 2e38
    model = model_of(file.to_int8() if int8 else file)
    assert model.predict("the the").probability > 0
    with pytest.raises(ModelError, match="not finite"):
        model.predict("the the the cat the")


@pytest.mark.parametrize("task", MODELS)
def test_wrong_inputs(task):
    model = random_model(task)
    for inputs in (None, 3, INPUT.encode()):
        with pytest.raises(DataError, match="the input is of type"):
            model.predict(inputs)
    for item in (None, b"a", ["a", 1], ["a", "", "c"], {"a": "b"}):
        with pytest.raises(DataError, match="input 3 is"):
            model.predict([INPUT, INPUT, item], batch=2)
    for batch in (0, -1, 1.5, "x", 10**9):
        with pytest.raises(SettingError, match="batch"):
            model.predict([INPUT], batch=batch)


def test_wrong_requests_for_the_best():
    ranker = random_model("ranker")
    for count in (0, -1, 1.5, "x"):
        with pytest.raises(SettingError):
            random_model("classifier").predict("a", n_best=count)
        with pytest.raises(SettingError):
            ranker.index(["a"]).top("a", count)
    calls = [
        (ranker.predict, "no tab"),
        (ranker.predict, "a\tb\tc"),
        (ranker.index, "one string"),
        (ranker.index, ["a", None]),
        (ranker.index(["a"]).top, None),
    ]
    for function, argument in calls:
        with pytest.raises(DataError):
            function(argument)


def floats(*shape):
    return np.zeros(shape, np.float32)


def test_bad_arguments_to_the_core():
    model = random_model("tagger", vector_width=3)
    ids, two = model.spec.features.encode([["the", "cat"]])
    last = np.arange(ids.shape[1]) == ids.shape[1] - 1
    crf, keys, pair, core = (
        _core.Crf(floats(3, 3)),
        np.array([5, 6]),
        np.array([[0, 0]]),
        _core.Backend(1, 0, False),
    )
    terms = _core.Terms(keys, floats(2), two)
    lengths = [np.array(each) for each in ([1], [3], [3, -1], [2**62] * 4 + [2])]
    bad_pairs = [pair + np.array([1, 0]), pair - np.array([0, 1]), np.array([[0]])]
    # A call that works, and what may not stand in the place of each argument.
    calls = [
        (model.native.encode, [ids, two, 0, floats(2, 5), 1],
         {0: [ids + 9999, -ids, ids[:, :1], ids[:, ::2], np.where(last, 3, ids)], 1: lengths, 2: [1],
          3: [floats(1, 5), floats(2, 4), floats(5, 2).T], 4: [0]}),
        (_core.Crf, [floats(2, 2)], {0: [floats(0, 0), floats(1, 1), floats(3, 2)]}),
        (crf.decode, [floats(2, 2), two, 1], {0: [floats(2, 3)], 1: lengths, 2: [0]}),
        (core.crf_loss, [crf, floats(2, 2), keys - 5, two, floats(1), floats(2, 2), floats(3, 3)],
         {1: [floats(2, 3)], 2: [keys - 4, keys - 6, two - 2], 3: lengths, 4: [floats(2)], 5: [floats(1, 2)],
          6: [floats(2, 2)]}),
        (core.gather_sums, [floats(1, 4), pair, floats(1, 4)],
         {1: bad_pairs[:2], 2: [floats(1, 3), floats(2, 4)]}),
        (core.scatter_sums, [floats(1, 4), pair, floats(1, 4)],
         {0: [floats(1, 3), floats(2, 4)], 1: bad_pairs[:2]}),
        (_core.Terms, [keys, floats(2), two], {1: [floats(1)], 2: lengths}),
        (terms.overlaps, [terms, pair, 1, floats(1, 6)],
         {1: bad_pairs, 2: [0, np.nan], 3: [floats(1, 5), floats(0, 6)]}),
    ]  # fmt: skip
    for function, arguments, faults in calls:
        function(*arguments)
        for place, argument in enumerate(arguments):
            for odd in faults.get(place, []):
                with pytest.raises(ValueError, match=r"must|range|shape|length|add up|need|there is no|size"):
                    function(*arguments[:place], odd, *arguments[place + 1 :])
            if isinstance(argument, np.ndarray):
                with pytest.raises(TypeError):
                    function(*arguments[:place], argument.astype(np.float64), *arguments[place + 1 :])


def test_predicting_imports_no_pytorch(tmp_path):
    for task, changes in MODELS.items():
        file = random_file(task, **changes)
        file.write(tmp_path / task)
        file.to_int8().write(tmp_path / f"{task}-int8")
    program = f"""
import sys, seqsmith
for path in sys.argv[1:]:
    print(ascii(seqsmith.load(path).predict({INPUT!a})))
assert "torch" not in sys.modules
"""
    paths = sorted(tmp_path.iterdir())
    printed = subprocess.check_output([sys.executable, "-c", program, *paths], text=True).splitlines()
    files = (ModelFile.from_bytes(path.read_bytes()) for path in paths)
    assert printed == [ascii(model_of(file).predict(INPUT)) for file in files]


def test_numpy_integers_are_whole_numbers():
    model = random_model("classifier")
    assert model.predict(INPUT, n_best=np.int64(2), batch=np.uint8(3)) == model.predict(INPUT, n_best=2)
