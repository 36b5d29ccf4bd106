"""Entities as spans of characters, in the spellings of doccano, Prodigy, Label Studio, spaCy and Rasa."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

from seqsmith.data.cells import as_list, as_string, cell_text
from seqsmith.data.headers import Column
from seqsmith.data.inputs import File
from seqsmith.data.sources import counted
from seqsmith.data.tables import Table

_OWN_NAMES = ("spans", "entities", "ents")  # of a column
_COUNTING = "Count characters from 0, and end after the last"


class Span(NamedTuple):
    start: int  # in characters of the text as given
    end: int
    label: str
    quoted: str = ""  # what it covers, if the tool says so


def as_spans(cell: Any) -> list[Span] | None:
    """Each is [start, end, label], or an object. None for another value."""
    with suppress(
        ValueError, TypeError, LookupError, OverflowError, SyntaxError, RecursionError, MemoryError
    ):
        if isinstance(cell, str) and cell.replace(" ", "").startswith(("[[", "[{", "[(", "[]")):
            try:
                cell = json.loads(cell)
            except ValueError:
                with warnings.catch_warnings(action="ignore"):  # of escapes that Python does not know
                    cell = ast.literal_eval(cell)
        if isinstance(cell, list):
            return [span for item in cell for span in _spans(item)]
    return None


def column_of(table: Table, tags: Column) -> int | None:
    """The place of the spans, unless each token has its tag."""
    chosen, named = table.named([Column(tags.role, "")]), table.named([tags])
    if (
        not chosen
        and "tokens" in table.names
        and any(any(map(as_list, table.side(at))) for at in named.values())
    ):
        return None
    usual = [table.names.index(name) for name in (*_OWN_NAMES, *tags.names) if name in table.names]
    for place in chosen.values() or [*usual, *range(table.width)]:
        if any(as_spans(cell) for row in table.head for cell in row.cells[place : place + 1]):
            return place
    # The first rows may have no entity.
    return next((place for place in named.values() if set(table.side(place)) - {""} == {"[]"}), None)


def read(file: File, line: int, text: Any, cell: Any) -> tuple[str, list[Span]]:
    """A row's text as it was given, and the spans that lie in it."""
    if isinstance(text, list):
        raise file.fault(line, "spans count the characters of a text, not tokens. Give each token a tag")
    text, spans = cell_text(text, file.place(line)), as_spans(cell) if as_string(cell) else []
    if spans is None:
        raise file.fault(line, f"{cell!s:.80} is no list of spans. Give each a start, an end and a label")
    for at, span in enumerate(spans):
        label = cell_text(span.label, file.place(line))
        start, end, *_ = spans[at] = span if _fits(span, text) else _from_browser(span, text)
        if not _fits(spans[at], text):
            held = f"holds {text[span.start : span.end]!r:.40}, not {span.quoted!r:.40}"
            raise file.fault(line, f"the span from {span.start} to {span.end} {held}. {_COUNTING}")
        if not 0 <= start < end <= len(text) or not text[start:end].strip():
            held = f"holds nothing of a text of {counted(len(text), 'character')}"
            raise file.fault(line, f"the span {label!r:.40} from {start} to {end} {held}. {_COUNTING}")
    return text, spans


def _spans(item: Any) -> list[Span]:
    if isinstance(item, dict):
        start, end = (item[name] if name in item else item[f"{name}_offset"] for name in ("start", "end"))
        label = next((item[name] for name in ("label", "labels", "entity", "type") if name in item), [None])
    else:
        start, end, label = item if isinstance(item, list | tuple) else ()
    labels = label if isinstance(label, list) else [label]
    if not all(isinstance(own, str | int) and str(own).strip() for own in labels):
        raise ValueError
    quoted = item.get("text") if isinstance(item, dict) else None
    return [Span(int(start), int(end), str(own), quoted if isinstance(quoted, str) else "") for own in labels]


def _fits(span: Span, text: str) -> bool:
    found, quoted = (
        re.sub(r"\s|\\n", "", own).casefold() for own in (text[span.start : span.end], span.quoted)
    )
    return not span.quoted or found == quoted


def _from_browser(span: Span, text: str) -> Span:
    """Tools in a browser may count an emoji as two characters."""
    units = text.encode("utf-16-le")
    start, end = (len(units[: 2 * at].decode("utf-16-le", "ignore")) for at in span[:2])
    return span._replace(start=start, end=end)
