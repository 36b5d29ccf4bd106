"""The commands that use a model, as real processes."""

import gzip
import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

import seqsmith
from seqsmith import _core

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


@pytest.fixture(autouse=True)
def model(random_model_file, tmp_path):
    random_model_file().write(tmp_path / "model")
    random_model_file(lines=True).write(tmp_path / "lines-model")
    return seqsmith.load(tmp_path / "model")


@contextmanager
def running(folder, *arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "seqsmith", *arguments], cwd=folder, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def json_lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("environment", [{}, ASCII_LOCALE], ids=["usual locale", "ASCII locale"])
def test_generate_prints_the_prompt_and_what_python_gives(command_line, model, environment):
    flags = "--prompt café --length 90 --seed 3 --temperature 0.7 --top-k 9 --top-p 0.95"
    done = command_line("generate", "model", *flags.split(), environment=environment)
    wanted = model.generate("café", length=90, seed=3, temperature=0.7, top_k=9, top_p=0.95)
    assert (done.stdout, done.stderr) == (f"café{wanted}\n", "")


def test_generate_several(command_line, model, tmp_path):
    flags = ["--count", 3, "--seed", 1, "--prompt", "a"]
    texts = model.generate("a", count=3, seed=1)
    assert command_line("generate", "model", *flags).stdout == "---\n".join(f"a{text}\n" for text in texts)
    done = command_line("generate", "model", *flags, "--json")
    assert json_lines(done) == [{"prompt": "a", "output": text} for text in texts]
    items = seqsmith.load(tmp_path / "lines-model").generate("a", count=3, seed=1)
    assert command_line("generate", "lines-model", *flags).stdout.splitlines() == [f"a{x}" for x in items]


def test_unseen_prompt_characters_give_a_plain_warning(command_line):
    done = command_line("generate", "model", "--prompt", "aZ", "--length", 0)
    assert done.stdout == "aZ\n"
    assert done.stderr == "warning: the model has never seen 'Z'; it reads the prompt without them\n"


def test_score_gives_one_result_for_each_line(command_line, model, tmp_path):
    lines = ["café", "", "a\u2028b", "", "no end"]
    with pytest.warns(seqsmith.SeqsmithWarning):
        scores = model.score(lines)
    plain = command_line("score", "model", stdin="\n".join(lines).encode(), environment=ASCII_LOCALE)
    assert plain.stdout.splitlines() == [f"{score.logprob:.4f}" for score in scores]
    (tmp_path / "lines.gz").write_bytes(gzip.compress("\r\n".join(lines).encode("utf-16")))
    assert json_lines(command_line("score", "model", "lines.gz", "--json")) == [s._asdict() for s in scores]
    assert command_line("score", "model", "-").stdout == ""


def test_score_answers_each_line_before_the_next_arrives(model, tmp_path):
    with running(tmp_path, "score", "model") as process:
        for line in ("abc", "", "fé"):
            process.stdin.write(f"{line}\n".encode())
            process.stdin.flush()
            assert float(process.stdout.readline()) == pytest.approx(model.score(line).logprob, abs=1e-4)


def test_eval(command_line, model, tmp_path):
    text = "a bad café\nbeef\n"
    (tmp_path / "text.txt").write_text(text, "cp1252")
    done = command_line("eval", "model", "text.txt", "--context", 4, "--json", "--encoding", "cp1252")
    assert json_lines(done) == [model.evaluate([text], context=4)]
    table = dict(map(str.split, command_line("eval", "model", "text.txt").stdout.splitlines()))
    assert table["loss"] == f"{-model.score(text).logprob / len(text):.4f}"


def test_export_and_info(command_line, model):
    command_line("export", "model", "--out", "small", "--int8")
    assert json_lines(command_line("info", "small", "--json")) == [model.info() | {"weights": "int8"}]
    table = dict(map(str.split, command_line("info", "model").stdout.splitlines()))
    assert int(table["parameters"]) == sum(
        own.size for own in model.file.tensors.values() if own.dtype.kind == "f"
    )


def test_info_without_a_model_shows_the_kernels_in_force(command_line):
    (found,) = json_lines(command_line("info", "--json", environment={"SEQSMITH_KERNELS": "portable"}))
    assert (found["kernels"], found["kernels_available"]) == ("portable", _core.supported_kernels())


def test_help_and_version(command_line):
    assert command_line("--version").stdout == f"seqsmith {seqsmith.__version__}\n"
    assert "--weight-dropout X" in command_line("train", "lm", "-h").stdout
    assert "generate" in command_line(status=2).stderr


def test_a_closed_pipe_ends_quietly(tmp_path):
    with running(tmp_path, "generate", "model", "--length", str(10**12)) as process:
        process.stdout.read(100)
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (0, b"")


def test_ctrl_c_ends_quietly(tmp_path):
    with running(tmp_path, "generate", "model", "--length", str(10**12)) as process:
        process.stdout.read(100)
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 130)


def test_using_a_model_imports_nothing_heavy(command_line, tmp_path):
    (tmp_path / "text.txt").write_text("a bad cab\n")
    for command in ("generate model", "score model text.txt", "eval model text.txt", "export model --out x"):
        log = command_line(*command.split(), environment={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
        assert "numpy" in imported
        assert not imported & {"torch", "onnx", "rich", "tensorboard", "sentencepiece", "chardet", "pyarrow"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("generate absent", "no model at absent"),
        ("generate damaged", "cannot use damaged as a model"),
        ("generate model --temprature 1", "--temperature"),
        ("generate model --top-p 2", "--top-p must be at most 1"),
        ("generate model --prompt a --length x", "--length must be a whole number"),
        ("generate model --threads 0", "--threads must be at least 1"),
        ("generate model --device cuda:99", "cuda:99"),
        ("score model absent", "cannot read absent"),
        ("score model .", "cannot read ."),
        ("score model image", "an image"),
        ("score model undecodable", "--encoding"),
        ("score model empty --encoding klingon", "klingon"),
        ("eval model empty", "empty is empty"),
        ("eval model absent", "absent does not exist"),
        ("export damaged --out model", "cannot use damaged"),
        ("export model --out model --int8", "the model itself"),
        ("export model --out lines-model --onnx", "not an ONNX file"),
        ("export model --out new.safetensors --onnx", "would be ONNX"),
    ],
)
def test_a_mistake_exits_with_2_and_changes_no_file(command_line, tmp_path, command, message):
    (tmp_path / "damaged").write_bytes((tmp_path / "model").read_bytes()[:-9])
    (tmp_path / "image").write_bytes(PNG)
    (tmp_path / "undecodable").write_bytes("café é é".encode() + b"\x81\n")
    (tmp_path / "empty").touch()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = command_line(*command.split(), status=2)
    assert message in done.stderr
    assert done.stdout == ""
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_kernels_that_are_not_there_are_refused(command_line):
    done = command_line("generate", "model", environment={"SEQSMITH_KERNELS": "abacus"}, status=2)
    assert "portable" in done.stderr
