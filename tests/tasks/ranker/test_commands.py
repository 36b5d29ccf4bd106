"""A ranker on the command line."""

import pytest
from labels_kit import (
    CHINESE_TOPICS,
    LEARNING,
    judged,
    run,
    train,
    write,
)

pytestmark = pytest.mark.usefixtures("torch_threads")


def test_the_best_candidates_are_those_that_score_best_as_pairs(learnt, tmp_path):
    model, query = learnt("ranker"), "soup 7?"
    texts = [
        "it was our team",
        "",
        "the  soup was near Zoe\u0301",
        "then we saw rain",
        "and the sun was near",
    ]
    file = write(tmp_path / "candidates.txt", "\n".join(texts))
    pairs = run("predict", model, "--json", stdin="".join(f"{query}\t{text}\n" for text in texts)).json
    scored = [
        {
            "text": text,
            "score": pair["output"],
            "number": line - 1 - (line > 2),
            "question": None,
            "line": line,
        }
        for line, (text, pair) in enumerate(zip(texts, pairs, strict=True), start=1)
        if text
    ]
    best = sorted(scored, key=lambda hit: -hit["score"])
    for option, count in (([], 3), (["--n-best", 2], 2), (["--n-best", 9], 4)):
        done = run("predict", model, "--candidates", file, "--json", *option, stdin=f"{query}\n\n")
        assert done.json == [
            {"output": best[:count], "probability": best[0]["score"]},
            {"output": [], "probability": 0},
        ]
    plain = run("predict", model, "--candidates", file, "--n-best", 1, stdin=f"{query}\n\n")
    assert plain.lines == [f"the soup was near Zoe\u0301\t{best[0]['score']:.6g}", ""]


def test_chinese_is_ranked(out):
    model = train("ranker", judged(300, topics=CHINESE_TOPICS), out, **LEARNING)
    assert model.evaluate(judged(60, 1, CHINESE_TOPICS))["map"] == 1


def test_a_rankers_candidates(learnt, tmp_path):
    answers = write(tmp_path / "answers.txt", "=HYPERLINK(1) bread\n")
    (line,) = run("predict", learnt("ranker"), "--candidates", answers, stdin="bread 1?\n").lines
    assert line.split("\t")[0] == "'=HYPERLINK(1) bread"
