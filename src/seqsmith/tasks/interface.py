"""How a task plugs in: what the trainer, the command line, the server and export know of it."""

from typing import Any, ClassVar

from seqsmith.training.settings import TrainingSettings


class Interface:
    model_type: ClassVar[Any]
    settings: ClassVar[type[TrainingSettings]]
    # These need PyTorch or ONNX, so they are named as "module:name", and imported when they are used.
    dataset: ClassVar[str]
    engine: ClassVar[str]
    graph: ClassVar[str]
