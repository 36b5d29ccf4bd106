"""All of a classifier's examples, with their labels' slips mended."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter

from seqsmith.data.labels import respellings
from seqsmith.data.records import Reading, kept
from seqsmith.data.scratch import Spooled, column, grouped
from seqsmith.data.sources import Source, Texts
from seqsmith.errors import DataError
from seqsmith.tasks.classifier.data import Classified, ClassifiedReader, split_labels

_SEPARATORS = ",#|;"


def read_classified(
    data: Source,
    reading: Reading | None = None,
    known: Collection[str] = (),
    multi_label: bool | None = False,
) -> tuple[Sequence[Classified], str]:
    """The examples, and their form. A slip in a label takes the `known` spelling, or else the common one.

    Where `multi_label` is None, it is true if an example has several labels.
    """
    reader = ClassifiedReader(data, reading)
    reader.multi_label = multi_label
    items = Spooled(reader)
    if not has_label_sets(items):
        if multi_label:
            items = items if reader.reading.label_separator else _split_joined_labels(items, known)
            items = items if has_label_sets(items) else _merge_rows(items)
        elif multi_label is None and not all(column(items, "labels")):
            fault = "with an empty list of labels, which --multi-label would keep"
            items = Spooled(kept(((own, own.labels) for own in items), fault, "example"))
    if not reader.reading.label_separator and not isinstance(data, Texts):
        _refuse_joined_labels(items, known)
    if changes := respellings(_labels_and_places(items), known, reader.reading.label_spellings):
        items = Spooled(
            item._replace(labels=tuple(dict.fromkeys(changes.get(label, label) for label in item.labels)))
            for item in items
        )
    return items, reader.form


def has_label_sets(items: Sequence[Classified]) -> bool:
    return any(len(labels) > 1 for labels in column(items, "labels"))


def _split_joined_labels(items: Spooled[Classified], known: Collection[str]) -> Spooled[Classified]:
    """At the one separator that cells of several labels have. A mark that ends a label, as in C#, is none."""
    cells = {label for labels in column(items, "labels") for label in labels}.difference(known)
    found = [own for own in _SEPARATORS if any(sum(map(bool, split_labels(cell, own))) > 1 for cell in cells)]
    found = found or [" "] * bool(_spaced_sets(cells, known))
    if len(found) > 1:
        raise DataError(
            f"the labels may be parted by {found[0]!r} or by {found[1]!r}. Say which with --label-separator"
        )

    def split(item: Classified) -> Classified:
        if not cells.intersection(item.labels):
            return item
        return item._replace(
            labels=tuple(dict.fromkeys(filter(None, split_labels(item.labels[0], found[0]))))
        )

    return Spooled(map(split, items)) if found else items


def _spaced_sets(cells: Collection[str], known: Collection[str]) -> list[str]:
    """Those whose every word is also a label alone, if most cells of several words are so."""
    alone, spaced = {*cells, *known}, [own for own in cells if " " in own and own not in known]
    sets = [own for own in spaced if alone.issuperset(own.split())]
    return sets if 2 * len(sets) > max(len(spaced), 2) else []


def _merge_rows(items: Sequence[Classified]) -> Spooled[Classified]:
    """A database exports a text once for each of its labels."""
    return Spooled(
        group[0]._replace(labels=tuple(dict.fromkeys(label for own in group for label in own.labels)))
        for group in grouped(items, attrgetter("text"))
    )


def _labels_and_places(items: Sequence[Classified]) -> Iterator[tuple[tuple[str, ...], str]]:
    return zip(column(items, "labels"), column(items, "place"), strict=True)


def _refuse_joined_labels(items: Sequence[Classified], known: Collection[str]) -> None:
    """`a,b` may be one label or two, if `a` is also a label alone or `b,a` is one too."""
    places: dict[str, str] = {}  # the first of each, in the order of their last
    for labels, place in _labels_and_places(items):
        for label in labels[::-1]:
            places[label] = places.pop(label, place)
    if spaced := _spaced_sets(places, known):
        raise _ambiguous(places[spaced[0]], spaced[0], " ")
    for separator in _SEPARATORS:
        split = {label: frozenset(split_labels(label, separator)) for label in places}
        joined = {label: parts for label, parts in split.items() if len(parts) > 1}
        alone = set(known).union(*(parts for parts in split.values() if len(parts) == 1))
        sets = Counter(joined.values())
        for label, parts in joined.items():
            if label not in known and "" not in parts and (parts & alone or sets[parts] > 1):
                raise _ambiguous(places[label], label, separator)


def _ambiguous(place: str, label: str, separator: str) -> DataError:
    return DataError(
        f"{place}: {label!r:.80} may be several labels or one. Give --label-separator '{separator}' for "
        "several, or --label-separator none for one"
    )
