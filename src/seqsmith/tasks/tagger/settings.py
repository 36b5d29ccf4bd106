"""A tagger's settings."""

from dataclasses import dataclass

from seqsmith.data.labels import Spellings
from seqsmith.data.tags import Scheme
from seqsmith.settings import AUTO, setting
from seqsmith.tasks.encoder.features import Unit
from seqsmith.tasks.encoder.settings import (
    _COLUMN,
    _DROP,
    _SPELLINGS,
    _SequenceSettings,
)


@dataclass(frozen=True, kw_only=True)
class TaggerSettings(_SequenceSettings):
    token_column: str | None = setting(None, f"The tokens' {_COLUMN}")
    tag_column: str | None = setting(None, f"The tags' {_COLUMN} By default the last or, in CoNLL-U, upos.")
    label_spellings: Spellings = setting("auto", _SPELLINGS, free=True)
    drop_labels: bool = setting(False, _DROP)
    unit: Unit = setting(AUTO, "What gets a tag: each word, or each character of raw text.")
    scheme: Scheme = setting(AUTO, "How tags mark entities. bioes covers BILOU and BMES too.")
    vectors: str | None = setting(
        None, "A text file of word vectors, which the model keeps.", free=True, path="FILE"
    )
    vector_words: int = setting(
        30_000, "Keep this many of the first words of --vectors, besides the data's.", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.from_:
            self._refuse("--from", "drop_labels")
        if not self.vectors:
            self._refuse("--vectors", "vector_words")
