"""Lets a run go on that began before the readers tidied what they tidy now."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from typing import Any

from seqsmith.errors import SeqsmithError, collect_warnings, warn
from seqsmith.job import Job
from seqsmith.text.sources import Texts
from seqsmith.text.tidying import untidily
from seqsmith.training.runfolder import RunFolder


def read_as_begun(job: Job, read: Callable[[], Mapping[str, Any]]) -> Mapping[str, Any]:
    """Calls `read`, which returns the data's identity; and again, untidily, if the run's is another."""
    begun = _recorded_hash(job)
    for manner in (nullcontext, untidily) if begun else ():
        notes: list[str] = []
        identity: Mapping[str, Any] = {}
        with suppress(SeqsmithError), manner(), collect_warnings(notes):
            identity = read()
        if identity.get("data") == begun:
            for note in notes:
                warn(note)
            return identity
    return read()  # of a new run, or other data, which the session refuses


def _recorded_hash(job: Job) -> object:
    paths = [
        path for source in (job.data, job.valid) if not isinstance(source, Texts) for path in source or ()
    ]
    if job.restart or not all(path.is_file() or path.is_dir() for path in paths):  # a pipe is read once
        return None
    with suppress(SeqsmithError):  # the session reports a damaged record
        return (record := RunFolder(job.out).read_record()) and record["data"].get("data")
    return None
