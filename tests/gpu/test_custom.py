"""A user's own task, with batch normalisation and dropout, on a real CUDA device."""

import subprocess
import sys

import pytest
import torch
from own_tasks import Curve, Stacked, train, weights

from seqsmith import SeqsmithWarning

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error::seqsmith.errors.SeqsmithWarning")]


def test_the_gpu_matches_the_cpu(tmp_path):
    cpu, gpu = (
        train(
            tmp_path / device, options={"plain": True}, device=device, precision="fp32"
        ).network.state_dict()
        for device in ("cpu", "cuda")
    )
    torch.testing.assert_close(gpu, cpu, rtol=0, atol=2e-4)


def test_an_interrupted_run_ends_with_the_same_bits(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", options={"stop_at": 16}, device="cuda")
    assert weights(train(tmp_path / "broken", device="cuda")) == weights(
        train(tmp_path / "whole", device="cuda")
    )


def test_stacked_cells_with_dropout_replay_and_resume_exactly(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", Stacked, {"stop_at": 16}, device="cuda")
    resumed, whole = (train(tmp_path / name, Stacked, device="cuda") for name in ("broken", "whole"))
    assert weights(resumed) == weights(whole)


def test_choosing_a_gpu_makes_no_context():
    script = """
import torch
from seqsmith.training.devices import choose_device, describe_device
assert "GiB free" in describe_device(choose_device("auto"))
assert not any(map(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_loss_that_reads_the_device_trains_eagerly(tmp_path):
    class Curious(Curve):
        def loss(self, batch, carry):
            assert batch["x"].sum().isfinite()
            return super().loss(batch, carry)

    with pytest.warns(SeqsmithWarning, match="without CUDA graphs"):
        fallen_back = train(tmp_path / "curious", Curious, device="cuda")
    assert weights(fallen_back) == weights(train(tmp_path / "eager", device="cuda", graphs=False))
