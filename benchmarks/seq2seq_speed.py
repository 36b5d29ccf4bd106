"""Sequence-to-sequence prediction against the same network and search in PyTorch."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from sacrebleu.metrics import BLEU

import seqsmith
from benchmarks.harness import fastest, print_table, race, ratio
from benchmarks.stock_seq2seq import BeamSearch, twin_of
from seqsmith.data.cells import one_line
from seqsmith.data.tokenizers import UNKNOWN
from seqsmith.machine import usable_cores

_BEAM = 5
_BATCHES = (32, 128)

Predictor = Callable[[Sequence[str]], list[str]]


def stock_predictor(model: seqsmith.Seq2SeqModel, batch: int, greedy_first: bool, onednn: bool) -> Predictor:
    """It borrows the model's tokenisers and length limit, and sorts by length. No text may be empty."""
    spec = model.spec
    twin = twin_of(model.file.header, model.file.tensors)
    banned = [] if spec.target.unit == "word" else [UNKNOWN]
    search = BeamSearch(twin, spec.target.end, _BEAM, spec.decoding.length_penalty, banned, greedy_first)

    def predict(texts: Sequence[str]) -> list[str]:
        ids, lengths = spec.source.encode([one_line(text) for text in texts])
        sources = [part.tolist() for part in np.split(ids, lengths.cumsum()[:-1])]
        order, outputs = np.argsort(-lengths).tolist(), [""] * len(texts)
        before, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, onednn
        try:
            for first in range(0, len(order), batch):
                places = order[first : first + batch]
                group = [sources[place] for place in places]
                found = search(group, [spec.longest_output(len(source)) for source in group])
                for place, output in zip(places, found, strict=True):
                    outputs[place] = spec.target.native.decode(output)
        finally:
            torch.backends.mkldnn.enabled = before
        return outputs

    return predict


def _passes(model: seqsmith.Seq2SeqModel) -> dict[str, bool]:
    """A greedy pass proves nothing under a length penalty."""
    return {"": False} | ({} if model.spec.decoding.length_penalty else {", greedy first": True})


def _models(run: Path, threads: int) -> dict[str, seqsmith.Seq2SeqModel]:
    model = seqsmith.load(run, device="cpu", threads=threads)
    int8 = seqsmith.Seq2SeqModel(model.file.to_int8(), threads=threads)
    return {"Seqsmith fp32": model, "Seqsmith int8": int8}


def _identical(outputs: Mapping[str, list[str]], name: str) -> str:
    theirs = next(own for other, own in outputs.items() if other.startswith("PyTorch"))
    return f"{statistics.mean(a == b for a, b in zip(outputs[name], theirs, strict=True)):.1%}"


def one_word(run: Path, words: list[str], rounds: int) -> None:
    def ours(model: seqsmith.Seq2SeqModel) -> Predictor:
        return lambda texts: [model.predict(word, beam=_BEAM).output for word in texts]

    def theirs(predict: Predictor) -> Predictor:
        return lambda texts: [predict([word])[0] for word in texts]

    models = _models(run, 1)
    model = models["Seqsmith fp32"]
    predictors = {name: ours(own) for name, own in models.items()}
    for label, greedy_first in _passes(model).items():
        for note, onednn in {"": True, ", oneDNN off": False}.items():
            predictors[f"PyTorch{label}{note}"] = theirs(stock_predictor(model, 1, greedy_first, onednn))
    outputs, samples = race(predictors, words, 1, rounds)
    sizes = {name: f"{len(own.file.to_bytes()) / 1e6:.2f}" for name, own in models.items()}
    print_table(
        f"One word at a time, beam {_BEAM}, one thread",
        ["", "ms a word", "Against the fastest PyTorch", "Same output as PyTorch", "File, MB"],
        (
            [
                name,
                f"{1000 / statistics.median(rates):.3f}",
                ratio(rates, fastest(samples, "PyTorch")),
                _identical(outputs, name),
                sizes.get(name, ""),
            ]
            for name, rates in samples.items()
        ),
    )


def test_set(run: Path, sources: Sequence[str], references: Sequence[str], rounds: int) -> None:
    def ours(model: seqsmith.Seq2SeqModel) -> Predictor:
        return lambda texts: [prediction.output for prediction in model.predict(texts, beam=_BEAM)]

    threads = usable_cores()
    models = _models(run, threads)
    model = models["Seqsmith fp32"]
    predictors = {name: ours(own) for name, own in models.items()}
    for label, greedy_first in _passes(model).items():
        for batch in _BATCHES:
            predictors[f"PyTorch fp32, batch {batch}{label}"] = stock_predictor(
                model, batch, greedy_first, True
            )
    outputs, samples = race(predictors, sources, threads, rounds)
    print_table(
        f"{len(sources):,} sentences, beam {_BEAM}, {threads} threads",
        ["", "Seconds", "Against the fastest PyTorch", "BLEU", "Same output as PyTorch"],
        (
            [
                name,
                f"{len(sources) / statistics.median(rates):.2f}",
                ratio(rates, fastest(samples, "PyTorch")),
                f"{BLEU().corpus_score(outputs[name], [list(references)]).score:.2f}",
                _identical(outputs, name),
            ]
            for name, rates in samples.items()
        ),
    )
