"""What a sequence-to-sequence model answers."""

from typing import Any, Literal, NamedTuple

from seqsmith import _core

_KEYS = (
    "symbol", "read_as", "text", "start", "end", "kind", "output", "probability", "logprob", "score",
    "truncated", "alignment", "origin", "unseen", "n_best", "words",
)  # fmt: skip


class Alignment(NamedTuple):
    source: list[str]  # the text of each symbol; empty for an image
    target: list[str]
    # [target symbols, source positions]. In text, the last position is the source's end.
    attention: list[list[float]]
    links: list[int]  # for each target symbol, the source symbol that it attends to most


class Stranger(NamedTuple):
    """A symbol of the source that the model has never seen."""

    symbol: str
    read_as: str | None  # its plain form; None if it has none that the model knows


class Candidate(NamedTuple):
    output: str
    logprob: float  # nats
    score: float  # what candidates are ranked by
    truncated: bool  # the output met the length limit, or the input was too long to read whole
    alignment: Alignment | None = None
    probability: float = 1.0  # that it is right

    def to_json(self) -> dict[str, Any]:
        return _as_json(self)


class Prediction(NamedTuple):
    """The best candidate's fields, and all the candidates."""

    output: str | None  # None below the least probability
    logprob: float
    score: float
    truncated: bool
    alignment: Alignment | None
    n_best: list[Candidate]
    probability: float
    origin: Literal["lexicon", "network"]
    unseen: list[Stranger]

    def to_json(self) -> dict[str, Any]:
        return _as_json(self)


class Word(NamedTuple):
    """A token of running text. One of the kind `word` has a prediction's fields; in others they are None."""

    text: str
    start: int
    end: int
    kind: Literal["word", "number", "symbol", "punctuation"]
    output: str | None
    probability: float | None
    origin: Literal["lexicon", "network"] | None
    logprob: float | None
    score: float | None
    truncated: bool | None
    alignment: Alignment | None
    unseen: list[Stranger] | None
    n_best: list[Candidate] | None


class Transcription(NamedTuple):
    """Of running text."""

    output: str
    probability: float  # that all of its words are right
    words: list[Word]

    def to_json(self) -> dict[str, Any]:
        return _as_json(self)


def _as_json(result: Any) -> dict[str, Any]:
    """As the native core has it: of the fields that are None, only `output` and `read_as` stay."""
    given = ((name, getattr(result, name)) for name in _KEYS if name in result._fields)
    fields = {name: own for name, own in given if own is not None or name in ("output", "read_as")}
    for name in fields.keys() & {"n_best", "unseen", "words"}:
        fields[name] = list(map(_as_json, fields[name]))
    return fields | ({"alignment": result.alignment._asdict()} if "alignment" in fields else {})


class Extent(NamedTuple):
    """The size of one input's searches: one for each word of running text, and none if it is empty."""

    hypotheses: int  # the beam, or the samples
    searches: list[list[int]]  # the positions of each source, and the most symbols in its output


_ALIGNMENT = _core.Form(Alignment)
_PARTS = {
    "alignment": _ALIGNMENT,
    "n_best": _core.Form(Candidate, alignment=_ALIGNMENT),
    "unseen": _core.Form(Stranger),
}
PREDICTION, EXTENT = _core.Form(Prediction, **_PARTS), _core.Form(Extent)
TRANSCRIPTION = _core.Form(Transcription, words=_core.Form(Word, **_PARTS))
