"""What the trainer needs from a task."""

import hashlib
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from seqsmith.modelfile import CUSTOM_TASK, Arrays, ModelFile
from seqsmith.training.scheduler import USUAL_LEAST_SHARE

# Tensors with one example a row. The trainer cuts them by rows: between processes, to add up gradients
# part by part, and when memory runs out.
Batch = Mapping[str, Tensor]
# Does what `Task.loss` and autograd would, given a batch and its carry, which it updates. Returns the summed
# loss and its count. If memory runs out, it has changed nothing.
DirectPass = Callable[[Batch, Batch], tuple[float, int]]

# The report looks at the clock after this many outcomes, so it is a good number to work out together.
OUTCOMES_AT_ONCE = 16
# Bounds on what the default fingerprint reads of each split. Run folders hold it, so they never change.
_FINGERPRINT_BATCHES, _FINGERPRINT_BYTES = 1000, 1 << 28


class Loss(NamedTuple):
    total: Tensor  # summed, not averaged, so that parts add up
    count: Tensor | int  # type: ignore[assignment]  # what it was summed over: symbols, for one
    carry: Batch = MappingProxyType({})  # for the same rows of the next batch
    extras: Sequence[Tensor] = ()  # further sums to log, one for each of `Task.extras`


class Outcome(NamedTuple):
    """What a model made of one held-out example, in words."""

    given: str
    wanted: str
    found: str
    error: float  # 0 if the answer is right; the report shows the largest
    image: NDArray[np.uint8] | None = None  # of the input: [height, width], grey


class Task(ABC):
    """A network, its batches and its loss. docs/custom-tasks.md is the guide.

    A subclass sets `network` and `steps_per_epoch`, and defines `batch` and `loss`. The rest is optional.
    """

    network: nn.Module
    steps_per_epoch: int  # 0 if the model is all `constants`, and only has to be validated and written
    counted: str = "examples"  # what `Loss.count` counts, in the plural
    parent_competes = True  # whether the untouched model of --from may stay the best
    starts_trained = False  # if so, the network before the first step may stay the best
    least_share = USUAL_LEAST_SHARE  # of --time that the steps get, however long the start takes
    constants: Arrays = MappingProxyType({})  # what the model file holds beside the network's tensors
    extras: Sequence[str] = ()  # the names under which `Loss.extras` are logged, each divided by the count

    @abstractmethod
    def batch(self, step: int) -> Batch:
        """The whole batch. It depends on `step` alone, which is what makes resuming exact."""

    @abstractmethod
    def loss(self, batch: Batch, carry: Batch) -> Loss:
        """Changes nothing but `statistics` and, so that a GPU can replay it, reads no device value."""

    def direct_pass(self, gradients: Mapping[Tensor, Tensor]) -> DirectPass | None:
        """For a task that can do without autograd. `gradients` has the sum to add to for each parameter."""
        return None

    def initial_carry(self) -> Batch:
        """State that each row of a batch hands to the same row of the next."""
        return {}

    def statistics(self) -> Iterable[Tensor]:
        """The buffers that `loss` updates. A skipped step puts them back; all processes get rank 0's."""
        saved = self.network.state_dict()
        return [buffer for name, buffer in self.network.named_buffers() if name in saved]

    def hidden_matrices(self) -> Iterable[Tensor]:
        """The parameters that Muon drives: not embeddings, outputs or vectors."""
        tables = (nn.Embedding, nn.EmbeddingBag)
        skipped = {id(module.weight) for module in self.network.modules() if isinstance(module, tables)}
        matrices = [weight for weight in self.network.parameters() if weight.dim() > 1]
        return [weight for weight in matrices[:-1] if id(weight) not in skipped]

    def new_parameters(self) -> Iterable[Tensor]:
        """Those that take --adam-rate with any optimizer, since the others are pretrained."""
        return ()

    def validation_batches(self) -> Iterable[Batch]:
        """Every held-out example once; none if nothing is held out."""
        return ()

    def measure(self, batch: Batch) -> Mapping[str, Tensor | float]:
        """Sums over a validation batch. The trainer adds them up over batches and processes."""
        rows = row_count(batch)
        fresh = {
            name: state[:1].repeat_interleave(rows, dim=0).to(next(iter(batch.values())).device)
            for name, state in self.initial_carry().items()
        }
        loss = self.loss(batch, fresh)
        return {"loss": loss.total, "count": loss.count, **dict(zip(self.extras, loss.extras, strict=True))}

    def metrics(self, sums: Mapping[str, float]) -> dict[str, float]:
        """From those sums, with a "loss". The lowest "criterion", or else loss, makes the best model."""
        return {name: value / sums["count"] for name, value in sums.items() if name != "count"}

    def details(self) -> Mapping[str, Any]:
        """JSON values that the model file keeps, and that a resumed run must find unchanged."""
        return {}

    def fingerprint(self) -> str:
        """Changes when the data does. Unless a task has its own, `fit` also hashes all its batches."""
        digest = hashlib.sha256()
        for batches in (map(self.batch, range(self.steps_per_epoch)), self.validation_batches()):
            hashed = 0
            for batch in itertools.islice(batches, _FINGERPRINT_BATCHES):
                for tensor in batch.values():
                    digest.update(raw_bytes(tensor))
                    hashed += tensor.nbytes
                if hashed > _FINGERPRINT_BYTES:
                    break
        return digest.hexdigest()

    def as_parent(self) -> AbstractContextManager[None]:
        """Within this, before the first step, the task has nothing that the model of --from lacks."""
        return nullcontext()

    def header(self) -> dict[str, Any]:
        """The model file's header. Its tensors are the network's `state_dict`."""
        return {"task": CUSTOM_TASK, "class": type(self).__name__, "details": dict(self.details())}

    def calibrated(self, model: ModelFile) -> ModelFile:
        """The best model so far, with what is fitted to the held-out examples in its header."""
        return model

    def remark(self, header: Mapping[str, Any]) -> str | None:
        """What the user should know of the finished model with this header."""
        return None

    def observe(self, record: Mapping[str, float]) -> None:  # noqa: B027
        """Is shown each line of metrics.jsonl as it is written, in the process of rank 0 alone."""

    def sample(self, model: ModelFile, step: int) -> str:
        """Some output to show. It is made from a copy of the weights, so it cannot disturb training."""
        return ""

    def outcomes(self, model: ModelFile) -> Iterable[Outcome]:
        """Of held-out examples, for the report's worst errors. It stops asking when its time is up."""
        return ()


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Afterwards the network trains, but for the parts that were frozen with their own `eval()`."""
    frozen = [module for module in network.modules() if network.training and not module.training]
    network.eval()
    try:
        yield
    finally:
        network.train()
        for module in frozen:
            module.training = False


def on_device(batch: Batch, device: torch.device) -> Batch:
    return {name: tensor.to(device) for name, tensor in batch.items()}


def raw_bytes(tensor: Tensor) -> memoryview:
    # Not contiguous(), which lets a single number keep its stride.
    flat = tensor.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8).numpy().data


def row_count(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def take_rows(batch: Batch, rows: range) -> Batch:
    return {name: tensor[rows.start : rows.stop] for name, tensor in batch.items()}


def cut(rows: range, parts: int) -> list[range]:
    """Into `parts` ranges as even as can be; some are empty if there are fewer rows."""
    return [rows[len(rows) * part // parts : len(rows) * (part + 1) // parts] for part in range(parts)]


def criterion(metrics: Mapping[str, float]) -> float:
    """Lower is better. A model that was not validated beats none."""
    return metrics.get("criterion", metrics.get("loss", math.inf))
