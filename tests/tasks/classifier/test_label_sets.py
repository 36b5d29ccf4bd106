"""Several labels for a text."""

import csv
import json
import math
import random

import pytest
from labels_kit import FILLERS, LEARNING, crash_at, noisy, run, train, write
from sklearn.metrics import accuracy_score, f1_score
from sklearn.preprocessing import MultiLabelBinarizer
from training_kit import outcome

import seqsmith
from seqsmith.data.records import Reading
from seqsmith.errors import DataError
from seqsmith.tasks.classifier.corpus import read_classified

pytestmark = pytest.mark.usefixtures("torch_threads")

WORDS = {"bug report": ("crash", 0.4), "money": ("invoice", 0.4), "rare": ("lawyer", 0.02)}


def labelled(count, seed=0, missed=0.0):
    """Each label has its word. `missed` is the share of the labels that were not given."""
    generator, found = random.Random(seed), []
    for _ in range(count):
        labels = [label for label, (_, share) in WORDS.items() if generator.random() < share]
        words = [*(WORDS[label][0] for label in labels), *generator.choices(FILLERS, k=4)]
        generator.shuffle(words)
        found.append((" ".join(words), [label for label in labels if generator.random() >= missed]))
    return found


@pytest.fixture(scope="module", params=["n-grams", "both"])
def folder(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    if request.param == "n-grams":
        seqsmith.train("classifier", labelled(600), out=out, quiet=True, threads=1)
    else:
        train("classifier", labelled(600), out, **LEARNING)
    return out


def test_each_text_gets_its_labels_or_none(folder):
    model = seqsmith.load(folder)
    results = model.predict(
        ["we saw the invoice and it crash", "it was near the lawyer", "we saw it near the", ""]
    )
    assert [sorted(own.output) for own in results] == [["bug report", "money"], ["rare"], [], []]
    assert all([choice.output for choice in own.n_best] == own.output for own in results)
    assert results[0].probability > 0.5
    assert results[3].probability == 0


def test_a_score_is_each_labels_chance_to_be_in_or_out(folder):
    model, text = seqsmith.load(folder), "the invoice was near"
    chances = dict(model.predict(text, n_best=9).n_best)
    wanted = [
        math.log(chances[label] if label == "rare" else 1 - chances[label]) for label in model.spec.labels
    ]
    assert [own.per_symbol for own in model.score([(text, ["rare"]), (text, "rare")])] == [
        pytest.approx(wanted, rel=1e-4)
    ] * 2


def test_the_scores_are_scikit_learns(folder):
    model, test = seqsmith.load(folder), labelled(300, 1, missed=0.3)
    marks = MultiLabelBinarizer(classes=list(WORDS)).fit_transform
    both = (
        marks([labels for _, labels in test]),
        marks([own.output for own in model.predict(text for text, _ in test)]),
    )
    wanted = {f"{kind}_f1": 100 * f1_score(*both, average=kind) for kind in ("macro", "micro")}
    wanted["accuracy"] = 100 * accuracy_score(*both)
    assert {name: model.evaluate(test)[name] for name in wanted} == pytest.approx(wanted)
    assert wanted["macro_f1"] < 95


def test_the_command_line(folder, tmp_path):
    texts = write(tmp_path / "a.txt", "it was the crash near our invoice\nwe saw it near the\n")
    assert [sorted(line.split("\t")) for line in run("predict", folder, texts).lines] == [
        ["bug report", "money"],
        [""],
    ]
    run("predict", folder, texts, "--out", tmp_path / "a.csv")
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert [sorted(json.loads(row["prediction"])) for row in rows] == [["bug report", "money"], []]
    words = run("predict", folder, texts, "--explain", "--json").json[0]["words"]
    assert {own["label"]: own["text"] for own in words[::-1]} == {"bug report": "crash", "money": "invoice"}


def test_a_label_that_is_seldom_likely_is_still_found(out):
    model = seqsmith.train("classifier", labelled(1900, missed=0.65), out=out, quiet=True, threads=1)
    result = model.predict("we saw the lawyer near it")
    assert (result.output, result.n_best[0].probability < 0.5) == (["rare"], True)


def test_resuming_is_exact(out, twin):
    data, changes = labelled(80), noisy("classifier", {})
    train("classifier", data, twin, **changes)
    crash_at(5, "classifier", data, out, **changes)
    train("classifier", data, out, **changes)
    assert outcome(out) == outcome(twin)


def test_no_multi_label_gives_one(out):
    with pytest.warns(seqsmith.SeqsmithWarning) as caught:
        assert train("classifier", labelled(60), out, multi_label=False).predict("crash").output in WORDS
    assert ["no label" in str(own.message) for own in caught] == [True, False]


@pytest.mark.parametrize(
    "content",
    [
        'text,labels\nup,"[""a"", ""C#""]"\ndown,"[""a""]"\nleft,[]\n',
        'text,labels\nup,"a, C#"\ndown,a\nleft,[]\n',
        "text,labels\nup,a|C#\ndown,a|\nleft,[]\n",
        "id,comment_text,a,C#\n7,up,1,1\n8,down,TRUE,0\n9,left,0,\n",
    ],
)
def test_the_forms_in_which_people_save_them(tmp_path, content):
    items, _ = read_classified([write(tmp_path / "a.csv", content)], Reading(), multi_label=True)
    assert [own[:2] for own in items] == [("up", ("a", "C#")), ("down", ("a",)), ("left", ())]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('text,labels\nup,a|b\ndown,"a,b"\n', "parted by ',' or by '|'"),
        ("text,a,b\n" + "up,1,0\n" * 1000 + "down,1,maybe\n", "line 1,002: a label's cell holds 'maybe'"),
    ],
    ids=["separators", "mark"],
)
def test_what_is_unclear_is_refused(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read_classified([write(tmp_path / "a.csv", content)], Reading(), multi_label=True)


def test_lists_of_one_label_make_no_multi_label_model(out):
    with pytest.warns(match="dropped 1 example with an empty list"):
        model = train("classifier", [("up", ["a"]), ("down", ["b"]), ("left", [])], out)
    assert model.predict("up").output in "ab"


def test_few_rows_with_several_labels_train_a_model_of_one(out):
    data = [own for own in labelled(200) if own[1]]
    with pytest.warns(match="once for each"):
        model = seqsmith.train("classifier", data, out=out, multi_label=False, quiet=True, threads=1)
    assert model.predict("we saw the invoice").output == "money"


def test_one_label_and_none_need_the_flag(out):
    data = [(text, [own for own in labels if own == "money"]) for text, labels in labelled(200)]
    with pytest.warns(match="--multi-label would keep"), pytest.raises(DataError, match="every example"):
        seqsmith.train("classifier", data, out=out, quiet=True, threads=1)
    model = seqsmith.train("classifier", data, out=out, multi_label=True, quiet=True, threads=1)
    assert [own.output for own in model.predict(["the invoice", "we saw it"])] == [["money"], []]


def test_a_stray_cell_in_a_labels_column_is_refused(tmp_path):
    path = write(tmp_path / "a.csv", "text,a,b,c\nup,1,0,0\ndown,n/a,1,0\nleft,0,1,1\nright,0,0,1\n")
    with pytest.raises(DataError, match="line 3: a label's cell holds 'n/a'"):
        read_classified([path], multi_label=True)


@pytest.mark.parametrize(
    "rows",
    ["up,a\nup,b\ndown,b\nleft,c\nright,a\nin,c\nin,a\n", 'up,a b\ndown,b\nleft,c\nright,a\nin,"c\na"\n'],
)
def test_a_row_for_each_label_or_spaces_between_them(tmp_path, rows):
    path = write(tmp_path / "a.csv", f"text,label\n{rows}")
    found = [own.labels for own in read_classified([path], multi_label=True)[0]]
    assert found == [("a", "b"), ("b",), ("c",), ("a",), ("c", "a")]


@pytest.mark.parametrize(
    ("table", "remedy"),
    [
        ("text,label\nup,a b\ndown,b\nleft,c\nright,a\nin,c a\n", "--label-separator ' '"),
        ("text,a,b\nup,1,0\ndown,1,1\nleft,0,1\n", "add --multi-label"),
    ],
)
def test_what_may_be_several_labels_is_refused_with_its_flag(tmp_path, table, remedy):
    with pytest.raises(DataError, match=remedy):
        read_classified([write(tmp_path / "a.csv", table)], multi_label=None)
