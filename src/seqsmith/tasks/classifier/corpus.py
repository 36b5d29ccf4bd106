"""All of a classifier's examples, with their labels' slips mended."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from seqsmith.data.labels import respellings
from seqsmith.data.records import Reading
from seqsmith.data.scratch import Spooled, column
from seqsmith.data.sources import Source, Texts
from seqsmith.errors import DataError
from seqsmith.tasks.classifier.data import Classified, ClassifiedReader, split_labels


def read_classified(
    data: Source, reading: Reading | None = None, known: Collection[str] = ()
) -> tuple[Sequence[Classified], str]:
    """The examples, and their form. A slip in a label takes the `known` spelling, or else the common one."""
    reader = ClassifiedReader(data, reading)
    items = Spooled(reader)
    if not reader.reading.label_separator and not isinstance(data, Texts):
        _refuse_joined_labels(items, known)
    if changes := respellings(_labels_and_places(items), known, reader.reading.label_spellings):
        items = Spooled(
            item._replace(labels=tuple(dict.fromkeys(changes.get(label, label) for label in item.labels)))
            for item in items
        )
    return items, reader.form


def _labels_and_places(items: Sequence[Classified]) -> Iterator[tuple[tuple[str, ...], str]]:
    return zip(column(items, "labels"), column(items, "place"), strict=True)


def _refuse_joined_labels(items: Sequence[Classified], known: Collection[str]) -> None:
    """`a,b` may be one label or two, if `a` is also a label alone or `b,a` is one too."""
    places: dict[str, str] = {}  # the first of each, in the order of their last
    for labels, place in _labels_and_places(items):
        for label in labels[::-1]:
            places[label] = places.pop(label, place)
    for separator in ",#|;":
        split = {label: frozenset(split_labels(label, separator)) for label in places}
        joined = {label: parts for label, parts in split.items() if len(parts) > 1}
        alone = set(known).union(*(parts for parts in split.values() if len(parts) == 1))
        sets = Counter(joined.values())
        for label, parts in joined.items():
            if label not in known and "" not in parts and (parts & alone or sets[parts] > 1):
                raise DataError(
                    f"{places[label]}: {label!r:.80} may be several labels or one. Give --label-separator "
                    f"'{separator}' for several, or --label-separator none for one"
                )
