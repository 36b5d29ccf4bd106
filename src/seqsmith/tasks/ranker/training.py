"""A ranker's data set: labelled pairs, or a FAQ."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.findings import Row
from seqsmith.data.records import Reading
from seqsmith.data.scratch import batched, column, concatenated
from seqsmith.data.sources import counted
from seqsmith.errors import DataError, SettingError, warn
from seqsmith.tasks.batching import Arrays
from seqsmith.tasks.encoder.distillation import Teacher
from seqsmith.tasks.encoder.examples import Encoded, Examples
from seqsmith.tasks.encoder.network import Encoder
from seqsmith.tasks.encoder.pooled import PooledDataset, evenly_spaced
from seqsmith.tasks.encoder.pretrained.recipe import Plan, Work
from seqsmith.tasks.encoder.recipe import Tuning
from seqsmith.tasks.encoder.spec import FORMAT_VERSION
from seqsmith.tasks.encoder.training import shortened
from seqsmith.tasks.model import Longs
from seqsmith.tasks.ranker.corpus import by_query, is_faq, read_judgements
from seqsmith.tasks.ranker.data import Judgement
from seqsmith.tasks.ranker.faq import Faq, FaqTask
from seqsmith.tasks.ranker.interface import RankerSettings
from seqsmith.tasks.ranker.model import (
    JOINT_UNITS,
    Ranker,
    RankerSpec,
)
from seqsmith.tasks.ranker.network import FaqNetwork, RankerNetwork
from seqsmith.tasks.ranker.overlaps import keys_of, overlaps, rarity_of, terms_of
from seqsmith.training.job import Job
from seqsmith.training.recipe import Resources, with_defaults
from seqsmith.training.task import Outcome, Task

# A few queries say little about a ranking, and it takes few to fill a file.
_HELD_OUT_QUERIES = 0.1, 20, 500
# A ranker starts as this multiple of BM25 over its bound, the fourth overlap, and learns what to add.
_BM25_WEIGHT, _BM25_INDEX = 8.0, -4
_COSINE_WEIGHT, _USUAL_COSINE = 20.0, 0.5  # of a pretrained encoder's vectors
# A feature of n queries has 1 + this / n chances of being dropped: a topic's words say nothing of the next.
_RARE, _RARE_IN_FAQ = 100.0, 3.0
_OWN_ROW = slice(1)  # of a token's ids


class RankerDataset(PooledDataset[RankerSettings]):
    model_type, noun = Ranker, "pair"
    plan = Plan(batch=32, fewest_epochs=1, most_epochs=2, rate=4e-5, new_rate=1e-2, fewest_to_tune=500)
    _parent: Ranker | None

    def _read(self, job: Job, settings: RankerSettings) -> None:
        pairs, given, form = self._read_pairs(job, settings)
        self.faq: Faq | None = None
        # Whole queries, so that validation asks new ones.
        train, valid = self._holdout.split(
            by_query(pairs), lambda group: group[0].query, *_HELD_OUT_QUERIES, valid=given
        )
        if self._teacher:
            with self._off_the_clock():
                train = [*train, *self._answers(self._teacher, train, valid)]
        queries = [group[0].query for group in train]
        candidates = list(dict.fromkeys(pair.candidate for group in train for pair in group))
        tokens = self._choose_tokens([*queries, *candidates], settings)
        # A stock answer is seen once for each query that it answers. Any other candidate is seen once.
        sides = [
            zip(queries, tokens, strict=False),
            zip(candidates, tokens[len(queries) :], strict=True),
            (
                (pair.query, self._tokens(pair.candidate))
                for group in train
                for pair in group
                if pair.relevant
            ),
        ]
        self._learn(tokens, [], self._fixed["unit"], settings.features, sides)
        self._weigh_words(Encoded.of(tokens[len(queries) :], self.spec.features))
        (self._encode_faq if self._is_faq else self._encode_pairs)(train, valid, form)

    def _read_pairs(
        self, job: Job, settings: RankerSettings
    ) -> tuple[Sequence[Judgement], list[list[Judgement]], str]:
        """Those of the data, those of --valid by query, and the data's form."""
        reading = Reading.of(**vars(settings))
        pairs, form = read_judgements(job.data, reading)
        if not any(pair.relevant for pair in pairs):
            raise DataError(
                "no pair has a label above 0, so there is nothing to learn. "
                "Give relevant candidates the label 1, and others 0"
            )
        if self._parent and self._parent.candidates:
            warn("the new model will not hold the candidates of --from; export it with --candidates")
        self._is_faq = is_faq(pairs)
        given = by_query(read_judgements(job.valid, reading.validation)[0]) if job.valid else []
        if not self._is_faq:
            return pairs, given, form
        if len(set(column(pairs, "candidate"))) < 2:
            raise DataError("every question has the same answer, so there is nothing to learn. Give several")
        right = [own for group in given if (own := [pair for pair in group if pair.relevant])]
        if given and not right:
            raise DataError("no pair of --valid has a label above 0. Give questions with their right answers")
        return pairs, right, form

    def _answers(
        self, teacher: Teacher, train: Sequence[list[Judgement]], valid: Sequence[list[Judgement]]
    ) -> Iterator[list[Judgement]]:
        """Each question with the FAQ's answer that the teacher takes to be likelier than not."""
        if not self._is_faq:
            raise SettingError(
                "--teacher needs a FAQ, among whose answers it chooses; this data has wrong pairs"
            )
        index = teacher.model.index([pair[:2] for group in train for pair in group])
        for part in teacher.questions(group[0].query for group in chain(train, valid)):
            found = index.search([text for text, _ in part], n_best=1, min_probability=0.5)
            for (text, place), (hits, _) in zip(part, found, strict=True):
                if hits:
                    yield [Judgement(text, hits[0].text, True, place)]

    def _inputs(self) -> Iterator[tuple[Examples, str, Sequence[Any]]]:
        for examples in super()._all_examples():
            pairs = [pair for group in examples.items for pair in group]
            yield from ((examples, side, column(pairs, side)) for side in examples.texts)
        if self.faq:
            yield self.faq.answers, "candidate", self.faq.answers.items

    def _all_examples(self) -> list[Examples]:
        return [*super()._all_examples(), *([self.faq.answers] if self.faq else [])]

    def _work(self) -> Work:
        work = super()._work()
        if not self.faq:
            return work
        answers = self.faq.answers.pieces["candidate"].lengths
        epoch = work.epoch + 2 * int(answers[self.train.columns["answer"]].sum())
        # A validation searches all answers and the questions of training, with each of its own twice.
        return Work(work.examples, epoch, work.distinct, work.distinct + 2 * work.valid + int(answers.sum()))

    def _encode_pairs(
        self, train: Sequence[list[Judgement]], valid: Sequence[list[Judgement]], form: str
    ) -> None:
        if valid and all(len({pair.relevant for pair in group}) == 1 for group in valid):
            warn(
                "no validation query has both a relevant candidate and another, so the loss picks the best "
                "model, and MAP is not measured"
            )
        self.train, self.valid = self._encode(train), self._encode(valid) if valid else None
        # It learns from the relevant pairs, and soon knows them by heart. And each query comes with many
        # candidates, so even one epoch repeats it.
        most_units = 4.5 * float(self.train.sizes[self.train.columns["label"] > 0].sum()) ** 0.31
        self.tuning = Tuning(5, widths=(2, 3), most_dropout=0.5, repetition=0.5, most_units=most_units)
        found = f"{len(train):,} {'query' if len(train) == 1 else 'queries'}, "
        found += counted(int(self.train.columns["label"].sum()), "relevant pair")
        query, candidate, relevant, _ = train[0][0]
        self._notes = [form, found, f"{self._shown(query)} | {self._shown(candidate)} -> {int(relevant)}"]

    def _encode_faq(
        self, train: Sequence[list[Judgement]], valid: Sequence[list[Judgement]], form: str
    ) -> None:
        """Each answer is encoded once, however many questions it has."""
        known = list(dict.fromkeys(pair.candidate for group in train for pair in group))
        held = (pair.candidate for group in chain(valid, self._holdout.unscored) for pair in group)
        numbers = {text: number for number, text in enumerate(dict.fromkeys([*known, *held]))}

        def encode(groups: Sequence[list[Judgement]]) -> tuple[Examples, _core.Terms]:
            pairs = [pair for group in groups for pair in group]
            queries, terms = self._side(column(pairs, "query"))
            answers = np.array([numbers[pair.candidate] for pair in pairs])
            firsts = np.cumsum([0, *map(len, groups[:-1])])
            columns = {"answer": answers, "question": np.arange(len(groups)).repeat(list(map(len, groups)))}
            return Examples(groups, {"query": queries}, columns, firsts=firsts), terms

        answers, terms = self._side(list(numbers))
        (self.train, asked), (self.valid, held_out) = encode(train), encode(valid) if valid else (None, None)
        self.faq = Faq(
            Examples(list(numbers), {"candidate": answers}, {}), len(known), terms, asked, held_out
        )
        self.tuning = Tuning(
            20, widths=(2, 3), most_dropout=0.3, most_units=6 * float(self.train.sizes.sum()) ** 0.31
        )
        found = f"a FAQ of {counted(len(train), 'question')} and {counted(len(numbers), 'answer')}"
        query, answer, *_ = train[0][0]
        self._notes = [form, found, f"{self._shown(query)} -> {self._shown(answer)}"]

    def _side(self, texts: Sequence[str]) -> tuple[Encoded, _core.Terms]:
        tokens = self._tokenize(texts)
        own = Encoded.of(tokens, self.spec.features)
        (keys,) = concatenated([keys_of(part)] for part in batched(tokens))
        return own, terms_of(own.ids(own.values, _OWN_ROW), own.lengths, keys, self._rarity)

    def _other_content(self) -> str:
        return self.faq.answers.fingerprint() if self.faq else ""

    def _sizes(self) -> tuple[Longs, int]:
        if not self.faq:
            return super()._sizes()
        # Each question brings its answer and a wrong one. A validation encodes all answers, with no gradient.
        answers = self.faq.answers.sizes
        return self.train.sizes + 2 * answers[self.train.columns["answer"]], int(answers.sum()) + 100 * len(
            self.valid or ()
        )

    def recipe(self, settings: RankerSettings, resources: Resources) -> RankerSettings:
        if self.faq and not settings.batch_tokens:
            settings = with_defaults(settings, batch=32 if len(self.train) < 2000 else 64)
        return super().recipe(settings, resources)

    def _task(self, network: Encoder, settings: RankerSettings, header: dict[str, Any]) -> Task:
        if self.faq:
            task: Task = FaqTask(
                self, network, settings, header | {"format_version": FORMAT_VERSION}, self.faq
            )
        else:
            task = super()._task(network, settings, header)
        task.starts_trained = bool(self.frozen and self.valid and not self._parent)
        return task

    def _weigh_words(self, candidates: Encoded) -> None:
        """A model that is fine-tuned keeps the weights that it was trained with."""
        ids, lengths = candidates.ids(candidates.values, _OWN_ROW), candidates.lengths
        self._rarity = rarity = rarity_of(ids, lengths, len(self.spec.features))
        if self._parent:
            old = self._parent.file.tensors["rarity"]
            # A new word counts as if among the larger set of candidates. Row 0 is a word that none holds.
            self._rarity = np.concatenate([old, rarity[len(old) :] + max(old[0] - rarity[0], 0)])
        else:
            self.spec = dataclasses.replace(self.spec, usual_length=round(max(float(lengths.mean()), 1), 2))

    def _encode(self, groups: Sequence[list[Judgement]]) -> Examples:
        pairs = [pair for group in groups for pair in group]
        (asked, queries), (offered, candidates) = (
            self._side(column(pairs, side)) for side in ("query", "candidate")
        )
        texts = {"query": asked, "candidate": offered}
        rows = np.arange(len(pairs)).repeat(2).reshape(-1, 2)
        columns: Arrays = {
            "label": np.array([pair.relevant for pair in pairs], np.float32),
            "weight": np.ones(len(pairs), np.float32),
            "overlaps": overlaps(queries, candidates, rows, self.spec.usual_length),
        }
        return Examples(groups, texts, columns, firsts=np.cumsum([0, *map(len, groups[:-1])]))

    def _network(self, spec: RankerSpec, settings: RankerSettings) -> Encoder:
        network = (FaqNetwork if self.faq else RankerNetwork)(spec, settings.dropout, settings.weight_dropout)
        share, usual_bm25, columns = 0.5, 0.4, self.train.columns
        if not self.faq:
            share = (float(columns["label"].sum()) + 1) / (len(self.train) + 2)
            usual_bm25 = float(columns["overlaps"][:, _BM25_INDEX + 1].mean())
        network.rarity.copy_(torch.from_numpy(self._rarity))
        network.verdict[_BM25_INDEX] = _BM25_WEIGHT
        network.verdict[JOINT_UNITS] = 1  # the similarity's weight; from 0, its terms would be slow to learn
        network.verdict[-1] = math.log(share / (1 - share)) - _BM25_WEIGHT * usual_bm25
        if spec.pretrained:
            network.verdict[JOINT_UNITS] = _COSINE_WEIGHT
            network.verdict[-1] -= _COSINE_WEIGHT * _USUAL_COSINE
        return network

    def dropout_chances(self) -> NDArray[np.float64]:
        """By how many queries have each feature, in their own text or a candidate's."""
        features, groups = len(self.spec.features), self.train.items
        queries = np.arange(len(groups)).repeat(list(map(len, groups)))
        texts = [(queries, text) for text in self.train.texts.values()]
        if self.faq:  # an answer counts as a query of its own
            texts.append(
                (len(groups) + np.arange(len(self.faq.answers)), self.faq.answers.texts["candidate"])
            )
        counts = np.zeros(features, np.int64)
        for slot in range(self.spec.features.slots):  # no two share a feature
            sightings = [
                owners.repeat(text.lengths)[:, None] * features + text.ids(text.values, slice(slot, slot + 1))
                for owners, text in texts
            ]
            counts += np.bincount(np.unique(np.concatenate(sightings)) % features, minlength=features)
        chances: NDArray[np.float64] = 1 + (_RARE_IN_FAQ if self.faq else _RARE) / counts.clip(min=1)
        return chances

    def error(self, rates: Mapping[str, float], settings: RankerSettings) -> float:
        return 1 - rates["map"]

    def _rows(self, item: list[Judgement]) -> list[Row]:
        return [
            Row(evenly_spaced(f"{pair.query} | {pair.candidate}"), pair.relevant, place=pair.place)
            for pair in item
        ]

    def show(self, model: Ranker, item: list[Judgement]) -> str:
        best = model.index(pair.candidate for pair in item).top(item[0].query, 1)[0]
        return f"{shortened(item[0].query)}  ->  {shortened(best.text)} ({best.score:.2f})"

    def outcomes(self, model: Ranker, items: Sequence[Sequence[Judgement]]) -> Iterator[Outcome]:
        for pairs in items:
            if len({pair.relevant for pair in pairs}) < 2:
                continue  # no order can be wrong
            scores = [match.output for match in model.predict([pair[:2] for pair in pairs])]
            # Among equals the relevant ones come last, as they do for MRR.
            order = sorted(zip(scores, pairs, strict=True), key=lambda each: (-each[0], each[1].relevant))
            above, right = next((rank, pair) for rank, (_, pair) in enumerate(order) if pair.relevant)
            wanted = f"{right.candidate} (ranked {above + 1:,} of {len(pairs):,})"
            yield Outcome(right.query, wanted, order[0][1].candidate, above)
