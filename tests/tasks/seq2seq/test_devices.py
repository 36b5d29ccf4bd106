"""What a GPU would run, as far as that can be checked without one."""

from unittest import mock

import pytest
import torch
from device_kit import OnlyMeta, Tape, TapeRecorder
from pairs_kit import ALL_SMOOTHING, IMAGES, NETWORKS, TRANSFORMER, data_for, make_task

from seqsmith.tasks.seq2seq.task import Batches
from seqsmith.training.devices import Device
from seqsmith.training.distributed import ProcessGroup
from seqsmith.training.step import Stepper

STEPS = 8


@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
def test_a_step_on_the_meta_device_neither_reads_nor_uses_the_host(images, network):
    # CTC is the exception: it runs on the host, and so without graphs.
    changes = network | ALL_SMOOTHING | {"dropout": 0.1, "ctc": None, "lazy": True, "optimizer": "muon"}
    data = images if "image_height" in network else [("ab", "C"), ("a", "CD")]
    task, settings = make_task(data, "meta", holdout=0, **changes | {"layers": 1, "encoder_layers": 1})
    stepper = Stepper(task, settings, Device.of(torch.device("meta"), "fp32"), ProcessGroup())
    batch = min(map(task.batch, range(task.steps_per_epoch)), key=lambda batch: batch["source"].numel())
    with mock.patch.object(task, "batch", return_value=batch), OnlyMeta():
        stepper.step(0, 0.5)


class TypeBlindTape(Tape):
    """Leaves out the promotion of types, which involves no tensor."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.promote_types.default:
            return op(*args, **kwargs or {})
        return super().__torch_dispatch__(op, types, args, kwargs)


def run_steps(data, recorder, changes):
    """All the state after some steps at as many rates and weights, by the code that a GPU runs."""
    device = Device(torch.device("cpu"), host_reads_are_free=False, recorder=recorder)
    with device.in_use(threads=1, native=False), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.mkldnn, "enabled", False)  # its workspace is opaque to the tape
        patch.setattr("device_kit.Tape", TypeBlindTape)
        patch.setattr(
            "seqsmith.tasks.seq2seq.task.Batches", lambda *given, **_: Batches(*given, fixed_shapes=True)
        )
        task, settings = make_task(data, dropout=0.2, batch=16, **ALL_SMOOTHING | changes)
        stepper = Stepper(task, settings, device, ProcessGroup())
        for step in range(STEPS):
            stepper.step(step, 1 / (1 + step))
        return stepper.state() | dict(task.network.state_dict())


@pytest.mark.filterwarnings("error::seqsmith.errors.SeqsmithWarning")
@pytest.mark.parametrize(
    "changes",
    [
        {"weight_dropout": 0.1, "sequence_samples": 1},
        TRANSFORMER | {"lazy": True, "optimizer": "muon"},
        IMAGES | {"image_height": 64, "augment": 1.0, "arch": "gru", "input_feeding": True, "lazy": True},
    ],
    ids=["lstm", "transformer", "images"],
)
def test_replayed_steps_equal_eager_ones_under_changing_weights(images, changes):
    data, recorder = data_for(changes, images), TapeRecorder()
    replayed, eager = (run_steps(data, own, changes) for own in (recorder, None))
    torch.testing.assert_close(replayed, eager, rtol=0, atol=0)
    assert recorder.replays == 2 * STEPS >= 4 * recorder.recordings
