"""Trains your own network, batches and loss with Seqsmith's trainer. See docs/custom-tasks.md."""

from seqsmith.installation import require_training

require_training()

from seqsmith.custom.batches import Batches  # noqa: E402
from seqsmith.custom.fitting import Fitted, fit  # noqa: E402
from seqsmith.custom.weights import load_weights  # noqa: E402
from seqsmith.modelfile import ModelFile  # noqa: E402
from seqsmith.settings.training import TrainingSettings as Settings  # noqa: E402
from seqsmith.training.task import Batch, Loss, Outcome, Task  # noqa: E402

__all__ = [
    "Batch",
    "Batches",
    "Fitted",
    "Loss",
    "ModelFile",
    "Outcome",
    "Settings",
    "Task",
    "fit",
    "load_weights",
]
