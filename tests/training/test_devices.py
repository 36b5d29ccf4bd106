"""What a GPU would run, as far as that can be checked without one."""

import gc
import subprocess
import sys
from unittest import mock

import pytest
import torch
from device_kit import OnlyMeta, TapeRecorder
from training_kit import make_task

from seqsmith.errors import DeviceError, SeqsmithWarning
from seqsmith.training import step as graphs
from seqsmith.training.devices import Device, choose_device, cuda_arithmetic, record_cuda_graph
from seqsmith.training.distributed import ProcessGroup
from seqsmith.training.step import Replayer, Stepper

CPU = torch.device("cpu")


def pretend(monkeypatch, free, mps=False):
    """`free` is each GPU's free memory; None for one that cannot be measured."""

    def memory(index):
        if free[index] is None:
            raise OSError("Not Supported")
        return 100 - free[index]

    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(free))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(free))
    monkeypatch.setattr(torch.cuda, "device_memory_used", memory)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: mock.Mock(total_memory=100))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: pytest.fail("this makes a context"))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)


@pytest.mark.parametrize(
    ("request_", "free", "mps", "chosen"),
    [
        (("auto",), [10, 70, 30], False, "cuda:1"),
        (("cuda",), [None, 0], False, "cuda:1"),
        (("auto",), [5], True, "cuda:0"),
        (("auto",), [], True, "mps"),
        (("auto",), [], False, "cpu"),
        (("cpu",), [5], True, "cpu"),
        (("cuda:2",), [10, 70, 30], False, "cuda:2"),
        (("auto", 1, 2), [70, 10, 30], False, "cuda:1"),
        (("cuda:1", 1, 2), [10, 70, 30], False, "cuda:2"),
        (("auto", 1, 2), [], True, "cpu"),
    ],
)
def test_choose_device(monkeypatch, request_, free, mps, chosen):
    pretend(monkeypatch, free, mps)
    assert str(choose_device(*request_)) == chosen


@pytest.mark.parametrize(
    ("request_", "free", "message"),
    [
        (("gpu",), [5], "is not a device"),
        (("cuda",), [], "finds no GPU with CUDA_VISIBLE_DEVICES='7'"),
        (("cuda:2",), [5, 5], "there is no cuda:2; the visible GPUs are numbered 0 to 1"),
        (("auto", 0, 2), [5], "2 processes need a GPU each"),
        (("mps",), [5], "needs a Mac"),
    ],
)
def test_a_device_that_is_not_there(monkeypatch, request_, free, message):
    pretend(monkeypatch, free)
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    with pytest.raises(DeviceError, match=message):
        choose_device(*request_)


@pytest.mark.parametrize(("tf32", "precision"), [(True, "tf32"), (False, "ieee")])
def test_arithmetic_switches_are_set_and_given_back(tf32, precision):
    def switches():
        return (
            torch.backends.cuda.matmul.fp32_precision,
            torch.backends.cudnn.rnn.fp32_precision,
            torch.are_deterministic_algorithms_enabled(),
            torch.utils.deterministic.fill_uninitialized_memory,
        )

    before = switches()
    with mock.patch.dict("os.environ"), cuda_arithmetic(tf32=tf32, deterministic=True):
        assert switches() == (precision, precision, True, False)
    assert switches() == before


def test_the_older_getters_work_meanwhile_and_answer_as_before_afterwards():
    script = """
import torch
from torch.backends import cuda, cudnn, mkldnn
from seqsmith.training.devices import cuda_arithmetic

def answers():
    newer = [f"{each}.fp32_precision" for each in ("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul")]
    older = ["torch.get_float32_matmul_precision()", "cuda.matmul.allow_tf32", "cudnn.allow_tf32"]
    for getter in older + newer:
        try:
            yield eval(getter)
        except RuntimeError:
            yield "raises"

for callers in ["", "cuda.matmul.fp32_precision = 'tf32'", "torch.set_float32_matmul_precision('medium')",
                "cudnn.allow_tf32 = False", "cuda.matmul.allow_tf32 = False",
                "cudnn.rnn.fp32_precision = 'tf32'"]:
    exec(callers)
    before = list(answers())
    for tf32 in (True, False):
        with cuda_arithmetic(tf32=tf32):
            assert list(answers())[:3] == ["high" if tf32 else "highest", tf32, tf32], callers
        assert list(answers()) == before, callers
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_training_in_deterministic_mode_imports_no_compiler(data, out):
    script = f"""
import sys, seqsmith, torch
torch.set_deterministic_debug_mode("default")  # in PyTorch 2.16, even this imports the compiler's settings
unavoidable = set(sys.modules) & {{"torch._dynamo", "torch._inductor"}}
from seqsmith.training.devices import cuda_arithmetic
with cuda_arithmetic(tf32=True, deterministic=True):
    seqsmith.train("lm", {str(data)!r}, out={str(out)!r}, steps=2, hidden=8, batch=2, window=4, threads=1,
                   device="cpu", native=False, quiet=True)
sys.exit(any(name in sys.modules for name in {{"torch._dynamo", "torch._inductor"}} - unavoidable))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_failed_capture_is_followed_by_one_that_frees_the_generator(monkeypatch):
    cuda, collecting = mock.MagicMock(), []
    cuda.graph.return_value.__exit__.side_effect = [RuntimeError("capture voided"), None]
    cuda.stream.return_value.__exit__.return_value = None
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch, "zeros", mock.Mock())
    with pytest.raises(RuntimeError, match="voided"):
        record_cuda_graph(lambda: collecting.append(gc.isenabled()))
    assert (collecting, gc.isenabled(), cuda.graph.call_count) == ([True, True, False], True, 2)


@pytest.mark.parametrize(
    "variant",
    [
        {"arch": "lstm", "windows": "carried", "optimizer": "muon", "average": 0.2, "weight_decay": 0.1},
        {"arch": "gru", "windows": "carried", "optimizer": "adam", "embedding": 0, "clip_by": "tensor"},
        {"arch": "rnn", "windows": "carried", "optimizer": "rmsprop", "tie": True, "accumulate": 2},
        {"arch": "lstm", "windows": "chunks", "optimizer": "nesterov", "clip_by": "value"},
        {"arch": "gru", "windows": "offsets", "optimizer": "adamw", "layers": 2},
        {"arch": "rnn", "lines": True, "optimizer": "sgd", "weight_decay": 0.1},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*trained on their first")
def test_a_step_on_the_meta_device_neither_reads_nor_uses_the_host(data, variant):
    task, settings = make_task(data, "meta", window=3, dropout=0.1, weight_dropout=0.1, **variant)
    stepper = Stepper(task, settings, Device.of(torch.device("meta"), "fp32"), ProcessGroup())
    batch = task.batch(0)  # positions in the text do come from the host
    with mock.patch.object(task, "batch", return_value=batch), OnlyMeta():
        stepper.step(0, 0.5)


def run_steps(data, recorder, group=ProcessGroup(), fault=lambda task: None, **changes):  # noqa: B008
    """All the state after twelve steps at twelve rates, by the code that a GPU runs."""
    device = Device(CPU, host_reads_are_free=False, recorder=recorder)
    with device.in_use(threads=1, native=False), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.mkldnn, "enabled", False)  # its workspace is opaque to the tape
        task, settings = make_task(data, dropout=0.2, average=0.5, **changes)
        fault(task)
        stepper = Stepper(task, settings, device, group)
        for step in range(12):
            stepper.step(step, 1 / (1 + step))
        return stepper.state() | dict(task.network.state_dict())


class Mirror(ProcessGroup):
    """Rank 0 of two processes, whose peer always has the same sums."""

    def all_reduce(self, tensor):
        tensor *= 2


@pytest.mark.filterwarnings("error::seqsmith.errors.SeqsmithWarning")
@pytest.mark.parametrize(
    "variant",
    [
        {"optimizer": "muon", "ngrams": 3},
        {"arch": "gru", "accumulate": 2},
        {"lines": True, "window": 64, "optimizer": "rmsprop", "ngrams": 3},
        {"group": Mirror(0, 2)},
    ],
    ids=str,
)
def test_replayed_steps_equal_eager_ones_under_a_changing_rate(data, variant):
    recorder = TapeRecorder()
    torch.testing.assert_close(
        run_steps(data, recorder, **variant), run_steps(data, None, **variant), rtol=0, atol=0
    )
    assert recorder.replays == 2 * 12


def reads_the_host(task):
    real = task.loss
    task.loss = lambda batch, carry: (batch["keep"].sum().item(), real(batch, carry))[1]


def fits_in_halves(task):
    real = task.loss

    def loss(batch, carry):
        if len(batch["symbols"]) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real(batch, carry)

    task.loss = loss


@pytest.mark.parametrize(
    ("fault", "cause", "updates_replayed"),
    [(reads_the_host, "not permitted", 12), (fits_in_halves, "out of memory", 1)],
)
def test_a_step_that_cannot_be_recorded_runs_eagerly(data, fault, cause, updates_replayed):
    recorder = TapeRecorder()
    with pytest.warns(SeqsmithWarning, match=f"without CUDA graphs.*{cause}") as caught:
        state = run_steps(data, recorder, fault=fault)
    assert (len(caught), recorder.replays) == (1, updates_replayed)
    torch.testing.assert_close(state, run_steps(data, None, fault=fault), rtol=0, atol=0)


def test_a_baked_in_rate_is_found_and_leaves_no_trace():
    total, rate = torch.zeros(2), [0.0]
    replayer = Replayer(
        lambda batch: total.add_(batch["x"], alpha=rate[0]), [total], Device(CPU), TapeRecorder()
    )
    with pytest.warns(SeqsmithWarning, match="differs from an eager one"):  # noqa: PT031
        for rate[0] in (1.0, 2.0, 3.0, 4.0):
            replayer({"x": torch.ones(2)})
    assert total.tolist() == [10, 10]


def test_shapes_beyond_the_limit_run_eagerly():
    total, recorder, sizes = torch.zeros(()), TapeRecorder(), range(1, graphs.MOST_SHAPES + 3)
    replayer = Replayer(lambda batch: total.add_(batch["x"].sum()), [total], Device(CPU), recorder)
    for value in range(5):
        for size in sizes:
            replayer({"x": torch.full((size,), float(value))})
    assert total == 10 * sum(sizes)
    assert (recorder.recordings, recorder.replays) == (graphs.MOST_SHAPES, 5 * graphs.MOST_SHAPES)
