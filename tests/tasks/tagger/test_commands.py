"""A tagger on the command line."""

import pytest
from labels_kit import (
    run,
    sentences,
    train,
    write,
    write_data,
)

import seqsmith

pytestmark = pytest.mark.usefixtures("torch_threads")


def test_entities_have_offsets_into_the_text_as_given_and_confidences(learnt):
    text = "  we saw\tZoe\u0301 near New   York and qqq"
    (result,) = run("predict", learnt("tagger"), "--json", stdin=text).json
    found = [(each["label"], each["text"], text[each["start"] : each["end"]]) for each in result["entities"]]
    assert found[:2] == [("PER", "Zoe\u0301", "Zoe\u0301"), ("LOC", "New   York", "New   York")]
    assert len(result["confidences"]) == 8
    assert all(0.9 < confidence <= 1 for confidence in result["confidences"][:7])
    assert result["entities"][1]["confidence"] == min(result["confidences"][4:6])


CONLLU = """\
# text = Zoe\u0301 saw Rome
1\tZoe\u0301\tzoe\u0301\t{}\t{}\t_\t2\tnsubj\t_\t_
2-3\tsawRome\t_\t_\t_\t_\t_\t_\t_\t_
2\tsaw\tsee\t{}\t{}\tTense=Past\t0\troot\t_\t_
2.1\tBob\t_\tE\tE\t_\t_\t_\t_\t_
3\tRome\tRome\t{}\t{}\t_\t2\tobj\t_\tSpaceAfter=No

"""


def test_conllu_is_written_back_with_one_column_changed(learnt, tmp_path):
    old, tags = CONLLU.format(*"ux" * 3), ["B-PER", "O", "B-LOC"]
    upos, xpos = (
        CONLLU.format(*(cell for tag in tags for cell in row(tag)))
        for row in (lambda tag: (tag, "x"), lambda tag: ("u", tag))
    )
    # Long enough to arrive in several parts, which end inside sentences.
    command = "predict", learnt("tagger"), "--tag-column", "upos"
    assert run(*command, write(tmp_path / "a.conllu", old * 6000)).stdout == upos * 6000
    assert run("predict", learnt("tagger"), "--conllu", "--tag-column", "xpos", stdin=old).stdout == xpos
    assert run(*command, "--conllu", stdin=old.rstrip()).stdout == upos[:-1]
    done = run("predict", learnt("tagger"), "--conllu", stdin=f"{old}1\tBob\n", status=2)
    assert "standard input, line 8: 2 columns" in done.stderr


def test_the_column_that_was_learnt_is_written_and_measured(tmp_path, out):
    data = write(tmp_path / "a.conllu", CONLLU.format("u", "NNP", "u", "VBD", "u", "NNP") * 20)
    done = run("train", "tagger", data, "--out", out, "--tag-column", "xpos", steps=30)
    assert "CoNLL-U, column XPOS" in done.stderr
    assert "example: Zoé/NNP saw/VBD Rome/NNP\n" in done.stderr
    assert run("predict", out, "--conllu", stdin=CONLLU.format(*"u_" * 3) * 20).stdout == data.read_text(
        "utf-8"
    )
    assert run("eval", out, data, "--json").json[0]["accuracy"] == 100


def test_a_tag_first_seen_in_evaluation_is_wrong_and_named(learnt, tmp_path):
    items = [(["Bob", "saw", "Rome", "then"], ["B-PER", "O", "B-ORG", "O"])]
    done = run("eval", learnt("tagger"), write_data(tmp_path / "a.txt", "tagger", items), "--json")
    assert "'B-ORG' (1)" in done.stderr
    assert [done.json[0][name] for name in ("accuracy", "f1", "unknown_labels")] == [75, 50, ["B-ORG"]]


WORDS = ["bread", "goal", "rain", "violin"]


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


def test_eval_takes_the_flag_that_its_refusal_names(learnt, tmp_path):
    items = sentences(40)
    items[::2] = [(tokens, [tag.replace("PER", "Per") for tag in tags]) for tokens, tags in items[::2]]
    command = "eval", learnt("tagger"), write_data(tmp_path / "a.conll", "tagger", items), "--json"
    assert "--label-spellings merge" in run(*command, status=2).stderr
    assert run(*command, "--label-spellings", "merge").json[0]["unknown_labels"] == []
    assert "B-Per" in run(*command, "--label-spellings", "keep").json[0]["unknown_labels"]


def test_conllu_is_written_back_with_its_own_line_ends(learnt):
    sentence = "# a\n1\tAnn\t_\t{}" + "\t_" * 6 + "\n\n"
    model, crlf = learnt("tagger"), sentence.replace("\n", "\r\n")
    (tag,) = seqsmith.load(model).predict("Ann").output
    for text in (sentence, crlf):
        done = run("predict", model, "--conllu", "--tag-column", "upos", stdin=text.format("_") * 2)
        assert done.stdout == text.format(tag) * 2
