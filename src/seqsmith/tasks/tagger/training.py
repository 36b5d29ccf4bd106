"""A tagger's data set: tags, schemes and word vectors."""

import dataclasses
import hashlib
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from seqsmith.data.examples import read_valid
from seqsmith.data.findings import Row
from seqsmith.data.labels import require_two_labels
from seqsmith.data.sources import Source, counted
from seqsmith.data.tags import (
    OUTSIDE,
    Scheme,
    Sentence,
    Speller,
    are_characters,
    as_characters,
    chunks,
    detect_scheme,
    misfits,
    role_and_label,
)
from seqsmith.data.tokens import folded
from seqsmith.data.word_lists import vectors_of
from seqsmith.errors import DataError, SettingError, warn
from seqsmith.tasks.encoder.dataset import (
    _ChainDataset,
    _tags_of,
    shortened,
)
from seqsmith.tasks.encoder.features import Features, Unit
from seqsmith.tasks.encoder.metrics import unknown_labels
from seqsmith.tasks.encoder.network import Encoder
from seqsmith.tasks.encoder.spec import MOST_TAGS
from seqsmith.tasks.tagger.data import read_tagged
from seqsmith.tasks.tagger.model import Tagger
from seqsmith.tasks.tagger.settings import TaggerSettings
from seqsmith.training.job import Job

_VECTOR_SPREAD = 0.3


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
        _refuse_misfits(scheme, train, "drop --from" if self._parent else "add --scheme plain")
        if self._parent and scheme == "plain" and detect_scheme([each.tags for each in train]) != "plain":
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
        self._vectors = self._parent.file.tensors.get("vectors") if self._parent else None
        if not settings.vectors:
            return
        if self._parent:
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


def _tagged(tokens: Sequence[str], tags: Sequence[str]) -> str:
    return shortened(" ".join(f"{token.strip()}/{tag}" for token, tag in zip(tokens, tags, strict=True)))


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
