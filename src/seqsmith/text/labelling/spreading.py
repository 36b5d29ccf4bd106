"""Spreads the tags of words over their characters."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from seqsmith.text.labelling.schemes import Chunk, Scheme, Speller, chunks
from seqsmith.text.labelling.sentences import Sentence
from seqsmith.text.labelling.tokens import characters, clusters, is_unspaced


def are_characters(sentences: Sequence[Sentence]) -> bool:
    """Rather than words."""
    tokens = [token.strip() for sentence in sentences for token in sentence.tokens]
    return sum(len(token) > 1 and len(clusters(token)) > 1 for token in tokens) <= len(tokens) // 100


def as_characters(sentences: Sequence[Sentence], scheme: Scheme) -> list[Sentence]:
    """A tag for each cluster that is not white space. A word's tag is spread over its clusters."""
    speller = Speller(scheme, (tag for sentence in sentences for tag in sentence.tags))
    are_words = not are_characters(sentences)
    # Raw Chinese has a space only between two Latin words.
    unspaced = are_words and is_unspaced("".join(token for each in sentences[:1000] for token in each.tokens))
    results = []
    for tokens, tags, place in sentences:
        pieces = []
        for before, token in pairwise(["-", *tokens]):
            own, edge = characters(token.split()), before[-1] + token[0]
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
            results.append(Sentence([first.lstrip(" "), *rest], spread, place))
    return results
