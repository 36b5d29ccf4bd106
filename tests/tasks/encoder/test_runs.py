"""Whole runs: validation, resuming, processes, devices and fine-tuning."""

from unittest import mock

import numpy as np
import pytest
import torch
from device_kit import OnlyMeta, TapeRecorder
from labels_kit import (
    FROM_THE_BASE,
    LEARNING,
    NETWORKS,
    TASKS,
    TOPICS,
    as_input,
    classified,
    crash_at,
    each_network,
    examples,
    judged,
    make_task,
    noisy,
    run,
    sentences,
    train,
    write_data,
)
from training_kit import checkpoints, outcome, records, weights

import seqsmith
from seqsmith.errors import ModelError, RunError, SettingError
from seqsmith.training.devices import Device
from seqsmith.training.distributed import ProcessGroup
from seqsmith.training.step import Stepper


@pytest.mark.parametrize("task", TASKS)
def test_the_automatic_recipe_copes_with_a_few_examples(out, task):
    seqsmith.train(task, examples(task, 6), out=out, epochs=2, device="cpu", threads=1, quiet=True)
    assert not np.array_equal(*(weights(checkpoints(out)[place]) for place in (0, -1)))


@each_network
def test_validation_gives_the_scores_of_eval(out, task, network):
    valid = examples(task, 30, seed=1)
    with mock.patch("seqsmith.tasks.encoder.task._VALIDATION_BATCH_TOKENS", 50):
        model = train(task, examples(task), out, valid=valid, **noisy(task, network) | {"steps": 3})
    metrics, scores = model.info()["metrics"], model.evaluate(valid)
    rates = metrics.keys() & scores.keys()
    assert len(rates) >= 2
    assert {name: metrics[name] for name in rates} == pytest.approx({name: scores[name] for name in rates})


@each_network
def test_resuming_is_exact_with_dropout(out, twin, task, network):
    data, changes = examples(task), noisy(task, network)
    train(task, data, twin, **changes)
    for step in (5, 10):
        crash_at(step, task, data, out, **changes)
    train(task, data, out, **changes)
    assert outcome(out) == outcome(twin)


@pytest.mark.parametrize("task", TASKS)
def test_other_data_does_not_resume(out, task):
    data = examples(task)
    train(task, data, out, steps=1)
    with pytest.raises(RunError, match="the data has changed"):
        train(task, data[::-1], out, steps=1)


@pytest.mark.parametrize(
    ("name", "split"),
    [
        *((name, {"accumulate": 3}) for name in NETWORKS),
        *(
            pytest.param(name, {"processes": 2}, marks=[pytest.mark.slow] * (name != "ranker"))
            for name in NETWORKS
        ),
    ],
    ids=str,
)
def test_a_batch_in_parts_matches_a_whole_one(out, twin, name, split):
    task, network = NETWORKS[name]
    # A query's candidates may fall to different processes. Features are dropped alike in all of them.
    changes = network | {
        "valid": examples(task, 15, seed=1),
        "batch": 7,
        "feature_dropout": 0.1,
        "epsilon": 1e-4,
    }
    whole, parts = (
        train(task, examples(task), twin, **changes),
        train(task, examples(task), out, **changes | split),
    )
    np.testing.assert_allclose(weights(checkpoints(out)[-1]), weights(checkpoints(twin)[-1]), atol=1e-4)
    assert parts.info()["metrics"] == pytest.approx(whole.info()["metrics"], rel=1e-4)
    assert records(out, "loss") == pytest.approx(records(twin, "loss"), rel=1e-3)


@each_network
def test_a_step_on_the_meta_device_neither_reads_nor_uses_the_host(task, network):
    short = {"tagger": [("Ann saw", "B-P O")], "segmenter": [["我", "在"]]}.get(task) or examples(task, 6)
    made, settings = make_task(task, short, "meta", holdout=0, longest=16, **noisy(task, network))
    stepper = Stepper(made, settings, Device.of(torch.device("meta"), "fp32"), ProcessGroup())
    with mock.patch.object(made, "batch", return_value=made.batch(0)), OnlyMeta():
        stepper.step(0, 0.5)


def run_steps(task, recorder, changes):
    """All the state after some steps, by the code that a GPU runs, on batches of one shape."""
    device = Device(torch.device("cpu"), host_reads_are_free=False, recorder=recorder)
    with device.in_use(threads=1, native=False), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.mkldnn, "enabled", False)  # its workspace is opaque to the tape
        made, settings = make_task(task, examples(task, 12), holdout=0, **changes | {"batch": 6})
        patch.setattr(made, "_device", mock.Mock(type="another"))  # which pads to the bucket's longest
        patch.setattr(
            "seqsmith.tasks.encoder.task.send",
            lambda arrays, _: {name: torch.from_numpy(array) for name, array in arrays.items()},
        )
        stepper = Stepper(made, settings, device, ProcessGroup())
        for step in range(6):
            stepper.step(step, 1 / (1 + step))
        return stepper.state() | dict(made.network.state_dict())


@pytest.mark.filterwarnings("error::seqsmith.errors.SeqsmithWarning")
@each_network
def test_replayed_steps_equal_eager_ones(task, network):
    recorder = TapeRecorder()
    replayed, eager = (run_steps(task, own, noisy(task, network)) for own in (recorder, None))
    torch.testing.assert_close(replayed, eager, rtol=0, atol=0)
    assert recorder.replays == 2 * 6 >= 3 * recorder.recordings


def fine_tune(task, data, base, out, **changes):
    return train(task, data, out, from_=base, **FROM_THE_BASE | {"weight_dropout": None} | changes)


NEW_WORDS = {
    "tagger": sentences(20, names={"PER": ["Kim", "Ann Quux"], "LOC": ["Zug"]}),
    "segmenter": [["猫", "喜欢", "睡觉"], ["我", "睡觉"]] * 5,
    "classifier": classified(20, topics={"food": ["pasta"], "sky": ["hail"], "sport": ["polo"]}),
    "ranker": judged(20, topics={"food": ["pasta"], "sky": ["hail"]}),
}


@pytest.mark.parametrize("task", TASKS)
def test_fine_tuning_starts_with_the_old_results_also_for_new_words(learnt, out, task):
    old, tuned = seqsmith.load(learnt(task)), fine_tune(task, NEW_WORDS[task], learnt(task), out, steps=0)
    assert tuned.info()["features"] > old.info()["features"]
    # A ranker has seen how rare its new words are.
    lines = [
        as_input(task, item) for item in examples(task, 9, seed=1) + NEW_WORDS[task] * (task != "ranker")
    ]
    assert tuned.predict(lines) == old.predict(lines)


@pytest.mark.parametrize(
    ("task", "make", "labels"),
    [
        (
            "tagger",
            lambda seed: sentences(90, seed, {"PER": ["Bob"], "LOC": ["Oslo"], "ART": ["Mona Lisa"]}),
            ("B-ART", "I-ART"),
        ),
        ("classifier", lambda seed: classified(90, seed, TOPICS | {"art": ["paint"]}), ("art",)),
    ],
    ids=["tagger", "classifier"],
)
def test_fine_tuning_learns_new_labels(learnt, tmp_path, out, task, make, labels):
    data = write_data(tmp_path / "new.txt", task, make(0))
    changes = LEARNING | FROM_THE_BASE | {"steps": 60}
    done = run("train", task, data, "--out", out, "--from", learnt(task), **changes)
    assert f"and {len(labels)} new label" in done.stderr
    tuned = seqsmith.load(out)
    assert tuned.spec.labels == (*seqsmith.load(learnt(task)).spec.labels, *labels)
    assert tuned.evaluate(make(1))["accuracy"] == 100


@pytest.mark.parametrize(
    ("task", "base", "changes", "error", "message"),
    [
        ("tagger", "tagger", {"hidden": 8}, SettingError, "--hidden is 16 in the model of --from"),
        ("tagger", "tagger", {"scheme": "plain"}, SettingError, "--scheme is bio"),
        ("classifier", "classifier", {"unit": "char"}, SettingError, "--unit is word"),
        ("classifier", "classifier", {"arch": "gru"}, SettingError, "--arch is cnn"),
        ("ranker", "classifier", {}, ModelError, "the task classifier"),
        ("segmenter", "tagger", {}, ModelError, "the task tagger"),
    ],
)
def test_fine_tuning_refuses_another_network(learnt, out, task, base, changes, error, message):
    with pytest.raises(error, match=message):
        fine_tune(task, examples(task), learnt(base), out, **changes)
