"""The one table of tasks."""

import os

from seqsmith.errors import ModelError, SettingError
from seqsmith.modelfile import CUSTOM_TASK, ModelFile, find_model, read_file, unusable
from seqsmith.settings import nearest
from seqsmith.tasks.classifier.interface import ClassifierInterface
from seqsmith.tasks.classifier.model import Classifier
from seqsmith.tasks.interface import Interface
from seqsmith.tasks.lm.interface import LanguageInterface
from seqsmith.tasks.lm.model import LanguageModel
from seqsmith.tasks.ranker.interface import RankerInterface
from seqsmith.tasks.ranker.model import Ranker
from seqsmith.tasks.segmenter.interface import SegmenterInterface
from seqsmith.tasks.segmenter.model import Segmenter
from seqsmith.tasks.seq2seq.interface import Seq2SeqInterface
from seqsmith.tasks.seq2seq.model import Seq2SeqModel
from seqsmith.tasks.tagger.interface import TaggerInterface
from seqsmith.tasks.tagger.model import Tagger

Model = LanguageModel | Seq2SeqModel | Tagger | Segmenter | Classifier | Ranker

TASKS: dict[str, type[Interface]] = {
    "lm": LanguageInterface,
    "seq2seq": Seq2SeqInterface,
    "tagger": TaggerInterface,
    "segmenter": SegmenterInterface,
    "classifier": ClassifierInterface,
    "ranker": RankerInterface,
}


def load_model(location: str | os.PathLike[str], threads: int | None = None) -> Model:
    path = find_model(location)
    file = read_file(path).model_only()
    if file.header.get("task") == CUSTOM_TASK:
        raise ModelError(
            f"{path} holds the weights of your own task, {file.header.get('class')!s:.80}, which only its "
            "code can run; build its network, and call seqsmith.custom.load_weights"
        )
    try:
        return open_model(file, threads)
    except ModelError as error:
        raise unusable(path, error) from error


def open_model(file: ModelFile, threads: int | None = None) -> Model:
    """Of a file that came from outside."""
    task = file.header.get("task")
    if not isinstance(task, str) or task not in TASKS:
        raise ModelError(f"this Seqsmith does not know its task, {task!r:.80}")
    file.check_ranges()
    return TASKS[task].model_type(file, threads=threads)  # type: ignore[no-any-return]


def find_task(task: str) -> type[Interface]:
    if task not in TASKS:
        guess = nearest(str(task), TASKS)
        advice = f"did you mean {guess!r}?" if guess else f"choose among {', '.join(TASKS)}"
        raise SettingError(f"there is no task {task!r}; {advice}")
    return TASKS[task]
