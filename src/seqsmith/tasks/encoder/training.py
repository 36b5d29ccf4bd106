"""From a job to the trainer's task, afresh or from a parent model. Tasks subclass `chain` or `pooled`."""

import dataclasses
import hashlib
import json
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from seqsmith.data.findings import Row, Rows
from seqsmith.data.holdout import Holdout, apart
from seqsmith.data.labels import Spellings
from seqsmith.data.records import choices_to_remember
from seqsmith.data.scratch import Spooled
from seqsmith.data.sources import counted
from seqsmith.errors import DataError, SettingError, flag, warn
from seqsmith.machine import release_memory
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.encoder.distillation import Teacher
from seqsmith.tasks.encoder.examples import Examples
from seqsmith.tasks.encoder.features import Features, TextRows, Unit
from seqsmith.tasks.encoder.finetuning import refuse_scarce, relabelled, start_as_unknown
from seqsmith.tasks.encoder.model import EncoderModel
from seqsmith.tasks.encoder.network import Encoder
from seqsmith.tasks.encoder.pretrained.frozen import Frozen, Pieces
from seqsmith.tasks.encoder.pretrained.hub import SUGGESTED, load_encoder
from seqsmith.tasks.encoder.pretrained.recipe import Plan, Work, choose
from seqsmith.tasks.encoder.pretrained.spec import PretrainedSpec
from seqsmith.tasks.encoder.recipe import Recipe, Tuning
from seqsmith.tasks.encoder.settings import EncoderSettings, TransferSettings
from seqsmith.tasks.encoder.spec import Architecture, ChainSpec, EncoderSpec
from seqsmith.tasks.encoder.task import EncoderTask
from seqsmith.tasks.model import Longs
from seqsmith.tasks.training import TaskDataset, copy_weights
from seqsmith.training.job import Job
from seqsmith.training.recipe import Resources, with_defaults
from seqsmith.training.task import Outcome, Task

Settings = TypeVar("Settings", bound=EncoderSettings)

# A spec's architecture, until the recipe has chosen one.
_UNCHOSEN = Architecture("lstm", 0, 0)
# The share of the inputs; the fewest that can spare enough to score a model by; the most to validate on.
HELD_OUT = 0.05, 100, 2000
_EXAMPLES_PROBED = 20  # of each new label
_SHOWN = 100  # characters of an example
# A share of fewer examples says too little, and a network learns little from them alone.
FEW_EXAMPLES = 2000
_OWN_NETWORK = (
    "arch",
    "hidden",
    "embedding",
    "layers",
    "widths",
    "pool",
    "weight_dropout",
    "vectors",
    "stop_words",
    "lm_weight",
)
_TUNING = "tuned_layers", "pretrained_examples"

# A feature that was seen n times has 1 + this / n chances of being dropped.
_RARE = 3.0
# A factor on the chances. New text has many unknown words and pairs of characters, but few unknown shapes.
_SLOT_FACTORS = {"word": {"w": 3.0, "k": 0.2}, "char": {"k": 0.2, "b": 3.0}}


class EncoderDataset(TaskDataset[EncoderModel[Any, Any]], ABC, Generic[Settings]):
    """A task's `_read` fills in `spec`, `train`, `valid` and `_notes`."""

    model_type: ClassVar[type[EncoderModel[Any, Any]]]
    noun: ClassVar[str]
    tuning: Tuning
    plan: Plan  # for a pretrained encoder
    window = 256  # its pieces

    train: Examples
    valid: Examples | None
    _notes: list[str]  # the data's form, what was found in it, and an example

    def __init__(self, job: Job, settings: Settings, progress: Callable[[int, int], None]) -> None:
        super().__init__(job, settings)
        parent, self._rules = self._parent, job.rules
        blank = self.model_type.spec_type(job.task, _UNCHOSEN, Features("word"))
        self.spec = parent.spec if parent else blank
        data, valid = apart(job.data, job.valid, job.rules)
        self._holdout = Holdout(
            settings.holdout, job.rules, parent.file.header if parent else None, has_valid=bool(valid)
        )
        # Entities count by their kinds. A label is new if the parent lacks it.
        self._label_counts: Counter[str] = Counter()
        self.new_labels: set[str] = set()
        self._may_hint = isinstance(settings, TransferSettings) and not parent
        self.frozen: Frozen | None = None  # once there is a task
        self._teacher: Teacher | None = None
        if isinstance(settings, TransferSettings):
            self._open_sources(job.task, settings)
        self._read(dataclasses.replace(job, data=data, valid=valid), with_defaults(settings, **self._fixed))
        if self.spec.pretrained:
            self._cut_into_pieces(self.spec.pretrained)
        if self.valid:  # validation looks them up by length
            self.valid.items = Spooled(self.valid.items, chunk=1)
        self._reading = choices_to_remember(settings)
        if (spellings := getattr(settings, "label_spellings", "auto")) != "auto":
            self._reading["label_spellings"] = spellings
        parts = [self.spec.to_header(), *(each.fingerprint() for each in (self.train, self.valid) if each)]
        digest = hashlib.sha256(json.dumps([*parts, self._other_content()]).encode()).hexdigest()[:32]
        self._identify(digest, self.noun, len(self.train), len(self.valid or ()))
        if self.spec.pretrained:
            self.identity["revision of the pretrained encoder"] = self.spec.pretrained.revision

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.encoding_seconds += time.monotonic() - began

    def _open_sources(self, task: str, settings: TransferSettings) -> None:
        """The pretrained encoder, and the teacher."""
        has_encoder = bool(settings.pretrained or self.spec.pretrained)
        if has_encoder and (given := [own for own in _OWN_NETWORK if getattr(settings, own, None)]):
            raise SettingError(f"{flag(given[0])} does not apply to a pretrained encoder; drop it")
        if not has_encoder and (given := [own for own in _TUNING if getattr(settings, own) is not None]):
            raise SettingError(f"{flag(given[0])} needs --pretrained")
        self._teacher = Teacher(settings, task) if settings.teacher else None
        self._untuned = self._parent.file.tensors if self._parent else {}
        if settings.pretrained:
            encoder, self._untuned = load_encoder(settings.pretrained, self.window, self._off_the_clock)
            self.spec = dataclasses.replace(self.spec, pretrained=encoder)
        if self.spec.pretrained and (settings.tuned_layers or 0) > self.spec.pretrained.layers:
            raise SettingError(
                f"--tuned-layers can be at most {self.spec.pretrained.layers}, all that the encoder has"
            )

    def _cut_into_pieces(self, encoder: PretrainedSpec) -> None:
        for examples, name, inputs in self._inputs():
            examples.pieces[name] = Pieces(encoder, inputs, are_tokens=not self.pools)
        if cut := sum(own.cut for examples in self._all_examples() for own in examples.pieces.values()):
            warn(f"training reads only the first window ({encoder.window} pieces) of {counted(cut, 'text')}")

    def _inputs(self) -> Iterator[tuple[Examples, str, Sequence[Any]]]:
        """For a pretrained encoder: what each text of the examples was encoded from."""
        raise NotImplementedError

    def _all_examples(self) -> list[Examples]:
        return [own for own in (self.train, self.valid) if own]

    @property
    def pools(self) -> bool:
        return not isinstance(self.spec, ChainSpec)

    @property
    def hint(self) -> str | None:
        """For the end of a run."""
        if self._teacher and self.valid and not self._teacher.has_held_out(self._holdout):
            return (
                "the teacher may have trained on the held-out examples, which makes the score and the "
                "probabilities too high. For true ones, give --valid with examples that it has not seen"
            )
        is_few = self._may_hint and len(self.train) < FEW_EXAMPLES and self.spec.features.unit == "word"
        if not is_few or self.spec.pretrained or self._teacher:
            return None
        return f"few examples gain much from a pretrained encoder; for English, add --pretrained {SUGGESTED}"

    def trained_rows(self, settings: EncoderSettings) -> Longs:
        if (most := getattr(settings, "pretrained_examples", None)) and most < len(self.train):
            return self._sample(most, settings.seed)
        return np.arange(len(self.train))

    def _sample(self, count: int, seed: int) -> Longs:
        return np.sort(np.random.default_rng(seed).permutation(len(self.train))[:count])

    def _freeze(self, settings: Any, device: torch.device) -> Frozen | None:
        if not self.spec.pretrained:
            return None
        frozen = Frozen(self.spec.pretrained, self._untuned, settings.tuned_layers, device)
        for examples in self._all_examples():
            for pieces in examples.pieces.values():
                frozen.read(
                    pieces,
                    self.trained_rows(settings) if examples is self.train else np.arange(len(examples)),
                )
        return frozen

    @property
    def parent(self) -> EncoderModel[Any, Any] | None:
        return self._parent

    @property
    def _parent_competes(self) -> bool:
        has_same_labels = not self._parent or self.spec.labels == self._parent.spec.labels
        return self._holdout.is_fair_to_parent and has_same_labels

    def describe(self) -> list[str]:
        form, found, example = self._notes
        features = self.spec.features
        tokens = counted(int(self.train.sizes.sum()), {"word": "word", "char": "character"}[features.unit])
        lines = [
            form,
            f"training on {counted(len(self.train), self.noun)} of {tokens}; {self._held_out()}",
            found + f"; {counted(len(features.names), 'feature')}" * bool(features.names),
            f"example: {example}",
        ]
        if encoder := self.spec.pretrained:
            lines.append(
                f"encoder: {encoder.name} at {encoder.revision:.19}, licence {encoder.licence}; "
                f"{counted(encoder.layers, 'layer')} of {encoder.hidden} units"
            )
        if self._teacher:
            lines.append(f"the teacher answered {counted(self._teacher.count, 'text')}")
        if parent := self._parent:
            new = len(features) - len(parent.spec.features), len({*self.spec.labels} - {*parent.spec.labels})
            lines.append(
                f"fine-tuning, with {counted(new[0], 'new feature')} and {counted(new[1], 'new label')}"
            )
        return lines

    def rows(self) -> Rows:
        parts = chain(self.train.items, self._holdout.overlap), self.valid.items if self.valid else []
        train, valid = ((row for item in part for row in self._rows(item)) for part in parts)
        return Rows(self.noun, train, valid)

    def recipe(self, settings: Settings, resources: Resources) -> Settings:
        if self.spec.pretrained and isinstance(settings, TransferSettings):
            return choose(
                with_defaults(settings, **self._fixed),
                self.spec.pretrained,
                self.plan,
                self._work(),
                resources,
            )
        recipe = Recipe(self.spec, self.tuning, *self._sizes(), resources)
        return recipe.choose(with_defaults(settings, **self._fixed))

    def task(self, settings: Settings, device: torch.device) -> Task:
        release_memory()  # of reading and counting
        spec, parent = dataclasses.replace(self.spec, architecture=self._architecture(settings)), self._parent
        self.frozen = self._freeze(settings, device)
        with torch.no_grad():
            network = self._network(spec, settings)
            if spec.pretrained and isinstance(settings, TransferSettings):
                network.pretrained.adopt(self._untuned, settings.tuned_layers)
            if parent:
                copy_weights(network, relabelled(parent, spec.labels))
                start_as_unknown(network, len(parent.spec.features.names))
        task = self._task(network.to(device), settings, self._header(spec))
        task.parent_competes = self._parent_competes
        return task

    def opened(self, model: ModelFile, threads: int = 1) -> Any:
        if self.frozen and model.header.get("pretrained"):
            return self.frozen.opened(self.model_type, model, threads)
        return self.model_type(model, threads=threads)

    @abstractmethod
    def show(self, model: Any, item: Any) -> str:
        """A model's result for one of the examples' items, in words."""

    @abstractmethod
    def outcomes(self, model: Any, items: Sequence[Any]) -> Iterator[Outcome]: ...

    def error(self, rates: Mapping[str, float], settings: Settings) -> float:
        """The lowest makes the best model."""
        return 100 - next(iter(rates.values()))

    def dropout_chances(self) -> NDArray[np.float64]:
        """How many chances each feature has of being dropped."""
        features = self.spec.features
        counts = self.train.texts["ids"].counts(features)
        chances: NDArray[np.float64] = 1 + _RARE / counts.sum(axis=0).clip(min=1)
        for slot, factor in _SLOT_FACTORS[features.unit].items():
            chances[counts[features.slot_names.index(slot)] > 0] *= factor
        return chances

    def examples_of_new_labels(self) -> list[Any]:
        examples: dict[str, list[Any]] = {label: [] for label in sorted(self.new_labels)}
        for item in self.train.items if examples else ():
            for label in examples.keys() & self._rows(item)[0].labels:
                if len(examples[label]) < _EXAMPLES_PROBED:
                    examples[label].append(item)
        return list(chain(*examples.values()))

    @abstractmethod
    def _read(self, job: Job, settings: Settings) -> None: ...

    @abstractmethod
    def _rows(self, item: Any) -> list[Row]: ...

    @abstractmethod
    def _network(self, spec: Any, settings: Settings) -> Encoder:
        """With its first weights."""

    def _task(self, network: Encoder, settings: Settings, header: dict[str, Any]) -> Task:
        return EncoderTask(self, network, settings, header)

    def _header(self, spec: EncoderSpec) -> dict[str, Any]:
        # For `eval`, and for a run that fine-tunes this model.
        notes = {"reading": self._reading, "label_counts": dict(self._label_counts), **self._holdout.header()}
        return spec.to_header() | {key: value for key, value in notes.items() if value}

    def _held_out(self) -> str:
        return self._holdout.describe(counted(len(self.valid), self.noun) if self.valid else None)

    def _architecture(self, settings: Settings) -> Architecture:
        return Architecture("pretrained") if self.spec.pretrained else Architecture.of(settings)

    def _work(self) -> Work:
        train, valid = (
            sum(int(own.lengths.sum()) for own in examples.pieces.values()) if examples else 0
            for examples in (self.train, self.valid)
        )
        return Work(len(self.train), train, train, valid)

    def _sizes(self) -> tuple[Longs, int]:
        """In tokens: each training example's, and the work of a validation."""
        return self.train.sizes, int(self.valid.sizes.sum()) if self.valid else 0

    def _fixed_by(self, parent: EncoderModel[Any, Any]) -> dict[str, Any]:
        spec: EncoderSpec = parent.spec
        sizes = {} if spec.pretrained else spec.architecture.as_settings()
        return sizes | {"unit": spec.features.unit, "scheme": spec.scheme}

    def _other_content(self) -> str:
        """A hash of what training depends on, and neither the spec nor the examples hold."""
        return ""

    def _spellings(self, given: Spellings) -> tuple[Spellings, Sequence[str]]:
        """How to treat labels that are spelt alike, and the spellings that win."""
        if self._rules.labels:
            return "keep" if given == "keep" else "merge", self._rules.labels
        return given, self.spec.labels

    def _account_for_labels(
        self, counts: Counter[str], drop: bool, kind_of: Callable[[str], str] = str
    ) -> None:
        """Training wipes out a label of the parent that has too few examples, so it must go or be given."""
        self._label_counts = counts
        if not self._parent:
            return
        old = set(map(kind_of, self.spec.labels)) - {""}
        self.new_labels = counts.keys() - old
        if not self._rules.guards_parent:
            return
        if (missing := sorted(old - counts.keys())) and not drop:
            raise DataError(
                f"the data has no example of {counted(len(missing), 'label')} that the model of --from "
                f"knows, and would forget: {', '.join(map(repr, missing)):.200}. Give its earlier training "
                "data with the new or, if those labels are no longer wanted, add --drop-labels"
            )
        kept = tuple(label for label in self.spec.labels if kind_of(label) not in missing)
        self.spec = dataclasses.replace(self.spec, labels=kept)
        if self.new_labels:
            refuse_scarce(counts, old & counts.keys(), self.new_labels, self._parent.file.header)

    def _learn(
        self,
        texts: Sequence[Sequence[str]],
        labels: Sequence[str],
        unit: Unit,
        most_features: int,
        sides: Sequence[TextRows] = (),
        affixes: Mapping[str, int] | None = None,
        **details: Any,
    ) -> None:
        """A parent model's features and labels keep their ids."""
        spacing = unit == "char" and any(token[0] == " " for text in texts for token in text)
        features = self.spec.features if self._parent else Features(unit, (), spacing, (), **affixes or {})
        self.spec = dataclasses.replace(
            self.spec,
            features=features.extended(texts, most_features, self._rules.min_count, sides),
            labels=tuple(dict.fromkeys([*self.spec.labels, *labels])),
            **details,
        )


def shortened(text: str) -> str:
    return text if len(text) <= _SHOWN else text[:_SHOWN] + "..."
