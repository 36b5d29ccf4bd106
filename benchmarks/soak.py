"""Kills a run again and again, and checks that it ends with the same bits as one left alone.

python -m benchmarks.soak [--kills 200] [--seed 0]
"""

import argparse
import multiprocessing
import random
import signal
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import seqsmith
from seqsmith.modelfile import read_file
from seqsmith.training.progress import progress_of

# A checkpoint every few steps, so that many kills land in a write.
SETTINGS = {
    "arch": "lstm", "hidden": 48, "layers": 2, "embedding": 16, "batch": 8, "window": 24, "dropout": 0.2,
    "optimizer": "muon", "rate": 0.01, "average": 0.2, "valid_symbols": 2000, "valid_every": 10,
    "log_every": 2, "checkpoint_every": 3, "keep": 2, "device": "cpu", "threads": 1, "quiet": True,
}  # fmt: skip
# A life lasts for up to this many checkpoints, and a random part of the next.
MOST_CHECKPOINTS_IN_A_LIFE = 2
STEPS_FOR_EACH_KILL = 8
PATIENCE_SECONDS = 120

# Children are forked from a server that has imported PyTorch but never used it, so they start at once.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["seqsmith.tasks.training", "tensorboard.summary.writer.record_writer"])


def train(text: Path, out: Path, steps: int) -> None:
    seqsmith.train("lm", text, out=out, steps=steps, **SETTINGS)


def newest_checkpoint(out: Path) -> Path | None:
    return max(out.glob("checkpoints/step-*"), default=None)


def train_to_the_end(text: Path, out: Path, steps: int) -> None:
    child = CONTEXT.Process(target=train, args=(text, out, steps))
    child.start()
    child.join()
    if child.exitcode:
        sys.exit(f"FAILED: training stopped with status {child.exitcode}")


def train_and_kill(text: Path, out: Path, steps: int, period: float, generator: random.Random) -> None:
    """`period` is the time from one checkpoint to the next."""
    child = CONTEXT.Process(target=train, args=(text, out, steps))
    checkpoints = generator.randint(0, MOST_CHECKPOINTS_IN_A_LIFE)
    newest, deadline = newest_checkpoint(out), time.monotonic() + PATIENCE_SECONDS
    child.start()
    for _ in range(checkpoints):
        while (
            (found := newest_checkpoint(out)) == newest and child.is_alive() and time.monotonic() < deadline
        ):
            time.sleep(0.001)
        newest = found
    # With no checkpoint to wait for, the kill is aimed at the start: reading, restoring and tidying up.
    time.sleep(generator.uniform(0, period if checkpoints else 4 * period))
    child.kill()
    child.join()
    if child.exitcode != -signal.SIGKILL or time.monotonic() > deadline:
        sys.exit(f"FAILED: training hung, or ended by itself (status {child.exitcode})")


def result(out: Path) -> tuple[bytes, dict[str, bytes], int]:
    """The best model, every tensor of the last checkpoint, and the number of log records."""
    last = newest_checkpoint(out)
    assert last
    state = {name: array.tobytes() for name, array in read_file(last).tensors.items()}
    return (out / "model.safetensors").read_bytes(), state, (out / "metrics.jsonl").read_text().count("\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the moments of the kills")
    arguments = parser.parse_args()
    generator, steps = random.Random(arguments.seed), STEPS_FOR_EACH_KILL * arguments.kills + 100

    with tempfile.TemporaryDirectory(prefix="seqsmith-soak-") as folder:
        text, calm, killed = (Path(folder, name) for name in ("text.txt", "calm", "killed"))
        text.write_text("".join(topics.values())[:60_000], encoding="utf-8")
        train_to_the_end(text, calm, steps)
        last = newest_checkpoint(calm)
        assert last
        progress = progress_of(read_file(last))
        period = (progress.elapsed - progress.began) / steps * SETTINGS["checkpoint_every"]

        began, in_writes, places = time.monotonic(), set(), set()
        for _ in range(arguments.kills):
            train_and_kill(text, killed, steps, period, generator)
            in_writes |= set(killed.rglob("*.partial"))
            places.add(newest_checkpoint(killed))
            for path in killed.rglob("*.safetensors"):
                seqsmith.load(path)
        train_to_the_end(text, killed, steps)
        print(
            f"{arguments.kills} kills in {time.monotonic() - began:.0f} s, after {len(places)} different "
            f"checkpoints of a run of {steps:,} steps; {len(in_writes)} left a file half written"
        )
        if result(killed) != result(calm):
            sys.exit("FAILED: the killed run differs from the one left alone")
        print("the model, the optimiser and the generators are identical to the bit")


if __name__ == "__main__":
    main()
