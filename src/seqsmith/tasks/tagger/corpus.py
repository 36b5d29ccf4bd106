"""All of a tagger's sentences: with slips mended, and words as characters."""

from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from seqsmith.data.cells import one_line
from seqsmith.data.formats.spans import Span
from seqsmith.data.labels import respellings
from seqsmith.data.records import Reading
from seqsmith.data.scratch import Spooled, column, select
from seqsmith.data.sources import Source
from seqsmith.data.tags import Chunk, Scheme, Sentence, Speller, chunks, tags_of
from seqsmith.data.tokens import characters, clusters, is_unspaced
from seqsmith.errors import DataError, warn
from seqsmith.tasks.tagger.data import Annotated, TaggedReader


class Tagged(NamedTuple):
    items: Sequence[Sentence]
    annotated: Sequence[Annotated]  # raw texts with spans
    form: str
    column: str | None  # of CoNLL-U


def read_tagged(
    data: Source, reading: Reading | None = None, usual_column: str = "upos", known: Collection[str] = ()
) -> Tagged:
    """`usual_column` is that of CoNLL-U's tags. A slip in a tag takes the `known` or common spelling."""
    reader = TaggedReader(data, reading)
    reader.usual_column, reader.known = usual_column, known
    # One shape for both kinds, so that one pass can spool them.
    rows = Spooled(_Row(*own) if isinstance(own, Sentence) else _Row(*_tidied(own)) for own in reader)
    kinds = np.fromiter(((isinstance(own, str), bool(own)) for own in column(rows, "content")), (bool, 2)).T
    if not kinds[1].any():
        raise DataError(f"there are no sentences ({reader.form}). Give data with examples in it")
    tags = (
        (list(map(_tag_of, own)), place)
        for own, place in zip(column(rows, "answers"), column(rows, "place"), strict=True)
    )
    changes = respellings(tags, known, reader.reading.label_spellings, are_tags=True)
    items, annotated = (select(rows, kinds[1] & own) for own in (~kinds[0], kinds[0]))
    if len(items) > 2 and all(len(tokens) == 1 for tokens in column(items, "content")):
        warn(
            f"every sentence has one token ({reader.form}). If those are the words of longer sentences, "
            "give a token and its tag on each line, and an empty line after each sentence"
        )

    def respelt(span: Span) -> Span:
        return span._replace(label=changes.get(tag := _tag_of(span), tag)[2:])

    return Tagged(
        Spooled(
            Sentence(tokens, [changes.get(tag, tag) for tag in own] if changes else own, place)
            for tokens, own, place in items
        ),
        Spooled(Annotated(text, sorted(set(map(respelt, own))), place) for text, own, place in annotated),
        reader.form,
        reader.column,
    )


class _Row(NamedTuple):
    content: Any  # tokens, or a text
    answers: list[Any]  # tags, or spans
    place: str


def _tag_of(answer: str | Span) -> str:
    return answer if isinstance(answer, str) else f"B-{answer.label}"


def _tidied(example: Annotated) -> Annotated:
    """Annotation tools let a selection take in the spaces around it."""
    text, spans = example.text, []
    for start, end, label, _ in example.spans:
        own = text[start:end]
        spans.append(Span(end - len(own.lstrip()), start + len(own.rstrip()), one_line(label)))
    return Annotated(text if text.strip() else "", spans, example.place)


def are_characters(sentences: Sequence[Sentence]) -> bool:
    """Rather than words."""
    texts = column(sentences, "tokens")
    tokens = map(str.strip, chain.from_iterable(texts))
    longer = (token for token in tokens if len(token) > 1 and len(clusters(token)) > 1)
    return not any(islice(longer, sum(map(len, texts)) // 100, None))


def as_characters(sentences: Sequence[Sentence], scheme: Scheme) -> Sequence[Sentence]:
    """A tag for each cluster that is not white space. A word's tag is spread over its clusters."""
    return Spooled(_spread_over_clusters(sentences, scheme))


def _spread_over_clusters(sentences: Sequence[Sentence], scheme: Scheme) -> Iterator[Sentence]:
    speller = Speller(scheme, tags_of(sentences))
    are_words = not are_characters(sentences)
    # Raw Chinese has a space only between two Latin words.
    unspaced = are_words and is_unspaced("".join(token for each in sentences[:1000] for token in each.tokens))
    for tokens, tags, place in sentences:
        pieces = []
        for before, token in pairwise(["-", *tokens]):
            own, edge = characters(token), before[-1] + token[0]
            gap = are_words and (not unspaced or (edge.isascii() and edge.isalnum()))
            if own and (gap or any(map(str.isspace, edge))):
                own[0] = f" {own[0]}"
            pieces.append(own)
        starts = [0, *accumulate(map(len, pieces))]
        if scheme == "plain":
            spread = [tag for tag, own in zip(tags, pieces, strict=True) for _ in own]
        else:
            entities = (Chunk(label, starts[start], starts[end]) for label, start, end in chunks(tags))
            spread = speller.tags((entity for entity in entities if entity.end > entity.start), starts[-1])
        if spread:
            first, *rest = (cluster for own in pieces for cluster in own)
            yield Sentence([first.lstrip(" "), *rest], spread, place)
