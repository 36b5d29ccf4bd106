"""The rules by which data becomes examples. A run keeps those that it began with."""

from dataclasses import dataclass
from typing import Any, Literal

MIN_COUNT = 2  # a word seen only once may be a name or an order number, and must not be shipped


@dataclass(frozen=True)
class DataRules:
    split: Literal["content", "position"] = "content"
    min_count: int = MIN_COUNT  # of a word that the model stores
    labels: tuple[str, ...] = ()  # if given, every other spelling of these joins them


def rules_of(stored: Any) -> DataRules:
    """Raises ValueError if they are malformed."""
    try:
        rules = DataRules(**stored | {"labels": tuple(stored.get("labels", ()))})
    except (TypeError, AttributeError) as error:
        raise ValueError("its rules are malformed") from error
    are_texts = all(isinstance(label, str) for label in rules.labels)
    if rules.split not in ("content", "position") or type(rules.min_count) is not int or not are_texts:
        raise ValueError("its rules are malformed")
    return rules
