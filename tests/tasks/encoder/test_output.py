"""Labels through the command line: each stays itself, in its own cell, and is no formula."""

import pytest
from labels_kit import run

import seqsmith
from seqsmith.terminal import as_cell


@pytest.mark.parametrize(
    "text", ["=1+1", "+1+1", "-2+3", "@SUM(1)", "=A1", "-A1", " =1", '"=1+1"', "+cmd|' /C calc'!A0", "=rand"]
)
def test_a_formula_becomes_text(text):
    assert as_cell(text) == f"'{text}"


@pytest.mark.parametrize(
    "text",
    ["-1", "+0.5", "-1e-05", "-LRB-", "+", "--", "=", "+ve", "@+FMAINV", "- Oui, ça va.", "a=b", "C:\\x", ""],
)
def test_other_text_stays(text):
    assert as_cell(text) == text


def test_a_cell_has_no_break():
    assert as_cell("\t=1\r\n\x85\u2028") == r"\t=1\r\n\x85\u2028"


def test_a_seq2seq_output_is_guarded_only_in_a_table(out):
    pairs = [("a", "=1+1"), ("b", "x\ty")] * 10
    seqsmith.train("seq2seq", pairs, out=out, steps=80, hidden=16, target_unit="char", threads=1, quiet=True)
    assert run("predict", out, stdin="a\n").lines == ["=1+1"]
    rows = [line.split("\t") for line in run("predict", out, "--n-best", 2, stdin="a\nb\n").lines]
    assert [(row[0], len(row), float(row[1]) <= 0) for row in rows] == [
        ("'=1+1", 4, True),
        (r"x\ty", 4, True),
    ]
