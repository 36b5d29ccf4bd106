"""Names the mistakes in a user's task before they can spoil a run."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real

import torch
from torch import Tensor, nn

from seqsmith.errors import TaskError
from seqsmith.modelfile import TRAINING
from seqsmith.training.devices import is_out_of_memory
from seqsmith.training.task import Batch, Loss, Task, evaluating, on_device, row_count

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

    first = _copy(_checked(task.batch(0), "batch()"))
    if not _same(first, task.batch(0)):
        raise TaskError(
            "batch(0) gave two different batches, so the run could not resume exactly; use Batches, or "
            "draw from a generator that is seeded with the step"
        )
    if (carry := task.initial_carry()) and row_count(_checked(carry, "initial_carry()")) != row_count(first):
        raise TaskError("initial_carry() must have as many rows as a batch, in its first dimension")
    _check_validation(task)
    return task


def try_task(task: Task, device: torch.device) -> None:
    """Runs the loss and the metrics on a few rows. The network is left as it was."""
    batch, carry = _few(task.batch(0), device), _few(task.initial_carry(), device)
    with evaluating(task.network):
        _check_loss(task, task.loss(_copy(batch), _copy(carry)), carry)
        with torch.no_grad():
            _try_summing(task, batch, carry)
            _try_metrics(task, device)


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
        if not isinstance(value, Tensor) or name.startswith(f"{TRAINING}/"):
            raise TaskError(f"a model file cannot hold the network's {name!r}; keep it in details() instead")
        if value.dtype == torch.bfloat16 or value.layout != torch.strided or not value.isfinite().all():
            raise TaskError(
                f"a model file cannot hold the network's {name!r}, which is sparse, bfloat16 or not finite; "
                "if it is a constant, such as a mask, use register_buffer(..., persistent=False)"
            )


def _check_validation(task: Task) -> None:
    batches: object = task.validation_batches()
    if not isinstance(batches, Iterable):
        raise TaskError("validation_batches() must return batches, or () if nothing is held out")
    if (first := next(iter(batches), None)) is None:
        return
    first = _copy(_checked(first, "validation_batches()"))
    if not _same(first, next(iter(task.validation_batches()), {})):
        raise TaskError(
            "validation_batches() must start afresh at each call, and give the same batches; do not shuffle "
            "them, or keep an iterator"
        )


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


def _copy(batch: Batch) -> Batch:
    return {name: tensor.clone() for name, tensor in batch.items()}


def _shapes(batch: Batch) -> dict[str, object]:
    return {name: getattr(tensor, "shape", None) for name, tensor in batch.items()}


def _same(a: Batch, b: Batch) -> bool:
    return _shapes(a) == _shapes(b) and all(
        ((a[name] == b[name]) | (a[name].isnan() & b[name].isnan())).all() for name in a
    )


def _is_one_number(value: object) -> bool:
    return not value.dim() if isinstance(value, Tensor) else isinstance(value, Real)


def _few(batch: Batch, device: torch.device) -> Batch:
    return on_device({name: tensor[:_TRIAL_ROWS] for name, tensor in batch.items()}, device)


def _check_loss(task: Task, loss: object, carry: Batch) -> None:
    if not isinstance(loss, Loss) or not isinstance(loss.total, Tensor) or loss.total.dim():
        raise TaskError("loss() must return Loss(total, count), where total is the batch's summed loss")
    if not _is_one_number(loss.count):
        raise TaskError("Loss.count must be a single number: what the total was summed over")
    if not loss.total.requires_grad:
        raise TaskError("the loss does not depend on self.network; look for detach(), item() or no_grad()")
    trained = set(map(id, task.network.parameters()))
    for leaf in _leaves(loss.total):
        if isinstance(leaf, nn.Parameter) and id(leaf) not in trained:
            raise TaskError(
                f"the loss uses a parameter of shape {list(leaf.shape)} that is not in self.network, so it "
                "would be neither trained nor saved; move it there, or freeze it with requires_grad_(False)"
            )
    sums = [extra for extra in loss.extras if isinstance(extra, Tensor) and not extra.dim()]
    if not len(sums) == len(loss.extras) == len(task.extras):
        raise TaskError(
            f"Loss(..., extras=[...]) must hold a tensor for each name in extras, {list(task.extras)}, "
            "each a sum over the batch"
        )
    if not isinstance(loss.carry, Mapping) or _shapes(loss.carry) != _shapes(carry):
        raise TaskError("Loss.carry must have the names and shapes of the carry that loss() was given")


def _leaves(result: Tensor) -> Iterator[Tensor]:
    """The tensors that its gradient would reach."""
    waiting, seen = [result.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        seen.add(node)
        waiting += [earlier for earlier, _ in node.next_functions]
        if (leaf := getattr(node, "variable", None)) is not None:
            yield leaf


def _try_summing(task: Task, batch: Batch, carry: Batch) -> None:
    """A mean stays the same when every row comes twice. It is what PyTorch's losses give by default."""

    def repeated(times: int) -> Loss:
        return task.loss(
            *({name: torch.cat([rows] * times) for name, rows in part.items()} for part in (batch, carry))
        )

    try:
        once, twice = repeated(1), repeated(2)
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            return
        raise TaskError(
            f"loss() fails on a few rows under torch.no_grad(), as in validation ({error}). It must take any "
            "number of rows, and use torch.enable_grad() if it takes gradients itself"
        ) from error
    total = float(once.total.detach())
    if (
        twice.count > once.count
        and 0 < abs(total) < math.inf
        and math.isclose(total, twice.total.detach(), rel_tol=1e-5)
    ):
        raise TaskError(
            "Loss.total is a mean, which would be divided by the count again; use reduction='sum'"
        )


def _try_metrics(task: Task, device: torch.device) -> None:
    batch = next(iter(task.validation_batches()), None)
    if batch is None:
        return
    measured = task.measure(_few(batch, device))
    if any(isinstance(value, Tensor) and value.numel() != 1 for value in measured.values()):
        raise TaskError("measure() must return sums over the batch, each a single number")
    sums = {name: float(value) for name, value in measured.items()}
    if type(task).metrics is Task.metrics and not {"loss", "count"} <= sums.keys():
        raise TaskError("measure() must return a 'loss' and a 'count', unless you define metrics() too")
    try:
        metrics = task.metrics(sums)
    except ArithmeticError:  # a rate with nothing to count in so few rows
        return
    if "loss" not in metrics or not all(map(_is_one_number, metrics.values())):
        raise TaskError("metrics() must return a 'loss', and nothing but single numbers")
