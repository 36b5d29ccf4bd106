"""Writing, exporting and loading model files, whole and damaged."""

import json

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import seqsmith
from seqsmith import ModelError, SettingError
from seqsmith.modelfile import ModelFile


@pytest.fixture
def file(random_model_file):
    return random_model_file()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def assert_refused(path, message):
    with pytest.raises(ModelError, match=message) as refusal:
        seqsmith.load(path)
    assert str(path) in str(refusal.value)


def write_by_hand(path, header, tensors):
    safetensors.numpy.save_file(tensors, path, {"seqsmith": json.dumps(header)})


def test_any_safetensors_reader_opens_a_model(file, path):
    file.write(path)
    with safetensors.safe_open(path, "numpy") as opened:
        header = json.loads(opened.metadata()["seqsmith"])
        assert (opened.get_tensor("embedding") == file.tensors["embedding"]).all()
    assert header["format_version"] == 2
    assert header["vocabulary"] == {"unit": "char", "symbols": list("\n abcdefgé")}
    assert seqsmith.load(path.parent).file.to_bytes() == path.read_bytes()


def test_version_1_as_documented_stays_readable(path):
    header = {
        "format_version": 1,
        "task": "lm",
        "architecture": {"arch": "rnn", "hidden": 1, "layers": 1, "embedding": 0, "tie": False},
        "vocabulary": {"unit": "char", "symbols": ["a", "b"]},
        "normalisation": "NFC",
        "lines": False,
        "start": 1,
        "decoding": {"length": 4, "greedy": True},
    }
    tensors = {
        "layers.0.input_weight": [[0, 50, -50]],
        "layers.0.input_bias": [0],
        "layers.0.recurrent_weight": [[0]],
        "output_weight": [[0], [-1], [1]],
        "output_bias": [0, 0, 0],
    }
    write_by_hand(path, header, {name: np.float32(values) for name, values in tensors.items()})
    model = seqsmith.load(path)
    assert model.generate() == "baba"
    assert model.score("b").logprob == pytest.approx(1 - np.log(1 + np.e + 1 / np.e))


def test_a_header_with_numbers_as_keys_passes_its_checksum(file):
    content = ModelFile({"steps": {2: "a", 10: "b"}}, file.tensors).to_bytes()
    assert ModelFile.from_bytes(content).header["steps"] == {"2": "a", "10": "b"}


def test_no_cut_or_flipped_bit_changes_a_result_unnoticed(random_model_file, path):
    random_model_file(hidden=2, embedding=2).write(path)
    content, wanted = path.read_bytes(), seqsmith.load(path).score("a bad café")
    for place, byte in enumerate(content):
        path.write_bytes(content[:place])
        assert_refused(path, "damaged")
        path.write_bytes(content[:place] + bytes([byte ^ 1 << place % 8]) + content[place + 1 :])
        try:
            model = seqsmith.load(path)
        except ModelError:
            continue
        assert model.score("a bad café") == wanted


def test_no_value_in_a_header_gives_another_error_than_model_error(file, path):
    header = {**file.header, "format_version": 1, "metrics": {"loss": 1.0}}
    for wrong in (None, True, -1, 10**30, 0.5, "x", [], [1], {}, {"x": 1}):
        for key, value in header.items():
            inner = [value | {name: wrong} for name in value] if isinstance(value, dict) else []
            for replacement in (wrong, *inner):
                write_by_hand(path, header | {key: replacement}, file.tensors)
                try:
                    model = seqsmith.load(path)
                except ModelError:
                    continue
                assert len(model.generate(length=3)) == 3 or model.spec.lines
                assert model.info()["hidden"] == 19


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 5}, "install a newer Seqsmith[^.]*$"),
        ({"task": "oracle"}, "does not know its task"),
        ({"normalisation": "NFKD"}, "does not know its normalisation"),
        ({"start": 11}, "start symbol"),
        ({"start": 3, "lines": True}, "models lines"),
        ({"vocabulary": {"unit": "char", "symbols": ["\n", "a"]}}, "architecture needs"),
        ({"vocabulary": {"unit": "subword", "model": "AAAA"}}, "vocabulary is damaged"),
        ({"architecture": {}}, "incomplete"),
    ],
)
def test_a_wrong_header_is_explained(file, path, change, message):
    write_by_hand(path, {**file.header, "format_version": 1} | change, file.tensors)
    assert_refused(path, message)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output_bias": None}, "'output_bias' is missing"),
        ({"extra": np.zeros(1, np.float32)}, "'extra' is unexpected"),
        ({"output_bias": np.zeros(10, np.float32)}, r"float32 \[10\], where .* float32 \[11\]"),
        ({"output_bias": np.zeros(11, np.float16)}, "float16"),
        ({"output_bias": np.full(11, np.nan, np.float32)}, "not finite"),
        ({"embedding": np.zeros((11, 7), np.int8)}, "int8"),
        ({"embedding": np.zeros((11, 7), np.int8), "embedding.scale": np.ones(7, np.float32)}, "scale"),
    ],
)
def test_a_wrong_tensor_is_named(file, path, change, message):
    tensors = {name: array for name, array in (file.tensors | change).items() if array is not None}
    ModelFile(file.header, tensors).write(path)
    assert_refused(path, message)


def test_what_is_no_model_is_refused(file, path):
    assert_refused(path, "there is no model")
    assert_refused(path.parent, "holds no model.safetensors")
    assert_refused(path.with_name("x" * 5000), "too long")
    path.write_text("Some text, named by mistake.")
    assert_refused(path, "not a safetensors file")
    safetensors.numpy.save_file(file.tensors, path)
    assert_refused(path, "no readable Seqsmith header")


def test_export_strips_a_checkpoint_to_its_model(file, path, tmp_path):
    ModelFile(file.header | {"training": {}}, file.tensors | {"training/x": np.zeros(3)}).write(path)
    seqsmith.export(path, tmp_path / "new" / "plain")
    exported = ModelFile(file.header | {"exported": True}, file.tensors)
    assert (tmp_path / "new" / "plain").read_bytes() == exported.to_bytes()


def test_int8_export_is_small_and_within_half_a_step(random_model_file, path, tmp_path):
    file, small = random_model_file(hidden=128, ngrams=0), tmp_path / "small"
    file.tensors["output_weight"][3] = 0
    file.write(path)
    seqsmith.export(path, small, int8=True)
    assert small.stat().st_size < 0.28 * path.stat().st_size
    quantised = seqsmith.load(small).file
    for name, weight in file.tensors.items():
        assert np.abs(quantised.in_fp32(name) - weight).max() <= 0.501 * np.abs(weight).max() / 127
    with pytest.raises(ModelError, match="already in int8"):
        seqsmith.export(small, tmp_path / "smaller", int8=True)


def test_export_never_overwrites_its_source(file, path, tmp_path):
    file.write(path)
    (tmp_path / "link").symlink_to(path)
    for out in (path, tmp_path / "link", tmp_path):
        with pytest.raises(SettingError, match="--out"):
            seqsmith.export(tmp_path, out, int8=True)
    assert path.read_bytes() == file.to_bytes()
