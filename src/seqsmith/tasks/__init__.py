"""The one table of tasks. The rest of Seqsmith knows a task's folder only by its `interface`."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from seqsmith.errors import ModelError, SettingError, flag
from seqsmith.modelfile import CUSTOM_TASK, ModelFile, find_model, read_file, unusable
from seqsmith.settings import Definition, nearest
from seqsmith.tasks.classifier.interface import ClassifierInterface
from seqsmith.tasks.interface import Interface
from seqsmith.tasks.lm.interface import LanguageInterface
from seqsmith.tasks.ranker.interface import RankerInterface
from seqsmith.tasks.segmenter.interface import SegmenterInterface
from seqsmith.tasks.seq2seq.interface import Seq2SeqInterface
from seqsmith.tasks.tagger.interface import TaggerInterface

TASKS: dict[str, type[Interface[Any]]] = {
    "lm": LanguageInterface,
    "seq2seq": Seq2SeqInterface,
    "tagger": TaggerInterface,
    "segmenter": SegmenterInterface,
    "classifier": ClassifierInterface,
    "ranker": RankerInterface,
}


def find_task(task: str) -> type[Interface[Any]]:
    if task not in TASKS:
        guess = nearest(str(task), TASKS)
        advice = f"did you mean {guess!r}?" if guess else f"choose among {', '.join(TASKS)}"
        raise SettingError(f"there is no task {task!r}; {advice}")
    return TASKS[task]


def task_of(header: Any) -> type[Interface[Any]]:
    if not isinstance(task := header.get("task"), str) or task not in TASKS:
        raise ModelError(f"this Seqsmith does not know its task, {task!r:.80}")
    return TASKS[task]


def options_of(command: str) -> Iterator[tuple[str, Definition]]:
    """Each task's flags for a command that uses a model."""
    return ((task, own) for task, row in TASKS.items() for own in row.commands.get(command, ()))


def amended(model: Any, options: Mapping[str, Any]) -> Any:
    """With what `export` can store in a model of its task. None means "not given"."""
    row, given = task_of(model.file.header), {name: own for name, own in options.items() if own is not None}
    taken = {own.name: own for own in row.commands.get("export", ())}
    for name in given.keys() - taken.keys():
        raise SettingError(
            f"{flag(name)} does not apply to a model of the task {model.file.header['task']}; drop it"
        )
    return row(model).amended(**{name: taken[name].parse(own) for name, own in given.items()})


def load_model(location: str | os.PathLike[str], threads: int | None = None) -> Any:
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


def open_model(file: ModelFile, threads: int | None = None) -> Any:
    """Of a file that came from outside."""
    return task_of(file.header).model_type(file, threads=threads, is_trusted=False)
