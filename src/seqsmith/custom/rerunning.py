"""`fit(processes=N)`. Only a pickle could hand a task over, so each worker runs the program again.

In a worker, the calls of `fit` that the parent has finished only load their results. The next one trains, and
then the worker ends.
"""

import atexit
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from seqsmith.errors import SettingError, TaskError
from seqsmith.job import Place
from seqsmith.processes import run_workers
from seqsmith.working import take_orders, work

_IS_WORKER = "SEQSMITH_RERUN"
_FIRST_DIRECTORY = Path.cwd()  # the program's arguments may be relative to it


def run_program_again(count: int, runs: list[Path], started: float) -> None:
    """`runs` holds the folder of each call of `fit` so far; the last is the one to train."""
    if not Path(getattr(sys.modules["__main__"], "__file__", "")).is_file():
        raise SettingError(
            "processes above 1 runs your program again in each, so it must be a file, not a notebook or a "
            "prompt; save it as a script, or drop `processes`"
        )
    shared = {"size": count, "runs": list(map(str, runs)), "started": started}
    run_workers(
        count,
        lambda folder, rank: [sys.executable, *sys.orig_argv[1:]],
        lambda folder, rank: json.dumps(shared | {"folder": folder, "rank": rank}),
        {_IS_WORKER: "1"},
        _FIRST_DIRECTORY,
    )


class Worker:
    def __init__(self) -> None:
        orders = json.loads(take_orders())
        self.runs, self.started = [Path(run) for run in orders["runs"]], float(orders["started"])
        self._seat = Path(orders["folder"]), orders["rank"], orders["size"]
        # The parent has printed all that comes before the call. Python's buffer goes the same way.
        self._output = os.dup(1)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        atexit.register(self.train, _never_called)

    def train(self, train: Callable[[Place], object]) -> NoReturn:
        """Whatever follows `fit` in the program is the parent's to do."""
        atexit.unregister(self.train)
        sys.stdout.flush()
        os.dup2(self._output, 1)
        try:
            status = work(*self._seat, train)
        except SystemExit as stop:  # SIGTERM
            status = stop.code if isinstance(stop.code, int) else 1
        except Exception as error:  # the task's own
            sys.excepthook(type(error), error, error.__traceback__)
            status = 1
        sys.stdout.flush()
        os._exit(status)


def _never_called(place: Place) -> None:
    raise TaskError(
        "the program, run again in a worker, ended before it reached this call of fit; with processes "
        "above 1 it must take the same path each time"
    )


# Popped, since programs that the user's code starts are no workers.
WORKER = Worker() if os.environ.pop(_IS_WORKER, None) else None
