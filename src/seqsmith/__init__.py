"""Seqsmith trains small neural sequence models from plain files, and runs them without PyTorch."""

import time

_IMPORTED_AT = time.monotonic()  # the command line's --time counts from here

from seqsmith.api import export, load, train  # noqa: E402
from seqsmith.errors import (  # noqa: E402
    DataError,
    DeviceError,
    ModelError,
    RunError,
    SeqsmithError,
    SeqsmithWarning,
    SettingError,
    StorageError,
    TrainingError,
)
from seqsmith.runtime.common import Score  # noqa: E402
from seqsmith.runtime.lm import LanguageModel  # noqa: E402
from seqsmith.runtime.predictions import Alignment, Candidate, Prediction  # noqa: E402
from seqsmith.runtime.seq2seq import Seq2SeqModel  # noqa: E402

__version__ = "0.1.0"

__all__ = [
    "Alignment",
    "Candidate",
    "DataError",
    "DeviceError",
    "LanguageModel",
    "ModelError",
    "Prediction",
    "RunError",
    "Score",
    "Seq2SeqModel",
    "SeqsmithError",
    "SeqsmithWarning",
    "SettingError",
    "StorageError",
    "TrainingError",
    "export",
    "load",
    "train",
]
