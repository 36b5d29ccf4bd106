"""Sequence-to-sequence training and inference on a real CUDA device."""

from unittest import mock

import pytest
import torch
from gpu_kit import assert_steps_never_wait
from pairs_kit import (
    ALL_SMOOTHING,
    IMAGES,
    TRANSFORMER,
    crash_at,
    loss_and_gradients,
    make_task,
    reversals,
    train,
    write_images,
)
from training_kit import checkpoints, records
from transducer_kit import TRANSDUCER

import seqsmith
from seqsmith.modelfile import read_file
from seqsmith.training.devices import Device

# A fall-back from graphs to eager steps only warns, and must not pass for success.
pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error::seqsmith.errors.SeqsmithWarning")]

GPU = "cuda:0"
# Heads of 16 units, so that PyTorch takes its fused attention.
SMALL = {"hidden": 32, "embedding": 32, "batch": 16, "steps": 40, "valid_every": 20}
VARIANTS = {
    "lstm": SMALL | ALL_SMOOTHING | {"layers": 2, "encoder_layers": 2, "optimizer": "muon"},
    "gru, input feeding": SMALL | {"arch": "gru", "input_feeding": True, "label_smoothing": 0.1},
    "transformer": TRANSFORMER | SMALL | ALL_SMOOTHING | {"lazy": True, "average": 0.3, "accumulate": 2},
    "transducer": SMALL | TRANSDUCER | {"layers": 2, "label_smoothing": 0.1, "optimizer": "muon"},
    "two bands": IMAGES | SMALL | {"image_height": 64, "channels": 4, "augment": 1.0},
}
CTC = {"ctc": IMAGES | SMALL | {"ctc": 0.3, "graphs": False}}  # it runs on the host


def each_of(variants):
    return pytest.mark.parametrize("variant", variants.values(), ids=variants)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    table = write_images(tmp_path_factory.mktemp("images"), 100)
    rows = (line.split("\t") for line in table.read_text().splitlines()[1:])
    return [(table.parent / name, text) for name, text in rows]


@pytest.fixture
def pairs(images, variant):
    return images if "image_height" in variant else reversals(400)


@pytest.fixture
def gpu():
    device = Device.of(torch.device(GPU), "fp32")
    with device.in_use(threads=1, deterministic=True):
        yield device


def noisy(variant, **changes):
    weight_dropout = 0.0 if variant.get("arch") == "transformer" else 0.1
    return variant | {"device": GPU, "dropout": 0.2, "weight_dropout": weight_dropout} | changes


def last_checkpoint(out):
    return read_file(checkpoints(out)[-1])


@each_of(VARIANTS | CTC)
def test_losses_and_gradients_match_the_cpu(pairs, gpu, variant):
    on_gpu, on_cpu = (make_task(pairs, target, **variant)[0] for target in (GPU, "cpu"))
    # One batch for both: a GPU's is padded further, and so draws other samples.
    batch = on_gpu.batch(10)
    found = loss_and_gradients(on_gpu, batch)
    expected = loss_and_gradients(on_cpu, {name: tensor.cpu() for name, tensor in batch.items()})
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-4)


@each_of(VARIANTS)
def test_graphs_match_eager_steps_under_changing_weights(pairs, tmp_path, variant):
    real = torch.cuda.CUDAGraph.replay
    with mock.patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=real) as replay:
        train(pairs, tmp_path / "eager", **noisy(variant, graphs=False))
        assert replay.call_count == 0
        train(pairs, tmp_path / "graphs", **noisy(variant))
        assert replay.call_count == 2 * SMALL["steps"]
    eager, replayed = (last_checkpoint(tmp_path / name).model_only().tensors for name in ("eager", "graphs"))
    torch.testing.assert_close(replayed, eager, rtol=0, atol=2e-4)
    for name in ("loss", "cross_entropy", "sequence_weight", "sampling_probability"):
        assert records(tmp_path / "graphs", name) == pytest.approx(
            records(tmp_path / "eager", name), abs=1e-3
        )


@each_of(VARIANTS | CTC)
def test_resuming_is_exact_with_dropout(pairs, tmp_path, variant):
    train(pairs, tmp_path / "whole", **noisy(variant))
    for step in (13, 32):
        crash_at(step, pairs, tmp_path / "broken", **noisy(variant))
    train(pairs, tmp_path / "broken", **noisy(variant))
    whole, broken = (last_checkpoint(tmp_path / name).tensors for name in ("whole", "broken"))
    torch.testing.assert_close(broken, whole, rtol=0, atol=0)


@each_of(VARIANTS)
def test_steps_never_wait_for_the_device(pairs, gpu, variant):
    task, settings = make_task(pairs, GPU, **noisy(variant))
    assert_steps_never_wait(task, settings, gpu)


@each_of(VARIANTS)
@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_lower_precision_gives_nearly_the_same_loss(pairs, tmp_path, variant, precision):
    if torch.cuda.get_device_capability(GPU)[0] < 8:
        pytest.skip(f"this GPU has no {precision}")
    exact, rounded = (
        train(pairs, tmp_path / name, device=GPU, precision=name, **variant).info()["metrics"]["loss"]
        for name in ("fp32", precision)
    )
    assert rounded == pytest.approx(exact, abs=0.1)


@each_of(VARIANTS)
@pytest.mark.filterwarnings("ignore:cut .* result")
def test_inference_matches_the_native_runtime(pairs, tmp_path, variant):
    native = train(pairs, tmp_path / "run", **variant | {"device": GPU, "steps": 150})
    on_gpu, pairs = seqsmith.load(tmp_path / "run", device=GPU), pairs[:30]
    for found, expected in zip(on_gpu.score(pairs), native.score(pairs), strict=True):
        assert found.per_symbol == pytest.approx(expected.per_symbol, abs=2e-4)
    sources = [source for source, _ in pairs]
    for search in ({"beam": 1}, {"beam": 5, "batch": 7}, {"sample": True, "seed": 1}):
        both = zip(on_gpu.predict(sources, **search), native.predict(sources, **search), strict=True)
        same = [(found, expected) for found, expected in both if found.output == expected.output]
        assert len(same) >= len(sources) - 1  # rounding may tip one near tie
        assert all(found.logprob == pytest.approx(expected.logprob, abs=1e-3) for found, expected in same)
