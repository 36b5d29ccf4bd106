"""Seqsmith trains small neural sequence models from plain files, and runs them without PyTorch."""

import time

_IMPORTED_AT = time.monotonic()  # the command line's --time counts from here

from seqsmith.api import check, export, load, train  # noqa: E402
from seqsmith.errors import (  # noqa: E402
    DataError,
    DeviceError,
    ModelError,
    RunError,
    SeqsmithError,
    SeqsmithWarning,
    SettingError,
    StorageError,
    TaskError,
    TrainingError,
)
from seqsmith.findings import Findings  # noqa: E402
from seqsmith.runtime.common import Score  # noqa: E402
from seqsmith.runtime.labelling.classifier import Choice, Classification, Classifier  # noqa: E402
from seqsmith.runtime.labelling.ranker import Candidates, Hit, Match, Ranker  # noqa: E402
from seqsmith.runtime.labelling.segmenter import Segmentation, Segmenter  # noqa: E402
from seqsmith.runtime.labelling.tagger import Entity, Tagger, Tagging  # noqa: E402
from seqsmith.runtime.lm import LanguageModel  # noqa: E402
from seqsmith.runtime.lm_pieces import Piece  # noqa: E402
from seqsmith.runtime.lm_state import State  # noqa: E402
from seqsmith.runtime.originals import Originals  # noqa: E402
from seqsmith.runtime.predictions import Alignment, Candidate, Prediction  # noqa: E402
from seqsmith.runtime.seq2seq import Seq2SeqModel  # noqa: E402

__version__ = "0.1.0"

__all__ = [
    "Alignment",
    "Candidate",
    "Candidates",
    "Choice",
    "Classification",
    "Classifier",
    "DataError",
    "DeviceError",
    "Entity",
    "Findings",
    "Hit",
    "LanguageModel",
    "Match",
    "ModelError",
    "Originals",
    "Piece",
    "Prediction",
    "Ranker",
    "RunError",
    "Score",
    "Segmentation",
    "Segmenter",
    "Seq2SeqModel",
    "SeqsmithError",
    "SeqsmithWarning",
    "SettingError",
    "State",
    "StorageError",
    "Tagger",
    "Tagging",
    "TaskError",
    "TrainingError",
    "check",
    "export",
    "load",
    "train",
]
