"""The tokens that an encoder reads, as the native core cuts them: see native/text/tokens.h."""

from seqsmith import _core

folded = _core.folded  # the form under which a token is looked up
clusters = _core.clusters  # what a reader sees as single characters
characters = (
    _core.characters
)  # the clusters that are not white space; one that follows some has a leading space
words = _core.TextTokenizer(True, ())  # words and punctuation marks


def is_unspaced(text: str) -> bool:
    """Mostly in a script that is written without spaces."""
    return 2 * _core.count_unspaced(text) > len(text)
