"""Translation in int8 against CTranslate2, with the same Transformer's weights, from text to text."""

import dataclasses
import itertools
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from sacrebleu.metrics import BLEU

import seqsmith
from benchmarks.harness import interleave, per_second, print_table, ratio, run_command
from benchmarks.stock_ctranslate2 import BACKENDS, Setup, Workers, convert
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.seq2seq.spec import LENGTH_MARGIN

# The recipe's network for Multi30k, trained until it ends its sentences.
_TRAINING = ["--hidden", 128, "--layers", 3, "--steps", 500, "--batch-tokens", 1000, "--valid-every", 500]
_WIDE = {"hidden": 512, "embedding": 512, "heads": 8, "feed_forward": 2048}
_WIDE_OUTPUT = 16
_BEAMS, _THREADS, _BATCHES = (1, 5), (1, 2), (8, 16, 32, 64)
_LEAST_AGREEMENT = 0.95


def _widened(model: seqsmith.Seq2SeqModel) -> seqsmith.Seq2SeqModel:
    """It never chooses the end, so that each output runs to its limit."""
    spec = dataclasses.replace(model.spec, architecture=dataclasses.replace(model.spec.architecture, **_WIDE))
    generator, tensors = np.random.default_rng(0), {}
    for name, shape in spec.architecture.shapes(*spec.symbol_counts).items():
        tensors[name] = generator.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5)
        tensors[name] += name.endswith("norm.weight")
    tensors["target.bias"][spec.target.end] = -1e4
    return seqsmith.Seq2SeqModel(ModelFile(dict(model.file.header) | spec.to_header(), tensors))


def _translate(model: seqsmith.Seq2SeqModel, setup: Setup, texts: Sequence[str]) -> list[str]:
    settings = {"beam": setup.beam, "max_length": None if setup.length_ratio else setup.length_margin}
    if setup.singly:
        return [model.predict(text, **settings).output for text in texts]
    return [prediction.output for prediction in model.predict(texts, **settings)]


def _agreement(ours: Sequence[str], theirs: Sequence[str]) -> float:
    return statistics.mean(a == b for a, b in zip(ours, theirs, strict=True))


def _check(
    workers: Workers, model: seqsmith.Seq2SeqModel, base: Setup, texts: list[str], references: list[str]
) -> None:
    int8 = seqsmith.Seq2SeqModel(model.file.to_int8())

    def row(compute_type: str, beam: int) -> list[object]:
        setup = base._replace(compute_type=compute_type, beam=beam, replicas=max(_THREADS))
        both = (
            _translate(int8 if compute_type == "int8" else model, setup, texts),
            workers.translate(setup, texts),
        )
        # Only this must agree: each side rounds to int8, and ends a beam search, in its own way.
        if (compute_type, beam) == ("float32", 1) and _agreement(*both) < _LEAST_AGREEMENT:
            raise SystemExit(f"only {_agreement(*both):.1%} of the outputs agree, so the comparison is void")
        scores = (f"{BLEU().corpus_score(outputs, [references]).score:.2f}" for outputs in both)
        return [compute_type, beam, f"{_agreement(*both):.1%}", *scores]

    print_table(
        f"The same weights in CTranslate2, on {len(texts):,} sentences",
        ["Weights", "Beam", "Same output", "BLEU, Seqsmith", "BLEU, CTranslate2"],
        itertools.starmap(row, itertools.product(("float32", "int8"), _BEAMS)),
    )


def _with_best_backend(workers: Workers, base: Setup, texts: Sequence[str]) -> Setup:
    """Fp32 takes part, since it may be the faster."""
    setups = [
        base._replace(backend=backend, compute_type=compute_type)
        for backend, compute_type in itertools.product(BACKENDS, ("int8", "float32"))
    ]
    # Some are ten times slower than others, which the first few symbols are enough to show.
    glimpses = {
        each: workers.speed(each._replace(length_ratio=0, length_margin=3), texts[:8]) for each in setups
    }
    hopeful = {str(each): each for each in setups if 3 * glimpses[each] > max(glimpses.values())}
    samples = interleave({name: partial(workers.speed, each, texts) for name, each in hopeful.items()}, 2)
    return hopeful[max(samples, key=lambda name: max(samples[name]))]


def _finalists(workers: Workers, base: Setup, threads: int, texts: Sequence[str]) -> list[Setup]:
    """The two best ways of cutting the work: one trial is too noisy to name the winner."""
    if base.singly:
        return [base._replace(threads=count) for count in sorted({1, threads})]
    setups = [
        base._replace(batch=batch, replicas=threads) for batch in _BATCHES if batch * threads <= len(texts)
    ]
    setups += [base._replace(threads=threads)] if threads > 1 else []
    return sorted(setups, key=lambda setup: -workers.speed(setup, texts))[:2]


def _race(
    workers: Workers, file: ModelFile, base: Setup, singly: Sequence[str], batched: Sequence[str], rounds: int
) -> Iterator[list[object]]:
    models = {threads: seqsmith.Seq2SeqModel(file.to_int8(), threads=threads) for threads in _THREADS}
    for (is_single, texts), beam in itertools.product({True: singly, False: batched}.items(), _BEAMS):
        setup = base._replace(singly=is_single, beam=beam)
        setup = _with_best_backend(workers, setup, texts[: len(texts) // 6])
        for threads, model in models.items():
            ours = partial(_translate, model, setup, texts)
            ours()
            contenders = {
                str(each): partial(workers.speed, each, texts)
                for each in _finalists(workers, setup, threads, texts)
            }
            samples = interleave({"Seqsmith": per_second(len(texts), ours)} | contenders, rounds)
            best = max(contenders, key=lambda name: statistics.median(samples[name]))
            speeds = (f"{statistics.median(samples[name]):,.1f}" for name in (best, "Seqsmith"))
            mode = "One at a time" if is_single else "Batches"
            yield [mode, beam, threads, best, *speeds, ratio(samples["Seqsmith"], samples[best])]


def run(data: Path, runs: Path, rounds: int, path: Path | None) -> None:
    corpus = data / "multi30k"
    if path is None:
        path = runs / "translation"
        pairs = corpus / "train.de", corpus / "train.en"
        run_command("train", "seq2seq", *pairs, "--out", path, *_TRAINING, "--device", "cpu", "--quiet")
    texts, references = (
        (corpus / f"test_2016_flickr.{language}").read_text().splitlines() for language in ("de", "en")
    )
    model = seqsmith.load(path, device="cpu")
    wide = _widened(model)
    header = [
        "Sentences",
        "Beam",
        "Threads",
        "CTranslate2's best",
        "Its sentences/s",
        "Seqsmith int8",
        "Ratio",
    ]
    size = "Transformer {encoder_layers}+{layers}×{hidden}"
    with tempfile.TemporaryDirectory() as scratch, Workers() as workers:
        base = Setup(
            Path(scratch, "trained"),
            model.spec.decoding.length_penalty,
            model.spec.length_ratio,
            LENGTH_MARGIN,
        )
        convert(model, base.folder)
        _check(workers, model, base, texts, references)
        rows = _race(workers, model.file, base, texts[:50], texts[:384], rounds)
        print_table(size.format(**model.info()), header, rows)

        base = base._replace(folder=Path(scratch, "wide"), length_ratio=0, length_margin=_WIDE_OUTPUT)
        convert(wide, base.folder)
        rows = _race(workers, wide.file, base, texts[:6], texts[:64], rounds)
        print_table(
            f"{size.format(**wide.info())}, random weights, outputs of {_WIDE_OUTPUT} symbols", header, rows
        )
