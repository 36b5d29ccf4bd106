"""What the four tasks do alike with their data: from a job to a task, afresh or from a model to fine-tune."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch

from seqsmith.errors import DataError
from seqsmith.findings import Row, Rows
from seqsmith.job import Job
from seqsmith.modelfile import ModelFile
from seqsmith.nn.labelling import NETWORKS, Encoder
from seqsmith.runtime import LABELLING_TYPES
from seqsmith.runtime.labelling.base import LabellingModel
from seqsmith.runtime.labelling.spec import Architecture, LabellingSpec
from seqsmith.settings.labelling import LabellingSettings
from seqsmith.tasks.fine_tuning import copy_weights, fingerprint, open_base
from seqsmith.tasks.labelling.examples import Examples
from seqsmith.tasks.labelling.recipe import choose_recipe
from seqsmith.tasks.labelling.task import LabellingTask, NewLabels
from seqsmith.text.columns import choices_to_remember
from seqsmith.text.holdout import Holdout, apart
from seqsmith.text.labelling.features import SLOTS, Features, Unit
from seqsmith.text.labelling.spellings import Spellings
from seqsmith.text.sources import counted
from seqsmith.training.recipe import Resources, with_defaults

Settings = TypeVar("Settings", bound=LabellingSettings)

# A spec's architecture, until the recipe has chosen one.
_UNCHOSEN = Architecture("lstm", 0, 0)
# The share of the inputs; the fewest that can spare enough to judge a model by; the most to validate on.
HELD_OUT = 0.05, 100, 2000
_EXAMPLES_PROBED = 20  # of each new label
_SHOWN = 100  # characters of an example


class LabellingDataset(Generic[Settings]):
    """A task's `_read` fills in `_spec`, `_train`, `_valid` and `_notes`."""

    encoding_seconds = 0.0
    noun: ClassVar[str]

    _train: Examples
    _valid: Examples | None
    _notes: list[str]  # the data's form, what was found in it, and an example

    def __init__(self, job: Job, settings: Settings, progress: Callable[[int, int], None]) -> None:
        def fixed_by(base: LabellingModel) -> dict[str, Any]:
            spec = base.spec
            values = spec.architecture.as_settings() | {"unit": spec.features.unit, "scheme": spec.scheme}
            return {name: value for name, value in values.items() if hasattr(settings, name)}

        self._base = base = open_base(LABELLING_TYPES[job.task], settings, job.out, fixed_by)
        self._fixed, self._rules = fixed_by(base) if base else {}, job.rules
        self._spec = base.spec if base else LabellingSpec(job.task, _UNCHOSEN, Features("word"))
        data, valid = apart(job.data, job.valid, job.rules)
        self._holdout = Holdout(
            settings.holdout, job.rules, base.file.header if base else None, has_valid=bool(valid)
        )
        self._new_labels: set[str] = set()  # of a model that is fine-tuned; for entities, their kinds
        self._read(dataclasses.replace(job, data=data, valid=valid), with_defaults(settings, **self._fixed))
        self._reading = choices_to_remember(settings)
        if (spellings := getattr(settings, "label_spellings", "auto")) != "auto":
            self._reading["label_spellings"] = spellings
        parts = [self._spec.to_header(), *(each.fingerprint() for each in (self._train, self._valid) if each)]
        self.identity = {
            "data": hashlib.sha256(json.dumps([*parts, self._other_content()]).encode()).hexdigest()[:32],
            f"number of training {self.noun}s": len(self._train),
            f"number of validation {self.noun}s": len(self._valid or ()),
            "--from model": fingerprint(base),
        }

    def describe(self) -> list[str]:
        form, found, example = self._notes
        held_out = self._holdout.describe(counted(len(self._valid), self.noun) if self._valid else None)
        features = self._spec.features
        tokens = counted(int(self._train.sizes.sum()), {"word": "word", "char": "character"}[features.unit])
        lines = [
            form,
            f"training on {counted(len(self._train), self.noun)} of {tokens}; {held_out}",
            f"{found}; {counted(len(features.names), 'feature')}",
            f"example: {example}",
        ]
        if base := self._base:
            new = len(features) - len(base.spec.features), len({*self._spec.labels} - {*base.spec.labels})
            lines.append(
                f"fine-tuning, with {counted(new[0], 'new feature')} and {counted(new[1], 'new label')}"
            )
        return lines

    def rows(self) -> Rows:
        train, valid = (
            (row for item in (part.items if part else ()) for row in self._rows(item))
            for part in (self._train, self._valid)
        )
        return Rows(self.noun, train, valid)

    def recipe(self, settings: Settings, resources: Resources) -> Settings:
        return choose_recipe(
            self._spec, self._train, self._valid, with_defaults(settings, **self._fixed), resources
        )

    def task(self, settings: Settings, device: torch.device) -> LabellingTask:
        spec = dataclasses.replace(self._spec, architecture=Architecture.of(settings), reading=self._reading)
        network = NETWORKS[spec.task](spec, settings.dropout, settings.weight_dropout or 0.0)
        with torch.no_grad():
            self._start(network, settings)
        if self._base:
            copy_weights(network, _relabelled(self._base, spec.labels))
            _start_as_unknown(network, len(self._base.spec.features.names))
        probe = NewLabels(self._new_labels, self._examples_of_new_labels())
        task = LabellingTask(
            self._train, self._valid, network.to(device), settings, self._show, self._holdout.header(), probe
        )
        is_same = not self._base or spec.labels == self._base.spec.labels
        task.parent_competes = self._holdout.is_fair_to_parent and is_same
        return task

    def _read(self, job: Job, settings: Settings) -> None:
        raise NotImplementedError

    def _rows(self, item: Any) -> list[Row]:
        raise NotImplementedError

    def _show(self, model: Any, item: Any) -> str:
        raise NotImplementedError

    def _start(self, network: Encoder, settings: Settings) -> None:
        """Sets what does not begin at random."""

    def _other_content(self) -> str:
        """A hash of what training depends on, and neither the spec nor the examples hold."""
        return ""

    def _spellings(self, given: Spellings) -> tuple[Spellings, Sequence[str]]:
        """How to treat labels that are spelt alike, and the spellings that win."""
        if self._rules.labels:
            return "keep" if given == "keep" else "merge", self._rules.labels
        return given, self._spec.labels

    def _account_for_labels(self, found: set[str], drop: bool, kind_of: Callable[[str], str] = str) -> None:
        """Training wipes out a label of the parent that no example has, so it must go or be given."""
        old = {kind_of(label) for label in self._spec.labels} - {""}
        self._new_labels = found - old - {""} if self._base else set()
        if not (missing := sorted(old - found)) or self._rules.labels:
            return
        if not drop:
            raise DataError(
                f"the data has no example of {counted(len(missing), 'label')} that the model of --from "
                f"knows, and would forget: {', '.join(map(repr, missing)):.200}. Give its earlier training "
                "data with the new or, if those labels are no longer wanted, add --drop-labels"
            )
        kept = tuple(label for label in self._spec.labels if kind_of(label) not in missing)
        self._spec = dataclasses.replace(self._spec, labels=kept)

    def _examples_of_new_labels(self) -> list[Any]:
        examples: dict[str, list[Any]] = {label: [] for label in sorted(self._new_labels)}
        for item in self._train.items if examples else ():
            for label in examples.keys() & self._rows(item)[0].labels:
                examples[label].append(item)
        return [item for own in examples.values() for item in own[:_EXAMPLES_PROBED]]

    def _learn(
        self,
        texts: Sequence[Sequence[str]],
        labels: Sequence[str],
        unit: Unit,
        most_features: int,
        queries: int = 0,
        **details: Any,
    ) -> None:
        """A model that is fine-tuned keeps its features and labels in their places."""
        spacing = unit == "char" and any(token[0] == " " for text in texts for token in text)
        features = self._spec.features if self._base else Features(unit, spacing=spacing)
        self._spec = dataclasses.replace(
            self._spec,
            features=features.extended(texts, most_features, self._rules.min_count, queries),
            labels=tuple(dict.fromkeys([*self._spec.labels, *labels])),
            **details,
        )


def _relabelled(base: LabellingModel, labels: Sequence[str]) -> ModelFile:
    """Its weights for these labels. A new one starts as the average label."""
    numbers = {label: number for number, label in enumerate(base.spec.labels)}
    rows, tensors = np.array([numbers.get(label, len(numbers)) for label in labels]), dict(base.file.tensors)
    for name in tensors.keys() & {"output.weight", "output.bias"}:
        tensors[name] = np.concatenate([tensors[name], tensors[name].mean(axis=0, keepdims=True)])[rows]
    if "transitions" in tensors:  # index 0 is a sentence's start or end
        tags = np.append(0, rows + 1)
        tensors["transitions"] = np.pad(tensors["transitions"], (0, 1), "mean")[np.ix_(tags, tags)]
    return ModelFile(base.file.header, tensors)


@torch.no_grad()
def _start_as_unknown(network: Encoder, old_count: int) -> None:
    """A new feature begins as what the model took it for, so that it reads new words as it did before."""
    features = network.spec.features
    slots = [SLOTS[features.unit].index(name.partition(":")[0]) for name in features.names[old_count:]]
    network.embedding[features.slots + old_count :] = network.embedding[slots]


def shortened(text: str) -> str:
    return text if len(text) <= _SHOWN else text[:_SHOWN] + "..."
