"""Settings that contradict each other, and what must hold of the recipe however it is tuned."""

import tomllib
from unittest import mock

import pytest
import torch
from pairs_kit import read_data, reversals
from training_kit import final_progress

import seqsmith
from seqsmith.errors import SettingError
from seqsmith.tasks.seq2seq import recipe
from seqsmith.training.recipe import Resources

QUIETLY = {"device": "cpu", "threads": 1, "quiet": True}


def automatic(data, out, **given):
    model = seqsmith.train("seq2seq", data, out=out, **QUIETLY, **given)
    assert final_progress(out).finished
    return model


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"batch": 8, "batch_tokens": 80}, "--batch or --batch-tokens, not both"),
        ({"hidden": 13}, "--hidden must be even"),
        ({"hidden": 12, "heads": 5}, "--heads 5 must divide --hidden 12"),
        ({"image_height": 48}, "multiple of 32"),
        ({"image_height": 64, "ctc": 0.3}, "--ctc needs --image-height 32"),
        ({"arch": "transformer", "input_feeding": True}, "--input-feeding needs --arch lstm or gru"),
        ({"arch": "transformer", "hidden": 12, "embedding": 8}, "drop --embedding"),
        ({"arch": "gru", "heads": 2}, "--heads needs --arch transformer"),
        ({"source_unit": "image", "decompose": True}, "--decompose needs sources that are text"),
        ({"augment": 1.0}, "--augment needs sources that are images"),
        ({"vectors": "glove.txt"}, "--vectors needs --token-smoothing"),
        ({"token_temperature": 0.1}, "--token-temperature needs --token-smoothing"),
        ({"lazy": True}, "--lazy needs --sequence-smoothing"),
        ({"reward": "bleu"}, "--reward needs --sequence-smoothing"),
        ({"pool": "vocabulary"}, "--pool needs --sequence-smoothing"),
        ({"sequence_smoothing": 0.4, "bleu_temperature": 1}, "--bleu-temperature needs --reward bleu"),
        ({"smoothing_schedule": "step"}, "--smoothing-schedule needs --token-smoothing or"),
        ({"token_smoothing": 0.4, "smoothing_ramp": 9}, "needs --smoothing-schedule sigmoid"),
        ({"sampling_schedule": "step"}, "--sampling-schedule needs --scheduled-sampling"),
        ({"label_smoothing": 1}, "--label-smoothing"),
    ],
    ids=str,
)
def test_refusals(out, given, message):
    with pytest.raises(SettingError, match=message):
        automatic(reversals(), out, steps=1, **given)
    assert not (out / "run.json").exists()


@pytest.mark.parametrize("pairs", [[("a", "b")], [("a", "b"), ("cd", "e")]], ids=len)
@pytest.mark.parametrize("arch", [None, "lstm", "gru", "transformer"])
def test_the_recipe_serves_one_or_two_pairs(out, pairs, arch):
    model = automatic(pairs, out, steps=3, **{"arch": arch} if arch else {})
    assert arch in (None, model.info()["arch"])
    assert model.score("a", "b").logprob < 0


@pytest.mark.parametrize("budget", [{"steps": 0}, {"epochs": 1.5}, {"time": 1}, {}], ids=str)
def test_the_recipe_serves_each_kind_of_budget(out, budget):
    assert (
        "sequence_error" in automatic(reversals(30), out, hidden=8, holdout=0.1, **budget).info()["metrics"]
    )


@pytest.mark.parametrize("given", [{}, {"image_height": 64}, {"arch": "transformer"}], ids=str)
def test_the_recipe_serves_images(images, out, given):
    assert automatic(images, out, steps=2, **given).info()["source_unit"] == "image"


@pytest.mark.parametrize(
    "given",
    [
        {"heads": 3},
        {"feed_forward": 10, "layers": 3, "batch": 5},
        {"input_feeding": True, "embedding": 7, "dropout": 0.0, "weight_dropout": 0.5},
        {"arch": "transformer", "embedding": 30, "optimizer": "sgd", "rate": 0.1, "best_by": "loss"},
        {"hidden": 10, "encoder_layers": 3, "batch_tokens": 33, "average": 0.0, "warmup": 0},
        {"token_smoothing": 0.3, "sequence_smoothing": 0.2, "smoothing_schedule": "sigmoid"},
        {"scheduled_sampling": 0.2, "label_smoothing": 0.0, "source_unit": "word", "target_unit": "symbols"},
    ],
    ids=str,
)
def test_the_recipe_keeps_what_is_given(out, given):
    automatic(reversals(), out, steps=2, holdout=0, **given)
    assert given.items() <= tomllib.loads((out / "config.toml").read_text()).items()


def test_the_written_settings_repeat_the_run(out, twin):
    first = automatic(reversals(), out, steps=4, token_smoothing=0.3, scheduled_sampling=0.2)
    again = automatic(reversals(), twin, config=out / "config.toml")
    assert again.file.to_bytes() == first.file.to_bytes()


def test_without_a_time_the_device_does_not_shape_the_recipe():
    dataset, given = read_data(reversals(), {"steps": 100})
    cpu, gpus = (Resources(torch.device(name), count, None) for name, count in (("cpu", 1), ("cuda", 4)))
    assert dataset.recipe(given, cpu) == dataset.recipe(given, gpus)


@pytest.fixture(scope="module")
def plan():
    """The settings and the expected steps for a small lexicon's worth of pairs, on a simulated device."""
    dataset, given = read_data(reversals(4000), {"time": 1})

    def choose(device, seconds, processes=1):
        with (
            mock.patch.object(recipe, "measure_speed", return_value=1e11 if device == "cpu" else 1e13),
            mock.patch.object(recipe, "complete", wraps=recipe.complete) as complete,
        ):
            settings = dataset.recipe(given, Resources(torch.device(device), processes, seconds))
        return settings, complete.call_args.args[1]

    return choose


@pytest.mark.parametrize("processes", [1, 4])
@pytest.mark.parametrize("seconds", [10, 30, 180])
def test_on_small_data_a_gpu_gets_no_fewer_steps_than_a_cpu(plan, seconds, processes):
    (cpu, cpu_steps), (gpu, gpu_steps) = plan("cpu", seconds), plan("cuda", seconds, processes)
    assert gpu_steps >= cpu_steps
    assert gpu.hidden >= cpu.hidden


def test_with_time_for_all_the_epochs_a_gpu_has_the_recipe_of_a_cpu(plan):
    assert plan("cuda", 3600) == plan("cpu", 3600)


def test_with_more_data_than_time_a_gpu_is_kept_busy(plan):
    assert plan("cuda", 5)[0].batch_tokens > 2000
