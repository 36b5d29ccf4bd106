"""A corpus as the lines that `check` compares."""

from collections.abc import Iterator

from seqsmith.findings import Row, Rows
from seqsmith.text.corpus import Corpus, Split
from seqsmith.text.holdout import SHORTEST_PASSAGE

_MOST_SYMBOLS = 10_000_000  # of each split; the lines are held in memory


def rows_of(corpus: Corpus) -> Rows:
    running = corpus.train.starts is None

    def lines(split: Split | None) -> Iterator[Row]:
        text = corpus.vocabulary.decode(split.ids[:_MOST_SYMBOLS]) if split else ""
        shortest = SHORTEST_PASSAGE if running else 1
        return (Row(line) for line in text.split("\n") if len(line) >= shortest)

    scope = [f"lines of {SHORTEST_PASSAGE} characters or more"] if running else []
    if any(len(split.ids) > _MOST_SYMBOLS for split in (corpus.train, corpus.valid) if split):
        scope.append(f"the first {_MOST_SYMBOLS:,} symbols of each part")
    train, compared = list(lines(corpus.train)), ", in ".join(scope)
    if running and not train:
        compared += ", but there are none. If each line is an item of its own, give --lines"
    return Rows("line" if running else "item", train, lines(corpus.valid), compared)
