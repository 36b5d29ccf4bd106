"""How much of a language model's own text, and of other text, is copied from a corpus."""

from collections.abc import Callable, Iterable, Iterator

from seqsmith.runtime.lm_pieces import Piece
from seqsmith.runtime.lm_spec import LanguageModelSpec
from seqsmith.runtime.originals import Originals
from seqsmith.settings.lm import DEFAULT_NOVEL_SPAN
from seqsmith.text.corpus import Split

_SAMPLE_ITEMS = 1000
_SAMPLE_TEXTS, _SAMPLE_LENGTH = 20, 1000
_DATA_SYMBOLS = 1 << 20


def measure_copying(
    spec: LanguageModelSpec,
    compose: Callable[..., Iterator[Piece]],
    data: Split,
    originals: Originals,
    span: int | None,
) -> dict[str, float]:
    """Percentages of items or, for running text or with a `span`, of characters."""
    text = spec.vocabulary.decode(data.ids[:_DATA_SYMBOLS])
    count = _SAMPLE_ITEMS if spec.lines else _SAMPLE_TEXTS
    sample = [""] * count
    for piece in compose(count=count, seed=0, length=None if spec.lines else _SAMPLE_LENGTH):
        sample[piece.index] += piece.text

    def share(texts: Iterable[str]) -> float:
        if span or not spec.lines:
            return originals.copied(texts, span or DEFAULT_NOVEL_SPAN)
        found = [item in originals for item in texts]
        return 100 * sum(found) / max(len(found), 1)

    given = text.split("\n")[1:-1] if spec.lines else [text]
    return {"sample_copied": share(sample), "data_copied": share(given)}
