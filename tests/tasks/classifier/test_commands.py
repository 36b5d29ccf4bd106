"""A classifier on the command line."""

import pytest
from labels_kit import (
    CHINESE_TOPICS,
    LEARNING,
    TOPICS,
    classified,
    run,
    train,
    write,
    write_data,
)

pytestmark = pytest.mark.usefixtures("torch_threads")


def test_the_likeliest_labels(learnt):
    text = "we saw the soup\n\n"
    result, empty = run("predict", learnt("classifier"), "--n-best", 9, "--json", stdin=text).json
    labels, chances = zip(*((each["output"], each["probability"]) for each in result["n_best"]), strict=True)
    assert (labels[0], sorted(labels), empty["n_best"]) == ("food", sorted(TOPICS), [])
    assert list(chances) == sorted(chances, reverse=True)
    assert sum(chances) == pytest.approx(1)
    plain = f"food\t{chances[0]:.4f}\t{labels[1]}\t{chances[1]:.4f}"
    assert run("predict", learnt("classifier"), "--n-best", 2, stdin=text).lines == [plain, ""]


def test_a_label_first_seen_in_evaluation_is_wrong_and_named(learnt, tmp_path):
    rows = [("we saw the soup", "food"), ("we saw the rice", "天空"), ("it was our team", "sport")] * 2
    data = write_data(tmp_path / "texts.tsv", "classifier", rows)
    done = run("eval", learnt("classifier"), data, "--json")
    assert "'天空' (2)" in done.stderr
    assert done.json[0]["unknown_labels"] == ["天空"]
    assert (done.json[0]["accuracy"], done.json[0]["macro_f1"]) == pytest.approx((200 / 3, 500 / 9))
    # A Chinese character takes two columns of a terminal.
    assert run("eval", learnt("classifier"), data).stdout.split("\n\n")[1::2] == [
        "label  precision  recall      f1  support\n"
        "food       50.00  100.00   66.67        2\n"
        "sport     100.00  100.00  100.00        2\n"
        "天空        0.00    0.00    0.00        2",
        "true \\ predicted  1  2  3\n"
        "1 food            2  .  .\n"
        "2 sport           .  2  .\n"
        "3 天空            2  .  .\n",
    ]


def test_many_labels_get_a_list_of_mistakes_instead_of_a_table(learnt, tmp_path):
    rows = [("we saw the soup", f"kind{number}") for number in [*range(20), 7]] + [
        ("we saw rice", "food")
    ] * 3
    done = run("eval", learnt("classifier"), write_data(tmp_path / "texts.tsv", "classifier", rows))
    mistakes = [line.split() for line in done.stdout.split("\n\n")[-1].splitlines()[1:]]
    assert (mistakes[0], len(mistakes)) == (["kind7", "food", "2"], 20)


def test_chinese_is_classified(out):
    model = train("classifier", classified(300, topics=CHINESE_TOPICS), out, **LEARNING)
    assert model.evaluate(classified(50, 1, CHINESE_TOPICS))["accuracy"] == 100


SHOWN = {"=1+1": "'=1+1", "a\tb": r"a\tb", "\x1b[2Jx": r"\x1b[2Jx", "-1": "-1"}
WORDS = ["bread", "goal", "rain", "violin"]


def test_a_classifiers_labels(tmp_path, out):
    data = classified(200, topics={label: [word] for label, word in zip(SHOWN, WORDS, strict=True)})
    train("classifier", data, out, **LEARNING)
    texts = "".join(f"the {word} was\n" for word in WORDS)
    assert run("predict", out, stdin=texts).lines == list(SHOWN.values())
    assert [line["output"] for line in run("predict", out, "--json", stdin=texts).json] == list(SHOWN)
    for line in run("predict", out, "--n-best", 4, stdin=texts).lines:
        assert sorted(line.split("\t")[::2]) == sorted(SHOWN.values())
    table = write(tmp_path / "a.csv", "text,label\n" + "".join(f'{text},"{label}"\n' for text, label in data))
    for printed in (run("eval", out, table).stdout, run("info", out).stdout):
        words = printed.replace(",", "").split()
        assert set(SHOWN.values()) <= set(words)
        assert "=1+1" not in words


def test_two_common_spellings_need_a_flag_once(tmp_path, out):
    topics = {"Polish": ["Warsaw"], "polish": ["wax"], "7": ["fog"], "7.0": ["sun"]}
    data = write_data(tmp_path / "a.tsv", "classifier", classified(200, topics=topics))
    assert "--label-spellings keep" in run("train", "classifier", data, "--out", out, status=2).stderr
    run("train", "classifier", data, "--out", out, label_spellings="keep", **LEARNING)
    (scores,) = run("eval", out, data, "--json").json
    assert (sorted(scores["per_label"]), scores["accuracy"]) == (sorted(topics), 100)
