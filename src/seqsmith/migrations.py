"""Brings what an earlier release stored into today's form, as it is loaded. No other code knows of it."""

from collections.abc import Mapping, Sequence
from typing import Any


def migrate_record(record: dict[str, Any], checkpoint_headers: Sequence[Mapping[str, Any]]) -> None:
    """A run.json of 0.1.0 names no rules."""
    labels: Any = next((header["labels"] for header in checkpoint_headers if "labels" in header), [])
    record.setdefault("rules", {"split": "position", "min_count": 1, "labels": labels})
