"""A segmenter's settings."""

from dataclasses import dataclass

from seqsmith.settings import setting
from seqsmith.tasks.encoder.settings import _SequenceSettings


@dataclass(frozen=True, kw_only=True)
class SegmenterSettings(_SequenceSettings):
    dictionary: str | None = setting(
        None, "A file of words, one a line, that the model always keeps whole.", free=True, path="FILE"
    )
