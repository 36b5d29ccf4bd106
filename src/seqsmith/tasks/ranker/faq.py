"""Trains on a FAQ, against the other answers of a batch and mined ones, and validates by searching it all."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from seqsmith import _core
from seqsmith.data.scratch import batched
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.batching import Arrays, Buckets, send
from seqsmith.tasks.calibration import Doubles, fit_softmax, log_softmax
from seqsmith.tasks.encoder.examples import Examples
from seqsmith.tasks.encoder.network import Encoder
from seqsmith.tasks.encoder.settings import EncoderSettings
from seqsmith.tasks.encoder.task import EncoderTask, Fit
from seqsmith.tasks.encoder.training import EncoderDataset, shortened
from seqsmith.tasks.model import Longs
from seqsmith.tasks.ranker.metrics import HITS_SCORED, hit_tallies
from seqsmith.tasks.ranker.model import Ranker
from seqsmith.tasks.ranker.overlaps import overlaps
from seqsmith.training.task import Batch, Outcome

_GROUP = 32  # questions
_MINED, _MOST_MINING = 8, 2e9  # answers for each question; and questions times answers
_MOST_JUDGED = 1000  # questions
# Of a question's likeness in words and in meaning, the answer's in words, the network's logit, and no answer.
_NAMES = "question", "meaning", "answer", "network", "none"
_PRIORS = {"questions": [15.0, 0.0, 13.0, 0.1, 5.5], "answers": [0.0, 0.0, 20.0, 0.1, 5.0]}
_PRETRAINED_PRIORS = {"questions": [1.5, 20.0, 4.0, 0.4, 9.0], "answers": [0.0, 0.0, 8.0, 0.8, 2.0]}
_SPREAD, _NETWORK = [3.0, 4.0, 5.0, 0.25, 1.5], _NAMES.index("network")
_UNANSWERED = 0.1  # the weight of each question when its answers are taken away


class Faq(NamedTuple):
    answers: Examples  # first those of training
    trained: int  # how many those are
    answer_terms: _core.Terms
    train_terms: _core.Terms
    valid_terms: _core.Terms | None


class FaqTask(EncoderTask):
    def __init__(
        self,
        data: EncoderDataset[Any],
        network: Encoder,
        settings: EncoderSettings,
        header: dict[str, Any],
        faq: Faq,
    ) -> None:
        self._priors = _PRETRAINED_PRIORS if data.frozen else _PRIORS
        search = {kind: dict(zip(_NAMES, own, strict=True)) for kind, own in self._priors.items()}
        super().__init__(data, network, settings, header | {"search": search})
        # One bucket, since questions of any length should meet.
        batch = settings.batch or max(
            settings.batch_tokens * len(data.train) // int(data.train.sizes.sum()), 2
        )
        self._buckets = Buckets(np.ones(len(self._rows)), batch, 0, settings.seed)
        self._faq, self.steps_per_epoch = faq, self._buckets.steps_per_epoch
        pairs = [pair for group in data.train.items for pair in group]
        answers = faq.answers.items[: faq.trained]
        mined = [pair.query for pair in pairs[: int(_MOST_MINING / len(answers))]]
        self._mined = _core.nearest_texts(answers, mined, _MINED, torch.get_num_threads())
        # Held-out answers are among the candidates, but only the questions that training reads.
        is_read = np.isin(np.arange(len(pairs)), self._rows)
        asked = (pair[:2] if own else pair.candidate for pair, own in zip(pairs, is_read, strict=True))
        self._entries = [*asked, *faq.answers.items[faq.trained :]]
        self._entry_answers = np.array(
            [*data.train.columns["answer"], *range(faq.trained, len(faq.answers)), -1]
        )
        self._judged = (
            list(data.valid.items[:: len(data.valid.items) // _MOST_JUDGED + 1]) if data.valid else []
        )
        numbers = {text: number for number, text in enumerate(faq.answers.items)}
        self._wanted = [{numbers[pair.candidate] for pair in group} for group in self._judged]
        self._sums: Counter[str] = Counter()

    def _arrays(self, rows: Longs, pad_as: Longs, generator: np.random.Generator) -> Arrays:
        wrong = generator.integers(self._faq.trained, size=len(rows))
        mined = self._mined[
            np.minimum(rows, len(self._mined) - 1), generator.integers(_MINED, size=len(rows))
        ]
        wrong = np.where((rows < len(self._mined)) & (mined >= 0), mined, wrong)
        return self._in_groups(self._data.train, self._faq.train_terms, rows, wrong, generator)

    def _in_groups(
        self,
        questions: Examples,
        terms: _core.Terms,
        rows: Longs,
        wrong: Longs,
        generator: np.random.Generator | None = None,
    ) -> Arrays:
        """Arrays of [groups, ...]. A group's answers are its questions' own, then the `wrong` ones."""
        groups = -(-len(rows) // _GROUP)
        shape = groups, -(-len(rows) // groups)
        weights = (np.arange(shape[0] * shape[1]) < len(rows)).astype(np.float32).reshape(shape)
        rows, own = np.resize(rows, shape), questions.columns["answer"]
        answers = np.concatenate([own[rows], np.resize(wrong, shape)], axis=1)
        arrays: Arrays = {}
        for name, examples, chosen in (("query", questions, rows), ("candidate", self._faq.answers, answers)):
            # A GPU replays its steps only if their shapes stay the same.
            taken = examples.take(
                chosen.ravel(), chosen.ravel() if self._device.type == "cpu" else np.arange(len(examples))
            )
            if generator:
                self._drop_features(taken, [name], generator)
            arrays |= {
                key: own.reshape(*chosen.shape, *own.shape[1:])
                for key, own in taken.items()
                if key.startswith(name)
            }
        pairs = np.stack(np.broadcast_arrays(rows[:, :, None], answers[:, None]), axis=3)
        shared = overlaps(terms, self._faq.answer_terms, pairs.reshape(-1, 2), self._data.spec.usual_length)
        # A question may have several answers, and an answer may come twice.
        owners, size = questions.columns["question"], len(self._faq.answers)
        bounds = (np.searchsorted(owners, owners[rows].ravel(), side) for side in ("left", "right"))
        right = np.concatenate(
            [owners[first:last] * size + own[first:last] for first, last in zip(*bounds, strict=True)]
        )
        is_repeat = np.triu(answers[:, :, None] == answers[:, None], 1).any(axis=1)
        is_wrong = ~np.isin(owners[rows][:, :, None] * size + answers[:, None], right) & ~is_repeat[:, None]
        return arrays | {
            "overlaps": shared.reshape(*pairs.shape[:3], -1),
            "wrong": is_wrong,
            "weight": weights,
        }

    def _held_out_batches(self, valid: Examples) -> Iterator[Batch]:
        assert self._faq.valid_terms
        generator = np.random.default_rng(0)
        for number, rows in enumerate(batched(generator.permutation(len(valid))[:_MOST_JUDGED], _GROUP)):
            wrong = generator.integers(len(self._faq.answers), size=len(rows))
            arrays = self._in_groups(valid, self._faq.valid_terms, np.array(rows), wrong)
            yield send(arrays, self._device) | {"is_first": torch.tensor([number == 0])}

    def _tallies(self, batch: Batch) -> Mapping[str, float]:
        """The search has been made with the fit, and counts once."""
        return self._sums if batch["is_first"].any() else {}

    def _fitted(self, model: ModelFile) -> Fit:
        self._sums = Counter()
        if not self._judged:
            return Fit()
        search, losses = dict[str, dict[str, float]](), []
        for kind, (found, wanted) in self._evidence(self._opened(model)).items():
            prior = np.array(self._priors[kind])
            if search and not self._data.frozen:  # only the answers show how much the network has learnt
                prior[_NETWORK] = search["answers"]["network"] / 2
            are_right = np.array(
                [
                    np.isin(self._entry_answers[own[:, 0].astype(int)], list(right))
                    for own, right in zip(found, wanted, strict=True)
                ]
            ).reshape(found.shape[:2])
            weights, logprobs = _fit_weights(found, are_right, prior)
            search[kind] = dict(zip(_NAMES, weights.round(4).tolist(), strict=True))
            for own, right, answers in zip(logprobs, are_right, wanted, strict=True):
                if kind == self._kind_of(answers):
                    order = np.argsort(-own[:-1], kind="stable")
                    self._sums.update(hit_tallies(right[order].tolist(), len(answers)))
                    losses.append(-own[:-1][right].max(initial=-10))
        return Fit({"search": search}, error=0.1 * float(np.mean(losses)))

    def _kind_of(self, wanted: set[int]) -> str:
        """A question meets the stored ones only if its answer has one: else the others would win."""
        return "questions" if min(wanted) < self._faq.trained else "answers"

    def _evidence(self, model: Ranker) -> dict[str, tuple[NDArray[np.float32], list[set[int]]]]:
        """For both kinds of search: [questions, hits, 5] as `evidence` gives them, and the right answers."""
        index, found = model.index(self._entries).native, {}
        for kind in ("answers", "questions"):
            rows = [row for row, own in enumerate(self._wanted) if kind in ("answers", self._kind_of(own))]
            queries, count = (
                [self._judged[row][0].query for row in rows],
                min(HITS_SCORED, len(self._faq.answers)),
            )
            evidence = model.native.evidence(index, queries, count, kind == "questions", model.threads)
            found[kind] = evidence, [self._wanted[row] for row in rows]
        return found

    def outcomes(self, model: ModelFile) -> Iterator[Outcome]:
        loaded = self._data.opened(model)
        indexes = {
            "questions": lambda: loaded.index(self._entries),
            "answers": lambda: loaded.index(self._faq.answers.items),
        }
        index_of = cache(lambda kind: indexes[kind]())
        for group, wanted in zip(self._judged, self._wanted, strict=True):
            hits = [hit.text for hit in index_of(self._kind_of(wanted)).top(group[0].query, HITS_SCORED)]
            above = next(
                (rank for rank, text in enumerate(hits) if any(text == own.candidate for own in group)),
                len(hits),
            )
            rank = f"ranked {above + 1:,}" if above < len(hits) else f"not in the first {len(hits)}"
            yield Outcome(
                group[0].query,
                f"{shortened(group[0].candidate)} ({rank} of {len(self._faq.answers):,})",
                shortened(hits[0]),
                above,
            )

    def sample(self, model: ModelFile, step: int) -> str:
        groups: Sequence[Any] = self._judged or self._data.train.items
        query = groups[int(np.random.default_rng(step).integers(len(groups)))][0].query
        hit = self._data.opened(model).index(self._entries[:2000]).top(query, 1)[0]
        return f"{shortened(query)}  ->  {shortened(hit.text)} ({hit.score:.2f})"


def _fit_weights(
    found: NDArray[np.float32], are_right: NDArray[np.bool_], prior: Doubles
) -> tuple[Doubles, Doubles]:
    """And the log-probability of each hit, and last of there being none: [questions, hits + 1]."""
    count, hits = are_right.shape
    features = np.zeros((count, hits + 1, len(_NAMES)))
    features[:, :-1, :-1], features[:, -1, -1] = found[..., 1:], 1
    absent = np.pad(np.where(found[..., 0] < 0, -1e9, 0), ((0, 0), (0, 1)))
    removed = np.pad(-1e9 * are_right, ((0, 0), (0, 1)))
    targets = np.where(are_right.any(axis=1), are_right.argmax(axis=1), hits)
    weights = fit_softmax(
        np.concatenate([features, features]),
        np.concatenate([targets, np.full(count, hits)]),
        prior,
        _SPREAD,
        np.concatenate([absent, absent + removed]),
        np.repeat([1, _UNANSWERED], count),
    )
    weights[:-1] = weights[:-1].clip(min=0)
    return weights, log_softmax(features @ weights + absent)
