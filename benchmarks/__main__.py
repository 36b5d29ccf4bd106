"""Prints Seqsmith beside its baselines, as Markdown tables. Run it with nothing else on the machine."""

import argparse
import tempfile
import warnings
from pathlib import Path

from benchmarks import (
    busy_cores,
    classifiers,
    corpus,
    embedding,
    faq,
    growth,
    inference_speed,
    labelling_quality,
    labelling_speed,
    memory,
    pretrained,
    quality,
    raw_text,
    scaling,
    seq2seq_quality,
    serving,
    training_speed,
    transducers,
    translation_speed,
    worked_methods,
)
from benchmarks.harness import print_hardware, shakespeare
from seqsmith import SeqsmithWarning

_PARTS = {
    "training": lambda given: training_speed.run(given.data, given.rounds),
    "busy": lambda given: busy_cores.run(given.data, given.rounds),
    "inference": lambda given: inference_speed.run(given.data, given.rounds),
    "memory": lambda given: memory.run(given.data),
    "scaling": lambda given: scaling.run(given.data),
    "serving": lambda given: serving.run(given.data, given.rounds, given.requests),
    "shakespeare": lambda given: quality.beside_peers(given.data, given.seconds, given.plot),
    "names": lambda given: quality.names(given.data),
    "untuned": lambda given: quality.untuned(given.data),
    "copying": lambda given: quality.copying(given.data),
    "corpus": lambda given: corpus.run(given.data),
    "growth": lambda given: growth.run(given.data),
    "gotch": lambda given: quality.gotch(given.data, given.precision),
    "cmudict": lambda given: transducers.cmudict(given.data, given.runs, given.rounds, given.python),
    "g2p": lambda given: transducers.g2p(given.data, given.runs),
    "g2p-low": lambda given: transducers.g2p_low(given.data, given.runs),
    "inflection": lambda given: transducers.inflection(given.data, given.runs, given.python),
    "distillation": lambda given: transducers.distillation(given.data, given.runs, given.rounds),
    "one-word": lambda given: seq2seq_quality.one_word(given.data, given.runs, given.rounds),
    "multi30k": lambda given: seq2seq_quality.multi30k(given.data, given.runs, given.rounds),
    "translation": lambda given: translation_speed.run(given.data, given.runs, given.rounds, given.model),
    "images": lambda given: seq2seq_quality.images(given.data, given.runs),
    "smoothing": lambda given: seq2seq_quality.smoothing(given.data),
    "labelling": lambda given: labelling_quality.quality(given.data, given.runs),
    "labelling-speed": lambda given: labelling_speed.run(given.data, given.runs, given.rounds),
    "rivals": lambda given: labelling_quality.rivals(given.data, given.runs, given.rounds),
    "banking77": lambda given: classifiers.banking77(given.data, given.runs, given.rounds),
    "few-rows": lambda given: classifiers.few_rows(given.data, given.runs),
    "goemotions": lambda given: classifiers.goemotions(given.data, given.runs),
    "raw-text": lambda given: raw_text.run(given.data, given.runs, given.python),
    "faq": lambda given: faq.quality(given.data, given.runs),
    "faq-speed": lambda given: faq.speed(given.data, given.runs, given.rounds),
    "pretrained": lambda given: pretrained.quality(given.data, given.runs, given.sets),
    "pretrained-few": lambda given: pretrained.few_rows(given.data, given.runs, given.python),
    "pretrained-speed": lambda given: pretrained.speed(given.data, given.runs, given.rounds),
    "student": lambda given: pretrained.student(given.data, given.runs, given.rounds),
    "c": lambda given: embedding.start(given.data, given.runs),
    "go": lambda given: embedding.go_memory(given.data, given.runs),
    "wasm": lambda given: embedding.wasm(given.data, given.runs, given.rounds),
    "worked": lambda given: worked_methods.run(given.data, given.runs, given.programs, given.seeds),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets; see docs/performance.md")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=["training", "inference", "memory"])
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contender takes")
    parser.add_argument(
        "--seconds", type=float, nargs="+", default=[10, 20, 60, 180], help="shakespeare: budgets"
    )
    parser.add_argument("--plot", type=Path, help="shakespeare: draw loss against time into this file")
    parser.add_argument("--requests", type=int, default=30_000, help="serving: requests in the long run")
    parser.add_argument("--precision", default="fp32", help="gotch: fp32 or bf16")
    parser.add_argument("--model", type=Path, help="translation: a German to English Transformer, in fp32")
    parser.add_argument(
        "--python",
        type=Path,
        help="cmudict, inflection, raw-text, pretrained-few: an interpreter with their peers",
    )
    sets = ["banking77", "uner", "uner-cased", "wnut17", "covid"]
    choices = [*sets, "wnut17-cased"]
    parser.add_argument("--sets", nargs="+", choices=choices, default=sets, help="pretrained: which")
    programs = list(worked_methods.PROGRAMS)
    parser.add_argument("--programs", nargs="+", choices=programs, default=programs, help="worked: which")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5), help="worked: a run for each")
    parser.add_argument(
        "--runs",
        type=Path,
        help="keep the run folders here; some parts use those of earlier ones",
    )
    given = parser.parse_args()
    if not shakespeare(given.data).exists():
        parser.error(f"there is no {shakespeare(given.data)}")
    warnings.simplefilter("ignore", SeqsmithWarning)
    print_hardware()
    with tempfile.TemporaryDirectory() as scratch:
        given.runs = given.runs or Path(scratch)
        given.runs.mkdir(parents=True, exist_ok=True)
        for part in given.parts:
            _PARTS[part](given)


if __name__ == "__main__":
    main()
