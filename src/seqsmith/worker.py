"""One of the processes of `--processes N`. It reads its job as one line of standard input."""

import sys
from pathlib import Path

from seqsmith.job import Job, Place
from seqsmith.working import take_orders, work


def _train(place: Place) -> None:
    job = Job.from_json(take_orders())
    from seqsmith.tasks import run

    run(job, place)


if __name__ == "__main__":
    sys.exit(work(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), _train))
