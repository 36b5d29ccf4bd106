"""Taggers, segmenters, classifiers and rankers on a real CUDA device."""

from unittest import mock

import pytest
import torch
from gpu_kit import assert_steps_never_wait
from labels_kit import LEARNING, as_input, crash_at, each_network, examples, make_task, noisy, train
from pairs_kit import loss_and_gradients
from pretrained_kit import TUNING, write_encoder
from training_kit import checkpoints, records

import seqsmith
from seqsmith.modelfile import read_file
from seqsmith.training.devices import Device

# A fall-back from graphs to eager steps only warns, and must not pass for success.
pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error::seqsmith.errors.SeqsmithWarning")]

GPU = "cuda:0"
SMALL = {"device": GPU, "batch": 16, "steps": 40, "valid_every": 20, "rate": 0.01, "adam_rate": 0.005}


@pytest.fixture
def data(task):
    return examples(task, 300)


@pytest.fixture
def gpu():
    device = Device.of(torch.device(GPU), "fp32")
    with device.in_use(threads=1, deterministic=True):
        yield device


def last_checkpoint(out):
    return read_file(checkpoints(out)[-1])


@each_network
def test_losses_and_gradients_match_the_cpu(data, gpu, task, network):
    # Each makes its own batch: a GPU's is padded further, which must change nothing.
    both = (make_task(task, data, target, feature_dropout=0.2, **network)[0] for target in (GPU, "cpu"))
    found, expected = (loss_and_gradients(made, made.batch(10)) for made in both)
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-4)


@each_network
def test_graphs_match_eager_steps(data, tmp_path, task, network):
    real, changes = torch.cuda.CUDAGraph.replay, SMALL | noisy(task, network)
    with mock.patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=real) as replay:
        train(task, data, tmp_path / "eager", graphs=False, **changes)
        assert replay.call_count == 0
        train(task, data, tmp_path / "graphs", **changes)
        assert replay.call_count == 2 * SMALL["steps"]
    eager, replayed = (last_checkpoint(tmp_path / name).model_only().tensors for name in ("eager", "graphs"))
    torch.testing.assert_close(replayed, eager, rtol=0, atol=2e-4)
    assert records(tmp_path / "graphs", "loss") == pytest.approx(
        records(tmp_path / "eager", "loss"), abs=1e-3
    )


@each_network
def test_resuming_is_exact_with_dropout(data, out, twin, task, network):
    changes = SMALL | noisy(task, network)
    train(task, data, twin, **changes)
    for step in (13, 31):
        crash_at(step, task, data, out, **changes)
    train(task, data, out, **changes)
    torch.testing.assert_close(last_checkpoint(out).tensors, last_checkpoint(twin).tensors, rtol=0, atol=0)


@each_network
def test_steps_never_wait_for_the_device(data, gpu, task, network):
    made, settings = make_task(task, data, GPU, **SMALL | noisy(task, network))
    assert_steps_never_wait(made, settings, gpu)


@each_network
@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_lower_precision_gives_nearly_the_same_loss(data, tmp_path, task, network, precision):
    if torch.cuda.get_device_capability(GPU)[0] < 8:
        pytest.skip(f"this GPU has no {precision}")
    exact, rounded = (
        train(task, data, tmp_path / name, precision=name, **SMALL | network).info()["metrics"]["loss"]
        for name in ("fp32", precision)
    )
    assert rounded == pytest.approx(exact, abs=0.1)


@each_network
def test_inference_matches_the_native_runtime(data, out, task, network):
    native = train(task, data, out, device=GPU, **LEARNING | network)
    on_gpu, lines = seqsmith.load(out, device=GPU), ["", *(as_input(task, item) for item in data[:30]), ""]
    numbers = {"classifier": "probability", "ranker": "output"}.get(task, "confidences")
    for batch in (None, 1):  # alone, an empty line makes a batch with no tokens
        for found, expected in zip(on_gpu.predict(lines, batch=batch), native.predict(lines), strict=True):
            assert task == "ranker" or found.output == expected.output
            assert getattr(found, numbers) == pytest.approx(getattr(expected, numbers), abs=1e-3)


@pytest.mark.parametrize("task", ["tagger", "classifier", "ranker"])
def test_a_pretrained_encoder_trains_and_answers_as_on_the_cpu(data, tmp_path, task):
    pytest.importorskip("transformers")
    settings = TUNING | {"pretrained": write_encoder(tmp_path / "tiny"), "tuned_layers": 1, "dropout": 0}
    settings |= {"precision": "fp32", "epsilon": 1e-4}
    for name, device in (("cpu", "cpu"), ("gpu", GPU)):
        seqsmith.train(task, data, out=tmp_path / name, **settings | {"device": device})
    wanted, found = (last_checkpoint(tmp_path / own).model_only().tensors for own in ("cpu", "gpu"))
    torch.testing.assert_close(found, wanted, rtol=0, atol=2e-3)
    scores = [seqsmith.load(tmp_path / "gpu", device=own).evaluate(data) for own in ("cpu", GPU)]
    assert next(iter(scores[1].values())) == pytest.approx(next(iter(scores[0].values())), rel=0.01)
