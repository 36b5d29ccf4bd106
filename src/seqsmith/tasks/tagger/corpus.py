"""All of a tagger's sentences: spans as tags, slips mended, and words as characters."""

from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, chain, islice, pairwise

from seqsmith.data.cells import one_line
from seqsmith.data.labels import respellings
from seqsmith.data.normalisation import normalise
from seqsmith.data.records import Reading
from seqsmith.data.scratch import Spooled, column
from seqsmith.data.sources import Source, counted
from seqsmith.data.tags import OUTSIDE, Chunk, Scheme, Sentence, Sentences, Speller, chunks, tags_of
from seqsmith.data.tokens import characters, clusters, is_unspaced, words
from seqsmith.errors import DataError, warn
from seqsmith.tasks.tagger.data import Annotated, TaggedReader


def read_tagged(
    data: Source, reading: Reading | None = None, usual_column: str = "upos", known: Collection[str] = ()
) -> Sentences:
    """`usual_column` is that of CoNLL-U's tags. A slip in a tag takes the `known` or common spelling."""
    reader = TaggedReader(data, reading)
    reader.usual_column, reader.known = usual_column, known
    hidden: list[str] = []
    sentences = (own if isinstance(own, Sentence) else _as_tags(own, hidden) for own in reader)
    items = Spooled(own for own in sentences if own.tokens)
    if hidden:
        warn(
            f"dropped {counted(len(hidden), 'span')} that a longer one overlaps; the first is at {hidden[0]}"
        )
    if not items:
        raise DataError(f"there are no sentences ({reader.form}). Give data with examples in it")
    if len(items) > 2 and all(len(sentence.tokens) == 1 for sentence in items):
        warn(
            f"every sentence has one token ({reader.form}). If those are the words of longer sentences, "
            "give a token and its tag on each line, and an empty line after each sentence"
        )
    spellings = reader.reading.label_spellings
    tags = zip(column(items, "tags"), column(items, "place"), strict=True)
    if changes := respellings(tags, known, spellings, are_tags=True):
        items = Spooled(own._replace(tags=[changes.get(tag, tag) for tag in own.tags]) for own in items)
    return Sentences(items, reader.form, reader.column)


def _as_tags(example: Annotated, hidden: list[str]) -> Sentence:
    """Words and marks, also cut where a span begins or ends. Of spans that overlap, the longest stays."""
    text, chosen, taken = example.text.replace("\ufeff", " "), [], set[int]()
    for span in sorted(
        {own._replace(quoted="") for own in example.spans}, key=lambda own: (own.start - own.end, own)
    ):
        if taken.isdisjoint(range(span.start, span.end)):
            taken.update(range(span.start, span.end))
            chosen.append(span)
        else:
            hidden.append(example.place)
    labels = {span.start: one_line(span.label) for span in chosen}
    tokens, tags = [], []
    for start, end in pairwise(sorted({0, len(text), *labels, *(span.end for span in chosen)})):
        own = words(normalise(text[start:end]))
        tokens += own
        tags += [
            f"{'I' if at else 'B'}-{labels[start]}" if start in labels else OUTSIDE for at in range(len(own))
        ]
    return Sentence(tokens, tags, example.place)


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
