"""Training from questions and answers, searching them, storing them, and abstaining."""

import csv
import json
import math
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from labels_kit import FILLERS, crash_at, make_task, noisy, run, train, write
from random_labellers import random_file, random_model
from training_kit import checkpoints, outcome, weights

import seqsmith
from seqsmith.errors import DataError, ModelError
from seqsmith.modelfile import ModelFile

pytestmark = pytest.mark.usefixtures("torch_threads")

# No question shares a word with its answer.
ASKED_BY = {
    "Refunds take days.": ["money", "cash"],
    "Parcels go by ship.": ["delivery", "courier"],
    "Call a plumber.": ["leak", "drip"],
}
ANSWERS = list(ASKED_BY)


def faq(count, seed=0):
    generator = random.Random(seed)
    return [
        (" ".join([generator.choice(ASKED_BY[answer]), *generator.choices(FILLERS, k=3)]), answer)
        for answer in generator.choices(ANSWERS, k=count)
    ]


def write_faq(path, rows, header=("question", "answer")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    train("ranker", faq(200), out := tmp_path_factory.mktemp("run"), steps=80, valid_every=40, batch=16)
    return out


def test_it_learns_what_words_alone_cannot_match(folder):
    model = seqsmith.load(folder)
    assert model.evaluate(faq(60, 1))["top_1_accuracy"] == 100
    assert (
        model.predict(("the leak", ANSWERS[2])).output > 0.5 > model.predict(("the leak", ANSWERS[0])).output
    )


def test_validation_searches_all_answers(out):
    generator = random.Random(0)
    rows = [(f"what of {generator.random():.9f}", f"it is {generator.random():.9f}") for _ in range(300)]
    assert train("ranker", rows, out, steps=2).info()["metrics"]["mrr"] < 0.15  # among a few it would be 0.3


def test_a_batch_has_mined_and_other_wrong_answers_and_never_a_right_one():
    rows = [
        (f"about topic{number % 20} number{number}", f"on topic{number % 20} item{number}")
        for number in range(200)
    ]
    rows += [(rows[0][0], answer) for _, answer in rows[20:200:20]]
    task, _ = make_task("ranker", rows, holdout=0, batch=64, longest=3)
    own = task._data.train.columns
    answers = task._faq.answers.items
    assert {answers[number].split()[1] for number in task._mined[10]} == {"topic1"}
    chosen = np.arange(12)
    batch = task._in_groups(task._data.train, task._faq.train_terms, chosen, np.full(12, 50))
    assert (own["question"][:11].tolist(), batch["wrong"].shape) == ([0] * 10 + [1], (1, 12, 24))
    assert batch["wrong"][0, 0].tolist() == [False] * 10 + [True] * 3 + [False] * 11  # a repeat counts once
    assert batch["wrong"][0, 10].tolist() == [True] * 10 + [False] + [True] * 2 + [False] * 11


def test_the_loss_is_of_the_logits_that_ship():
    task, _ = make_task("ranker", faq(12), holdout=0, batch=12)
    tensors = {name: own.numpy() for name, own in task.network.state_dict().items()}
    model, pairs = (
        seqsmith.Ranker(ModelFile(task.header(), tensors)),
        [own for group in task._data.train.items for own in group],
    )
    arrays = task._in_groups(task._data.train, task._faq.train_terms, np.arange(12), np.arange(12) % 3)
    total, count = task.network.eval().loss({name: torch.from_numpy(own) for name, own in arrays.items()})
    wanted = 0
    for query, right, *_ in pairs:
        odds = {own: 1 / (1 / model.predict((query, own)).output - 1) for own in ANSWERS}
        wrong = sum(odds.values()) - odds[right]
        wanted += math.log1p(wrong / odds[right]) + 0.2 * (math.log1p(1 / odds[right]) + math.log1p(wrong))
    assert (total.item(), count) == (pytest.approx(wanted, rel=1e-4), 12)


def test_resuming_is_exact_and_parts_match_a_whole_batch(out, twin, tmp_path):
    data, changes = faq(100), noisy("ranker", {})
    train("ranker", data, twin, **changes)
    crash_at(5, "ranker", data, out, **changes)
    train("ranker", data, out, **changes)
    assert outcome(out) == outcome(twin)
    for parts in (1, 2):
        train("ranker", data, tmp_path / str(parts), batch=64, accumulate=parts, epsilon=1e-4)
    np.testing.assert_allclose(*(weights(checkpoints(tmp_path / own)[-1]) for own in "12"), atol=1e-4)


def cosines(query, texts, fields):
    """From strings. Each field's texts have their own usual norm."""

    def features(word):
        runs = {f" {word} "[at : at + n] for n in (3, 4, 5) for at in range(len(word) + 3 - n)}
        return {(word,): 1} | dict.fromkeys(runs, 3 / math.sqrt(len(runs)))

    holders = Counter(own for text in texts for word in set(text.split()) for own in features(word))

    def vector(text):
        values = [
            (
                own,
                value
                * count
                * 2.2
                / (count + 1.2)
                * (1 + math.log((len(texts) + 1) / (min(holders[own], len(texts)) + 1))),
            )
            for word, count in Counter(text.split()).items()
            for own, value in features(word).items()
        ]
        return sum((Counter({own: value}) for own, value in values), Counter()), math.hypot(
            *(value for _, value in values)
        )

    asked, size = vector(query)
    vectors = list(map(vector, texts))
    usual = [
        np.mean([norm for (_, norm), other in zip(vectors, fields, strict=True) if other == field])
        for field in fields
    ]
    return [
        sum(asked[key] * own[key] for key in asked) / size / norm**0.75 / mean**0.25
        for (own, norm), mean in zip(vectors, usual, strict=True)
    ]


def searcher(**changes):
    file = random_file("ranker", widths=(2,))
    tensors = file.tensors | {"verdict": np.where(np.arange(40) < 32, 0, file.tensors["verdict"]).astype("f")}
    weights = {"question": 9, "answer": 7, "network": 0.3, "none": 2} | changes
    return seqsmith.Ranker(
        ModelFile(file.header | {"search": {"questions": weights, "answers": weights}}, tensors), threads=1
    )


def test_a_score_is_the_softmax_of_both_cosines_and_the_logit():
    model, query = searcher(), "cats cats sitting on mats"
    rows = [
        ("the cat sat", "on the mat mat"),
        ("a dog", "it barks"),
        ("sitting cats", "on the mat mat"),
        (None, "mats and hats"),
    ]
    answers = list(dict.fromkeys(answer for _, answer in rows))
    *to_answers, first, dog, second = cosines(query, [*answers, *(own for own, _ in rows[:3])], "aaaqqq")
    logits = [-math.log(1 / model.predict((query, own)).output - 1) for own in answers]
    powers = np.exp(
        9 * np.array([max(first, second), dog, to_answers[2] / 2])
        + 7 * np.array(to_answers)
        + 0.3 * np.array(logits)
    )
    hits = sorted(model.index(rows).top(query, 9), key=lambda hit: answers.index(hit.text))
    assert [hit.score for hit in hits] == pytest.approx(powers / (powers.sum() + math.exp(2)), rel=1e-3)
    assert [(hit.number, hit.question) for hit in hits] == [(2, "sitting cats"), (1, "a dog"), (3, None)]


def test_a_shortlist_finds_what_a_full_scan_does():
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefghijkl", k=6)) for _ in range(2000)]
    rows = [
        tuple(" ".join([*generator.choices(words, k=size), "the"]) for size in (4, 12)) for _ in range(3000)
    ]
    index = searcher().index(rows)
    queries = [
        " ".join(f"{word}s" for word in question.split()[:2]) + " the cat" for question, _ in rows[:60]
    ]
    short, full = (index.search(queries, n_best=count) for count in (3, 3000))
    assert [[hit.number for hit in own.output] for own in short] == [
        [hit.number for hit in own.output[:3]] for own in full
    ]
    assert np.mean([own.output[0].number == row for row, own in enumerate(short)]) > 0.7


def test_text_without_spaces_is_matched_by_pairs_of_characters():
    assert searcher(network=0).index(["京北的上海", "北京的海上"]).top("北京", 1)[0].number == 1


@pytest.mark.parametrize("int8", [[], ["--int8"]])
def test_a_stored_faq_answers_queries_and_abstains(folder, tmp_path, int8):
    rows = [*faq(30), ("who founded it", "=Ann,\nin Oslo")]
    path, stored = write_faq(tmp_path / "faq.csv", rows), tmp_path / "faq.safetensors"
    with pytest.warns(match="line break"):
        seqsmith.export(folder, stored, candidates=path, min_probability=0.5, int8=bool(int8))
    queries = "Who were the founders?\nthe\tdrip\nquantum chromodynamics\n\n"
    given = run(
        "predict", folder, "--candidates", path, "--min-probability", 0.5, "--json", stdin=queries
    ).json
    found = run("predict", stored, "--json", stdin=queries).json
    assert found == json.loads(
        json.dumps(given), parse_float=lambda own: pytest.approx(float(own), abs=0.05 if int8 else 1e-6)
    )
    assert found[0]["output"][0] | {"score": 1} == {
        "text": rows[-1][1],
        "score": 1,
        "number": 30,
        "question": rows[-1][0],
        "line": 32,
    }
    assert [own["output"] and own["output"][0]["text"] for own in found[1:]] == [ANSWERS[2], None, None]
    assert [line.split("\t")[0] for line in run("predict", stored, stdin=queries).lines] == [
        "'=Ann, in Oslo",
        ANSWERS[2],
        "",
        "",
    ]
    model = seqsmith.load(stored)
    assert model.predict(pd.DataFrame({"id": [7], "question": ["the drip"]}))[0] == model.predict("the drip")
    assert model.predict(("the drip", ANSWERS[2])).output > 0.5
    run(
        "predict",
        stored,
        write(tmp_path / "a.csv", "query\nthe drip\nquantum\n"),
        "--out",
        tmp_path / "b.csv",
    )
    assert [row["prediction"] for row in csv.DictReader((tmp_path / "b.csv").read_text().splitlines())] == [
        ANSWERS[2],
        "",
    ]
    assert "candidates" in run("export", stored, "--out", tmp_path / "a.onnx", "--onnx", status=2).stderr


def test_eval_ranks_as_a_search_does(tmp_path):
    model, rows = (
        random_model("ranker"),
        [(f"the {word} sat", f"a {word}") for word in ("cat", "dog", "mat", "zebra")],
    )
    test = [("the cat", "a  cat"), ("a dog", "a cat"), ("the mat", "a zebra"), ("what", "no such answer")]
    ranks = [
        [hit.text for hit in model.index(rows).top(query, 9)].index(" ".join(answer.split())) + 1
        for query, answer in test[:3]
    ]
    with pytest.warns(match="counted 1 question as wrong, whose answer is none of the candidates"):
        scores = model.evaluate(test, candidates=write_faq(tmp_path / "faq.csv", rows))
    assert (scores["mrr"], scores["top_1_accuracy"]) == pytest.approx(
        (sum(1 / own for own in ranks) / 4, 25 * ranks.count(1))
    )
    assert (scores["candidates"], max(ranks) > 1) == (4, True)


def test_the_columns_of_training_are_those_of_the_candidates(tmp_path, out):
    path = write_faq(
        tmp_path / "faq.csv",
        [(answer, "x", question) for question, answer in faq(30)],
        ("Antwort", "Autor", "Frage"),
    )
    model = train("ranker", path, out, query_column="Frage", candidate_column="Antwort")
    hit = model.index(path).top("drip", 1)[0]
    assert (hit.text, hit.question.split()[0]) == (ANSWERS[2], "drip")


@pytest.mark.parametrize("listed", [b"[1]", b"{", b'["a", "b"]', b'[["a", "b", "c"]]', b"[]", b'"a"'])
def test_damaged_candidates_are_refused(listed):
    file = random_model("ranker").with_candidates(["the cat"]).file
    with pytest.raises(ModelError, match="candidates"):
        seqsmith.Ranker(
            ModelFile(file.header, file.tensors | {"candidates": np.frombuffer(listed, np.uint8)})
        )


def test_refusals(out):
    with pytest.raises(DataError, match="the same answer"):
        train("ranker", [("a", "b"), ("c", "b")], out)
    with pytest.raises(DataError, match="every candidate is empty"):
        random_model("ranker").with_candidates([" "])


def test_validation_needs_a_right_answer(out):
    with pytest.raises(DataError, match="no pair of --valid"):
        train("ranker", faq(30), out, valid=[("the leak", ANSWERS[0], 0), ("the cash", ANSWERS[1], 0)])


def test_a_model_with_candidates_refuses_other_settings_and_passes_none_on(folder, out, tmp_path):
    model = seqsmith.load(folder).with_candidates(faq(30))
    with pytest.raises(seqsmith.SettingError, match="batch"):
        model.predict("the leak", batch=2)
    seqsmith.export(
        folder, stored := tmp_path / "faq.safetensors", candidates=write_faq(tmp_path / "a.csv", faq(9))
    )
    with pytest.warns(match="will not hold the candidates"):
        child = seqsmith.train("ranker", faq(30), out=out, from_=stored, steps=1, quiet=True, threads=1)
    assert not child.candidates
