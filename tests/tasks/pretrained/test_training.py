"""Training from a pretrained encoder, and distilling it."""

import numpy as np
import pytest
import torch
from labels_kit import FILLERS, classified, examples, run, sentences, write, write_data
from pretrained_kit import NO_FLAGS, TUNING
from sklearn.linear_model import LogisticRegression
from training_kit import Crash, after_each_step, checkpoints, outcome, weights

import seqsmith
from seqsmith.data.tags import Speller, chunks
from seqsmith.errors import DataError, ModelError, RunError, SettingError
from seqsmith.tasks.classifier import probe
from seqsmith.tasks.encoder.pretrained import recipe
from seqsmith.tasks.encoder.pretrained.hub import load_encoder
from seqsmith.tasks.tagger.interface import TaggerSettings
from seqsmith.training.recipe import Resources

pytestmark = pytest.mark.usefixtures("torch_threads")

QUIET = {"quiet": True, "threads": 1, "device": "cpu"}
ANSWERS = {"food": "We eat it.", "sport": "Our team won.", "sky": "See the sun."}


def data_of(kind, count=200, seed=0):
    if kind == "faq":
        return "ranker", [(text, ANSWERS[label]) for text, label in classified(count, seed)]
    if kind == "labels":
        return "classifier", [
            (text, [label, *({"we"} & set(text.split()))]) for text, label in classified(count, seed)
        ]
    return kind, examples(kind, count, seed)


@pytest.mark.parametrize(
    ("kind", "score", "least"),
    [
        ("tagger", "f1", 90),
        ("classifier", "accuracy", 95),
        ("labels", "micro_f1", 90),
        ("faq", "mrr", 0.9),
        ("ranker", "map", 0.9),
    ],
)
def test_tuning_changes_only_the_top_and_validates_what_ships(encoder, out, kind, score, least):
    (task, data), (_, valid) = data_of(kind, 300), data_of(kind, 60, 1)
    more = {"steps": 150, "valid_every": 150, "checkpoint_every": 150, "holdout": None, "valid": valid}
    more |= {"ngram_features": 0} if task == "classifier" else {}
    model = seqsmith.train(task, data, out=out, pretrained=encoder, tuned_layers=1, **TUNING | more)
    found = model.evaluate(valid, **{"candidates": data} if kind == "faq" else {})[score]
    assert found >= least
    assert model.info()["metrics"][score] == pytest.approx(found, rel=0.02)
    assert model.info()["pretrained"] | {"revision": ""} == {
        "name": encoder.name,
        "revision": "",
        "licence": "mit",
    }
    last = seqsmith.load(max((out / "checkpoints").glob("step-*"))).file.tensors
    changed = {
        name
        for name, own in load_encoder(str(encoder), 512)[1].items()
        if not np.array_equal(own, last[name])
    }
    assert {name.split(".")[2] for name in changed} == {"1"}


@pytest.mark.parametrize(("kind", "layers"), [("tagger", 2), ("tagger", 0), ("classifier", 1), ("faq", 1)])
def test_resuming_is_exact(encoder, out, twin, kind, layers):
    def crash(stepper, step):
        if step == 5:
            raise Crash

    task, data = data_of(kind)
    settings = TUNING | {"pretrained": encoder, "tuned_layers": layers, "pretrained_examples": 100}
    seqsmith.train(task, data, out=twin, **settings)
    with after_each_step(crash), pytest.raises(Crash):
        seqsmith.train(task, data, out=out, **settings)
    seqsmith.train(task, data, out=out, **settings)
    assert outcome(out) == outcome(twin)
    with pytest.raises(RunError, match="--pretrained was"):
        seqsmith.train(task, data, out=out, **TUNING)


def test_the_frozen_encoder_stays_if_tuning_does_harm(encoder, out):
    settings = TUNING | {"tuned_layers": 2, "rate": 0.3, "ngram_features": 0, "rollbacks": 9}
    model = seqsmith.train("classifier", classified(400), out=out, pretrained=encoder, **settings)
    assert model.info()["metrics"]["step"] == 0


def test_few_rows_are_cross_validated_and_the_model_needs_no_encoder_after(encoder, out, tmp_path):
    path = write_data(tmp_path / "a.tsv", "classifier", classified(90))
    assert (
        "add --pretrained sentence-transformers/"
        in run("train", "classifier", path, "--out", tmp_path / "b", **NO_FLAGS).stderr
    )
    said = run("train", "classifier", path, "--out", out, "--pretrained", encoder, **NO_FLAGS).stderr
    assert "keeps its encoder frozen" in said
    assert "add --pretrained" not in said
    run("export", out, "--out", small := tmp_path / "small.safetensors", "--int8")
    assert run("predict", small, "--explain", stdin="we saw the soup\n").stdout.startswith("food\tsoup")
    assert str(encoder.parent).encode() not in small.read_bytes()


@pytest.mark.parametrize("kind", ["tagger", "classifier", "faq"])
def test_fine_tuning_keeps_the_parents_encoder(encoder, out, twin, kind):
    task, data = data_of(kind)
    parent = seqsmith.train(task, data, out=twin, pretrained=encoder, tuned_layers=1, **TUNING)
    more = {
        "tagger": sentences(30, 1, {"DAY": ["sun"]}),
        "classifier": classified(30, 1, {"new": ["Rome"]}),
        "faq": [],
    }
    child = seqsmith.train(task, data + more[kind], out=out, from_=twin, tuned_layers=2, **TUNING)
    assert child.info()["pretrained"] == parent.info()["pretrained"]
    assert len(child.spec.labels) == len(parent.spec.labels) + (kind != "faq")
    with pytest.raises(SettingError, match="--hidden does not apply"):
        seqsmith.train(task, data, out=out, from_=twin, hidden=8, **TUNING)


def test_a_stored_faq_matches_questions_by_meaning_also_through_a_shortlist(encoder, out):
    model = seqsmith.train(*data_of("faq"), out=out, pretrained=encoder, **TUNING)
    weights = {"question": 0, "meaning": 30, "answer": 0, "network": 0, "none": 0}
    header = model.file.header | {"search": {"questions": weights}}
    model = seqsmith.Ranker(type(model.file)(header, model.file.tensors))
    questions = list(dict.fromkeys(text for text, _ in classified(1300, 2)))
    stored = model.with_candidates([(own, f"answer {number}") for number, own in enumerate(questions)])
    queries = [text for text, _ in classified(20, 3)]
    cosines = model.native.embed(queries, 1) @ model.native.embed(questions, 1).T
    assert [own.output[0].number for own in stored.predict(queries)] == cosines.argmax(axis=1).tolist()


@pytest.mark.parametrize("is_multi", [False, True])
def test_a_probe_is_scikit_learns_logistic_regression(is_multi):
    generator = np.random.default_rng(0)
    labels = np.arange(300) % 3
    vectors = (np.eye(8)[labels] + generator.normal(size=(300, 8))).astype("f")
    marks = torch.eye(3)[labels]
    fitted = probe.fit_probe(torch.tensor(vectors), marks, torch.ones(300), is_multi=is_multi)
    logits = torch.tensor(vectors @ fitted["output.weight"].T + fitted["output.bias"])
    other = LogisticRegression(C=1e3).fit(vectors, labels == 2 if is_multi else labels).predict_proba(vectors)
    np.testing.assert_allclose(
        (logits.sigmoid() if is_multi else logits.softmax(dim=1))[:, 2], other[:, -1], atol=0.03
    )


def test_more_time_tunes_more_layers_and_little_time_reads_fewer_examples(encoder, monkeypatch):
    monkeypatch.setattr(recipe, "_seconds_a_piece", lambda *_: 1e-4)
    spec, work = load_encoder(str(encoder), 64)[0], recipe.Work(10_000, 2e5, 2e5, 1e3)
    plan = recipe.Plan(16, 2, 4, 1e-4, 1e-3)
    chosen = [
        recipe.choose(TaggerSettings(time=own), spec, plan, work, Resources(torch.device("cpu"), 1, own))
        for own in (10, 30, 70, 200)
    ]
    assert [own.tuned_layers for own in chosen] == [0, 0, 1, 2]
    assert [own.pretrained_examples < 10_000 for own in chosen] == [True, False, False, False]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tuned_layers": 1}, "needs --pretrained"),
        ({"pretrained": "a", "from_": "b"}, "drop --pretrained"),
        ({"pretrained": "a", "arch": "linear"}, "--arch does not apply"),
        ({"teacher": "a"}, "needs --unlabelled"),
        ({"unlabelled": "a"}, "needs --teacher"),
    ],
)
def test_settings_that_do_not_go_together(out, settings, message):
    with pytest.raises(SettingError, match=message):
        seqsmith.train("classifier", classified(30), out=out, **QUIET | settings)


@pytest.mark.parametrize("kind", ["tagger", "classifier", "labels", "faq"])
def test_a_student_learns_words_that_only_its_teacher_and_the_unlabelled_texts_have(
    encoder, out, twin, tmp_path, kind
):
    task, data = data_of(kind, 400)
    more = {"steps": 150, "valid_every": 150, "checkpoint_every": 150}
    seqsmith.train(task, data, out=twin, pretrained=encoder, tuned_layers=1, **TUNING | more)
    texts = [" ".join(own[0]) if kind == "tagger" else own[0] for own in data]
    unknown = {"soup", "fog", "Oslo"}
    few = [own for own, text in zip(data, texts, strict=True) if unknown.isdisjoint(text.split())][:60]
    path = write(tmp_path / "more.txt", "\n".join(texts))
    sizes = {"hidden": 16, "embedding": 12, "steps": 150, "rate": 0.02}
    student = seqsmith.train(task, few, out=out, teacher=twin, unlabelled=path, **QUIET | sizes)
    assert "pretrained" not in student.info()
    if kind == "tagger":
        assert [own.label for own in student.predict("then near Oslo").entities] == ["LOC"]
    elif kind == "faq":
        assert (
            student.evaluate(
                [("it was soup", ANSWERS["food"]), ("and the fog", ANSWERS["sky"])],
                candidates=list(ANSWERS.values()),
            )["mrr"]
            == 1
        )
    else:
        found = [own.output for own in student.predict(["it was soup", "and the fog"])]
        assert found == ([["food"], ["sky"]] if kind == "labels" else ["food", "sky"])


def test_a_teacher_must_fit_the_data_and_have_new_texts(out, twin, tmp_path):
    seqsmith.train("classifier", data := classified(100), out=twin, **QUIET)
    settings = {
        "out": out,
        "teacher": twin,
        "unlabelled": write(tmp_path / "a.txt", data[0][0].upper()),
        **QUIET,
    }
    with pytest.raises(DataError, match="no text that the data lacks"):
        seqsmith.train("classifier", data, **settings)
    with pytest.raises(ModelError, match="does not know the label 'new'"):
        seqsmith.train("classifier", [*data, *((own, "new") for own in FILLERS)], **settings)
    with pytest.raises(ModelError, match="give a tagger"):
        seqsmith.train("tagger", sentences(30), **settings)


def test_a_student_keeps_the_datas_labels_and_scheme(out, twin, tmp_path):
    data = sentences(200)
    speller = Speller("bioes", ())
    other = [(tokens, speller.tags(chunks(tags), len(tags))) for tokens, tags in data]
    seqsmith.train("tagger", other, out=twin, hidden=16, embedding=12, steps=60, **QUIET)
    people = [(tokens, [own if own.endswith("PER") else "O" for own in tags]) for tokens, tags in data[:60]]
    path = write(tmp_path / "a.txt", "\n".join(" ".join(tokens) for tokens, _ in data))
    student = seqsmith.train(
        "tagger", people, out=out, teacher=twin, unlabelled=path, hidden=8, steps=2, **QUIET
    )
    assert student.spec.labels == ("B-PER", "I-PER", "O")


def test_a_sample_keeps_rare_labels_and_a_budget_of_steps_is_taken(encoder, out):
    data = [*classified(300), ("near Rome", "rare")]
    settings = {"pretrained_examples": 20, "steps": 3, "ngram_features": 0, "holdout": 0}
    model = seqsmith.train("classifier", data, out=out, pretrained=encoder, **QUIET | settings)
    assert (model.predict("near Rome").output, model.info()["metrics"]["step"]) == ("rare", 3)


@pytest.mark.parametrize("kind", ["tagger", "classifier", "faq", "ranker"])
def test_pytorchs_own_kernels_which_a_gpu_uses_train_alike(encoder, out, twin, kind):
    task, data = data_of(kind)
    settings = TUNING | {"pretrained": encoder, "tuned_layers": 1, "dropout": 0, "epsilon": 1e-4}
    for folder, native in ((out, True), (twin, False)):
        seqsmith.train(task, data, out=folder, native=native, **settings)
    np.testing.assert_allclose(*(weights(checkpoints(own)[-1]) for own in (out, twin)), atol=2e-3)
