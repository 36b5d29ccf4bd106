"""The built-in tasks, and the doorway through which the torch-free modules reach PyTorch."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, Protocol

import torch

from seqsmith.errors import collect_warnings
from seqsmith.findings import Findings, Rows, examine
from seqsmith.job import Job, Place
from seqsmith.limits import fitting_in_memory
from seqsmith.machine import describe_processor
from seqsmith.modelfile import ModelFile
from seqsmith.runtime import Model
from seqsmith.runtime.lm import LanguageModel
from seqsmith.runtime.seq2seq import Seq2SeqModel
from seqsmith.settings.schema import build
from seqsmith.tasks.labelling.chains import SegmenterDataset, TaggerDataset
from seqsmith.tasks.labelling.engine import LabellingEngine
from seqsmith.tasks.labelling.pooled import ClassifierDataset, RankerDataset
from seqsmith.tasks.lm.dataset import LanguageDataset
from seqsmith.tasks.lm.engine import TorchEngine
from seqsmith.tasks.seq2seq.dataset import Seq2SeqDataset
from seqsmith.tasks.seq2seq.engine import Seq2SeqEngine
from seqsmith.text.misalignment import MISALIGNED
from seqsmith.text.sources import name_of
from seqsmith.training.devices import choose_device, describe_device
from seqsmith.training.display import Display
from seqsmith.training.session import Dataset, run_job


class _BuiltInDataset(Dataset, Protocol):
    def rows(self) -> Rows: ...


READERS: dict[str, Callable[[Job, Any, Callable[[int, int], None]], _BuiltInDataset]] = {
    "lm": LanguageDataset,
    "seq2seq": Seq2SeqDataset,
    "tagger": TaggerDataset,
    "segmenter": SegmenterDataset,
    "classifier": ClassifierDataset,
    "ranker": RankerDataset,
}


def run(job: Job, place: Place) -> ModelFile:
    return run_job(job, _read, place)


def _read(job: Job, settings: Any, progress: Callable[[int, int], None]) -> _BuiltInDataset:
    remedy = "Train on a part of it, or on a machine with more memory"
    if job.task == "lm":
        remedy = "Save it in a file, which is streamed; what comes from a pipe is held whole"
    with fitting_in_memory(f"the data ({name_of(job.data)})", remedy):
        return READERS[job.task](job, settings, progress)


def check(job: Job) -> Findings:
    settings, notes = build(job.settings_type, job.given), list[str]()
    with collect_warnings(notes), closing(Display(quiet=settings.quiet)) as display:
        dataset = _read(job, settings, display.encoding)
    misaligned = any(note.startswith(MISALIGNED) for note in notes) if job.task == "seq2seq" else None
    return examine(dataset.rows(), dataset.describe(), notes, misaligned)


def move(model: Model, device: str) -> Model:
    target = choose_device(device)
    if target.type == "cpu":
        return model
    if isinstance(model, LanguageModel):
        return model.with_engine(TorchEngine(model, target))
    if isinstance(model, Seq2SeqModel):
        return model.with_engine(Seq2SeqEngine(model, target))
    return model.with_engine(LabellingEngine(model, target))


def describe_machine() -> dict[str, Any]:
    devices = [
        torch.device("cpu"),
        *(torch.device("cuda", index) for index in range(torch.cuda.device_count())),
    ]
    if torch.backends.mps.is_available():
        devices.append(torch.device("mps"))
    return describe_processor() | {
        "devices": [describe_device(device) for device in devices],
        "torch": str(torch.__version__),
    }
