"""`predict` and `score` answer what has arrived, without waiting for the end of the input."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from limits_kit import FIXTURES, MODELS

CASES = {
    "lm": (["score", MODELS["lm"]], "a cab\n"),
    "vectors": (["embed", MODELS["lm"]], "a cab\n"),
    "seq2seq": (["predict", MODELS["seq2seq"]], "abc\n"),
    "pairs": (["score", MODELS["seq2seq"]], "abc\tab\n"),
    "image": (["predict", MODELS["image"]], f"{FIXTURES / 'seq2seq' / 'line.png'}\n"),
    "tagger": (["predict", MODELS["tagger"]], "the cat\n"),
    "conllu": (["predict", MODELS["tagger"], "--conllu"], "1\tcat" + "\t_" * 8 + "\n\n"),
    "segmenter": (["predict", MODELS["segmenter"]], "我爱北京\n"),
    "classifier": (["predict", MODELS["classifier"], "--json"], "the cat\n"),
    "ranker": (["predict", MODELS["ranker"]], "the cat\ta dog\n"),
    "candidates": (["predict", MODELS["ranker"], "--candidates", FIXTURES / "text.txt"], "the cat\n"),
}


@pytest.mark.parametrize(("arguments", "text"), CASES.values(), ids=CASES)
def test_each_answer_comes_before_the_next_input(arguments, text):
    command = [sys.executable, "-m", "seqsmith", *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with ThreadPoolExecutor(1) as reader, subprocess.Popen(command, **pipes) as process:

        def ask():
            process.stdin.write(text)
            process.stdin.flush()
            return "".join(process.stdout.readline() for _ in text.splitlines())

        try:
            first, second = (reader.submit(ask).result(timeout=120) for _ in range(2))
        finally:
            process.stdin.close()
        assert process.stdout.read() == ""
    assert process.returncode == 0
    assert first.strip()
    assert second == first


@pytest.mark.parametrize(("command", "task"), [("predict", "ranker"), ("score", "seq2seq")])
def test_lines_keep_their_order_and_their_numbers_across_the_parts(command_line, command, task):
    lines = [f"{'a ' * (number % 7)}cab\ta" for number in range(20_000)]
    given = "\n".join([*lines, "no tab", ""]).encode()
    done = command_line(command, MODELS[task], stdin=given, status=2)
    assert "standard input, line 20,001: give a" in done.stderr
    answers = done.stdout.splitlines()
    assert len(answers) > 10_000
    assert len(set(answers)) > 1
    assert answers[7:] == answers[:-7]
