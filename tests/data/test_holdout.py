"""No score flatters: repeats stay on one side, and fine-tuning neither favours the parent nor forgets."""

import math
import random
from pathlib import Path
from pkgutil import resolve_name

import pytest
from PIL import Image

import seqsmith
from seqsmith import DataError
from seqsmith.data.sources import Texts, as_source
from seqsmith.modelfile import ModelFile
from seqsmith.tasks import find_task
from seqsmith.tasks.lm.data import load_corpus
from seqsmith.training.job import Job

pytestmark = pytest.mark.filterwarnings("ignore::seqsmith.SeqsmithWarning")

QUICK = {"threads": 1, "quiet": True, "device": "cpu"}
EXAMPLE = {
    "lm": lambda text, odd: [text],
    "seq2seq": lambda text, odd: [(text, "ab"[odd])],
    "tagger": lambda text, odd: [(text.split(), ["AB"[odd]] * len(text.split()))],
    "segmenter": lambda text, odd: [text.split()],
    "classifier": lambda text, odd: [(text, "ab"[odd])],
    "ranker": lambda text, odd: [(text, "yes", 1), (text, "no", 0)],
}
TOPICS = {"sky": ["fog", "sun", "rain"], "food": ["rice", "soup", "pie"], "sport": ["goal", "race", "team"]}


def phrases(count, seed=0):
    draw = random.Random(seed)
    return [" ".join("".join(draw.choices("abcdefé", k=4)) for _ in range(3)) for _ in range(count)]


def sides(task, texts, **given):
    """The inputs of training and of validation, without case or spaces."""
    given |= {"lm": {"lines": True}, "classifier": {"arch": "cnn"}}.get(task, {})
    data = [item for number, text in enumerate(texts) for item in EXAMPLE[task](text, number % 2)]
    job = Job(task, as_source(data), None, Path("unused"), given, True, 0)
    rows = resolve_name(find_task(task).dataset)(
        job, find_task(task).settings(**given), lambda *_: None
    ).rows()
    return [{"".join(row.text.split("|")[0].lower().split()) for row in part} for part in rows[1:3]]


@pytest.mark.parametrize("task", EXAMPLE)
def test_repeats_in_any_case_or_spacing_stay_on_one_side(task):
    texts = phrases(400)
    train, valid = sides(
        task, texts + [text.upper() for text in texts] + [t.replace(" ", "", 1) for t in texts]
    )
    assert len(train | valid) == 400
    assert 10 <= len(valid) <= 60
    assert not train & valid


@pytest.mark.parametrize("task", EXAMPLE)
def test_an_input_keeps_its_side_when_rows_are_added_and_shuffled(task):
    texts = phrases(300)
    train, valid = sides(task, texts)
    later_train, later_valid = sides(task, random.Random(1).sample(texts + phrases(200, seed=1), 500))
    assert train < later_train
    assert valid < later_valid


def test_the_side_of_an_input_never_changes():
    # Released models record a share, which must mean the same inputs for ever.
    assert sorted(sides("lm", list("abcdefghijklmnopqrstuvwxyzé"), holdout=0.25)[1]) == list("nortvé")


def test_random_labels_on_repeated_rows_score_as_chance(out):
    draw = random.Random(0)
    rows = [(text, draw.choice("abcd")) for text in phrases(200)] * 6
    model = seqsmith.train("classifier", rows, out=out, steps=150, holdout=0.3, unit="word", **QUICK)
    assert model.info()["metrics"]["accuracy"] < 50


def test_a_label_is_never_held_out_whole():
    rows = [(text, "usual" if number % 3 else f"rare {number}") for number, text in enumerate(phrases(120))]
    assert 0 not in seqsmith.check("classifier", rows, holdout=0.5).rare_labels.values()


def test_large_data_validates_on_a_bounded_part_and_counts_the_rest():
    found = seqsmith.check("ranker", [(f"q {n}", "a", n % 2) for n in range(8000)])
    unscored = 8000 - found.training - 500
    assert (found.validation, unscored) == (500, pytest.approx(300, abs=80))
    assert f"({unscored} more are held out)" in str(found)


def test_copies_of_an_image_stay_on_one_side(tmp_path):
    for number in range(60):
        Image.new("L", (40 + number // 3, 32)).save(tmp_path / f"{number}.png")
    (tmp_path / "list.tsv").write_text("".join(f"{n}.png\t{n // 3}\n" for n in range(60)))
    job = Job("seq2seq", [tmp_path / "list.tsv"], None, Path("unused"), {}, True, 0)
    rows = resolve_name(find_task("seq2seq").dataset)(
        job, find_task("seq2seq").settings(holdout=0.4), lambda *_: None
    ).rows()
    train, valid = ({row.answer for row in part} for part in rows[1:3])
    assert valid
    assert not train & valid


def running_text(text):
    """What is trained on, and what is validated on."""
    corpus = load_corpus(Texts([text]))
    return [corpus.vocabulary.decode(part.ids) for part in (corpus.train, corpus.valid)]


def drawn(count, *slots):
    draw = random.Random(0)
    return ["".join(map(draw.choice, slots)) for _ in range(count)]


SHORT_LINES, PASSAGE = "\n".join(phrases(60)) + "\n", " ".join(phrases(70))
LONG_LINES = [f"{text} {text[::-1]} {text}\n" for text in phrases(300)]
LOG = [f"the service answered request {text} of {text[::-1]}\n" for text in phrases(300)]


@pytest.mark.parametrize(
    "text",
    [
        SHORT_LINES * 10,
        PASSAGE * 10,
        PASSAGE * 300,
        "".join(LONG_LINES) * 2,
        "".join(LONG_LINES * 2 + LOG[:15]),
        "".join(random.Random(0).sample(LONG_LINES * 3, 900)),
        "".join(LONG_LINES) + "".join(LONG_LINES).replace("\n", " ").replace("a", "A"),
        "".join(drawn(20_000, "ACGT")) * 2,
        "".join(drawn(2000, "日本語の文字列")) * 3,
    ],
    ids=["short lines", "one line", "blocks", "doubled", "new end", "shuffled", "respaced", "DNA", "kanji"],
)
def test_repeated_running_text_holds_out_distinct_passages_and_trains_on_no_copy(text):
    train, valid = ("".join(part.lower().split()) for part in running_text(text))
    assert len(valid) > 60
    assert len(train) > 0.75 * len("".join(text.split()))
    assert "\ufffd" not in train + valid
    assert not any(valid[start : start + 30] in train for start in range(len(valid) - 30))


def test_the_template_of_a_doubled_log_stays_in_training():
    train, valid = running_text("".join(LOG * 2))
    assert LOG[-2] in valid
    assert sum(line in train for line in LOG) > 240
    assert phrases(300)[-2] not in train


@pytest.mark.parametrize(
    "text",
    [
        "".join(LONG_LINES),
        "".join(drawn(200_000, "ACGT")),
        "".join(drawn(200_000, "01")),
        "".join(drawn(5000, ["the cat ", "the dog "], ["sat ", "ran "], ["on the mat\n", "on the rug\n"])),
        "abcd" * 500,
    ],
    ids=["ordinary", "DNA", "bits", "grammar", "cycle"],
)
def test_text_that_repeats_only_by_chance_keeps_its_last_tenth(text):
    cut = int(len(text) * 0.9)
    assert running_text(text) == [text[:cut], text[cut:]]


def test_repeated_short_lines_score_as_unseen_text(out):
    model = seqsmith.train("lm", [SHORT_LINES * 10], out=out, steps=150, **QUICK)
    assert model.info()["metrics"]["loss"] > 0.9 * math.log(7) * 4 / 5  # four random letters and a space


def test_running_text_is_held_out_only_if_no_ancestor_trained_on_its_end(tmp_path):
    def tune(name, **given):
        model = seqsmith.train("lm", [SHORT_LINES], out=tmp_path / name, steps=1, **QUICK, **given)
        return model.info()["metrics"].get("symbols", 0)

    assert tune("usual") == tune("child", from_=tmp_path / "usual") > 0
    assert tune("all", holdout=0) == tune("after", from_=tmp_path / "all") == 0
    assert tune("asked", from_=tmp_path / "all", holdout=0.1) > 0
    assert tune("after asked", from_=tmp_path / "asked") == 0

    released = seqsmith.load(tmp_path / "usual").file
    header = {key: value for key, value in released.header.items() if key != "held_out"}
    ModelFile(header, released.tensors).write(tmp_path / "released")
    assert tune("upgraded", from_=tmp_path / "released") > 0


@pytest.mark.parametrize("task", ["lm", "classifier"])
@pytest.mark.parametrize("data", [["data"], ["data/train.txt", "data/dev.txt"]], ids=["folder", "pattern"])
def test_the_validation_file_is_left_out_of_the_data(command_line, tmp_path, task, data):
    (tmp_path / "data").mkdir()
    for name, count in (("train", 50), ("dev", 20)):
        rows = (f"{text} {text} {text}\t{'ab'[n % 2]}\n" for n, text in enumerate(phrases(count, count)))
        (tmp_path / "data" / f"{name}.txt").write_text("".join(rows), "utf-8")
    done = command_line("check", task, *data, "--valid", tmp_path / "data" / "dev.txt", "--json")
    assert '"training": 50' in done.stdout
    assert '"validation": 20' in done.stdout


@pytest.mark.parametrize("task", EXAMPLE)
def test_training_leaves_out_what_the_validation_data_has_too(task, out, twin):
    def examples(texts):
        return [item for text in texts for item in EXAMPLE[task](text, text[0] in "abcABC")]

    texts, given = phrases(60), {"lines": True} if task == "lm" else {}
    valid = examples(text.upper().replace(" ", "", 1) for text in texts[40:])
    assert "leaves out 20 repeats" in str(seqsmith.check(task, examples(texts), valid=valid, **given))
    leaky, clean = (
        seqsmith.train(task, examples(part), valid=valid, out=folder, steps=2, **QUICK, **given).file.tensors
        for part, folder in ((texts, out), (texts[:40], twin))
    )
    assert all((leaky[name] == clean[name]).all() for name in clean)
    with pytest.raises(DataError, match="all of the training data is in --valid"):
        seqsmith.check(task, examples(texts[40:]), valid=valid, **given)


def test_validating_on_the_training_file_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("some text\n")
    with pytest.raises(DataError, match="--valid names the training data"):
        seqsmith.check("lm", tmp_path / "a.txt", valid=tmp_path / "a.txt")


def tickets(count, seed=0, topics=TOPICS):
    draw = random.Random(seed)
    labels = draw.choices(sorted(topics), k=count)
    fillers = ["we", "saw", "the", "a", "it", "was", "near", "our"]
    return [(" ".join([*draw.choices(fillers, k=5), draw.choice(topics[own])]), own) for own in labels]


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    seqsmith.train(
        "classifier", tickets(1500), out=(out := tmp_path_factory.mktemp("parent")), steps=80, **QUICK
    )
    return out


def test_ten_rows_of_a_new_label_are_learnt_and_the_old_ones_kept(parent, out):
    music = {"music": ["drum", "song"]}
    rows = tickets(1500) + tickets(10, topics=music)
    model = seqsmith.train("classifier", rows, out=out, from_=parent, steps=100, **QUICK)
    assert model.evaluate(tickets(50, 1, music))["accuracy"] > 90
    assert model.evaluate(tickets(200, 1))["accuracy"] > 95


def test_the_rows_of_a_new_label_alone_are_refused_unless_the_old_labels_go(parent, out):
    rows = tickets(60, topics={"music": ["drum"], "sky": ["fog"]})
    with pytest.raises(DataError, match=r"no example of 2 labels .* 'food', 'sport'. Give its earlier"):
        seqsmith.train("classifier", rows, out=out, from_=parent, **QUICK)
    model = seqsmith.train("classifier", rows, out=out, from_=parent, drop_labels=True, steps=0, **QUICK)
    assert model.info()["labels"] == ["sky", "music"]
    old = seqsmith.load(parent).file.tensors["output.weight"]
    assert model.file.tensors["output.weight"].tolist() == [old[1].tolist(), old.mean(axis=0).tolist()]


def test_a_tagger_drops_a_kind_of_entity_with_its_transitions(out, twin):
    old = seqsmith.train("tagger", [("Ann saw Rome", "B-PER O B-LOC")], out=twin, steps=5, **QUICK)
    rows = [("Bob saw it", "B-PER O O")]
    with pytest.raises(DataError, match="'LOC'"):
        seqsmith.check("tagger", rows, from_=twin)
    new = seqsmith.train("tagger", rows, out=out, from_=twin, drop_labels=True, steps=0, **QUICK)
    assert (old.spec.labels, new.spec.labels) == (("B-LOC", "B-PER", "O"), ("B-PER", "O"))
    kept = [0, 2, 3]
    assert (new.file.tensors["transitions"] == old.file.tensors["transitions"][kept][:, kept]).all()


@pytest.mark.parametrize("task", EXAMPLE)
def test_fine_tuning_never_validates_on_what_an_ancestor_trained_on(task, tmp_path):
    def tune(name, **given):
        data = [item for n, text in enumerate(phrases(400)) for item in EXAMPLE[task](text, n % 2)]
        given |= {"lines": True} if task == "lm" else {}
        seqsmith.train(task, data, out=tmp_path / name, steps=0, **QUICK, **given)
        return tmp_path / name

    trained, held = sides(task, phrases(400), holdout=0.02)
    child = tune("child", from_=tune("parent", holdout=0.02))
    assert sides(task, phrases(400), from_=str(child)) == [trained, held]
    assert sides(task, phrases(400), from_=str(tune("all", from_=child, holdout=0)))[1] == set()


def test_a_parent_that_may_know_the_held_out_rows_does_not_compete(out, twin):
    seqsmith.train("classifier", tickets(300), out=twin, steps=60, holdout=0, **QUICK)
    model = seqsmith.train(
        "classifier", tickets(300), out=out, from_=twin, steps=4, holdout=0.2, rate=1, **QUICK
    )
    assert model.info()["metrics"]["step"] == 4
