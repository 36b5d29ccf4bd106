"""Seqsmith trains small neural sequence models from plain files, and runs them without PyTorch."""

import time

_IMPORTED_AT = time.monotonic()  # the command line's --time counts from here

from seqsmith.api import check, export, load, train
from seqsmith.data.findings import Findings
from seqsmith.errors import (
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
from seqsmith.tasks.classifier.model import Choice, Classification, Classifier, Clue, Explanation
from seqsmith.tasks.lm.model import LanguageModel, Piece, State
from seqsmith.tasks.lm.novelty import Originals
from seqsmith.tasks.model import Score
from seqsmith.tasks.ranker.model import Candidates, Hit, Match, Ranker, Retrieval
from seqsmith.tasks.segmenter.model import Segmentation, Segmenter
from seqsmith.tasks.seq2seq.model import Seq2SeqModel
from seqsmith.tasks.seq2seq.results import Alignment, Candidate, Prediction, Stranger, Transcription, Word
from seqsmith.tasks.tagger.model import Entity, Redaction, Tagger, Tagging

__version__ = "0.1.0"

__all__ = [
    "Alignment",
    "Candidate",
    "Candidates",
    "Choice",
    "Classification",
    "Classifier",
    "Clue",
    "DataError",
    "DeviceError",
    "Entity",
    "Explanation",
    "Findings",
    "Hit",
    "LanguageModel",
    "Match",
    "ModelError",
    "Originals",
    "Piece",
    "Prediction",
    "Ranker",
    "Redaction",
    "Retrieval",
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
    "Stranger",
    "Tagger",
    "Tagging",
    "TaskError",
    "TrainingError",
    "Transcription",
    "Word",
    "check",
    "export",
    "load",
    "train",
]
