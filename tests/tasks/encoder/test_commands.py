"""`predict`, `eval`, `export` and `info`, on models that have learnt an easy rule."""

import re

import pytest
from labels_kit import (
    LEARNING,
    TASKS,
    as_input,
    examples,
    flags,
    judged,
    run,
    sentences,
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
        ("classifier", "predict --top-k 2", "give --n-best"),
        ("classifier", "predict --n-best 0", "--n-best must be at least 1"),
        ("classifier", "predict --n-best few", "--n-best must be a whole number"),
        ("classifier", "eval EMPTY --batch 2", "--batch does not apply"),
        ("classifier", "eval EMPTY", "empty.txt"),
        ("ranker", "predict --n-best 2", "add --candidates FILE"),
        ("ranker", "predict --candidates EMPTY", "empty.txt is empty"),
        ("ranker", "predict --candidates absent.txt", "absent.txt"),
        ("ranker", "predict --candidates EMPTY --batch 4", "--batch does not apply to candidates"),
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
