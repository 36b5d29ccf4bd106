"""The data of taggers and segmenters."""

import dataclasses
import hashlib
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from seqsmith.errors import DataError, SettingError, warn
from seqsmith.findings import Row
from seqsmith.job import Job
from seqsmith.nn.labelling import Encoder
from seqsmith.runtime.labelling.segmenter import Segmenter
from seqsmith.runtime.labelling.spec import MOST_TAGS
from seqsmith.runtime.labelling.tagger import Tagger
from seqsmith.runtime.seq2seq_engine import Sequences
from seqsmith.settings.labelling import SegmenterSettings, TaggerSettings
from seqsmith.tasks.labelling.dataset import HELD_OUT, LabellingDataset, Settings, shortened
from seqsmith.tasks.labelling.examples import Examples
from seqsmith.text.labelling.classified import require_two_labels
from seqsmith.text.labelling.features import Features, Unit
from seqsmith.text.labelling.metrics import unknown_labels
from seqsmith.text.labelling.schemes import (
    OUTSIDE,
    Scheme,
    Speller,
    chunks,
    detect_scheme,
    misfits,
    role_and_label,
)
from seqsmith.text.labelling.segmented import TAGS, read_segmented
from seqsmith.text.labelling.tagged import Sentence, are_characters, as_characters, read_tagged
from seqsmith.text.labelling.tokens import folded
from seqsmith.text.labelling.word_lists import read_dictionary
from seqsmith.text.sources import Source, counted
from seqsmith.text.vectors import vectors_of
from seqsmith.text.whole_files import read_valid


class _ChainDataset(LabellingDataset[Settings]):
    noun = "sentence"

    def _split(
        self, train: list[Sentence], valid: list[Sentence], scheme: Scheme, settings: Settings
    ) -> tuple[list[Sentence], list[Sentence]]:
        """With legal tags, and none too long."""
        train = _in_pieces(train, scheme, settings.longest, set(self._spec.labels))
        valid = _in_pieces(valid, scheme, settings.longest, {*self._spec.labels, *_tags_of(train)})
        train, held = self._holdout.split(
            train, lambda each: "".join(each.tokens), *HELD_OUT, labels_of=lambda each: each.tags
        )
        return train, valid or held

    def _encode(self, train: list[Sentence], valid: list[Sentence]) -> None:
        numbers = {tag: number for number, tag in enumerate(self._spec.labels)}

        def encode(sentences: list[Sentence]) -> Examples:
            ids = Sequences(*self._spec.features.encode([sentence.tokens for sentence in sentences]))
            tags = np.array(
                [numbers.get(tag, 0) for sentence in sentences for tag in sentence.tags], np.int32
            )
            # A sentence with an unknown tag has no loss, but still counts in the scores.
            known = np.array([numbers.keys() >= set(sentence.tags) for sentence in sentences], np.float32)
            return Examples(sentences, {"ids": ids}, {"weight": known}, Sequences(tags, ids.lengths))

        self._train, self._valid = encode(train), encode(valid) if valid else None


class TaggerDataset(_ChainDataset[TaggerSettings]):
    def _read(self, job: Job, settings: TaggerSettings) -> None:
        how = settings.encoding, settings.token_column, settings.tag_column, self._spec.column
        spellings, known = self._spellings(settings.label_spellings)
        train, form, column = read_tagged(job.data, *how, spellings, known)

        def read(source: Source) -> list[Sentence]:
            return read_tagged(source, *how, spellings, {*known, *_tags_of(train)}).items

        valid = read_valid(read, job.valid, job.data) if job.valid else []
        if statistics.median(token.count(" ") for each in train[:100] for token in each.tokens) > 3:
            warn(
                f"the tokens are whole texts, such as {train[0].tokens[0]!r:.60}. "
                "To label texts, train a classifier"
            )
        scheme = settings.scheme or detect_scheme([sentence.tags for sentence in train])
        _refuse_misfits(scheme, train, "drop --from" if self._base else "add --scheme plain")
        if self._base and scheme == "plain" and detect_scheme([each.tags for each in train]) != "plain":
            warn("the model of --from has plain tags, so it will find no entities. To find them, drop --from")
        unit: Unit = settings.unit or ("char" if are_characters(train) else "word")
        if unit == "char":
            train, valid = as_characters(train, scheme), as_characters(valid, scheme)
        train, held = self._split(train, valid, scheme, settings)
        tags = _tag_set([*train, *([] if valid else held)], scheme)
        kind_of = str if scheme == "plain" else lambda tag: role_and_label(tag)[1]
        self._account_for_labels(set(map(kind_of, _tags_of(train))), settings.drop_labels, kind_of)
        self._fixed |= {"scheme": scheme, "unit": unit}
        texts = [sentence.tokens for sentence in train]
        self._learn(texts, tags, unit, settings.features, scheme=scheme, column=column or self._spec.column)
        require_two_labels(self._spec.labels, "token")
        if len(self._spec.labels) > MOST_TAGS:
            raise DataError(
                f"the data has {len(self._spec.labels):,} different tags, such as {tags[-1]!r}, and a tagger "
                f"takes {MOST_TAGS:,}. Check the order of the files, or name the tags' column with "
                "--tag-column"
            )
        unknown_labels((tag for sentence in valid for tag in sentence.tags), self._spec.labels, "--valid")
        self._read_vectors(settings, Counter(token for text in {*map(tuple, texts)} for token in {*text}))
        self._encode(train, held)
        kind = "plain" if scheme == "plain" else scheme.upper()
        self._notes = [form, counted(len(self._spec.labels), f"{kind} tag"), _tagged(*train[0][:2])]

    def _read_vectors(self, settings: TaggerSettings, tokens: Counter[str]) -> None:
        self._vectors = self._base.file.tensors.get("vectors") if self._base else None
        if not settings.vectors:
            return
        if self._base:
            raise SettingError("the model of --from keeps the vectors that it has; drop --vectors")
        words = {token.lstrip(" ") for token in tokens}
        # The model lists the words of its vectors, which must not give away one that the data has once.
        common = {token.lstrip(" ") for token, count in tokens.items() if count >= self._rules.min_count}
        found = vectors_of(
            {*common, *map(folded, common)}, Path(settings.vectors), settings.encoding, settings.vector_words
        )
        lacking = sum(word not in found and folded(word) not in found for word in words)
        if lacking == len(words):
            raise DataError(
                f"{settings.vectors} has a vector for none of the data's tokens. Give another, or drop "
                "--vectors"
            )
        if 2 * lacking > len(words):
            warn(
                f"{settings.vectors} has no vector for {lacking:,} of the data's {len(words):,} different "
                "tokens"
            )
        table = np.array(list(found.values()), np.float64)
        table -= table.mean(axis=0)  # an unknown word, in row 0, is then the average one
        table *= _VECTOR_SPREAD / max(table.std(), 1e-30)
        self._vectors = np.pad(table, ((1, 0), (0, 0))).astype(np.float32)
        old = self._spec.features
        features = Features(old.unit, old.names, spacing=old.spacing, vector_words=list(found))
        self._spec = dataclasses.replace(self._spec, features=features, vector_width=table.shape[1])

    def _other_content(self) -> str:
        return "" if self._vectors is None else hashlib.sha256(self._vectors.data).hexdigest()

    def _start(self, network: Encoder, settings: TaggerSettings) -> None:
        if self._vectors is not None:
            network.vectors.copy_(torch.tensor(self._vectors))

    def _rows(self, item: Sentence) -> list[Row]:
        tokens, tags, place = item
        labels = tags if self._spec.scheme == "plain" else [chunk.label for chunk in chunks(tags)]
        joint = " " if self._spec.features.unit == "word" else ""
        return [Row(joint.join(tokens), tuple(tags), tuple(labels), place)]

    def _show(self, model: Tagger, item: Sentence) -> str:
        return _tagged(item.tokens, model.predict([item.tokens])[0].output)


class SegmenterDataset(_ChainDataset[SegmenterSettings]):
    def _read(self, job: Job, settings: SegmenterSettings) -> None:
        train, form, _ = read_segmented(job.data, settings.encoding)
        if not any(tag in "ES" for sentence in train for tag in sentence.tags[:-1]):
            raise DataError(f"no line has more than one word ({form}). Put spaces between the words")
        valid = read_segmented(job.valid, settings.encoding).items if job.valid else []
        train, valid = self._split(train, valid, "bioes", settings)
        words = read_dictionary(Path(settings.dictionary), settings.encoding) if settings.dictionary else []
        phrases = tuple(dict.fromkeys([*self._spec.phrases, *words]))
        self._learn(
            [sentence.tokens for sentence in train],
            TAGS,
            "char",
            settings.features,
            scheme="bioes",
            phrases=phrases,
        )
        self._encode(train, valid)
        count = sum(tag in "ES" for sentence in train for tag in sentence.tags)
        found = counted(count, "word") + f", and {len(phrases):,} in the dictionary" * bool(phrases)
        tokens, tags, _ = train[0]
        example = " | ".join("".join(tokens[start:end]).strip() for _, start, end in chunks(tags))
        self._notes = [form, found, shortened(example)]

    def _rows(self, item: Sentence) -> list[Row]:
        return [Row("".join(item.tokens), tuple(item.tags), place=item.place)]

    def _show(self, model: Segmenter, item: Sentence) -> str:
        return shortened(" | ".join(model.predict("".join(item.tokens)).output))


_VECTOR_SPREAD = 0.3


def _tagged(tokens: Sequence[str], tags: Sequence[str]) -> str:
    return shortened(" ".join(f"{token.strip()}/{tag}" for token, tag in zip(tokens, tags, strict=True)))


def _tags_of(sentences: Sequence[Sentence]) -> set[str]:
    return {tag for sentence in sentences for tag in sentence.tags}


def _refuse_misfits(scheme: Scheme, sentences: Sequence[Sentence], remedy: str) -> None:
    if odd := misfits(scheme, _tags_of(sentences)):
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


def _tag_set(sentences: Sequence[Sentence], scheme: Scheme) -> list[str]:
    """With what it takes to tag a sentence of any length."""
    tags = _tags_of(sentences)
    if scheme == "bioes" and OUTSIDE not in tags:
        speller = Speller(scheme, tags)
        tags |= {speller.tag("S", chunk.label) for sentence in sentences for chunk in chunks(sentence.tags)}
    return sorted(tags)


def _in_pieces(sentences: list[Sentence], scheme: Scheme, longest: int, known: set[str]) -> list[Sentence]:
    """Mended tags are spelt like the `known` ones. A tag that the scheme cannot have stays, and is wrong."""
    every = known | _tags_of(sentences)
    odd = misfits(scheme, every)
    speller = Speller(scheme, every - odd)

    def legal(tags: list[str]) -> list[str]:
        return speller.tags(chunks(tags), len(tags)) if scheme != "plain" and odd.isdisjoint(tags) else tags

    def pieces(sentence: Sentence) -> Iterator[Sentence]:
        tokens, tags, place = sentence
        start = 0
        while len(tokens) - start > longest:
            # Between entities, if one leaves room.
            last = chunks(tags[start : start + longest + 1])[-1:] if scheme != "plain" else []
            size = last[0].start if last and last[0].start and last[0].end > longest else longest
            yield Sentence(tokens[start : start + size], legal(tags[start : start + size]), place)
            start += size
        yield Sentence(tokens[start:], legal(tags[start:]), place)

    if mended := [sentence.place for sentence in sentences if legal(sentence.tags) != sentence.tags]:
        warn(
            f"mended the tags of {counted(len(mended), 'sentence')} that {scheme.upper()} does not allow, as "
            f"conlleval reads them; the first is at {mended[0]}"
        )
    if long := [sentence.place for sentence in sentences if len(sentence.tokens) > longest]:
        warn(
            f"split {counted(len(long), 'sentence')} longer than --longest {longest}; the first is at "
            f"{long[0]}"
        )
    return [piece for sentence in sentences for piece in pieces(sentence)]
