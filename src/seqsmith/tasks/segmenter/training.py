"""A segmenter's data set."""

from pathlib import Path

from seqsmith.data.records import Reading
from seqsmith.data.scratch import column
from seqsmith.data.sources import counted
from seqsmith.data.tags import Sentence, chunks
from seqsmith.data.word_lists import read_dictionary
from seqsmith.errors import DataError
from seqsmith.tasks.encoder.chain import ChainDataset
from seqsmith.tasks.encoder.recipe import Tuning
from seqsmith.tasks.encoder.training import shortened
from seqsmith.tasks.segmenter.corpus import read_segmented
from seqsmith.tasks.segmenter.data import TAGS
from seqsmith.tasks.segmenter.interface import SegmenterSettings
from seqsmith.tasks.segmenter.model import Segmenter
from seqsmith.training.job import Job


class SegmenterDataset(ChainDataset[SegmenterSettings]):
    model_type, tuning = Segmenter, Tuning(usual_epochs=28)

    def _read(self, job: Job, settings: SegmenterSettings) -> None:
        reading = Reading.of(**vars(settings))
        train, form, _ = read_segmented(job.data, reading)
        if not any(tag in "ES" for sentence in train for tag in sentence.tags[:-1]):
            raise DataError(f"no line has more than one word ({form}). Put spaces between the words")
        valid = read_segmented(job.valid, reading.validation).items if job.valid else []
        train, valid = self._split(train, valid, "bioes", settings)
        words = read_dictionary(Path(settings.dictionary), settings.encoding) if settings.dictionary else []
        phrases = tuple(dict.fromkeys([*self.spec.phrases, *words]))
        texts = column(train, "tokens")
        self._learn(texts, TAGS, "char", settings.features, scheme="bioes", phrases=phrases)
        self._encode(train, valid)
        count = sum(tags.count("E") + tags.count("S") for tags in column(train, "tags"))
        found = counted(count, "word") + f", and {len(phrases):,} in the dictionary" * bool(phrases)
        tokens, tags, _ = train[0]
        example = " | ".join("".join(tokens[start:end]).strip() for _, start, end in chunks(tags))
        self._notes = [form, found, shortened(example)]

    def show(self, model: Segmenter, item: Sentence) -> str:
        return shortened(" | ".join(model.predict("".join(item.tokens)).output))
