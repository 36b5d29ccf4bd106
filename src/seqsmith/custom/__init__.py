"""Trains your own network, batches and loss with Seqsmith's trainer. See docs/custom-tasks.md."""

from seqsmith.machine import require_training

require_training()

from seqsmith.custom.batches import Batches
from seqsmith.custom.fitting import Fitted, fit, load_weights
from seqsmith.modelfile import ModelFile
from seqsmith.training.settings import TrainingSettings as Settings
from seqsmith.training.task import Batch, Loss, Outcome, Task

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
