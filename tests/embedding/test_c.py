"""The installed C library: through ctypes, through its example program, and from other projects."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest
from embedding_kit import RELEASED, assert_same, cases, example_in, texts_for
from native_builds import ROOT, need, run
from PIL import Image

import seqsmith
from seqsmith.modelfile import ModelFile, read_file
from seqsmith.settings import definitions
from seqsmith.tasks.lm.settings import GenerationSettings
from seqsmith.tasks.seq2seq.settings import SearchSettings

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the libraries' names and symbols are those of Linux"),
    pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning"),
]

BAD_INPUT, BAD_SETTING, BAD_MODEL, NEWER_FORMAT, CANCELLED = range(1, 6)
LM, G2P, TAGGER = (RELEASED / f"{name}.safetensors" for name in ("lm-lstm", "seq2seq-lstm", "tagger-lstm"))
Callback = ctypes.CFUNCTYPE(c_int, c_void_p)


class Options(ctypes.Structure):
    _fields_ = (
        ("settings", c_char_p),
        ("threads", c_int),
        ("memory_limit", c_size_t),
        ("is_cancelled", Callback),
        ("context", c_void_p),
    )


class FailedError(Exception):
    pass


class Library:
    def __init__(self, path):
        self.own = ctypes.CDLL(path)
        for name in ("item", "name", "field", "info", "to_json", "text"):
            getattr(self, name).restype = c_void_p
        self.number.restype = ctypes.c_double

    def __getattr__(self, name):
        return getattr(self.own, f"seqsmith_{name}")

    def made_by(self, name, *arguments):
        result, message = c_void_p(1), ctypes.create_string_buffer(512)
        if status := getattr(self, name)(*arguments, byref(result), message):
            assert result.value is None
            raise FailedError(status, message.value.decode())
        return result

    def open(self, path):
        return self.made_by("load", os.fsencode(path))

    def read(self, reply):
        text, size = c_void_p(self.to_json(reply)), c_size_t()
        value = json.loads(ctypes.string_at(self.text(text, byref(size)), size.value))
        self.free(text)
        self.free(reply)
        return value

    def ask(self, model, method, inputs, settings=None, **more):
        options = byref(Options(json.dumps(settings or {}).encode(), **more))
        if method in ("generate", "open_stream"):
            made = self.made_by(method, model, inputs.encode(), c_size_t(len(inputs.encode())), options)
            return made if method == "open_stream" else self.read(made)
        return self.read(self.made_by("call", model, method.encode(), json.dumps(inputs).encode(), options))

    def replies(self, stream):
        while reply := self.made_by("next", stream):
            yield self.read(reply)


@pytest.fixture(scope="module")
def c(installed):
    return Library(installed / "lib" / "libseqsmith.so")


def refusal(work, *arguments, **keywords):
    with pytest.raises(FailedError) as caught:
        work(*arguments, **keywords)
    return caught.value.args


def test_every_model_answers_as_in_python_to_the_bit(c, models):
    for path in models:
        content = b"x" + path.read_bytes()  # at an odd address, and gone before the model is used
        model = c.made_by(
            "load_memory", c_void_p(ctypes.cast(content, c_void_p).value + 1), c_size_t(len(content) - 1)
        )
        del content
        assert (
            json.loads(ctypes.string_at(c.text(c_void_p(c.to_json(c_void_p(c.info(model)))), None)))
            == seqsmith.load(path).info()
        )
        for case in cases(path, "bytes"):
            assert_same(
                c.ask(model, case["method"], case["inputs"], case["settings"], threads=2)["results"],
                case["results"],
            )
        c.close(model)


def test_texts_may_have_sizes_or_end_in_a_nul_and_results_are_trees(c, models):
    model, text = c.open(models[-1]), "😀 the\0cat é dog".encode()
    wanted = seqsmith.load(models[-1]).predict(text.decode()).entities
    for sizes in (None, (c_size_t * 1)(len(text))):
        reply = c.made_by("predict", model, (c_char_p * 1)(text), sizes, c_size_t(1), None)
        result = c_void_p(c.item(c_void_p(c.field(reply, b"results")), c_size_t(0)))
        assert c.count(c_void_p(c.field(result, b"tokens"))) == (6 if sizes else 2)
    entities = c_void_p(c.field(result, b"entities"))
    assert c.count(entities) == len(wanted) > 1
    for number, entity in enumerate(wanted):
        own, size = c_void_p(c.item(entities, c_size_t(number))), c_size_t()
        start, end = (int(c.number(c_void_p(c.field(own, name)))) for name in (b"start", b"end"))
        shown = ctypes.string_at(c.text(c_void_p(c.field(own, b"text")), byref(size)), size.value)
        assert text[start:end] == shown == entity.text.encode()
    missing = (
        c.item(entities, c_size_t(99)),
        c.field(entities, b"x"),
        c.field(None, b"x"),
        c.text(entities, None),
    )
    assert (*missing, c.count(None), c.number(None)) == (None, None, None, None, 0, 0)


def test_an_object_can_be_walked(c):
    info = c_void_p(c.info(c.open(LM)))
    *names, beyond = (c.name(info, c_size_t(number)) for number in range(c.count(info) + 1))
    assert ([ctypes.string_at(name).decode() for name in names], beyond) == (
        list(seqsmith.load(LM).info()),
        None,
    )


def test_alternatives_are_lists_with_the_best_first(c):
    settings = {"length": 5, "seed": 1, "logprobs": 20}
    (reply,) = c.replies(c.ask(c.open(LM), "open_stream", "", settings))
    (wanted,) = seqsmith.load(LM).compose("", **settings)
    found = [
        list(zip(own["symbols"], own["logprobs"], strict=True)) for own in reply["results"][0]["alternatives"]
    ]
    assert found == [list(best.items()) for best in wanted.alternatives]


def test_an_image_enters_as_pixels(c):
    path, grey = (
        RELEASED / "seq2seq-image.safetensors",
        np.random.default_rng(0).integers(0, 256, (45, 70), np.uint8),
    )
    reply = c.made_by("predict_image", c.open(path), grey.tobytes(), c_size_t(70), c_size_t(45), None)
    assert c.read(reply)["results"] == [seqsmith.load(path).predict(Image.fromarray(grey)).to_json()]
    for wrong in (
        "a.png",
        {"width": 2, "height": 2, "pixels": "AAAA"},
        {"width": -1, "height": -3, "pixels": "AAAA"},
    ):
        assert refusal(c.ask, c.open(path), "predict", [wrong])[0] == BAD_INPUT


def test_a_stream_spells_the_text_and_outlives_its_model(c):
    model, settings = c.open(LM), {"length": 500, "seed": 3}
    stream = c.ask(model, "open_stream", "the 猫", settings)
    c.close(model)
    replies = list(c.replies(stream))
    pieces = [piece for reply in replies for piece in reply["results"]]
    assert "".join(piece["text"] for piece in pieces) == seqsmith.load(LM).generate("the 猫", **settings)
    assert [piece["finish"] for piece in pieces] == [None] * 4 + ["length"]
    assert [len(reply["warnings"]) for reply in replies] == [1, 0, 0, 0, 0]
    c.close_stream(stream)


def test_endless_work_can_be_cancelled(c):
    asked = []
    soon = Callback(lambda _: asked.append(1) or len(asked) > 3)
    endless = {"length": 10**15}
    assert refusal(c.ask, c.open(LM), "generate", "", endless, is_cancelled=soon)[0] == CANCELLED
    asked.clear()
    wide = {"beam": 4096, "n_best": 4096, "max_length": 300}
    assert refusal(c.ask, c.open(G2P), "predict", ["abc"] * 999, wide, is_cancelled=soon)[0] == CANCELLED
    asked.clear()
    corpus = {"novel": ["ab" * 10**6]}
    assert refusal(c.ask, c.open(LM), "open_stream", "", corpus, is_cancelled=soon)[0] == CANCELLED
    asked.clear()
    stream = c.ask(c.open(LM), "open_stream", "", endless, is_cancelled=soon)
    assert refusal(list, c.replies(stream))[0] == CANCELLED
    assert list(c.replies(stream)) == []


def test_threads_share_a_model(c):
    model, texts = c.open(G2P), texts_for(seqsmith.load(G2P), 40)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda text: c.ask(model, "predict", [text])["results"][0], texts))
    assert found == c.ask(model, "predict", texts)["results"]


@pytest.mark.parametrize(
    ("path", "method", "inputs", "settings", "status", "message"),
    [
        (G2P, "predict", ["a", 1], {}, BAD_INPUT, "input 2 is 1; give strings"),
        (G2P, "predict", "a", {}, BAD_INPUT, "must be a JSON list"),
        (G2P, "predict", ["a"], {"bean": 2}, BAD_SETTING, "no setting 'bean'; it has .*beam, "),
        (G2P, "predict", ["a"], {"beam": "2"}, BAD_SETTING, "^beam must be a whole number, not '2'$"),
        (G2P, "predict", ["a"], [1], BAD_SETTING, "must be a JSON object"),
        (G2P, "translate", ["a"], {}, BAD_SETTING, "no method 'translate'"),
        (G2P, "generate", "a", {}, BAD_MODEL, "task is seq2seq"),
        (LM, "predict", ["a"], {}, BAD_MODEL, "call generate or score"),
        (LM, "generate", "", {"regex": "a"}, BAD_SETTING, "needs Python"),
        (TAGGER, "predict", ["a " * 400_000], {}, BAD_INPUT, "this process can have 40 MB"),
        (TAGGER, "predict", ["a " * 100] * 9000, {}, BAD_INPUT, "^the reply needs"),
        (LM, "embed", [""] * 500_000, {}, BAD_INPUT, "^the reply needs"),
        (LM, "score", ["a" * 10**6], {}, BAD_INPUT, "^scoring 1,?000,?000 symbols needs"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_mistake_gets_its_status_and_a_message(c, path, method, inputs, settings, status, message):
    found, text = refusal(c.ask, c.open(path), method, inputs, settings, memory_limit=40 * 10**6)
    assert (found, bool(re.search(message, text))) == (status, True), text


@pytest.mark.parametrize(("path", "kind"), [(LM, GenerationSettings), (G2P, SearchSettings)])
def test_each_setting_has_the_range_that_python_gives_it(c, path, kind):
    model = c.open(path)

    def is_taken_here(name, value):
        settings = {"count": 0, "novel": ["a"]} if path == LM else {}
        try:
            c.ask(model, *(("generate", "") if path == LM else ("predict", [])), settings | {name: value})
        except FailedError as error:
            return error.args[0] != BAD_SETTING or " must be " not in error.args[1]
        return True

    def is_taken_in_python(own, value):
        try:
            return own.parse(value) is not None
        except seqsmith.SettingError:
            return False

    for name, own in definitions(kind).items():
        bounds = [bound for bound in own.rules.bounds.values() if bound is not None]
        for value in [own.kind(bound + step) for bound in bounds for step in (-1, 0, 1)]:
            assert is_taken_here(name, value) == is_taken_in_python(own, value), (name, value)
        if name != "regex":
            assert not is_taken_here(name, {"x": 1}), name


def test_null_and_broken_arguments_are_errors(c):
    model, one = c.open(G2P), c_size_t(1)
    for name, *arguments in [
        ("load", None),
        ("load_memory", None, one),
        ("predict", None, (c_char_p * 1)(b"a"), None, one, None),
        ("predict", model, None, None, one, None),
        ("predict", model, (c_char_p * 1)(None), None, one, None),
        ("predict", model, (c_char_p * 1)(b"caf\xe9"), None, one, None),
        ("predict_image", model, None, one, one, None),
        ("call", model, None, b"[]", None),
        ("call", model, b"predict", b"[" * 5000, None),
        ("next", None),
    ]:
        assert refusal(c.made_by, name, *arguments)[0] == BAD_INPUT
    assert c.load(bytes(G2P), None, None) == BAD_INPUT
    for name in ("free", "close", "close_stream"):
        getattr(c, name)(None)


def test_what_is_no_model_is_refused_with_its_path_in_whole_characters(c, tmp_path):
    (tmp_path / "cut").write_bytes(LM.read_bytes()[:-1])
    ModelFile(read_file(LM).header | {"format_version": 99}, read_file(LM).tensors).write(tmp_path / "newer")
    for path, status, cause in [
        (tmp_path / "none", BAD_MODEL, "No such file"),
        (tmp_path, BAD_MODEL, "holds no model.safetensors"),
        (tmp_path / "cut", BAD_MODEL, "cut short"),
        (Path(__file__), BAD_MODEL, "not a safetensors file"),
        (RELEASED / "custom.safetensors", BAD_MODEL, "custom task"),
        (tmp_path / "newer", NEWER_FORMAT, "install a newer Seqsmith"),
    ]:
        found, message = refusal(c.open, path)
        assert (found, str(path) in message, cause in message) == (status, True, True), message
    assert refusal(c.open, "中/" * 400)[1].startswith("cannot use 中/")


def test_a_run_folder_and_a_checkpoint_open_unless_a_finished_model_is_being_replaced(c, tmp_path):
    folder = shutil.copytree(RELEASED.parent / "runs" / "lm", tmp_path / "run")
    for path in (folder, max((folder / "checkpoints").iterdir())):
        assert c.ask(c.open(path), "score", ["the"])["results"] == [
            seqsmith.load(path).score("the")._asdict()
        ]
    file = read_file(folder / "model.safetensors")
    file.write(folder / "previous.safetensors")
    ModelFile(file.header | {"unfinished": True}, file.tensors).write(folder / "model.safetensors")
    assert "has not finished" in refusal(c.open, folder)[1]


@pytest.mark.parametrize(
    "name", ["lm-subword", "seq2seq-gru-word.int8", "segmenter-gru", "classifier-cnn", "ranker-cnn", None]
)
def test_the_example_program_prints_what_the_command_line_does(installed, command_line, models, name):
    path = RELEASED / f"{name}.safetensors" if name else models[-1]
    texts = [text.replace("\0", "") for text in texts_for(seqsmith.load(path))]
    lines = [
        f"{text}\t{texts[1]}" if text and "ranker" in path.name else text for text in texts[1:] + texts[:2]
    ]
    given = ("\ufeff" + "\r\n".join(line.replace("\ufeff", "") for line in lines)).encode()
    done = subprocess.run(
        [installed / "bin" / "seqsmith-run", path], input=given, capture_output=True, check=True
    )
    wanted = command_line(
        "score" if path.name.startswith("lm") else "predict", path, "--json", "--format", "lines", stdin=given
    )
    assert done.stdout.decode() == wanted.stdout


def test_the_example_program_names_a_bad_line(installed):
    command = [installed / "bin" / "seqsmith-run", G2P, '{"n_best": 2}']
    done = subprocess.run(command, input=b"ab\ncaf\xe9\n", capture_output=True)
    assert len(json.loads(done.stdout)["n_best"]) == 2
    assert (done.returncode, b"line 2" in done.stderr, b"not UTF-8" in done.stderr) == (2, True, True)


def test_the_libraries_export_the_header_and_need_only_the_runtime(installed):
    need("nm", "readelf")
    declared = set(re.findall(r"(seqsmith_\w+)\(", (installed / "include" / "seqsmith.h").read_text()))
    for flag, name in (("--dynamic", "libseqsmith.so"), ("--extern-only", "libseqsmith.a")):
        symbols = run("nm", flag, "--defined-only", installed / "lib" / name)
        assert set(re.findall(r"^\w+ \w (\S+)", symbols, re.MULTILINE)) == declared
    needed = re.findall(
        r"NEEDED.*\[([\w+-]+)", run("readelf", "--dynamic", installed / "lib" / "libseqsmith.so")
    )
    assert {name for name in needed if not name.startswith("ld-")} <= {
        "libc",
        "libm",
        "libstdc++",
        "libgcc_s",
        "libpthread",
    }


@pytest.fixture
def project(installed, tmp_path):
    """With the manual's example, and the installed files moved to another place."""
    shutil.copytree(installed, tmp_path / "prefix", symlinks=True)
    folder = shutil.copytree(ROOT / "tests" / "embedding" / "outside", tmp_path / "project")
    (folder / "main.c").write_text(example_in("c"))
    shutil.copy(G2P, folder / "g2p.safetensors")
    return folder


def test_an_outside_cmake_project_links_either_library(project):
    cmake = sys.executable, "-m", "cmake"
    run(*cmake, "-B", "build", f"-DCMAKE_PREFIX_PATH={project.parent / 'prefix'}", cwd=project)
    run(*cmake, "--build", "build", cwd=project)
    for name in ("with_seqsmith", "with_seqsmith_static"):
        assert (
            run(project / "build" / name, cwd=project) == seqsmith.load(G2P).predict("bonjour").output + "\n"
        )


def test_the_program_of_the_seq2seq_page_pronounces_running_text(installed, tmp_path):
    (tmp_path / "say.c").write_text(example_in("c", "seq2seq.md"))
    shutil.copy(ROOT / "tests" / "fixtures" / "format-3" / "sounds.safetensors", tmp_path)
    run(
        "cc",
        "say.c",
        f"-I{installed}/include",
        installed / "lib" / "libseqsmith.a",
        "-lstdc++",
        "-lm",
        cwd=tmp_path,
    )
    wanted = seqsmith.load(tmp_path / "sounds.safetensors").predict("bed").output
    assert (
        run(tmp_path / "a.out", "Ada, 42 bed", cwd=tmp_path) == f"Ada\tEY D AH\n42\t(number)\nbed\t{wanted}\n"
    )


def test_pkg_config_gives_the_flags_of_a_static_program(project):
    need("pkg-config")
    found = os.environ | {"PKG_CONFIG_PATH": str(project.parent / "prefix" / "lib" / "pkgconfig")}
    flags = run("pkg-config", "--static", "--cflags", "--libs", "seqsmith", env=found).split()
    run("cc", "-static", "main.c", *flags, cwd=project)
    assert run(project / "a.out", cwd=project) == seqsmith.load(G2P).predict("bonjour").output + "\n"


def test_the_example_program_refuses_lines_that_end_at_cr(installed):
    done = subprocess.run([installed / "bin" / "seqsmith-run", G2P], input=b"ab\rba\r", capture_output=True)
    assert (done.returncode, done.stdout, b"end at CR" in done.stderr) == (2, b"", True)
