"""All of a segmenter's sentences."""

from seqsmith.data.records import Reading
from seqsmith.data.scratch import Spooled
from seqsmith.data.sources import Source
from seqsmith.data.tags import Sentences
from seqsmith.errors import DataError, warn
from seqsmith.tasks.segmenter.data import SegmentedReader


def read_segmented(data: Source, reading: Reading | None = None) -> Sentences:
    reader = SegmentedReader(data, reading)
    sentences = Spooled(reader)
    if not sentences:
        raise DataError(f"there are no sentences ({reader.form}). Give data with examples in it")
    if len(sentences) > 2 and not any("B" in own.tags[1:] or "S" in own.tags[1:] for own in sentences):
        warn(f"no sentence has more than one word ({reader.form}). Put white space between the words")
    return Sentences(sentences, reader.form)
