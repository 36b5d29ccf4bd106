"""`predict`, `eval`, `export` and `info`, on models that have learnt an easy rule."""

import re

import pytest
from labels_kit import (
    CHINESE_TOPICS,
    LEARNING,
    TASKS,
    TOPICS,
    as_input,
    classified,
    examples,
    flags,
    judged,
    run,
    sentences,
    train,
    write,
    write_data,
)

each_task = pytest.mark.parametrize("task", TASKS)
RATES = {
    "tagger": ("accuracy", "f1", "precision", "recall"),
    "segmenter": ("f1", "precision", "recall"),
    "classifier": ("accuracy", "macro_f1"),
    "ranker": ("map", "mrr"),
}


def inputs(task, items):
    return "".join(as_input(task, item) + "\n" for item in items)


def wanted(task, item):
    return item if task == "segmenter" else item[-1]


def outputs(task, done):
    return [round(line["output"]) if task == "ranker" else line["output"] for line in done.json]


@each_task
def test_predictions_follow_the_rule_plain_and_in_json(learnt, task):
    unseen = examples(task, 30, seed=1)
    as_json, plain = (
        run("predict", learnt(task), *more, stdin=inputs(task, unseen)) for more in (["--json"], [])
    )
    assert outputs(task, as_json) == [wanted(task, item) for item in unseen]
    parse = {"classifier": str, "ranker": lambda line: pytest.approx(float(line), rel=1e-5)}.get(
        task, str.split
    )
    assert [line["output"] for line in as_json.json] == list(map(parse, plain.lines))
    assert run("predict", learnt(task), "--json", "--batch", 1, stdin=inputs(task, unseen)) == as_json


@each_task
def test_eval_gives_full_marks_plain_and_in_json(learnt, tmp_path, task):
    data = write_data(tmp_path / "unseen.txt", task, examples(task, 30, seed=1))
    (scores,), plain = run("eval", learnt(task), data, "--json").json, run("eval", learnt(task), data)
    full = 1 if task == "ranker" else 100
    for name in RATES[task]:
        assert scores[name] == full
        assert [name, f"{full}.0000"] in map(str.split, plain.lines)
    assert plain.stderr == ""


@each_task
def test_int8_is_smaller_and_follows_the_rule(learnt, tmp_path, task):
    small, unseen = tmp_path / "int8.safetensors", examples(task, 30, seed=1)
    run("export", learnt(task), "--out", small, "--int8")
    done = run("predict", small, "--json", stdin=inputs(task, unseen))
    assert outputs(task, done) == [wanted(task, item) for item in unseen]
    assert small.stat().st_size < 0.7 * (learnt(task) / "model.safetensors").stat().st_size
    (before,), (after,) = (run("info", model, "--json").json for model in (learnt(task), small))
    assert after == before | {"weights": "int8"} != before


@pytest.mark.parametrize(
    ("task", "row"),
    [
        ("tagger", "tags B-LOC, B-PER, I-LOC, I-PER, O"),
        ("segmenter", "unit char"),
        ("classifier", "labels food, sky, sport"),
        ("ranker", "widths 1, 2"),
    ],
)
def test_info(learnt, task, row):
    rows = {" ".join(line.split()) for line in run("info", learnt(task)).lines}
    assert {f"task {task}", "hidden 16", "weights fp32", row} <= rows


@pytest.mark.parametrize(
    "task", [task if task == "segmenter" else pytest.param(task, marks=pytest.mark.slow) for task in TASKS]
)
def test_real_processes_in_an_ascii_locale(learnt, tmp_path, command_line, task):
    locale, unseen = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}, examples(task, 30, 1)
    data = write_data(tmp_path / "data.txt", task, examples(task, 300))
    command_line("train", task, data, "--out", "run", *flags(task, **LEARNING), environment=locale)
    text = inputs(task, unseen)
    done = command_line("predict", "run", "--json", stdin=text.encode(), environment=locale)
    assert done.stdout == run("predict", learnt(task), "--json", stdin=text).stdout


@pytest.mark.parametrize(
    ("task", "empty"), [("tagger", []), ("segmenter", []), ("classifier", ""), ("ranker", 0)]
)
def test_empty_lines_keep_their_place(learnt, task, empty):
    first, second = examples(task, 3, seed=1)[:2]
    text = f"\n{as_input(task, first)}\r\n \t \n{as_input(task, second)}"
    done = run("predict", learnt(task), "--json", stdin=text)
    assert outputs(task, done) == [empty, wanted(task, first), empty, wanted(task, second)]
    assert run("predict", learnt(task), stdin=text).lines[::2] == ["0" if task == "ranker" else ""] * 2
    assert run("predict", learnt(task)).stdout == ""


def test_a_line_of_100_000_characters(learnt):
    def predict(task, line):
        (result,) = run("predict", learnt(task), "--json", stdin=line).json
        return result["output"]

    assert predict("tagger", "we saw Bob and it " * 5600) == ["O", "O", "B-PER", "O", "O"] * 5600
    assert len(predict("tagger", "x" * 100_000)) == 1
    assert predict("segmenter", "我喜欢北京" * 20_000) == ["我", "喜欢", "北京"] * 20_000
    assert predict("classifier", "we saw it " * 10_000 + "soup and it") == "food"
    assert 0 <= predict("ranker", "we saw food\t" + "we saw it " * 10_000) <= 1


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


def test_a_dictionary_keeps_words_whole(learnt, tmp_path):
    model, words = learnt("segmenter"), write(tmp_path / "words.txt", "北京大学 120 n\n")
    assert run("predict", model, stdin="我在北京大学").lines == ["我 在 北京 大学"]
    assert run("predict", model, "--dictionary", words, stdin="我在北京大学").lines == ["我 在 北京大学"]
    gold = write(tmp_path / "gold.txt", "我 在 北京大学\n")
    assert run("eval", model, gold, "--json").json[0]["f1"] == pytest.approx(200 * 2 / 7)
    assert run("eval", model, gold, "--json", "--dictionary", words).json[0]["f1"] == 100


@pytest.mark.parametrize("option", ["--n-best", "--top-k"])
def test_the_likeliest_labels(learnt, option):
    text = "we saw the soup\n\n"
    result, empty = run("predict", learnt("classifier"), option, 9, "--json", stdin=text).json
    labels, chances = zip(*((each["output"], each["probability"]) for each in result["n_best"]), strict=True)
    assert (labels[0], sorted(labels), empty["n_best"]) == ("food", sorted(TOPICS), [])
    assert list(chances) == sorted(chances, reverse=True)
    assert sum(chances) == pytest.approx(1)
    plain = f"food\t{chances[0]:.4f}\t{labels[1]}\t{chances[1]:.4f}"
    assert run("predict", learnt("classifier"), option, 2, stdin=text).lines == [plain, ""]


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
        {"text": text, "score": pair["output"], "line": line}
        for line, (text, pair) in enumerate(zip(texts, pairs, strict=True), start=1)
        if text
    ]
    best = sorted(scored, key=lambda hit: -hit["score"])
    for option, count in (([], 3), (["--top-k", 2], 2), (["--n-best", 9], 4)):
        done = run("predict", model, "--candidates", file, "--json", *option, stdin=f"{query}\n\n")
        assert done.json == [{"output": best[:count]}, {"output": []}]
    plain = run("predict", model, "--candidates", file, "--top-k", 1, stdin=f"{query}\n\n")
    assert plain.lines == [f"the soup was near Zoe\u0301\t{best[0]['score']:.6g}", ""]


def test_a_label_first_seen_in_evaluation_is_wrong_and_named(learnt, tmp_path):
    rows = [("we saw the soup", "food"), ("we saw the rice", "天空"), ("it was our team", "sport")] * 2
    data = write_data(tmp_path / "texts.tsv", "classifier", rows)
    done = run("eval", learnt("classifier"), data, "--json")
    assert "'天空' (2)" in done.stderr
    assert done.json[0]["unknown_labels"] == ["天空"]
    assert (done.json[0]["accuracy"], done.json[0]["macro_f1"]) == pytest.approx((200 / 3, 500 / 9))
    # A Chinese character takes two columns of a terminal.
    assert run("eval", learnt("classifier"), data).stdout.split("\n\n")[1:] == [
        "label  precision  recall      f1  support\n"
        "food       50.00  100.00   66.67        2\n"
        "sport     100.00  100.00  100.00        2\n"
        "天空        0.00    0.00    0.00        2",
        "true \\ predicted  1  2  3\n"
        "1 food            2  .  .\n"
        "2 sport           .  2  .\n"
        "3 天空            2  .  .\n",
    ]


def test_a_tag_first_seen_in_evaluation_is_wrong_and_named(learnt, tmp_path):
    items = [(["Bob", "saw", "Rome", "then"], ["B-PER", "O", "B-ORG", "O"])]
    done = run("eval", learnt("tagger"), write_data(tmp_path / "a.txt", "tagger", items), "--json")
    assert "'B-ORG' (1)" in done.stderr
    assert [done.json[0][name] for name in ("accuracy", "f1", "unknown_labels")] == [75, 50, ["B-ORG"]]


def test_many_labels_get_a_list_of_mistakes_instead_of_a_table(learnt, tmp_path):
    rows = [("we saw the soup", f"kind{number}") for number in [*range(20), 7]] + [
        ("we saw rice", "food")
    ] * 3
    done = run("eval", learnt("classifier"), write_data(tmp_path / "texts.tsv", "classifier", rows))
    mistakes = [line.split() for line in done.stdout.split("\n\n")[-1].splitlines()[1:]]
    assert (mistakes[0], len(mistakes)) == (["kind7", "food", "2"], 20)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("tagger", "predict --beam 3", "--beam does not apply to a model of the task tagger"),
        ("tagger", "predict --n-best 2", "--n-best does not apply"),
        ("tagger", "predict --dictionary EMPTY", "--dictionary does not apply"),
        ("tagger", "predict --tag-column xpos", "add --conllu"),
        ("tagger", "predict --conllu --json", "drop --json"),
        ("tagger", "predict --conllu --tag-column form", "after the form"),
        ("tagger", "predict --conllu --tag-column pos", "no column 'pos'"),
        ("tagger", "predict --batch 0", "--batch must be at least 1"),
        ("tagger", "eval EMPTY --label-column 2", "--label-column does not apply"),
        ("tagger", "score", "to `seqsmith predict`"),
        ("segmenter", "predict --conllu", "--conllu does not apply"),
        ("segmenter", "predict --dictionary absent.txt", "absent.txt"),
        ("segmenter", "eval EMPTY --context 5", "--context does not apply"),
        ("segmenter", "generate", "to `seqsmith predict`"),
        ("classifier", "predict --candidates EMPTY", "--candidates does not apply"),
        ("classifier", "predict --n-best 2 --top-k 2", "give one of them"),
        ("classifier", "predict --top-k 0", "--top-k must be at least 1"),
        ("classifier", "predict --n-best few", "--n-best must be a whole number"),
        ("classifier", "eval EMPTY --batch 2", "--batch does not apply"),
        ("classifier", "eval EMPTY", "empty.txt"),
        ("ranker", "predict --top-k 2", "add --candidates FILE"),
        ("ranker", "predict --candidates EMPTY", "empty.txt is empty"),
        ("ranker", "predict --candidates absent.txt", "absent.txt"),
        ("ranker", "predict --candidates EMPTY --batch 4", "--batch does not apply with --candidates"),
        ("ranker", "predict", "standard input, line 2: give a query, one tab and a candidate"),
    ],
)
def test_refusals(learnt, tmp_path, task, options, message):
    command, *rest = (
        write(tmp_path / "empty.txt", "\n") if word == "EMPTY" else word for word in options.split()
    )
    done = run(command, learnt(task), *rest, stdin="a\tb\nc\n", status=2)
    assert message in done.stderr
    assert done.stdout == ""


def test_chinese_is_classified(out):
    model = train("classifier", classified(300, topics=CHINESE_TOPICS), out, **LEARNING)
    assert model.evaluate(classified(50, 1, CHINESE_TOPICS))["accuracy"] == 100


def test_chinese_is_ranked(out):
    model = train("ranker", judged(300, topics=CHINESE_TOPICS), out, **LEARNING)
    assert model.evaluate(judged(60, 1, CHINESE_TOPICS))["map"] == 1


@pytest.mark.parametrize(
    ("task", "data", "rates"),
    [
        ("tagger", sentences(60), r"f1 #, precision #, recall #, accuracy #"),
        ("tagger", [(tokens, [tag[-1] for tag in tags]) for tokens, tags in sentences(60)], "accuracy #"),
        ("ranker", judged(60), r"map \d\.\d{4}, mrr \d\.\d{4}"),
    ],
    ids=["entities", "plain tags", "ranker"],
)
def test_progress_shows_each_rate_once_and_in_enough_digits(tmp_path, out, task, data, rates):
    done = run("train", task, write_data(tmp_path / "data.txt", task, data), "--out", out, steps=1)
    line = r"valid loss \d\.\d{4}, " + rates.replace("#", r"\d+\.\d\d")
    assert re.search(rf"step 1  {line}  \(best\)\n", done.stderr)
    assert re.search(rf"best model: .* \({line} at step 1\)\n", done.stderr)
