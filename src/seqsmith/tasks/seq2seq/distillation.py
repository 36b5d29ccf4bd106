"""Pairs that a trained model makes: a teacher's for its student, or a parent's for its aligner."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from seqsmith.data.queries import InputFile
from seqsmith.data.records import Reading
from seqsmith.data.scratch import batched, column
from seqsmith.errors import DataError, ModelError, collect_warnings
from seqsmith.machine import INPUTS_AT_ONCE
from seqsmith.tasks import load_model
from seqsmith.tasks.seq2seq.data import Pair
from seqsmith.tasks.seq2seq.model import Seq2SeqModel
from seqsmith.tasks.seq2seq.settings import Seq2SeqSettings
from seqsmith.tasks.seq2seq.spec import rows_with_unknown, sample_of

_TARGETS_COMPARED = 200
_MADE_UP_FOR_EACH, _MOST_MADE_UP = 30, 60_000


class Teacher:
    def __init__(self, settings: Seq2SeqSettings) -> None:
        models = [load_model(path, settings.threads) for path in settings.teacher]
        for path, model in zip(settings.teacher, models, strict=True):
            if not isinstance(model, Seq2SeqModel) or not model.spec.source:
                raise ModelError(f"--teacher takes seq2seq models of text, and {path} is none")
        self._model: Seq2SeqModel = models[0].ensemble(*models[1:])
        self._settings = settings

    def pairs(self, given: Sequence[Pair]) -> Iterator[Pair]:
        """For the sources of --unlabelled. With none, for made-up words, or the `given` sentences."""
        sample = sample_of(column(given, "target"), _TARGETS_COMPARED)
        if (
            2 * len(set(rows_with_unknown(self._model.spec.target.encode(sample)))) > len(sample)
            and not self._model.spec.has_sentences
        ):
            raise ModelError(
                f"--teacher cannot write most of the targets, such as {sample[0]!r:.60}; give another"
            )
        if self._settings.unlabelled:
            asked: Iterable[Pair] = self._unlabelled(Path(self._settings.unlabelled))
        elif self._model.spec.has_sentences:
            asked = given
        else:
            asked = made_up(given, min(_MADE_UP_FOR_EACH * len(given), _MOST_MADE_UP), self._settings.seed)
        return answered(self._model, asked)

    def _unlabelled(self, path: Path) -> Iterator[Pair]:
        reading = Reading.recalled(self._model.file.header, encoding=self._settings.encoding)
        for first, lines in InputFile(path, reading, self._model.reader).lines():
            for number, line in enumerate(lines, first):
                source, _, condition = line.partition("\t") if self._model.spec.conditions else (line, "", "")
                if source.strip():
                    yield Pair(source.strip(), "", path, number, condition)


def answered(model: Seq2SeqModel, asked: Iterable[Pair]) -> Iterator[Pair]:
    """With the model's outputs as their targets. Those that it cannot read are left out."""
    for part in batched(asked, INPUTS_AT_ONCE):
        try:
            with collect_warnings([]):
                inputs = [pair.input if model.spec.conditions else pair.source for pair in part]
                predictions = model.predict(inputs, min_probability=0)
        except DataError as error:
            raise DataError(
                f"the teacher cannot answer the inputs from {part[0].place} on: {error}"
            ) from error
        for pair, own in zip(part, predictions, strict=True):
            if own.output and own.probability:
                yield pair._replace(source=model.recased(pair.source), target=own.output)


def made_up(pairs: Sequence[Pair], count: int, seed: int) -> Iterator[Pair]:
    """The start of one source and the end of another, with its condition, joined at a letter of both."""
    generator, sample = random.Random(seed), list(pairs[:: -(-len(pairs) // _MOST_MADE_UP)])
    starts = defaultdict(list)
    for pair in sample:
        for place in range(1, len(pair.source)):
            starts[pair.source[place]].append((pair.source, place))
    known = {pair.input for pair in sample}
    for pair in generator.choices(sample, k=count):
        cut = generator.randrange(len(pair.source))
        other, place = generator.choice(starts[pair.source[cut]] or [("", 0)])
        own = pair._replace(source=other[:place] + pair.source[cut:])
        if own.input not in known:
            known.add(own.input)
            yield own
