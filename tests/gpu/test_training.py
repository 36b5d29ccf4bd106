"""Training and inference on a real CUDA device."""

import gc
import random
import time
from pathlib import Path
from unittest import mock

import pytest
import torch

import seqsmith
from seqsmith.data.sources import as_source
from seqsmith.errors import SeqsmithWarning
from seqsmith.modelfile import read_file
from seqsmith.tasks.lm.settings import LanguageModelSettings
from seqsmith.tasks.lm.training import LanguageDataset
from seqsmith.training.devices import Device
from seqsmith.training.distributed import ProcessGroup
from seqsmith.training.job import Job
from seqsmith.training.progress import progress_of
from seqsmith.training.recipe import Resources
from seqsmith.training.step import Stepper

# A fall-back from graphs to eager steps only warns, and must not pass for success.
pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error::seqsmith.errors.SeqsmithWarning")]

GPU = "cuda:0"
SMALL = {
    "arch": "lstm", "hidden": 64, "layers": 2, "embedding": 16, "tie": False, "dropout": 0.0,
    "weight_dropout": 0.0, "window": 48, "windows": "carried", "batch": 16, "reset": 0.1,
    "valid_symbols": 5000, "optimizer": "muon", "rate": 0.01, "adam_rate": 0.005, "weight_decay": 0.01,
    "average": 0.0, "accumulate": 1, "schedule": "linear", "warmup": 5, "decay": 0.5, "steps": 60,
    "valid_every": 20, "log_every": 10, "checkpoint_every": 10, "precision": "fp32", "threads": 1,
    "ngrams": 4, "quiet": True,
}  # fmt: skip
NOISY = {"dropout": 0.2, "weight_dropout": 0.1}
VARIANTS = [
    {},
    {"arch": "gru", "embedding": 0, "windows": "chunks", "optimizer": "adam", "ngrams": 0},
    {"arch": "rnn", "tie": True, "windows": "offsets", "optimizer": "rmsprop", "rate": 0.001},
    {"lines": True, "average": 0.3, "accumulate": 2},
    {"batch": 128},  # past 3,072 positions, CUDA's embedding gradient takes another algorithm
]


class Crash(BaseException):
    pass


@pytest.fixture(scope="module")
def data(tmp_path_factory) -> Path:
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefghijkl", k=generator.randint(2, 6))) for _ in range(20)]
    lines = (" ".join(generator.choices(words, k=generator.randint(1, 6))) + "\n" for _ in range(4000))
    path = tmp_path_factory.mktemp("data") / "prose.txt"
    path.write_text("".join(lines))
    return path


@pytest.fixture
def replays():
    """The graph of each replay so far, by its id."""
    seen, real = [], torch.cuda.CUDAGraph.replay

    def replay(graph):
        seen.append(id(graph))
        real(graph)

    with mock.patch.object(torch.cuda.CUDAGraph, "replay", replay):
        yield seen


def train(data, out, device=GPU, **changes):
    return seqsmith.train("lm", data, out=out, device=device, **SMALL | changes)


def crash_at(last, data, out, **changes):
    real = Stepper.step

    def step(self, step, factor):
        if step == last:
            raise Crash
        real(self, step, factor)

    with mock.patch.object(Stepper, "step", step), pytest.raises(Crash):
        train(data, out, **changes)


def last_checkpoint(out):
    return read_file(max((out / "checkpoints").glob("step-*")))


def make_task(data, target, **changes):
    given = SMALL | changes
    settings = LanguageModelSettings(**given)
    job = Job("lm", as_source(data), None, data.parent / "unused", given, False, time.monotonic())
    dataset = LanguageDataset(job, settings, lambda done, total: None)
    settings = dataset.recipe(settings, Resources(torch.device("cpu"), 1, None))
    torch.manual_seed(0)
    return dataset.task(settings, target), settings


@pytest.fixture
def gpu():
    device = Device.of(torch.device(GPU), "fp32")
    with device.in_use(threads=1, deterministic=True):
        yield device


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_losses_and_gradients_match_the_cpu(data, gpu, variant):
    def second_batch(target):
        task, _ = make_task(data, target, **variant)
        carry = task.loss(task.batch(0), task.initial_carry()).carry
        loss = task.loss(task.batch(1), {name: state.detach() for name, state in carry.items()})
        mean = loss.total / loss.count
        return [
            value.detach().cpu()
            for value in (mean, *torch.autograd.grad(mean, list(task.network.parameters())))
        ]

    for found, expected in zip(second_batch(gpu.target), second_batch(torch.device("cpu")), strict=True):
        torch.testing.assert_close(found, expected, rtol=0, atol=2e-4 * min(1, float(expected.abs().max())))


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_graphs_match_eager_steps_under_a_changing_rate(data, tmp_path, replays, variant):
    train(data, tmp_path / "eager", graphs=False, **NOISY | variant)
    assert not replays
    train(data, tmp_path / "graphs", **NOISY | variant)
    assert len(replays) == 2 * 60
    eager, replayed = (last_checkpoint(tmp_path / name).model_only().tensors for name in ("eager", "graphs"))
    torch.testing.assert_close(replayed, eager, rtol=0, atol=2e-4)


@pytest.mark.parametrize("variant", [{}, {"lines": True}, {"batch": 128}, {"graphs": False}], ids=str)
def test_resuming_is_exact_with_dropout(data, tmp_path, variant):
    train(data, tmp_path / "whole", **NOISY | variant)
    for step in (15, 47):
        crash_at(step, data, tmp_path / "broken", **NOISY | variant)
    train(data, tmp_path / "broken", **NOISY | variant)
    whole, broken = (last_checkpoint(tmp_path / name).tensors for name in ("whole", "broken"))
    torch.testing.assert_close(broken, whole, rtol=0, atol=0)


def test_a_run_moves_from_the_gpu_to_the_cpu_and_back(data, tmp_path):
    whole = train(data, tmp_path / "whole", optimizer="adam")
    crash_at(25, data, tmp_path / "moved", optimizer="adam")
    with pytest.warns(SeqsmithWarning, match="device cpu instead of cuda"):
        crash_at(45, data, tmp_path / "moved", optimizer="adam", device="cpu")
    with pytest.warns(SeqsmithWarning, match="device cuda instead of cpu"):
        moved = train(data, tmp_path / "moved", optimizer="adam")
    assert moved.info()["metrics"] == pytest.approx(whole.info()["metrics"], abs=5e-3)


@pytest.mark.parametrize("graphs", [True, False])
def test_steps_never_wait_for_the_device_and_memory_stays_level(data, gpu, graphs):
    task, settings = make_task(data, gpu.target, graphs=graphs, average=0.3, **NOISY)
    stepper = Stepper(task, settings, gpu, ProcessGroup())
    for step in range(10):
        stepper.step(step, 1.0)
    gc.collect()
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for step in range(10, 500):
            stepper.step(step, 10 / step)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert stepper.read_interval().updates == 500
    assert torch.cuda.memory_allocated() <= allocated
    assert torch.cuda.memory_reserved() <= reserved + 2**21


def test_a_replayed_update_that_is_not_finite_is_voided(data, gpu, replays):
    task, settings = make_task(data, gpu.target)
    stepper = Stepper(task, settings, gpu, ProcessGroup())
    for step in range(5):
        stepper.step(step, 1.0)
    before = [weight.detach().clone() for weight in task.network.parameters()]
    batch = task.batch(5)
    with mock.patch.object(task, "batch", return_value={**batch, "keep": batch["keep"] * torch.nan}):
        stepper.step(5, 1.0)
    assert all(map(torch.equal, task.network.parameters(), before))
    stepper.step(6, 1.0)
    interval = stepper.read_interval()
    assert (interval.steps, interval.updates, len(replays)) == (7, 6, 2 * 7)


def test_a_real_lack_of_memory_splits_the_batch(data, tmp_path):
    large = {
        "hidden": 512,
        "batch": 2048,
        "window": 128,
        "windows": "offsets",
        "steps": 3,
        "optimizer": "sgd",
        "rate": 0.5,  # the weights must move by far more than the tolerance
        "warmup": 0,
    }
    # This run comes first. The limit only stops new segments, and one live tensor keeps a whole segment
    # cached, so those of the other run would leave room enough.
    gc.collect()
    torch.cuda.empty_cache()
    # The gates of one layer alone take 2 GiB.
    allowed = torch.cuda.memory_reserved(GPU) + 1.5 * 2**30
    torch.cuda.set_per_process_memory_fraction(
        allowed / torch.cuda.get_device_properties(GPU).total_memory, 0
    )
    try:
        with pytest.warns(SeqsmithWarning, match="out of memory") as caught:
            split = train(data, tmp_path / "split", **large)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, 0)
    assert "example(s) at a time" in " ".join(str(item.message) for item in caught)
    whole = train(data, tmp_path / "whole", graphs=False, **large)
    assert progress_of(last_checkpoint(tmp_path / "split")).count == 3 * 2048 * 128
    torch.testing.assert_close(split.file.tensors, whole.file.tensors, rtol=0, atol=2e-5)


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_lower_precision_learns_as_well(data, tmp_path, replays, precision):
    if torch.cuda.get_device_capability(GPU)[0] < 8:
        pytest.skip(f"this GPU has no {precision}")
    exact = train(data, tmp_path / "fp32", steps=200).info()["metrics"]["loss"]
    rounded = train(data, tmp_path / precision, steps=200, precision=precision).info()["metrics"]["loss"]
    assert rounded == pytest.approx(exact, abs=0.05)
    assert rounded != exact < 1.3
    assert len(replays) == 2 * 400


@pytest.mark.parametrize("variant", VARIANTS[:4], ids=str)
def test_inference_matches_the_native_runtime(data, tmp_path, variant):
    native = train(data, tmp_path / "run", steps=200, **variant)
    on_gpu = seqsmith.load(tmp_path / "run", device=GPU)
    texts = ["", *data.read_text().splitlines()[:30]]
    for found, expected in zip(on_gpu.score(texts), native.score(texts), strict=True):
        assert found.per_symbol == pytest.approx(expected.per_symbol, abs=2e-4)
    context = None if "lines" in variant else 64
    assert on_gpu.evaluate(data, context=context) == pytest.approx(
        native.evaluate(data, context=context), rel=2e-4
    )
    request = {"prompt": texts[1][:2], "count": 8, "seed": 1, "length": 400 if "lines" in variant else 40}
    # Rounding may tip one draw, and with it the rest of that text.
    assert (
        sum(a == b for a, b in zip(on_gpu.generate(**request), native.generate(**request), strict=True)) >= 7
    )


def test_guided_texts_states_and_embeddings_match_the_native_runtime(data, tmp_path):
    native = train(data, tmp_path / "run", steps=200)
    on_gpu = seqsmith.load(tmp_path / "run", device=GPU)
    texts = data.read_text().splitlines()[:30]
    request = {"regex": "([a-h]{2,5} )+", "stop": "hh", "novel": texts, "novel_span": 6, "min_p": 0.01}
    request |= {"repetition_penalty": 1.2, "count": 8, "length": 40, "seed": 1}
    assert sum(map(str.__eq__, on_gpu.generate(**request), native.generate(**request))) >= 7
    torch.testing.assert_close(on_gpu.start("ab").logprobs, native.start("ab").logprobs, rtol=0, atol=2e-4)
    torch.testing.assert_close(on_gpu.embed(texts), native.embed(texts), rtol=0, atol=2e-4)


def test_a_capture_that_fails_leaves_eager_dropout_working(data, gpu):
    """Last, since a failed capture that is not cleaned up would spoil every later test."""
    task, settings = make_task(data, gpu.target, **NOISY)
    real = task.loss
    task.loss = lambda batch, carry: (batch["keep"].sum().item(), real(batch, carry))[1]
    stepper = Stepper(task, settings, gpu, ProcessGroup())
    with pytest.warns(SeqsmithWarning, match="without CUDA graphs"):
        stepper.step(0, 1.0)
    stepper.step(1, 1.0)
    assert stepper.read_interval().updates == 2
