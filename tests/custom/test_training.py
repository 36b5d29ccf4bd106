import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from own_tasks import SETTINGS, Curve, X, Y, train, weights
from torch import nn

import seqsmith
from seqsmith import DataError, ModelError, RunError, SeqsmithWarning, SettingError, TaskError
from seqsmith.custom import Batches, Loss, Settings, fit, load_weights

PROGRAM = Path(__file__).with_name("own_tasks.py")


def run_program(folder, orders, launcher=()):
    command = [sys.executable, *launcher, PROGRAM, folder, json.dumps(orders)]
    return subprocess.run(command, capture_output=True, text=True, timeout=180, check=False)


def test_the_program_in_the_manual_learns_its_task(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "custom-tasks.md").read_text()
    (tmp_path / "rings.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    done = subprocess.run(
        [sys.executable, "rings.py"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    accuracy, answers = done.stdout.splitlines()
    assert float(accuracy) > 0.85
    assert answers == "[0, 1]"
    assert "valid_accuracy" in (tmp_path / "runs/rings/metrics.jsonl").read_text()
    assert (tmp_path / "runs/rings/report.html").exists()


@pytest.mark.parametrize("accumulate", [1, 3])
def test_fit_is_a_plain_pytorch_loop(tmp_path, accumulate):
    rule = {"optimizer": "adam", "rate": 0.01, "schedule": "constant", "clip": 0, "valid_every": 30}
    fitted = train(tmp_path, options={"plain": True}, seed=5, accumulate=accumulate, **rule)

    torch.manual_seed(5)
    task = Curve(Settings(batch=16, seed=5), plain=True)
    optimizer = torch.optim.Adam(task.network.parameters(), 0.01, (0.9, 0.99))
    for step in range(30):
        batch = task.batch(step)
        optimizer.zero_grad()
        nn.functional.mse_loss(task.network(batch["x"]), batch["y"]).backward()
        optimizer.step()
    torch.testing.assert_close(fitted.network.state_dict(), task.network.state_dict())
    errors = (task.network(X[80:]) - Y[80:]).detach()
    expected = {"loss": errors.square().mean().item(), "distance": errors.abs().mean().item(), "step": 30}
    assert fitted.metrics == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("changes", [{}, {"optimizer": "muon", "average": 0.5}])
def test_an_interrupted_run_ends_with_the_same_bits(tmp_path, changes):
    whole = train(tmp_path / "whole", **changes)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", options={"stop_at": 16}, **changes)
    resumed = train(tmp_path / "broken", **changes)
    assert weights(resumed) == weights(whole)
    assert [record.get("loss") for record in resumed.records] == [
        record.get("loss") for record in whole.records
    ]
    assert weights(train(tmp_path / "whole", **changes)) == weights(whole)  # finished: only loaded
    assert weights(train(tmp_path / "other", seed=1, **changes)) != weights(whole)


def test_hooks_that_draw_at_random_change_nothing(tmp_path):
    seen = []

    class Watched(Curve):
        def observe(self, record):
            seen.append(record | {"drawn": torch.rand(())})

        def sample(self, model, step):
            return f"<b>{torch.rand(())}"

    watched = train(tmp_path / "watched", Watched, quiet=False, sample_every=3)
    assert weights(watched) == weights(train(tmp_path / "plain"))
    assert [record["step"] for record in seen] == [record["step"] for record in watched.records]
    assert "&lt;b&gt;" in (tmp_path / "watched/report.html").read_text()


def test_a_skipped_step_leaves_no_trace_in_running_statistics(tmp_path):
    class Spoiled(Curve):
        def batch(self, step):
            batch = super().batch(step)
            return {**batch, "x": batch["x"] * (torch.nan if step == 12 else 1)}

    with pytest.warns(SeqsmithWarning, match="skipped 1 step") as caught:
        fitted = train(tmp_path, Spoiled, valid_every=30)
    assert not any("returning" in str(warning.message) for warning in caught)
    assert fitted.network[1].num_batches_tracked == 29
    assert fitted.network[1].running_var.isfinite().all()


def test_a_batch_that_does_not_fit_is_split(tmp_path):
    class Hungry(Curve):
        def loss(self, batch, carry):
            if len(batch["x"]) > 5:
                raise torch.OutOfMemoryError
            return super().loss(batch, carry)

    with pytest.warns(SeqsmithWarning, match="out of memory"):
        split = train(tmp_path / "split", Hungry, {"plain": True})
    whole = train(tmp_path / "whole", options={"plain": True})
    torch.testing.assert_close(split.network.state_dict(), whole.network.state_dict())


def test_state_is_carried_between_steps_and_through_a_stop(tmp_path):
    class Counting(Curve):
        extras = ("age",)

        def initial_carry(self):
            return {"age": torch.zeros(16)}

        def loss(self, batch, carry):
            total, count, *_ = super().loss(batch, {})
            return Loss(total, count, {"age": carry["age"] + 1}, [carry["age"].sum()])

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, Counting, {"stop_at": 16})
    fitted = train(tmp_path, Counting)
    assert [record["age"] for record in fitted.records if "age" in record][-1] == np.mean(range(25, 30))
    assert fitted.metrics["age"] == 0


def test_float64_frozen_weights_and_no_budget(tmp_path):
    class Exact(Curve):
        def __init__(self, settings):
            super().__init__(settings, plain=True)
            self.network.double()[0].requires_grad_(False)
            self.first = self.network[0].weight.clone()

        def loss(self, batch, carry):
            return super().loss({name: column.double() for name, column in batch.items()}, carry)

    fitted = train(tmp_path, Exact, steps=None, rate=0.05)
    assert torch.equal(fitted.network[0].weight, fitted.task.first)
    assert fitted.network[2].weight.dtype == torch.float64
    assert fitted.metrics["loss"] < Y.var() / 4


def test_another_task_in_the_same_folder_is_refused(tmp_path):
    class Tuned(Curve):
        noise = 0.1

        def details(self):
            return {"noise": self.noise, "widths": (3, 8)}

    first = train(tmp_path, Tuned)
    changed = Y.clone()
    changed[41] += 1
    with pytest.raises(RunError, match="the data has changed"):
        train(tmp_path, Tuned, {"y": changed})
    with pytest.raises(RunError, match="class was Tuned, now Curve"):
        train(tmp_path)
    assert weights(train(tmp_path, Tuned)) == weights(first)
    Tuned.noise = 0.2
    with pytest.raises(RunError, match=r"'noise' was 0\.1, now 0\.2"):
        train(tmp_path, Tuned)
    assert load_weights(first.network, tmp_path) == {"noise": 0.1, "widths": [3, 8]}


def test_weights_load_elsewhere_and_start_another_run(tmp_path):
    first = train(tmp_path / "first")
    network = Curve(Settings(batch=1)).network
    load_weights(network, tmp_path / "first")
    torch.testing.assert_close(network.state_dict(), first.network.state_dict(), rtol=0, atol=0)
    assert weights(train(tmp_path / "second", from_=tmp_path / "first", steps=0, seed=3)) == weights(first)
    with pytest.raises(ModelError, match=r"'0\.bias' is \[8\] there, and \[2\] here"):
        load_weights(nn.Sequential(nn.Linear(3, 2)), tmp_path / "first")
    with pytest.raises(ModelError, match="your own task, Curve"):
        seqsmith.load(tmp_path / "first")


def test_a_run_is_refused_once_the_model_it_started_from_has_changed(tmp_path):
    train(tmp_path / "first", steps=2)
    second = train(tmp_path / "second", from_=tmp_path / "first", steps=2)
    assert weights(train(tmp_path / "second", from_=tmp_path / "first", steps=2)) == weights(second)
    train(tmp_path / "first", steps=2, seed=1, restart=True)
    with pytest.raises(RunError, match="from_'s weights"):
        train(tmp_path / "second", from_=tmp_path / "first", steps=2)


def test_other_layers_or_fewer_details_are_refused(tmp_path):
    class Varied(Curve):
        def __init__(self, settings, activation=nn.Tanh, **details):
            super().__init__(settings, plain=True)
            self.network[1], self.details = activation(), lambda: details

    train(tmp_path, Varied, {"noise": 1}, steps=1)
    with pytest.raises(RunError, match="network's layers"):
        train(tmp_path, Varied, {"noise": 1, "activation": nn.ReLU}, steps=1)
    with pytest.raises(RunError, match=r"details was \['noise'\], now \[\]"):
        train(tmp_path, Varied, steps=1)


@pytest.mark.parametrize(("part", "updates"), [("1", 0), ("", 30)])
def test_a_part_in_evaluation_mode_stays_so_but_the_whole_does_not(tmp_path, part, updates):
    def make(settings):
        task = Curve(settings)
        task.network.get_submodule(part).eval()
        return task

    assert fit(make, out=tmp_path, **SETTINGS).network[1].num_batches_tracked == updates


def test_a_buffer_that_is_assigned_anew_is_put_back_after_a_skipped_step(tmp_path):
    class Assigning(Curve):
        __init__ = _with_buffer(torch.zeros(()))["__init__"]

        def batch(self, step):
            return {**super().batch(step), "gain": torch.full((16,), torch.nan if step == 12 else 1)}

        def loss(self, batch, carry):
            loss = super().loss(batch, carry)
            if not self.network.training:
                return loss
            self.network.kept = self.network.kept + batch["gain"][0]
            return loss._replace(total=loss.total * batch["gain"][0])

    with pytest.warns(SeqsmithWarning, match="skipped 1 step"):
        assert train(tmp_path, Assigning, valid_every=30).network.kept == 29


def test_a_carry_may_hand_on_its_old_state_under_another_name(tmp_path):
    class Lagging(Curve):
        extras = ("lag",)

        def initial_carry(self):
            return {"now": torch.ones(16), "before": torch.zeros(16)}

        def loss(self, batch, carry):
            later = {"now": carry["now"] + 1, "before": carry["now"]}
            return Loss(*super().loss(batch, {})[:2], later, [(carry["now"] - carry["before"]).sum()])

    assert {record["lag"] for record in train(tmp_path, Lagging).records if "lag" in record} == {1}


def test_metrics_of_any_kind_of_number_and_a_criterion_that_is_none(tmp_path):
    class Scored(Curve):
        def metrics(self, sums):
            return {"loss": np.float32(2), "rows": torch.tensor(sums["count"]), "criterion": np.nan}

    assert train(tmp_path, Scored).metrics == {"loss": 2, "rows": 20, "criterion": np.inf, "step": 30}


def test_a_data_loader_and_one_row_of_a_column_can_be_held_out(tmp_path):
    class Loaded(Curve):
        def validation_batches(self):
            rows = [{"x": X[:1], "y": Y[:1], "first": X[:1, 0]}]
            return torch.utils.data.DataLoader(rows, batch_size=None)

    before = torch.get_rng_state()
    fitted = train(tmp_path, Loaded)
    assert fitted.metrics["distance"] == pytest.approx((fitted.network(X[:1]) - Y[:1]).abs().item())
    assert torch.equal(torch.get_rng_state(), before)


def test_the_callers_default_dtype_holds_in_the_task(tmp_path):
    class Mixing(Curve):
        def loss(self, batch, carry):
            return super().loss({"x": batch["x"].double() @ torch.eye(3), "y": batch["y"]}, carry)

    torch.set_default_dtype(torch.float64)
    try:
        assert train(tmp_path, Mixing).network[0].weight.dtype == torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def _changed_loss(**changes):
    def loss(self, batch, carry):
        sound = Curve.loss(self, batch, carry)
        return sound._replace(**{name: change(sound) for name, change in changes.items()})

    return {"loss": loss}


def _with_buffer(tensor):
    def build(self, settings):
        Curve.__init__(self, settings)
        self.network.register_buffer("kept", tensor)

    return {"__init__": build}


def _slope():
    x = torch.ones((), requires_grad=True)
    return torch.autograd.grad(x * x, x)[0]


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"batch": lambda self, step: (X, Y)}, "dict of tensors"),
        ({"batch": lambda self, step: {"x": X, "y": Y[:5]}}, "a row for each example"),
        ({"batch": lambda self, step: {"x": torch.rand(4, 3), "y": Y[:4]}}, "two different batches"),
        ({"loss": lambda self, batch, carry: self.network(batch["x"]).sum()}, r"Loss\(total, count\)"),
        ({"loss": lambda self, batch, carry: Loss(self.network(batch["x"]), 1)}, "summed loss"),
        ({"loss": lambda self, batch, carry: Loss(batch["x"].sum(), 1)}, "does not depend"),
        (_changed_loss(total=lambda loss: loss.total / loss.count), "is a mean"),
        (_changed_loss(total=lambda loss: loss.total * nn.Parameter(torch.ones(()))), "not in self.network"),
        (_changed_loss(total=lambda loss: loss.total + _slope()), "enable_grad"),
        (_changed_loss(count=lambda loss: torch.ones(2)), "Loss.count"),
        (_changed_loss(extras=lambda loss: [torch.ones(2)]), "each a sum"),
        (_changed_loss(carry=lambda loss: None), "names and shapes"),
        (_with_buffer(nn.Transformer.generate_square_subsequent_mask(3)), "persistent=False"),
        (_with_buffer(torch.eye(2).to_sparse()), "persistent=False"),
        ({"validation_batches": lambda self: None}, "must return batches"),
        ({"validation_batches": lambda self: [{"x": X[torch.randperm(100)], "y": Y}]}, "do not shuffle"),
        ({"metrics": lambda self, sums: {"loss": 1.0, "grade": "good"}}, "single numbers"),
        ({"extras": ()}, "a tensor for each name"),
        ({"extras": ("loss",)}, "distinct names"),
        ({"initial_carry": lambda self: {"h": torch.zeros(3)}}, "as many rows"),
        ({"initial_carry": lambda self: {"h": torch.zeros(16)}}, "names and shapes"),
        ({"details": lambda self: {"x": X}}, "JSON"),
        ({"measure": lambda self, batch: {"loss": batch["y"]}}, "single number"),
        ({"measure": lambda self, batch: {"loss": 1.0}}, "'count'"),
        ({"metrics": lambda self, sums: {"error": 1.0}}, "'loss'"),
        ({"__init__": lambda self, settings: None}, r"self\.network"),
    ],
)
def test_a_mistake_in_a_task_is_named_and_harms_no_run(tmp_path, members, cause):
    model = tmp_path / "model.safetensors"
    train(tmp_path, steps=1)
    before = model.read_bytes()
    with pytest.raises(TaskError, match=cause):
        train(tmp_path, type("Curve", (Curve,), members), restart=True)
    assert model.read_bytes() == before


def test_mistakes_in_the_call(tmp_path):
    with pytest.raises(TaskError, match="give fit the task's class"):
        fit(Curve(Settings(batch=4)), out=tmp_path)
    with pytest.raises(SettingError, match="did you mean 'rate'"):
        fit(Curve, out=tmp_path, lr=0.1)
    with pytest.raises(SettingError, match="brings its own data"):
        fit(Curve, out=tmp_path, holdout=0.2)
    with pytest.raises(DataError, match="same length"):
        Batches(Settings(batch=4), x=X, y=Y[1:])
    with pytest.raises(DataError, match="not an array of numbers"):
        Batches(Settings(batch=4), x=["a", "b"])


def test_batches_cover_each_epoch_in_any_order_of_asking():
    batches = Batches(Settings(batch=4, seed=2), n=np.arange(10), x=np.zeros((10, 2)))
    asked = {step: batches[step]["n"].tolist() for step in (5, 0, 3, 1, 4, 2)}
    epochs = [[row for step in steps for row in asked[step]] for steps in (range(3), range(3, 6))]
    assert all(len(epoch) == 12 and set(epoch) == set(range(10)) for epoch in epochs)
    assert epochs[0] != epochs[1]
    assert batches[5]["n"].tolist() == asked[5]
    assert torch.cat([batch["n"] for batch in batches]).tolist() == list(range(10))
    assert batches[0]["x"].dtype == torch.float32


def _printed_weights(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines() if line != "before"]


def _assert_close(found, fitted):
    tensors = {name: torch.tensor(values) for name, values in found.items()}
    torch.testing.assert_close(tensors, dict(fitted.network.state_dict()))


def test_two_processes_match_one_and_the_program_speaks_once(tmp_path):
    plain = {"options": {"plain": True}}
    done = run_program(tmp_path, {"first": {"steps": 3}, "second": plain | {"processes": 2}})
    assert done.stdout.count("before") == 1
    _, second = _printed_weights(done)
    _assert_close(second, train(tmp_path / "alone", **plain))


@pytest.mark.slow
def test_two_processes_resume_exactly_with_running_statistics(tmp_path):
    stopped = run_program(tmp_path, {"broken": {"processes": 2, "options": {"stop_at": 16}}})
    assert "KeyboardInterrupt" in stopped.stderr
    both = run_program(tmp_path, {"broken": {"processes": 2}, "whole": {"processes": 2}})
    broken, whole = _printed_weights(both)
    assert broken == whole
    losses = [
        [
            json.loads(line).get("valid_loss")
            for line in (tmp_path / name / "metrics.jsonl").read_text().splitlines()
        ]
        for name in ("broken", "whole")
    ]
    assert losses[0] == losses[1]


@pytest.mark.slow
def test_under_torchrun_one_process_leads(tmp_path):
    plain = {"options": {"plain": True}}
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    (found,) = _printed_weights(run_program(tmp_path, {"run": plain}, launcher))
    _assert_close(found, train(tmp_path / "alone", **plain))


@pytest.mark.slow
def test_a_worker_that_takes_another_path_is_reported(tmp_path):
    (tmp_path / "once.py").write_text(
        f"import os, sys; sys.path.append({str(PROGRAM.parent)!r}); import own_tasks\n"
        "if not os.path.exists('seen'):\n    os.mkdir('seen'); own_tasks.train('run', processes=2)\n"
    )
    done = subprocess.run(
        [sys.executable, "once.py"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert "TaskError: the program, run again in a worker, ended before" in done.stderr


def test_processes_need_a_program_that_is_a_file(tmp_path, monkeypatch):
    monkeypatch.delattr(sys.modules["__main__"], "__file__", raising=False)
    with pytest.raises(SettingError, match="not a notebook"):
        fit(Curve, out=tmp_path, **SETTINGS, processes=2)
