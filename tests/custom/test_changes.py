"""A changed task is refused, and an unchanged one resumes."""

import pytest
import torch
from own_tasks import SETTINGS, Curve, Stacked, X, Y, train, weights
from torch import nn

from seqsmith import DeviceError, RunError
from seqsmith.custom import Batches, Settings, fit

PROGRAM = """
import torch
from torch import nn
from own_tasks import Curve
from seqsmith.custom import Loss

PENALTY, SHARES = 1e-5, torch.tensor([1.0, 2.0, 3.0])

class Own(Curve):
    def __init__(self, settings):
        super().__init__(settings)
        self.network[2].p = 0.2
        self.network.register_buffer("offset", torch.tensor(0.5))

    def loss(self, batch, carry):
        errors = self.network(batch["x"] * SHARES) + self.network.offset - batch["y"]
        total = errors.square().clamp(max=500).sum() + PENALTY * self.network[0].weight.norm()
        return Loss(total, len(errors), extras=[errors.abs().sum()])

    def metrics(self, sums):
        return {"loss": sums["loss"] / sums["count"], "criterion": sums["distance"]}
"""


def run(out, program, **changes):
    exec(program, names := {})
    return train(out, names["Own"], steps=2, **changes)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("square()", "abs()"),
        ("1e-5", "2e-5"),
        ("max=500", "max=600"),
        ("[1.0, 2.0, 3.0]", "[2.0, 1.0, 3.0]"),
        ("p = 0.2", "p = 0.3"),
        ("tensor(0.5)", "tensor(0.6)"),
        ('batch["x"] *', 'batch["x"].detach().flip(1) *'),
        ('sums["distance"]', '-sums["distance"]'),
    ],
)
def test_a_changed_computation_is_refused(tmp_path, old, new):
    run(tmp_path, PROGRAM)
    with pytest.raises(RunError, match="loss, forward pass and metrics"):
        run(tmp_path, PROGRAM.replace(old, new))


def test_comments_names_threads_and_rounding_are_no_change(tmp_path):
    first = run(tmp_path, PROGRAM)
    tidied = PROGRAM.replace("errors", "misses").replace("carry):", "carry):  # Huber\n")
    assert weights(run(tmp_path, tidied.replace("3.0]", "3.000001]"), threads=2)) == weights(first)


def test_another_release_of_pytorch_is_held_to_the_results_alone(tmp_path, monkeypatch):
    run(tmp_path, PROGRAM)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.99.0"))
    with pytest.raises(RunError, match="loss, forward pass and metrics"):
        run(tmp_path, PROGRAM.replace("square()", "abs()"))
    run(tmp_path, PROGRAM.replace("square()", "pow(2)"))


def test_a_network_made_without_the_seed_or_trained_already_resumes(tmp_path):
    def make(settings):
        task = Curve(settings)
        task.network = network
        return task

    network = Curve(Settings(batch=1)).network
    first = weights(fit(make, out=tmp_path, **SETTINGS))
    assert weights(fit(make, out=tmp_path, **SETTINGS)) == first
    network = Curve(Settings(batch=1)).network
    assert weights(fit(make, out=tmp_path, **SETTINGS)) == first


def test_a_change_late_in_large_data_is_refused(tmp_path):
    class Long(Curve):
        def __init__(self, settings, last):
            super().__init__(settings, plain=True)
            y = torch.cat([Y.repeat(11, 1)[1:], torch.tensor([[last]])])
            self.held_out = Batches(settings, x=X.repeat(11, 1), y=y)

    train(tmp_path, Long, {"last": 0.0}, batch=1, steps=0)
    with pytest.raises(RunError, match="checksum of the batches"):
        train(tmp_path, Long, {"last": 1.0}, batch=1, steps=0)


def test_stacked_cells_draw_no_dropout_from_cudnn(tmp_path, monkeypatch):
    seen, real = set(), nn.LSTM.forward

    def forward(self, inputs):
        seen.add((self.training, torch.backends.cudnn.enabled))
        return real(self, inputs)

    monkeypatch.setattr(nn.LSTM, "forward", forward)
    fitted = train(tmp_path, Stacked, steps=2)
    assert seen == {(True, False), (False, True)}
    fitted.network.train()(X[..., None])
    assert (True, True) in seen


def test_a_task_in_float64_keeps_off_mps(tmp_path, monkeypatch):
    class Exact(Curve):
        def loss(self, batch, carry):
            return super().loss({"x": batch["x"].double().float(), "y": batch["y"]}, carry)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert weights(train(tmp_path / "auto", Exact, device="auto")) == weights(train(tmp_path / "cpu", Exact))
    with pytest.raises(DeviceError, match="float64, which MPS lacks"):
        train(tmp_path / "mps", Exact, device="mps")
