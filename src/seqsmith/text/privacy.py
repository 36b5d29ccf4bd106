"""What a model may store in clear text: a word that only one row holds may be a name or an order number."""

import re
from collections.abc import Iterable

from seqsmith.text.labelling.tokens import clusters

# Running text may have no line breaks at all, so a very long line counts as several rows.
# A heading, such as a speaker's name and a colon, is part of the row that it begins.
rows_in = re.compile(r"(?:[^\n]{1,40}:\n)?[^\n]{1,2000}\S{0,200}").findall


def row_key(row: str) -> int:
    """The same for the repeats of a row, in any case or spacing."""
    return hash("".join(row.casefold().split()))


def is_character(text: str) -> bool:
    return len(clusters(text.strip())) < 2


class Sightings:
    """Finds the strings that `min_count` different rows hold."""

    def __init__(self, min_count: int) -> None:
        self.common: set[str] = set()
        self.rare: dict[str, tuple[int, ...]] = {}  # with the keys of their rows
        self._min_count = min_count

    def add(self, row: str, strings: Iterable[str]) -> None:
        key = row_key(row)
        for string in set(strings) - self.common:
            if key not in (keys := self.rare.get(string, ())):
                self.rare[string] = (*keys, key)
                if len(keys) + 1 >= self._min_count:
                    self.common.add(string)
                    del self.rare[string]
