"""Names the mistakes in a user's task before they can spoil a run."""

import json
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from seqsmith.errors import TaskError
from seqsmith.modelfile import TRAINING
from seqsmith.training.task import Batch, Loss, Task, on_device, row_count

# The fields that the trainer itself writes to metrics.jsonl, or that `Task.measure` returns by default.
_TAKEN_NAMES = {"step", "epoch", "elapsed", "rate", "per_second", "steps_per_second", "count", "criterion"}
_TAKEN_NAMES |= {"loss", "smoothed_loss", "gradient_norm", "skipped_steps", "skipped_examples"}
_TRIAL_ROWS = 2  # few, because only the trainer can cope with a lack of memory


def check_task(task: object) -> Task:
    """What can be told without running the network."""
    if not isinstance(task, Task):
        raise TaskError(f"the function given to fit must return a Task, not {type(task).__name__}")
    _check_network(getattr(task, "network", None))
    steps = getattr(task, "steps_per_epoch", None)
    if not isinstance(steps, int) or steps < 1:
        raise TaskError(f"set self.steps_per_epoch to an int of at least 1, not {steps!r}")
    if isinstance(task.extras, str) or len(set(task.extras) - _TAKEN_NAMES) < len(task.extras):
        raise TaskError(
            f"extras must be a list of distinct names, and none of {', '.join(sorted(_TAKEN_NAMES))}"
        )
    try:
        json.dumps(task.header(), allow_nan=False, sort_keys=True)
    except (TypeError, ValueError) as error:
        raise TaskError(f"details() must return plain JSON values: {error}") from error

    first = {name: tensor.clone() for name, tensor in _checked(task.batch(0), "batch()").items()}
    again = task.batch(0)
    if not all(name in again and _same(tensor, again[name]) for name, tensor in first.items()):
        raise TaskError(
            "batch(0) gave two different batches, so the run could not resume exactly; use Batches, or "
            "draw from a generator that is seeded with the step"
        )
    if (carry := task.initial_carry()) and row_count(_checked(carry, "initial_carry()")) != row_count(first):
        raise TaskError("initial_carry() must have as many rows as a batch")
    return task


def try_task(task: Task, device: torch.device) -> None:
    """Runs the loss and the metrics on a few rows. The network is left as it was."""
    task.network.eval()
    try:
        _try_loss(task, device)
        with torch.no_grad():
            _try_metrics(task, device)
    finally:
        task.network.train()


def _check_network(network: object) -> None:
    if not isinstance(network, nn.Module):
        raise TaskError("set self.network to the nn.Module that holds all that is trained")
    if any(nn.parameter.is_lazy(parameter) for parameter in network.parameters()):
        raise TaskError(
            "the network has lazy layers; call it once in __init__, so that they get their shapes"
        )
    kinds = {parameter.dtype for parameter in network.parameters() if parameter.requires_grad}
    if not kinds:
        raise TaskError("self.network has no parameters to train")
    if kinds not in ({torch.float32}, {torch.float64}):
        raise TaskError("the parameters must all be float32, or all float64; for speed, use precision='bf16'")
    for name, value in network.state_dict().items():
        if not isinstance(value, Tensor) or value.dtype == torch.bfloat16 or name.startswith(f"{TRAINING}/"):
            raise TaskError(f"a model file cannot hold the network's {name!r}; keep it in details() instead")


def _checked(batch: object, source: str) -> Batch:
    if not isinstance(batch, Mapping) or not batch or not all(map(torch.is_tensor, batch.values())):
        raise TaskError(f"{source} must give a dict of tensors, such as {{'x': x, 'y': y}}")
    rows = {name: len(tensor) if tensor.dim() else 0 for name, tensor in batch.items()}
    if len(set(rows.values())) > 1 or 0 in rows.values():
        raise TaskError(
            f"each tensor of {source} needs a row for each example, but their rows are {rows}; repeat a "
            "value that all examples share"
        )
    return batch


def _same(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())


def _few(batch: Batch, device: torch.device) -> Batch:
    return on_device({name: tensor[:_TRIAL_ROWS] for name, tensor in batch.items()}, device)


def _try_loss(task: Task, device: torch.device) -> None:
    carry = _few(task.initial_carry(), device)
    loss: object = task.loss(_few(task.batch(0), device), carry)
    if not isinstance(loss, Loss) or not isinstance(loss.total, Tensor) or loss.total.dim():
        raise TaskError("loss() must return Loss(total, count), where total is the batch's summed loss")
    if not loss.total.requires_grad:
        raise TaskError("the loss does not depend on self.network; look for detach(), item() or no_grad()")
    if len(loss.extras) != len(task.extras) or not all(map(torch.is_tensor, loss.extras)):
        raise TaskError(f"Loss.extras must hold a tensor for each name in extras, {list(task.extras)}")
    if {name: state.shape for name, state in loss.carry.items()} != {
        name: state.shape for name, state in carry.items()
    }:
        raise TaskError("Loss.carry must have the names and shapes of the carry that loss() was given")


def _try_metrics(task: Task, device: torch.device) -> None:
    batch = next(iter(task.validation_batches()), None)
    if batch is None:
        return
    if next(iter(task.validation_batches()), None) is None:
        raise TaskError("validation_batches() must start afresh at each call")
    measured = task.measure(_few(_checked(batch, "validation_batches()"), device))
    if any(isinstance(value, Tensor) and value.numel() != 1 for value in measured.values()):
        raise TaskError("measure() must return sums over the batch, each a single number")
    sums = {name: float(value) for name, value in measured.items()}
    if type(task).metrics is Task.metrics and not {"loss", "count"} <= sums.keys():
        raise TaskError("measure() must return a 'loss' and a 'count', unless you define metrics() too")
    try:
        metrics = task.metrics(sums)
    except ArithmeticError:  # a rate with nothing to count in so few rows
        return
    if "loss" not in metrics:
        raise TaskError("metrics() must return a 'loss'")
