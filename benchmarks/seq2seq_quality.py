"""What the sequence-to-sequence defaults reach on test splits, through the real command line."""

import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import seqsmith
from benchmarks import rendering, seq2seq_speed
from benchmarks.harness import TRAINED, print_table, train_timed

_SMOOTHING_LANGUAGE, _SMOOTHING_STEPS, _SEEDS = "fre", 1000, 3
_SMOOTHING_NETWORK = {
    "arch": "lstm",
    "hidden": 96,
    "layers": 1,
    "batch_tokens": 400,
    "dropout": 0.2,
    "label_smoothing": 0,
}
_LOSSES = {
    "Cross-entropy": {},
    "Label smoothing": {"label_smoothing": 0.1},
    "Token level": {"token_smoothing": 0.4},
    "Token level, rare promotion": {"token_smoothing": 0.4, "rare_promotion": 1},
    "Hamming, batch pool": {"sequence_smoothing": 0.4},
    "Hamming, vocabulary pool": {"sequence_smoothing": 0.4, "pool": "vocabulary"},
    "Hamming, lazy": {"sequence_smoothing": 0.4, "lazy": True},
    "BLEU reward": {"sequence_smoothing": 0.4, "reward": "bleu"},
    "Token level and Hamming": {"token_smoothing": 0.4, "rare_promotion": 1, "sequence_smoothing": 0.4},
    "Scheduled sampling": {"scheduled_sampling": 0.25},
}


train_pairs = partial(train_timed, "seq2seq", "{arch} {encoder_layers}+{layers}×{hidden}")


def g2p_files(data: Path, language: str) -> list[Path]:
    return [data / "g2p" / f"{language}_{split}.tsv" for split in ("train", "dev", "test")]


def one_word(data: Path, runs: Path, rounds: int) -> None:
    train, dev, test = g2p_files(data, "fre")
    if not (run := runs / "fre-lstm").exists():
        seqsmith.train("seq2seq", train, valid=dev, out=run, arch="lstm", time=180, device="cpu", quiet=True)
    seq2seq_speed.one_word(run, [line.split("\t")[0] for line in test.read_text().splitlines()], rounds)


def multi30k(data: Path, runs: Path, rounds: int) -> None:
    train, valid, test = (
        [data / "multi30k" / f"{split}.{language}" for language in ("de", "en")]
        for split in ("train", "val", "test_2016_flickr")
    )
    trained = train_pairs(runs / "multi30k", "15m", train, valid)
    scores = seqsmith.load(runs / "multi30k").evaluate(test)
    row = [*trained, f"{scores['bleu']:.2f}", f"{scores['chrf']:.2f}"]
    print_table("Multi30k de-en, `--time 15m`", [*TRAINED, "BLEU", "chrF"], [row])
    seq2seq_speed.test_set(runs / "multi30k", *(path.read_text().splitlines() for path in test), rounds)


def images(data: Path, runs: Path) -> None:
    words = rendering.split_words((data / "multi30k" / "train.en").read_text())
    with tempfile.TemporaryDirectory() as name:
        train = rendering.write_lines(
            Path(name, "train.tsv"), words.training, rendering.TRAINING_FONTS, 12_000, 0
        )
        tests = [
            rendering.write_lines(Path(name, f"test-{number}.tsv"), words.test, fonts, 1000, 2)
            for number, fonts in enumerate((rendering.TRAINING_FONTS, [rendering.TEST_FONT]))
        ]
        trained = train_pairs(runs / "images", "10m", [train], [])
        errors = [f"{seqsmith.load(runs / 'images').evaluate(test)['token_error']:.2f}" for test in tests]
    header = [*TRAINED, "Character error, %: unseen words", "Unseen words in an unseen font"]
    print_table("Rendered lines, `--time 10m`", header, [[*trained, *errors]])


def smoothing(data: Path) -> None:
    train, dev, test = g2p_files(data, _SMOOTHING_LANGUAGE)

    def scores(seed: int, loss: dict[str, object]) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as run:
            settings = (
                _SMOOTHING_NETWORK
                | loss
                | {"steps": _SMOOTHING_STEPS, "seed": seed, "device": "cpu", "threads": 1}
            )
            return seqsmith.train("seq2seq", train, valid=dev, out=run, quiet=True, **settings).evaluate(test)

    def rows() -> Iterator[list[object]]:
        for label, loss in _LOSSES.items():
            runs = [scores(seed, loss) for seed in range(_SEEDS)]
            errors = ([run[key] for run in runs] for key in ("sequence_error", "token_error"))
            yield [label, *(f"{statistics.mean(each):.2f} ± {statistics.stdev(each):.2f}" for each in errors)]

    title = f"Losses on G2P {_SMOOTHING_LANGUAGE}, {_SMOOTHING_STEPS:,} steps, over {_SEEDS} seeds"
    print_table(title, ["Loss", "Wrong words, %", "Wrong phones, %"], rows())
