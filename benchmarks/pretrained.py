"""Pretrained encoders beside SetFit and ONNX Runtime, and their students."""

import statistics
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import seqsmith
from benchmarks.classifiers import DRAWS, banking_files, read_labelled, write_few
from benchmarks.harness import (
    fastest,
    in_int8,
    interleave,
    median,
    per_second,
    print_table,
    ratio,
    run_command,
    settings_of,
    spread,
)
from benchmarks.labelling_sets import data_set

MINILM, CASED = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-cased"
_SETFIT_STEPS = 150
_ALONE, _BATCHES = 300, (8, 32)


def _train(task: str, data: list[object], run: Path, *flags: object) -> float:
    return run_command("train", task, *data, "--out", run, *flags, "--restart", "--quiet")


def quality(data: Path, runs: Path, names: list[str]) -> None:
    banking, wnut, faq = banking_files(data), data_set("wnut17", data, runs), data / "covid_faq" / "faq.csv"
    uner = [data / "uner_ewt" / f"{split}.jsonl" for split in ("train", "test")]
    jobs = {
        "banking77": ("classifier", banking[:1], "180s", banking[1], "accuracy"),
        "uner": ("tagger", uner[:1], "10m", uner[1], "f1"),
        "wnut17": ("tagger", [*wnut.train, "--valid", *wnut.dev], "10m", wnut.test, "f1"),
        "covid": ("ranker", [faq], "60s", faq.with_name("test.csv"), "top_1_accuracy"),
    }

    def rows() -> Iterator[list[object]]:
        for name in names:
            task, train, budget, test, metric = jobs[name.removesuffix("-cased")]
            run, encoder = runs / f"pretrained-{name}", CASED if name.endswith("-cased") else MINILM
            seconds = _train(task, train, run, "--pretrained", encoder, "--time", budget)
            more = {"candidates": faq} if task == "ranker" else {}
            model = seqsmith.load(run)
            models = model, type(model)(small := model.file.to_int8())
            scores = (f"{own.evaluate(test, **more)[metric]:.2f}" for own in models)
            tuned = settings_of(run)["tuned_layers"]
            yield [name, budget, f"{seconds:.0f}", tuned, *scores, f"{len(small.to_bytes()) / 1e6:.0f}"]

    header = ["Data", "--time", "Start to exit, s", "Tuned layers", "Score", "In int8", "Int8 file, MB"]
    print_table("Pretrained encoders", header, rows())


def few_rows(data: Path, runs: Path, python: Path | None) -> None:
    train, test = banking_files(data)

    def draw(seed: int) -> tuple[float, float]:
        run, path = runs / f"pretrained-few-{seed}", write_few(train, runs, seed)
        seconds = _train("classifier", [path], run, "--pretrained", MINILM, "--time", "60s")
        return seqsmith.load(run).evaluate(test)["accuracy"], seconds

    def rows() -> Iterator[list[object]]:
        found = list(map(draw, range(DRAWS)))
        yield [f"Seqsmith, {DRAWS} draws", *map(spread, zip(*found, strict=True))]
        yield ["The first draw", *(f"{own:.2f}" for own in found[0])]
        if python:
            script = Path(__file__).with_name("stock_setfit.py")
            said = subprocess.check_output(
                [python, "-P", script, MINILM, write_few(train, runs, 0), test, str(_SETFIT_STEPS)]
            )
            yield [
                f"SetFit on that, {_SETFIT_STEPS} steps",
                *(f"{float(own):.2f}" for own in said.split()[-2:]),
            ]

    print_table("Banking77, ten rows a label, MiniLM", ["Model", "Accuracy", "Seconds"], rows())


def student(data: Path, runs: Path, rounds: int) -> None:
    """Uses the first model that `few_rows` has left in `runs`."""
    train, test = banking_files(data)
    models = {
        "Teacher": runs / "pretrained-few-0",
        "Student": runs / "student",
        "With no teacher": runs / "alone",
    }
    few = write_few(train, runs, 0)
    _train("classifier", [few], models["Student"], "--teacher", models["Teacher"], "--unlabelled", train)
    _train("classifier", [few], models["With no teacher"])
    small, texts = (
        {name: in_int8(own) for name, own in models.items()},
        [text for text, _ in read_labelled(test)],
    )
    speeds = interleave(
        {name: per_second(len(texts), partial(own.predict, texts)) for name, own in small.items()}, rounds
    )
    rows = (
        [
            name,
            f"{own.evaluate(test)['accuracy']:.2f}",
            f"{len(own.file.to_bytes()) / 1e6:.1f}",
            median(speeds[name]),
            ratio(speeds[name], speeds["Teacher"]),
        ]
        for name, own in small.items()
    )
    print_table("Distillation, int8, one thread", ["Model", "Accuracy", "MB", "Texts/s", "Ratio"], rows)


def _sessions(runs: Path) -> dict[str, object]:
    """The hub's int8 graph, and its fp32 one with attention fused and then quantised."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    whole, small = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{own}.onnx") for own in ("model", "model_quantized")
    )
    optimize_model(whole, "bert", 12, 384).save_model_to_file(str(fused := runs / "fused.onnx"))
    quantize_dynamic(fused, fused, extra_options={"DefaultTensorType": TensorProto.FLOAT})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return {
        name: onnxruntime.InferenceSession(own, options)
        for name, own in (("as published", small), ("fused", fused))
    }


def speed(data: Path, runs: Path, rounds: int) -> None:
    """Uses the same model. ONNX Runtime gives only the pooled vector, and Seqsmith the label too."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_padding()
    model, sessions = in_int8(runs / "pretrained-few-0"), _sessions(runs)
    short = [text for text, _ in read_labelled(banking_files(data)[1])][::3]
    long = [" ".join(short[first : first + 10]) for first in range(0, len(short), 10)]

    def theirs(session: object, texts: list[str], batch: int) -> None:
        ordered = sorted(texts, key=len)
        for first in range(0, len(texts), batch):
            found = tokenizer.encode_batch(ordered[first : first + batch])
            ids, mask = np.array([own.ids for own in found]), np.array([own.attention_mask for own in found])
            states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[
                0
            ]
            mask[:, None].astype("f") @ states

    def row(name: str, texts: list[str], batches: tuple[int, ...]) -> list[object]:
        work = {
            f"ONNX {kind} {size}": partial(theirs, own, texts, size)
            for kind, own in sessions.items()
            for size in batches
        }
        work["ours"] = (
            (lambda: list(map(model.predict, texts))) if batches == (1,) else partial(model.predict, texts)
        )
        speeds = interleave({key: per_second(len(texts), own) for key, own in work.items()}, rounds)
        baseline, pieces = (
            fastest(speeds, "ONNX"),
            statistics.mean(len(tokenizer.encode(own)) for own in texts),
        )
        return [
            name,
            f"{pieces:.0f}",
            median(baseline),
            median(speeds["ours"]),
            ratio(speeds["ours"], baseline),
        ]

    cases = (
        ("One at a time", short[:_ALONE], (1,)),
        ("In batches", short, _BATCHES),
        ("Long, in batches", long, (2, 8)),
    )
    header = ["Texts", "Mean pieces", "ONNX Runtime, texts/s", "Seqsmith", "Ratio"]
    print_table("MiniLM in int8, one thread", header, (row(*own) for own in cases))
