"""metrics.jsonl, and the same records for TensorBoard."""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from seqsmith.files import write_atomically, writing
from seqsmith.training.runfolder import RunFolder


class Logs:
    """Appends are not atomic: a line that a kill cut short is dropped when the run resumes."""

    def __init__(self, folder: RunFolder) -> None:
        self._metrics = folder.metrics
        self._events = folder.events / f"events.out.tfevents.{time.time():017.6f}.{os.getpid()}"
        # A run's first and last steps are logged after their checkpoint, and so again when it resumes.
        self._kept: set[tuple[float, str]] = set()

    def rewind(self, step: int) -> None:
        """Forgets the records after `step`, which are about to be written again."""
        from tensorboard.compat.proto.event_pb2 import SessionLog

        with writing(self._metrics):
            lines = self._metrics.read_bytes().splitlines() if self._metrics.exists() else []
            steps = list(zip(map(_step_of, lines), lines, strict=True))
            write_atomically(self._metrics, b"".join(line + b"\n" for at, line in steps if at <= step))
            self._kept = {(step, name) for at, line in steps if at == step for name in json.loads(line)}
            self._events.parent.mkdir(exist_ok=True)
        if not self._events.exists():
            self._add_event(file_version="brain.Event:2")
        # TensorBoard hides what earlier sessions logged from this step on.
        self._add_event(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def records(self) -> Iterator[dict[str, float]]:
        """Those that can be read."""
        with suppress(OSError), self._metrics.open("rb") as file:
            for line in file:
                with suppress(ValueError, KeyError, TypeError, OverflowError):
                    record = json.loads(line)
                    yield record | {"step": int(record["step"])}

    def add(self, record: Mapping[str, float]) -> bool:
        """Whether it is new."""
        from tensorboard.compat.proto.summary_pb2 import Summary

        finite = {name: value for name, value in record.items() if math.isfinite(value)}
        if self._kept.issuperset((record["step"], name) for name in finite):
            return False
        with writing(self._metrics), self._metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(finite) + "\n")
        values = [
            Summary.Value(tag=name, simple_value=value) for name, value in finite.items() if name != "step"
        ]
        self._add_event(step=record["step"], summary=Summary(value=values))
        return True

    def _add_event(self, **fields: Any) -> None:
        # Not SummaryWriter: its thread would hide a full disk from us.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with writing(self._events), self._events.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def _step_of(line: bytes) -> float:
    try:
        return float(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError):
        return math.inf
