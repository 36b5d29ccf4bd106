"""Fine-tuning that adds a label needs enough examples of the old ones."""

import pytest
from labels_kit import LEARNING, NAMES, TOPICS, classified, examples, run, sentences, train, write_data

import seqsmith
from seqsmith.errors import DataError
from seqsmith.modelfile import ModelFile

pytestmark = pytest.mark.parametrize("task", ["tagger", "classifier"])


def of_a_new_label(task, count, seed=0):
    if task == "tagger":
        return sentences(count, seed, {"ART": ["Mona Lisa", "Guernica"]})
    return classified(count, seed, {"art": ["paint", "brush"]})


def of_each_old_label(task, count):
    make, known = (sentences, NAMES) if task == "tagger" else (classified, TOPICS)
    return [item for label, words in known.items() for item in make(count, 2, {label: words})]


@pytest.fixture(params=["with counts", "without counts"])
def parent(request, learnt, tmp_path, task):
    file = seqsmith.load(learnt(task)).file
    header = dict(file.header)
    if request.param == "without counts":  # as 0.1.0 wrote it
        del header["label_counts"]
    ModelFile(header, file.tensors).write(tmp_path / "parent.safetensors")
    return tmp_path / "parent.safetensors"


@pytest.mark.parametrize("new", [7, 150])
def test_one_example_of_each_old_label_is_refused(parent, tmp_path, out, task, new):
    data = write_data(tmp_path / "few.txt", task, of_each_old_label(task, 1) + of_a_new_label(task, new))
    done = run("train", task, data, "--out", out, "--from", parent, status=2)
    assert "(1 of " in done.stderr
    assert "Give its earlier training data" in done.stderr
    assert not out.exists()


def test_the_earlier_data_with_ten_new_examples_is_learnt(parent, out, task):
    model = train(task, examples(task, 300) + of_a_new_label(task, 10), out, from_=parent, **LEARNING)
    assert model.evaluate(of_a_new_label(task, 30, seed=1))["accuracy"] > 95
    assert model.evaluate(examples(task, 60, seed=1))["accuracy"] > 95


def test_a_small_set_that_adds_no_label_is_accepted(parent, task):
    seqsmith.check(task, of_each_old_label(task, 1), from_=parent)


def test_a_new_domain_may_have_a_rare_old_label_and_a_rare_new_one(parent, task):
    seqsmith.check(task, of_each_old_label(task, 30)[27:] + of_a_new_label(task, 3), from_=parent)


def test_a_label_that_was_always_rare_may_stay_so(out, task):
    earlier = examples(task, 300) + of_a_new_label(task, 6)
    train(task, earlier, out, steps=0, holdout=0)
    more = sentences(50, 0, {"ORG": ["Acme"]}) if task == "tagger" else classified(50, 0, {"law": ["court"]})
    seqsmith.check(task, earlier + more, from_=out)
    with pytest.raises(DataError, match=r"(?i)1 label of the model of --from: 'art' \(1 of 3\)"):
        seqsmith.check(task, earlier[:-5] + more, from_=out)
