"""What people use instead: python-crfsuite, fastText, TF-IDF and BM25, tuned on the development split."""

import itertools
import math
import re
import statistics
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import average_precision_score
from sklearn.pipeline import Pipeline, make_pipeline, make_union

from seqsmith.tasks.ranker.corpus import by_query
from seqsmith.tasks.ranker.data import Judgement

Tagged = Sequence[tuple[Sequence[str], Sequence[str]]]
Labelled = Sequence[tuple[str, str]]


class Rival(NamedTuple):
    predict: Callable[[Any], Any]  # of one input
    seconds: float  # of training with the chosen settings
    megabytes: float
    predict_all: Callable[[Any], Any] | None = None


def _word_features(words: Sequence[str]) -> list[list[str]]:
    forms = ["<", "<", *(word.lower() for word in words), ">", ">"]
    shapes = [re.sub(r"(.)\1+", r"\1", "".join(map(unicodedata.category, word))) for word in words]
    shapes = ["<", *shapes, ">"]
    return [
        [
            *(f"w{offset}={forms[place + offset]}" for offset in range(5)),
            *(f"k{offset}={shapes[place + offset]}" for offset in range(3)),
            *(f"p{size}={forms[place + 2][:size]}" for size in (1, 2, 3)),
            *(f"s{size}={forms[place + 2][-size:]}" for size in (1, 2, 3, 4)),
            *(f"e{offset}={forms[place + offset][-3:]}" for offset in (1, 3)),
        ]
        for place in range(len(words))
    ]


def _character_features(letters: Sequence[str]) -> list[list[str]]:
    forms = ["<", "<", *letters, ">", ">"]
    kinds = [unicodedata.category(form[-1]) for form in forms]
    return [
        [
            *(f"c{offset}={forms[place + offset]}" for offset in range(5)),
            *(f"b{offset}={forms[place + offset]}{forms[place + offset + 1]}" for offset in range(4)),
            f"k={''.join(kinds[place + 1 : place + 4])}",
        ]
        for place in range(len(letters))
    ]


def crfsuite(train: Tagged, by_word: bool, score: Callable[[Rival], float], folder: Path) -> Rival:
    """A window of five tokens, with affixes and shapes or with pairs of characters. L-BFGS."""
    import pycrfsuite

    features = _word_features if by_word else _character_features

    def fit(l1: float, l2: float) -> Rival:
        path, began = folder / f"{l1}-{l2}.crfsuite", time.perf_counter()
        settings = {"c1": l1, "c2": l2, "max_iterations": 100, "feature.possible_transitions": True}
        trainer = pycrfsuite.Trainer(params=settings, verbose=False)
        for tokens, tags in train:
            trainer.append(features(tokens), tags)
        trainer.train(str(path))
        seconds, tagger = time.perf_counter() - began, pycrfsuite.Tagger()
        tagger.open(str(path))
        return Rival(lambda tokens: tagger.tag(features(tokens)), seconds, path.stat().st_size / 1e6)

    return max((fit(0.1, 0.1), fit(0, 0.1)), key=score)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+|\S", text.lower())


def tfidf(*estimators: Any) -> Pipeline:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    runs = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return make_pipeline(make_union(words, runs), *estimators)


def fasttext(train: Labelled, score: Callable[[Rival], float], folder: Path, whole: Labelled = ()) -> Rival:
    """With the best settings, it is trained again on `whole`, if that is given."""
    import fasttext

    source, path = folder / "fasttext.txt", folder / "fasttext.bin"

    def fit(examples: Labelled, epochs: int, rate: float, ngrams: int) -> Rival:
        source.write_text("".join(f"__label__{label} {' '.join(_words(text))}\n" for text, label in examples))
        began = time.perf_counter()
        # Each of its threads fills a tenth of the embedding, and with fewer than ten the rest is garbage.
        model = fasttext.train_supervised(
            str(source),
            epoch=epochs,
            lr=rate,
            wordNgrams=ngrams,
            bucket=200_000,
            dim=50,
            thread=10,
            verbose=0,
        )
        seconds = time.perf_counter() - began
        model.save_model(str(path))

        def predict(text: str) -> str:
            # Its Python wrapper's `predict` fails under NumPy 2; this is the call that it makes.
            found = model.f.predict(" ".join(_words(text)) + "\n", 1, 0.0, "strict")
            return found[0][1].removeprefix("__label__")

        def predict_all(texts: Sequence[str]) -> Any:
            return model.f.multilinePredict([" ".join(_words(own)) + "\n" for own in texts], 1, 0.0, "strict")

        return Rival(predict, seconds, path.stat().st_size / 1e6, predict_all)

    grid = itertools.product((10, 40, 100), (0.2, 0.7), (1, 2, 3))
    return fit(whole or train, *max(grid, key=lambda own: score(fit(train, *own))))


def bm25_map(pairs: Sequence[Judgement], known: Sequence[Judgement], k1: float, b: float) -> float:
    """The document frequencies are those of the candidates of `known` and `pairs` together."""
    texts = {pair.candidate: Counter(_words(pair.candidate)) for pair in (*known, *pairs)}
    holders = Counter(word for counts in texts.values() for word in counts)
    usual = statistics.mean(counts.total() for counts in texts.values())

    def score(pair: Judgement) -> float:
        counts = texts[pair.candidate]
        damping = k1 * (1 - b + b * counts.total() / usual)
        return sum(
            math.log1p((len(texts) - holders[word] + 0.5) / (holders[word] + 0.5))
            * counts[word]
            / (counts[word] + damping)
            for word in sorted(set(_words(pair.query)))
        )

    return statistics.mean(
        average_precision_score([pair.relevant for pair in group], list(map(score, group)))
        for group in by_query(pairs)
        if len({pair.relevant for pair in group}) == 2
    )
