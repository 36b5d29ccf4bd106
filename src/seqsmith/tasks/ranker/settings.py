"""A ranker's settings."""

from dataclasses import dataclass

from seqsmith.settings import setting
from seqsmith.tasks.encoder.settings import _COLUMN, PooledSettings


@dataclass(frozen=True, kw_only=True)
class RankerSettings(PooledSettings):
    query_column: str | None = setting(None, f"The queries' {_COLUMN}")
    candidate_column: str | None = setting(None, f"The candidates' {_COLUMN}")
