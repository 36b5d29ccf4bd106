"""A training command as plain data, which can be handed to other processes."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from seqsmith.errors import SettingError
from seqsmith.settings.labelling import ClassifierSettings, RankerSettings, SegmenterSettings, TaggerSettings
from seqsmith.settings.lm import LanguageModelSettings
from seqsmith.settings.schema import nearest
from seqsmith.settings.seq2seq import Seq2SeqSettings
from seqsmith.settings.training import TrainingSettings
from seqsmith.text.rules import DataRules
from seqsmith.text.sources import Source

TASK_SETTINGS: dict[str, type[TrainingSettings]] = {
    "lm": LanguageModelSettings,
    "seq2seq": Seq2SeqSettings,
    "tagger": TaggerSettings,
    "segmenter": SegmenterSettings,
    "classifier": ClassifierSettings,
    "ranker": RankerSettings,
}


def settings_type(task: str) -> type[TrainingSettings]:
    if task not in TASK_SETTINGS:
        guess = nearest(str(task), TASK_SETTINGS)
        advice = f"did you mean {guess!r}?" if guess else f"choose among {', '.join(TASK_SETTINGS)}"
        raise SettingError(f"there is no task {task!r}; {advice}")
    return TASK_SETTINGS[task]


@dataclass(frozen=True)
class Job:
    task: str
    data: Source
    valid: Source | None
    out: Path
    given: dict[str, Any]  # only the settings that the user gave
    restart: bool
    started: float  # by time.monotonic(), which all processes on a machine share
    rules: DataRules = field(default_factory=DataRules)

    @property
    def settings_type(self) -> type[TrainingSettings]:
        return settings_type(self.task)


@dataclass(frozen=True)
class Place:
    """This process among those that train together."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    meeting: str | None = None  # a file that all can reach; torchrun has its own store

    def must_start(self, processes: int) -> bool:
        """Whether `--processes` calls for workers, which torchrun has not started already."""
        if self.size > 1 and processes not in (1, self.size, self.local_size):
            raise SettingError(f"torchrun has started {self.size} processes; drop --processes {processes}")
        return processes > 1 and self.size == 1

    @classmethod
    def from_environment(cls) -> Self:
        """As torchrun describes it."""
        if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
            return cls()
        names = {"RANK": 0, "WORLD_SIZE": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
        rank, size, local_rank, local_size = (
            int(os.environ.get(name, default)) for name, default in names.items()
        )
        return cls(rank, size, local_rank, local_size)
