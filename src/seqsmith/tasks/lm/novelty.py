"""The corpus that generated text is not to copy."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from seqsmith import _core
from seqsmith.data.decoding import read_chunks
from seqsmith.data.folders import find_files
from seqsmith.data.formats.arrow import is_arrow
from seqsmith.data.items import all_cells
from seqsmith.data.normalisation import normalise
from seqsmith.data.sources import Data, Source, Texts, as_source, name_of, normalised
from seqsmith.data.tokenizers import utf8
from seqsmith.errors import DataError
from seqsmith.settings import whole_number
from seqsmith.tasks.lm.settings import DEFAULT_NOVEL_SPAN, LONGEST_NOVEL_SPAN

_LARGEST_CORPUS = (1 << 31) - 1


class Originals:
    """A corpus not to copy, indexed once. Immutable: any number of models and threads may share it."""

    def __init__(self, data: Data, *, encoding: str | None = None) -> None:
        source = as_source(data)
        self._name = name_of(source)
        parts, size = [b"\n"], 1
        for part in map(utf8, _chunks(source, encoding)):
            parts.append(part)
            if (size := size + len(part)) > _LARGEST_CORPUS:
                raise DataError(f"the corpus ({self._name}) has over 2 GB of text; give a part of it")
        text = b"".join(parts)
        parts.clear()
        if text.isspace():
            raise DataError(f"the corpus ({self._name}) is empty. Give the text that is not to be copied")
        self.index = _core.Originals(text)

    def __repr__(self) -> str:
        return f"<Originals: {self._name}>"

    def __contains__(self, item: object) -> bool:
        """Whether `item` is a whole line of the corpus."""
        return isinstance(item, str) and "\n" not in item and self.index.has_item(utf8(normalise(item)))

    def copied(self, texts: str | Iterable[str], span: int = DEFAULT_NOVEL_SPAN) -> float:
        """The percentage of the characters that lie in a copy of more than `span` characters."""
        span = whole_number("novel_span", span, least=1, most=LONGEST_NOVEL_SPAN)
        copied = characters = 0
        for text in normalised([texts] if isinstance(texts, str) else texts):
            copied += self.index.count_copied(utf8(text), span)
            characters += len(text)
        return 100 * copied / max(characters, 1)


def as_corpus(corpus: Any, encoding: str | None = None) -> Originals:
    return corpus if isinstance(corpus, Originals) else Originals(corpus, encoding=encoding)


def _chunks(source: Source, encoding: str | None) -> Iterator[str]:
    """Each file or text ends with a newline."""
    documents: Iterable[Iterable[str]]
    if isinstance(source, Texts):
        documents = (
            [all_cells(source, None)] if source.names else ([text] for text in normalised(source.items))
        )
    else:
        paths = find_files(source)
        texts = (read_chunks(path, encoding) for path in paths if not is_arrow(path))
        documents = itertools.chain(texts, filter(None, (list(all_cells(path, encoding)) for path in paths)))
    for document in documents:
        last = ""
        for last in document:
            yield last
        if not last.endswith("\n"):
            yield "\n"
