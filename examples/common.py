"""What the worked methods share: flags, errors, tables of numbers, and the files that they write."""

import argparse
import csv
import json
import math
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from number_tables import Table as Table
from number_tables import read_table as read_table

from seqsmith import SeqsmithError, SeqsmithWarning, StorageError, TrainingError
from seqsmith.custom import Fitted, Settings, Task, fit
from seqsmith.terminal import as_cell

try:
    from matplotlib.figure import Figure
except ImportError:
    sys.exit("error: the examples draw their plots with matplotlib; run `pip install matplotlib`")

OwnTask = TypeVar("OwnTask", bound=Task)
Number = TypeVar("Number", int, float)


def positive(kind: Callable[[str], Number]) -> Callable[[str], Number]:
    """An argparse type: `positive(int)` or `positive(float)`."""

    def positive_number(text: str) -> Number:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"give a number above 0, not {text}")
        return value

    return positive_number


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--out", type=Path, required=True, metavar="RUN", help="the same command resumes")
    flags.add_argument("--seed", type=_seed, default=0, help="of all that is drawn at random")
    flags.add_argument("--json", action="store_true", help="print the result as one JSON object")
    flags.add_argument("--restart", action="store_true", help="start over")
    flags.add_argument("--budget", type=positive(float), default=1.0, help="multiplies every fit's length")
    flags.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    flags.add_argument("--threads", type=positive(int), help="CPU threads of each process")
    flags.add_argument("--processes", type=positive(int), default=1, help="processes that share each batch")
    return flags


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"give a whole number from 0, not {text}")
    return int(text)


def train(
    make_task: Callable[[Settings], OwnTask], args: argparse.Namespace, name: str, **settings: Any
) -> Fitted[OwnTask]:
    """`fit` in RUN/name under the shared flags, which `settings` override. --budget scales the length."""
    for budget in {"steps", "epochs"} & settings.keys():
        settings[budget] = math.ceil(settings[budget] * args.budget)
    shared = {flag: getattr(args, flag) for flag in ("seed", "device", "threads", "processes", "restart")}
    return fit(make_task, out=args.out / name, **shared | settings)


def say(text: str) -> None:
    """Progress goes to standard error. Users' text must not steer the terminal."""
    print(re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text), file=sys.stderr)


def run(main: Callable[[], None]) -> None:
    """Exits as `seqsmith` does: with 2 for a user's mistake, 1 for a run that failed, 130 after Ctrl-C."""
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    warnings.simplefilter("default", SeqsmithWarning)
    try:
        main()
    except (SeqsmithError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1 if isinstance(error, StorageError | TrainingError | OSError) else 2)
    except KeyboardInterrupt:
        sys.exit(130)


def finish(
    args: argparse.Namespace,
    figure: Figure,
    result: dict[str, Any],
    *,
    truth: Iterable[Any],
    method: Iterable[Any],
    baseline: Iterable[Any],
) -> None:
    """Writes RUN/predictions.csv and RUN/plot.png, and prints `result`, which holds JSON values."""
    if os.environ.get("RANK", "0") != "0":  # under torchrun, every process comes here
        return
    args.out.mkdir(parents=True, exist_ok=True)
    rows = zip(truth, method, baseline, strict=True)
    write_csv(args.out / "predictions.csv", ["truth", "method", "baseline"], rows)
    figure.savefig(args.out / "plot.png", dpi=120)
    say(f"wrote {args.out / 'predictions.csv'} and {args.out / 'plot.png'}")
    if args.json:
        print(json.dumps(result, allow_nan=False))
        return
    for name, value in result.items():
        print(f"{name}: {value:.4g}" if isinstance(value, float) else f"{name}: {value}")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows(
            [as_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in [header, *rows]
        )


def new_figure(panels: int = 1) -> tuple[Figure, list[Any]]:
    """A figure and its axes, side by side. It needs no display."""
    figure = Figure(figsize=(1 + 5 * panels, 4.2), layout="constrained")
    return figure, list(figure.subplots(1, panels, squeeze=False)[0])
