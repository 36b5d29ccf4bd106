"""The programs in examples/ over several seeds, each through its own command line on one thread."""

import json
import os
import resource
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import seqsmith
from benchmarks.harness import print_table, run_command
from benchmarks.labelling_sets import data_set

Results = list[dict[str, float]]  # what each seed's run printed, and its "seconds"

_EXAMPLES = Path(__file__).parents[1] / "examples"
_SECONDS = "CPU, s"
_EMBEDDER = ("--steps", 600, "--threads", 1, "--device", "cpu", "--quiet", "--restart")


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _over_seeds(program: str, arguments: Sequence[object], folder: Path, seeds: Sequence[int]) -> Results:
    results = []
    for seed in seeds:
        flags = ["--out", folder / f"seed-{seed}", "--seed", seed, "--threads", 1, "--device", "cpu"]
        command = [sys.executable, _EXAMPLES / f"{program}.py", *arguments, *flags, "--restart", "--json"]
        before, environment = _children_seconds(), os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
        if done.returncode:
            sys.exit(f"{program} failed with seed {seed}:\n{done.stderr}")
        results.append(json.loads(done.stdout) | {"seconds": _children_seconds() - before})
        (folder / f"seed-{seed}" / "result.json").write_text(json.dumps(results[-1]))
    return results


def _spread(values: Sequence[float], digits: int = 1) -> str:
    """The mean and the sample standard deviation."""
    deviation = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{deviation}"


def _cells(results: Results, *names: str, digits: int = 1) -> list[str]:
    return [_spread([each[name] for each in results], digits) if name in results[0] else "" for name in names]


def _gain(results: Results) -> list[str]:
    """Of the method over the baseline, paired by seed; and the longest run."""
    saved = [100 * (1 - each["method"] / each["baseline"]) for each in results]
    return [_spread(saved), _longest(results)]


def _longest(results: Results) -> str:
    return f"{max(each['seconds'] for each in results):.0f}"


def _ladder(data: Path, runs: Path, seeds: Sequence[int]) -> None:
    arguments = [data / "mnist5k" / "mnist_5k.csv", "--labels", 100, "--holdout", 1000]
    results = _over_seeds("ladder", arguments, runs / "ladder", seeds)
    row = ["mnist5k, 100 labels", *_cells(results, "method", "baseline"), *_gain(results)]
    print_table("Ladder: error, %", ["Data", "Ladder", "Labels alone", "Fewer errors, %", _SECONDS], [row])


def _scikit_learn(arrays: Sequence[np.ndarray], decays: Sequence[float]) -> list[str]:
    """Its error at the weight decays that the probe chose, and after a five-fold search of its own."""
    from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from threadpoolctl import threadpool_limits

    def error(model: object) -> float:
        with threadpool_limits(1):
            return 100 - 100 * make_pipeline(StandardScaler(), model).fit(*arrays[:2]).score(*arrays[2:])

    alike = [error(LogisticRegression(C=1 / (decay * len(arrays[0])), max_iter=1000)) for decay in decays]
    search = LogisticRegressionCV(
        Cs=np.logspace(-4, 2, 7),
        l1_ratios=[0],
        max_iter=1000,
        scoring="accuracy",
        use_legacy_attributes=False,
    )
    return [_spread(alike), _spread([error(search)])]


def _pixels(data: Path, runs: Path) -> tuple[list[object], list[np.ndarray]]:
    """The probe's arguments, and the same features and labels as arrays. Every fifth image is the test."""
    table = np.loadtxt(data / "mnist5k" / "mnist_5k.csv", delimiter=",", dtype=np.int64)
    parts = np.delete(table, np.s_[::5], axis=0), table[::5]
    arrays = [array for part in parts for array in (part[:, :-1], part[:, -1])]
    paths = [runs / f"pixels-{name}.npy" for name in ("x", "y", "test-x", "test-y")]
    for path, array in zip(paths, arrays, strict=True):
        np.save(path, array)
    return [*paths[:2], "--test", *paths[2:]], arrays


def _embedded(data: Path, runs: Path) -> tuple[list[object], list[np.ndarray]]:
    """The same for questions, under a language model of the training questions."""
    trec, model, questions = data_set("trec", data, runs), runs / "questions-lm", runs / "questions.txt"
    train, test = map(trec.read, (trec.train, trec.test))
    questions.write_text("".join(f"{each.text}\n" for each in train), "utf-8")
    run_command("train", "lm", questions, "--out", model, *_EMBEDDER)
    embed, arrays = seqsmith.load(model).embed, []
    for part in (train, test):
        arrays += [embed([each.text for each in part]), np.array([each.labels[0] for each in part])]
    return [*trec.train, "--model", model, "--test", *trec.test], arrays


def _probe(data: Path, runs: Path, seeds: Sequence[int]) -> None:
    def rows() -> Iterator[list[object]]:
        for name, prepare in {"mnist5k's pixels, .npy": _pixels, "TREC, `embed`": _embedded}.items():
            arguments, arrays = prepare(data, runs)
            results = _over_seeds("probe", arguments, runs / f"probe{prepare.__name__}", seeds)
            theirs = _scikit_learn(arrays, [each["weight_decay"] for each in results])
            ours, nearest = _cells(results, "method", "baseline")
            yield [name, arrays[0].shape[1], ours, *theirs, nearest, _longest(results)]

    theirs = ["scikit-learn, same decay", "scikit-learn, own search"]
    header = ["Data", "Features", "Probe", *theirs, "Nearest class mean", _SECONDS]
    print_table("Probe: error, %", header, rows())


def _newsvendor(data: Path, runs: Path, seeds: Sequence[int]) -> None:
    cases = {
        ("nonlinear", "linear"): ["--truth", "nonlinear"],
        ("linear", "linear"): ["--truth", "linear"],
        ("nonlinear", "network"): ["--truth", "nonlinear"],
        ("yaz", "linear"): [data / "yaz" / "yaz_data.csv", data / "yaz" / "yaz_target.csv"],
    }

    def rows() -> Iterator[list[object]]:
        for (name, model), arguments in cases.items():
            folder = runs / f"newsvendor-{name}-{model}"
            results = _over_seeds("newsvendor", [*arguments, "--model", model], folder, seeds)
            ways = _cells(results, "method", "baseline", "policy", "constant", "true_distribution")
            yield [name, model, *ways, *_gain(results)]

    ways = ["Task", "Likelihood", "Policy", "Constant order", "True distribution"]
    print_table("Newsvendor: cost", ["Data", "Model", *ways, "Saved, %", _SECONDS], rows())


def _load_scheduling(data: Path, runs: Path, seeds: Sequence[int]) -> None:
    files = sorted((data / "pjm").glob("pjm_load_data_*.txt"))
    results = _over_seeds("load_scheduling", files, runs / "load_scheduling", seeds)
    row = ["pjm", *_cells(results, "method", "baseline", digits=4), *_gain(results)]
    header = ["Data", "Tuned on cost", "Squared error", "Saved, %", _SECONDS]
    print_table("Load scheduling: cost of an hour", header, [row])


PROGRAMS = {
    "ladder": _ladder,
    "probe": _probe,
    "newsvendor": _newsvendor,
    "load_scheduling": _load_scheduling,
}


def run(data: Path, runs: Path, programs: Sequence[str], seeds: Sequence[int]) -> None:
    for program in programs:
        PROGRAMS[program](data, runs, seeds)
