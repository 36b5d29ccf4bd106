"""`export --onnx`, the codec's refusals, and the examples, which must print what Seqsmith does."""

import io
import json
import runpy
import subprocess
import sys

import onnx
import pytest
from onnx_kit import TESTS, Exported, assert_close, labellers, translators

import seqsmith
from seqsmith.onnx_graphs import Codec
from seqsmith.onnx_graphs import export as building

EXAMPLES = TESTS.parent / "examples" / "onnx"
LINES = "".join(f"{text}\n" for text in [*labellers["TEXTS"], "The CAT's 1,000 Cafe\u0301s"])
pytestmark = pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning")


@pytest.fixture
def example(tmp_path, monkeypatch, capfd):
    """Exports a model, and returns the loaded model and the lines that an example prints."""

    def run(name, file, *arguments, stdin=""):
        file.write(tmp_path / "model")
        seqsmith.export(tmp_path / "model", tmp_path / "model.onnx", onnx=True)
        monkeypatch.setattr(sys, "argv", [name, str(tmp_path / "model.onnx"), *arguments])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        runpy.run_path(str(EXAMPLES / name))
        printed = capfd.readouterr()
        assert not printed.err
        return seqsmith.load(tmp_path / "model", threads=1), printed.out.splitlines()

    return run


def test_a_trained_model_goes_through_the_command_line_without_pytorch(command_line, tmp_path):
    run = TESTS / "fixtures" / "format-1" / "run"
    done = command_line(
        "export", run, "--out", "new/lm.onnx", "--onnx", environment={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert "wrote new/lm.onnx" in done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"onnx", "torch"} == {"onnx"}
    onnx.checker.check_model(tmp_path / "new" / "lm.onnx", full_check=True)
    script = [sys.executable, EXAMPLES / "generate.py", tmp_path / "new" / "lm.onnx", "the ", "60"]
    printed = subprocess.run(script, capture_output=True, check=True).stdout.decode()
    wanted = command_line("generate", run, "--prompt", "the ", "--length", 60, "--greedy").stdout
    assert ("the " + printed).rstrip("\n") == wanted.rstrip("\n")


@pytest.mark.parametrize("lines", [False, True])
def test_generate(example, random_model_file, lines):
    file = random_model_file(lines=lines, arch="gru")
    file.tensors["output_bias"][:2] += [5, 0.3]  # the unknown symbol and the newline
    model, printed = example("generate.py", file, "a zebra", "40")
    assert printed == (model.generate("a zebra", length=40, greedy=True) + "\n").splitlines()


@pytest.mark.parametrize("shape", ["lstm-fed", "transformer"])
def test_translate(example, shape):
    sources = ["", *translators["SOURCES"]]
    file = translators["random_file"](biases={"<unk>": 3}, **translators["SHAPES"][shape])
    model, printed = example("translate.py", file, stdin="\n".join(sources))
    assert printed == [result.output for result in model.predict(sources, beam=1)]
    assert any(printed)


def test_translate_copies_unknown_words(example):
    words, sources = translators["side"]("word", [" a", " b"]), ["a zebra b", "", "gnu a a yak b"]
    file = translators["random_file"](words, words, biases={"<unk>": 3})
    model, printed = example("translate.py", file, stdin="\n".join(sources))
    assert printed == [result.output for result in model.predict(sources, beam=1)]
    assert printed != [result.output for result in model.predict(sources, beam=1, copy_unknown=False)]


def test_translate_reads_images(example, tmp_path):
    paths = [str(tmp_path / f"{number}.png") for number in range(3)]
    for path, image in zip(paths, translators["random_images"](50), strict=True):
        image.save(path)
    file = translators["random_file"](biases={"\n": -3}, **translators["IMAGE_SHAPES"]["two-bands"])
    model, printed = example("translate.py", file, stdin="\n".join(["", *paths]))
    assert printed == [result.output for result in model.predict(["", *paths], beam=1)]
    assert any(printed)


@pytest.mark.parametrize(
    ("name", "task", "options"),
    [
        ("tag.py", "tagger", {"unit": "char"}),
        ("tag_without_seqsmith.py", "tagger", {"affixes": 5}),
        ("tag_without_seqsmith.py", "tagger", {"vector_width": 4}),
        ("segment.py", "segmenter", {"phrases": ("北京",)}),
        ("classify.py", "classifier", {"widths": (2, 3)}),
    ],
)
def test_labelling(example, name, task, options):
    model, printed = example(name, labellers["random_file"](task, **options), stdin=LINES)
    outputs = [
        result.output
        for result in model.predict(LINES.splitlines(), **{"tokenized": True} if "without" in name else {})
    ]
    assert printed == (outputs if task == "classifier" else list(map(" ".join, outputs)))


def test_rank(example):
    lines = ["", *(f"the cat sat\t{text}" for text in labellers["TEXTS"])]
    model, printed = example("rank.py", labellers["random_file"]("ranker"), stdin="\n".join(lines))
    assert_close(list(map(float, printed)), [match.output for match in model.predict(lines)])


def test_int8_stays_small_and_tied_weights_are_stored_once(random_model_file, tmp_path):
    file = random_model_file([*"\n", *map(chr, range(256, 1256))], hidden=128, embedding=128, tie=True)
    file.write(tmp_path / "fp32")
    seqsmith.export(tmp_path / "fp32", tmp_path / "int8", int8=True)
    for name in ("fp32", "int8"):
        seqsmith.export(tmp_path / name, tmp_path / f"{name}.onnx", onnx=True)
        assert (tmp_path / f"{name}.onnx").stat().st_size < 1.1 * (tmp_path / name).stat().st_size
    seqsmith.export(tmp_path / "fp32", tmp_path / "both.onnx", onnx=True, int8=True)
    assert (tmp_path / "both.onnx").read_bytes() == (tmp_path / "int8.onnx").read_bytes()


def test_a_model_too_large_for_one_file_is_refused(random_model_file, monkeypatch):
    monkeypatch.setattr(building, "_MOST_BYTES", 1000)
    with pytest.raises(seqsmith.ModelError, match="export it in int8"):
        building.to_onnx(random_model_file())


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({}, "custom_metadata_map"),
        ("model.onnx", "custom_metadata_map"),
        ({"seqsmith": "{"}, "custom_metadata_map"),
        ({"seqsmith": json.dumps({"graph_version": 2})}, "newer Seqsmith"),
        ({"seqsmith": json.dumps({"graph_version": 1, "task": "oracle"})}, "oracle"),
        ({"seqsmith": json.dumps({"graph_version": 1, "task": "lm"})}, "incomplete"),
    ],
)
def test_the_codec_refuses_other_metadata(metadata, cause):
    with pytest.raises(seqsmith.ModelError, match=cause):
        Codec(metadata)


def test_the_codec_refuses_other_inputs(random_model_file):
    lm, ranker = Exported(random_model_file()).codec, Exported(labellers["random_file"]("ranker")).codec
    for call, given, cause in [
        (lm.inputs, "one text", "give a list"),
        (lm.inputs, [], "give a list"),
        (lm.inputs, ["a", 3], "input 2 is of type int"),
        (lm.decode, [-1], "from 0 to 10"),
        (lm.tokens, "a", "use inputs and decode"),
        (ranker.inputs, ["ab"], r"give \(query, candidate\)"),
        (ranker.inputs, [("a", None)], "input 1 is of type NoneType"),
        (ranker.decode, [1], "writes no text"),
    ]:
        with pytest.raises(seqsmith.SeqsmithError, match=cause):
            call(given)
