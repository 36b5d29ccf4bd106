"""A tagger's data set: tags, schemes and word vectors."""

import dataclasses
import hashlib
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from seqsmith.data.labels import require_two_labels
from seqsmith.data.reader import read_valid
from seqsmith.data.records import Reading
from seqsmith.data.scratch import Spooled, column, distinct
from seqsmith.data.sources import counted
from seqsmith.data.tags import (
    OUTSIDE,
    Scheme,
    Sentence,
    Speller,
    chunks,
    detect_scheme,
    misfits,
    role_and_label,
    tags_of,
)
from seqsmith.data.tokens import characters, folded, is_unspaced
from seqsmith.data.word_lists import vectors_of
from seqsmith.errors import DataError, SettingError, warn
from seqsmith.tasks.encoder.chain import ChainDataset
from seqsmith.tasks.encoder.distillation import Teacher
from seqsmith.tasks.encoder.features import Features, Unit
from seqsmith.tasks.encoder.model import unknown_labels
from seqsmith.tasks.encoder.network import Encoder
from seqsmith.tasks.encoder.pretrained.recipe import Plan
from seqsmith.tasks.encoder.recipe import Tuning
from seqsmith.tasks.encoder.spec import FORMAT_VERSION, MOST_TAGS, ChainSpec, EncoderSpec
from seqsmith.tasks.encoder.training import HELD_OUT, shortened
from seqsmith.tasks.tagger.corpus import Tagged, are_characters, as_characters, read_tagged
from seqsmith.tasks.tagger.interface import TaggerSettings
from seqsmith.tasks.tagger.model import Tagger
from seqsmith.tasks.tagger.spans import FEWEST_DOCUMENTS, Aligner, Documents, splitter
from seqsmith.tasks.tagger.task import TaggerNetwork, TaggerTask
from seqsmith.tasks.tagger.tokenizer import EVERY_MARK_APART, Rules, learn_rules
from seqsmith.training.job import Job
from seqsmith.training.recipe import Resources, with_defaults
from seqsmith.training.task import Task

_VECTOR_SPREAD = 0.3
_LONG_AFFIXES = {"prefixes": 5, "suffixes": 5}
_MOST_MISSED = 0.05  # of the spans, by the edges of words


class TaggerDataset(ChainDataset[TaggerSettings]):
    model_type, tuning = Tagger, Tuning(usual_epochs=36)
    plan = Plan(batch=16, fewest_epochs=2, most_epochs=4, rate=1.5e-4, new_rate=1e-2)

    def _read(self, job: Job, settings: TaggerSettings) -> None:
        given, others = self._read_files(job, settings)
        unit = settings.unit or self._choose_unit(given)
        cut, cut_valid = self._cut_texts(given, others, unit, settings)
        scheme = self._choose_scheme(given.items or cut, job, settings)

        def joined(own: Sequence[Sentence], from_spans: Sequence[Sentence]) -> Sequence[Sentence]:
            own = as_characters(own, scheme) if unit == "char" else own
            return Spooled(chain(own, from_spans)) if own and from_spans else own or from_spans

        train, valid = joined(given.items, cut), joined(others.items if others else [], cut_valid)
        if statistics.median(token.count(" ") for each in train[:100] for token in each.tokens) > 3:
            warn(
                f"the tokens are whole texts, such as {train[0].tokens[0]!r:.60}. "
                "To label texts, train a classifier"
            )
        train, held = self._split(train, valid, scheme, settings)
        if self._teacher:
            with self._off_the_clock():
                taught = Spooled(_answers(self._teacher, [train, held], unit, scheme))
            train = Spooled(chain(train, self._legal(taught, scheme, settings, tags_of(train))))
        tags = _tag_set([train] if valid else [train, held], scheme)
        kind_of = str if scheme == "plain" else lambda tag: role_and_label(tag)[1]
        # Each label counts once in a sentence.
        kinds = {tag: kind_of(tag) for tag in tags}
        counts = Counter(
            kind for own in column(train, "tags") for kind in set(map(kinds.__getitem__, own)) if kind
        )
        self._account_for_labels(counts, settings.drop_labels, kind_of)
        self._fixed |= {"scheme": scheme, "unit": unit}
        self._learn(
            column(train, "tokens"),
            tags,
            unit,
            settings.features,
            [self._rows_and_tokens(train)] if self._documents.rows else (),
            affixes=_LONG_AFFIXES if self._rules.long_affixes and unit == "word" else None,
            scheme=scheme,
            column=given.column or self.spec.column,
        )
        require_two_labels(self.spec.labels, "token")
        if len(self.spec.labels) > MOST_TAGS:
            raise DataError(
                f"the data has {len(self.spec.labels):,} different tags, such as {tags[-1]!r}, and a tagger "
                f"takes {MOST_TAGS:,}. Check the order of the files, or name the tags' column with "
                "--tag-column"
            )
        unknown_labels((tag for sentence in valid for tag in sentence.tags), self.spec.labels, "--valid")
        self._read_vectors(settings, train)
        self._encode(train, held)
        kind = "plain" if scheme == "plain" else scheme.upper()
        self._notes = [given.form, counted(len(self.spec.labels), f"{kind} tag"), _tagged(*train[0][:2])]

    def _read_files(self, job: Job, settings: TaggerSettings) -> tuple[Tagged, Tagged | None]:
        spellings, known = self._spellings(settings.label_spellings)
        reading = Reading.of(**vars(settings) | {"label_spellings": spellings})
        given = read_tagged(job.data, reading, self.spec.column, known)
        if not job.valid:
            return given, None
        spans = (f"B-{own.label}" for each in given.annotated for own in each.spans)
        seen = {*known, *tags_of(given.items), *spans}
        read = partial(read_tagged, reading=reading.validation, usual_column=self.spec.column, known=seen)
        return given, read_valid(read, job.valid, job.data)

    def _cut_texts(
        self, given: Tagged, others: Tagged | None, unit: Unit, settings: TaggerSettings
    ) -> tuple[Sequence[Sentence], Sequence[Sentence]]:
        """Chooses the tokenizer, and returns the sentences of the texts that have spans."""
        self._tokenizer: Rules | None = self._parent.file.header.get("tokenizer") if self._parent else None
        if unit == "word" and not self._tokenizer:
            self._tokenizer = learn_rules(column(given.items, "tokens")) if given.items else EVERY_MARK_APART
        known = self._spellings(settings.label_spellings)[1]
        aligner = Aligner(
            splitter(self._tokenizer, self.spec.features if self._parent else Features(unit)),
            Speller(settings.scheme or "bio", [*known, *tags_of(given.items)]),
        )
        self._documents = Documents(given.annotated)
        cut = Spooled(chain.from_iterable(map(self._documents.add, map(aligner.sentences, given.annotated))))
        cut_valid = Spooled(chain.from_iterable(map(aligner.sentences, others.annotated if others else ())))
        aligner.overlapping.warn("dropped {} that a longer one overlaps", "span")
        aligner.widened.warn(
            "widened {} to whole tokens, or dropped it where another has the token; see --unit char", "span"
        )
        return cut, cut_valid

    def _hold_out(
        self, train: Sequence[Sentence], valid: Sequence[Sentence]
    ) -> tuple[Sequence[Sentence], Sequence[Sentence]]:
        if valid or not self._documents.rows:
            return super()._hold_out(train, valid)
        share, *sentences = HELD_OUT
        rows_a_sentence = len(set(column(train, "place"))) / len(train)
        fewest, most = (max(round(own * rows_a_sentence), FEWEST_DOCUMENTS) for own in sentences)
        return self._holdout.split(train, self._documents.row_of, share, fewest, most, attrgetter("tags"))

    def _rows_and_tokens(self, sentences: Sequence[Sentence]) -> Iterator[tuple[str, list[str]]]:
        return ((self._documents.row_of(own), own.tokens) for own in sentences)

    def _choose_unit(self, given: Tagged) -> Unit:
        """Characters, if that is what has tags, if there are no spaces, or if words would miss many spans."""
        if given.items:
            return "char" if are_characters(given.items) else "word"
        sample = given.annotated[:: len(given.annotated) // 1000 + 1]
        aligner = Aligner(splitter(EVERY_MARK_APART, Features("word")), Speller("bio", ()))
        tokens = [token for example in sample for own in aligner.sentences(example) for token in own.tokens]
        are_missed = aligner.widened.count > max(_MOST_MISSED * aligner.spans, 2)
        return "char" if are_missed or is_unspaced("".join(tokens)) else "word"

    def recipe(self, settings: TaggerSettings, resources: Resources) -> TaggerSettings:
        # Entities leave most tokens with the same tag, which teaches little of what stands around them.
        has_entities = self.spec.scheme != "plain"
        if self.spec.pretrained:
            settings = with_defaults(settings, lm_weight=0.0, label_smoothing=0.0)
        settings = with_defaults(
            settings, lm_weight=0.1 * has_entities, label_smoothing=0.1 * (not has_entities)
        )
        return super().recipe(settings, resources)

    def _header(self, spec: EncoderSpec) -> dict[str, Any]:
        header = super()._header(spec) | ({"tokenizer": self._tokenizer} if self._tokenizer else {})
        return header | ({"format_version": FORMAT_VERSION} if "prefixes" in header["features"] else {})

    def _task(self, network: Encoder, settings: TaggerSettings, header: dict[str, Any]) -> Task:
        return TaggerTask(self, network, settings, header)

    def _choose_scheme(self, train: Sequence[Sentence], job: Job, settings: TaggerSettings) -> Scheme:
        scheme = settings.scheme or detect_scheme(column(train, "tags"))
        _refuse_misfits(scheme, train, "drop --from" if self._parent else "add --scheme plain")
        is_inherited = self._parent and self._rules.guards_parent and scheme == "plain"
        is_settled = not is_inherited or "scheme" in job.given or tags_of(train) <= set(self.spec.labels)
        if not is_settled and (own := detect_scheme(column(train, "tags"))) != "plain":
            raise DataError(
                f"the data marks entities in {own.upper()}, and the model of --from has plain tags, so it "
                "could find none. Drop --from or, if these tags mark no entities, add --scheme plain"
            )
        return scheme

    def _read_vectors(self, settings: TaggerSettings, sentences: Sequence[Sentence]) -> None:
        self._vectors = self._parent.file.tensors.get("vectors") if self._parent else None
        if not settings.vectors:
            return
        if self._parent:
            raise SettingError("the model of --from keeps the vectors that it has; drop --vectors")
        rows = distinct(Spooled(self._rows_and_tokens(sentences)), lambda own: (own[0], *own[1]))
        tokens = Counter(
            token
            for _, group in groupby(rows, itemgetter(0))
            for token in set(chain.from_iterable(text for _, text in group))
        )
        words = {token.lstrip(" ") for token in tokens}
        path, leading = Path(settings.vectors), settings.vector_words
        found = vectors_of({*words, *map(folded, words)}, path, settings.encoding, leading)
        lacking = sum(word not in found and folded(word) not in found for word in words)
        if lacking == len(words):
            raise DataError(
                f"{path} has a vector for none of the data's tokens. Give another, or drop --vectors"
            )
        if 2 * lacking > len(words):
            warn(f"{path} has no vector for {lacking:,} of the data's {len(words):,} different tokens")
        # The model lists the words of its vectors, which must not give away one that the data has once.
        common = {token.lstrip(" ") for token, count in tokens.items() if count >= self._rules.min_count}
        common |= set(map(folded, common))
        kept = [word for rank, word in enumerate(found) if rank < leading or word in common]
        if not kept:
            raise DataError(
                f"{path} has vectors only for tokens that the data has once, which a model never lists. "
                "Raise --vector-words, or drop --vectors"
            )
        table = np.array([found[word] for word in kept], np.float64)
        table -= table.mean(axis=0)  # an unknown word, in row 0, is then the average one
        table *= _VECTOR_SPREAD / max(table.std(), 1e-30)
        self._vectors = np.pad(table, ((1, 0), (0, 0))).astype(np.float32)
        features = dataclasses.replace(self.spec.features, vector_words=kept)
        self.spec = dataclasses.replace(self.spec, features=features, vector_width=table.shape[1])

    def _other_content(self) -> str:
        return "" if self._vectors is None else hashlib.sha256(self._vectors.data).hexdigest()

    def _network(self, spec: ChainSpec, settings: TaggerSettings) -> Encoder:
        network = TaggerNetwork(spec, settings)
        if self._vectors is not None:
            network.vectors.copy_(torch.tensor(self._vectors))
        return network

    def show(self, model: Tagger, item: Sentence) -> str:
        return _tagged(item.tokens, model.predict([item.tokens])[0].output)


def _answers(
    teacher: Teacher, labelled: Sequence[Sequence[Sentence]], unit: Unit, scheme: Scheme
) -> Iterator[Sentence]:
    spec = teacher.model.spec
    if spec.features.unit != unit:
        raise SettingError(f"--teacher tags by {spec.features.unit}; give --unit {spec.features.unit}")
    tags = tags_of(labelled[0])
    kinds = tags if scheme == "plain" else {role_and_label(tag)[1] for tag in tags} - {""}
    teacher.require_labels((own.label for tag in spec.labels for own in spec.spans([tag])), kinds)
    speller = Speller(scheme, tags)
    for part in teacher.questions("".join(own.tokens) for own in chain(*labelled)):
        for (text, place), own in zip(part, teacher.model.predict([text for text, _ in part]), strict=True):
            answer = own.output
            if scheme != "plain":
                answer = speller.tags((each for each in chunks(answer) if each.label in kinds), len(answer))
            if answer and (scheme != "plain" or kinds.issuperset(answer)):
                yield Sentence(own.tokens if unit == "word" else characters(text), answer, place)


def _tagged(tokens: Sequence[str], tags: Sequence[str]) -> str:
    return shortened(" ".join(f"{token.strip()}/{tag}" for token, tag in zip(tokens, tags, strict=True)))


def _refuse_misfits(scheme: Scheme, sentences: Sequence[Sentence], remedy: str) -> None:
    if odd := misfits(scheme, tags_of(sentences)):
        token, tag, place = next(
            (token, tag, place)
            for tokens, tags, place in sentences
            for token, tag in zip(tokens, tags, strict=True)
            if tag in odd
        )
        raise DataError(
            f"the sentence at {place} has the tag {tag!r}, which is not one of {scheme.upper()}. Mend it "
            f"(on {token!r:.40}) or, if the tags are of another kind, {remedy}"
        )


def _tag_set(parts: Sequence[Sequence[Sentence]], scheme: Scheme) -> list[str]:
    """With what it takes to tag a sentence of any length."""
    tags = set(chain(*map(tags_of, parts)))
    if scheme == "bioes" and OUTSIDE not in tags:
        speller = Speller(scheme, tags)
        tags |= {
            speller.tag("S", chunk.label) for sentence in chain(*parts) for chunk in chunks(sentence.tags)
        }
    return sorted(tags)
