"""Labels through the command line: each stays itself, in its own cell, and is no formula."""

import pytest
from labels_kit import LEARNING, classified, run, sentences, train, write, write_data

import seqsmith
from seqsmith.terminal import as_cell

SHOWN = {"=1+1": "'=1+1", "a\tb": r"a\tb", "\x1b[2Jx": r"\x1b[2Jx", "-1": "-1"}
WORDS = ["bread", "goal", "rain", "violin"]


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


def test_a_classifiers_labels(tmp_path, out):
    data = classified(200, topics={label: [word] for label, word in zip(SHOWN, WORDS, strict=True)})
    train("classifier", data, out, **LEARNING)
    texts = "".join(f"the {word} was\n" for word in WORDS)
    assert run("predict", out, stdin=texts).lines == list(SHOWN.values())
    assert [line["output"] for line in run("predict", out, "--json", stdin=texts).json] == list(SHOWN)
    for line in run("predict", out, "--top-k", 4, stdin=texts).lines:
        assert sorted(line.split("\t")[::2]) == sorted(SHOWN.values())
    table = write(tmp_path / "a.csv", "text,label\n" + "".join(f'{text},"{label}"\n' for text, label in data))
    for printed in (run("eval", out, table).stdout, run("info", out).stdout):
        words = printed.replace(",", "").split()
        assert set(SHOWN.values()) <= set(words)
        assert "=1+1" not in words


def test_a_taggers_tags(out):
    tags = ["=1+1", "a\tb", "two words", "-LRB-"]
    train("tagger", [(WORDS, tags), (WORDS[::-1], tags[::-1])] * 10, out, holdout=0, steps=60)
    assert run("predict", out, stdin=" ".join(WORDS)).lines == [r"'=1+1 a\tb two_words -LRB-"]
    rows = "".join(f"{number}\t{word}" + "\t_" * 8 + "\n" for number, word in enumerate(WORDS, start=1))
    found = [line.split("\t")[3:] for line in run("predict", out, "--conllu", stdin=rows).lines]
    assert found == [[tag, *"______"] for tag in ("'=1+1", r"a\tb", "two words", "-LRB-")]


def test_entities_join_misc_and_replace_nothing(learnt):
    rows = "1\tAnn\t_\tPROPN\t_\t_\t_\t_\t_\t{}\n2\tsaw\t_\tVERB\t_\t_\t_\t_\t_\t{}\n"
    done = run("predict", learnt("tagger"), "--conllu", stdin=rows.format("_", "NER=B-LOC|SpaceAfter=No"))
    assert done == (rows.format("NER=B-PER", "SpaceAfter=No|NER=O"), "")


def test_a_rankers_candidates(learnt, tmp_path):
    answers = write(tmp_path / "answers.txt", "=HYPERLINK(1) bread\n")
    (line,) = run("predict", learnt("ranker"), "--candidates", answers, stdin="bread 1?\n").lines
    assert line.split("\t")[0] == "'=HYPERLINK(1) bread"


def test_a_seq2seq_output_is_guarded_only_in_a_table(out):
    pairs = [("a", "=1+1"), ("b", "x\ty")] * 10
    seqsmith.train("seq2seq", pairs, out=out, steps=80, hidden=16, target_unit="char", threads=1, quiet=True)
    assert run("predict", out, stdin="a\n").lines == ["=1+1"]
    rows = [line.split("\t") for line in run("predict", out, "--n-best", 2, stdin="a\nb\n").lines]
    assert [(row[0], len(row), float(row[1]) <= 0) for row in rows] == [
        ("'=1+1", 4, True),
        (r"x\ty", 4, True),
    ]


def test_two_common_spellings_need_a_flag_once(tmp_path, out):
    topics = {"Polish": ["Warsaw"], "polish": ["wax"], "7": ["fog"], "7.0": ["sun"]}
    data = write_data(tmp_path / "a.tsv", "classifier", classified(200, topics=topics))
    assert "--label-spellings keep" in run("train", "classifier", data, "--out", out, status=2).stderr
    run("train", "classifier", data, "--out", out, label_spellings="keep", **LEARNING)
    (scores,) = run("eval", out, data, "--json").json
    assert (sorted(scores["per_label"]), scores["accuracy"]) == (sorted(topics), 100)


def test_eval_takes_the_flag_that_its_refusal_names(learnt, tmp_path):
    items = sentences(40)
    items[::2] = [(tokens, [tag.replace("PER", "Per") for tag in tags]) for tokens, tags in items[::2]]
    command = "eval", learnt("tagger"), write_data(tmp_path / "a.conll", "tagger", items), "--json"
    assert "--label-spellings merge" in run(*command, status=2).stderr
    assert run(*command, "--label-spellings", "merge").json[0]["unknown_labels"] == []
    assert "B-Per" in run(*command, "--label-spellings", "keep").json[0]["unknown_labels"]
