"""Random edit transducers, toy lexicons, and a reference that uses none of Seqsmith's arithmetic."""

import math
from functools import cache

import numpy as np
import torch
from inference_kit import ids_of, side
from pairs_kit import words

from seqsmith import Seq2SeqModel
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.seq2seq.settings import SearchSettings
from seqsmith.tasks.seq2seq.spec import Architecture, Seq2SeqSpec

# For pairs_kit.tiny.
TRANSDUCER = {"arch": "transducer", "members": 2, "ngrams": 3, "made_up": 0.0, "input_feeding": None}
CONDITIONS = ((0, "N"), (0, "PST"), (0, "V"))
_SOUNDS = {"ch": "CH", "x": "K S", "e$": "", "c": "K"}


def pronounced(word):
    """With a pair of letters for one phone, one letter for two, and a silent one."""
    phones, rest = [], f"{word}$"
    while rest != "$" and rest:
        letters = next((own for own in _SOUNDS if rest.startswith(own)), rest[0])
        phones += _SOUNDS.get(letters, letters.upper()).split()
        rest = rest[len(letters) :]
    return " ".join(phones)


def lexicon(count, seed=0):
    return [(word, pronounced(word)) for word in words(count, seed, "abcdehlox", 7) if word != "e"]


def inflections(count, seed=0):
    stems = [word for word in words(4 * count, seed, "abdeiklmnorst", 7) if word[2:]][:count]
    affixes = [("", "ed", "V;PST"), ("", "s", "V;PRS"), ("un", "", "V;NEG")]
    return [
        (stem, before + stem + after, features)
        for number, stem in enumerate(stems)
        for before, after, features in [affixes[number % 3]]
    ]


def random_transducer_file(
    source=None, target=None, *, seed=0, biases=None, header=None, spec=None, **changes
):
    """`biases` are added to the logits of a network's actions. `spec` and `header` have further fields."""
    usual = {
        "arch": "transducer",
        "hidden": 18,
        "embedding": 11,
        "layers": 1,
        "encoder_layers": 1,
        "members": 1,
    }
    shape, source, target = (
        Architecture(**usual | changes),
        source or side("char", "abx"),
        target or side("char", "xy"),
    )
    spec = Seq2SeqSpec(shape, source, target, 0.5, SearchSettings(beam=5, length_penalty=0.0), **spec or {})
    generator, tensors = np.random.default_rng(seed), {}
    for name, sizes in shape.shapes(*spec.symbol_counts).items():
        spread = 2 * sizes[-1] ** -0.5 if len(sizes) == 2 else 0.2
        tensors[name] = generator.normal(0, spread, sizes).astype(np.float32)
        for action, bias in (biases or {}).items() if name.endswith("output.bias") else ():
            tensors[name][action] += bias
    return ModelFile(spec.to_header() | (header or {}), tensors)


def random_transducer(*arguments, **changes):
    return Seq2SeqModel(random_transducer_file(*arguments, **changes), threads=1)


def speller(letters="abcdefhlo'", *, copies=False, **spec):
    """Writes each letter that it reads: as it is or, if it does not copy, as its capital between spaces."""
    source = side("char", letters)
    phones = [f" {own.lower() + '!' if own.isupper() else own.upper()}" for own in letters]
    target = source if copies else side("symbols", phones)
    file = random_transducer_file(source, target, spec={"copies": copies, **spec}, hidden=64, embedding=32)
    tensors = {name: np.zeros_like(own) for name, own in file.tensors.items()}
    size = len(source)
    tensors["members.0.source.weight"][:, :size] = np.eye(size)
    # The forward cell holds its input alone, and the readout passes that on.
    tensors["members.0.encoder.layers.0.ahead.input_bias"][:] = np.repeat([20, -20, 0, 20], 32)
    tensors["members.0.encoder.layers.0.ahead.input_weight"][64:96] = np.eye(32)
    tensors["members.0.readout.weight"][:32, :32] = np.eye(32)
    for symbol in range(size):
        action = 2 if symbol == source.end else 1 if copies else 2 * symbol + 1
        tensors["members.0.output.weight"][action, symbol] = 20
    return Seq2SeqModel(ModelFile(file.header, tensors), threads=1)


class EditReference:
    """What a transducer makes of one source, in float64. A path is a tuple of a search's actions."""

    def __init__(self, model, source, condition=()):
        self._weights = {name: torch.tensor(own).double() for name, own in model.file.tensors.items()}
        self._spec, self._condition = model.spec, list(condition)
        self.read, self.end = ids_of(model.spec.source, source), model.spec.target.end
        written = model.spec.target.vocabulary.symbols
        self._same = [
            written.index(own) if model.spec.copies and own in written[2:] else 0
            for own in model.spec.source.vocabulary.symbols
        ]
        self.after = cache(self._after)

    def _lstm(self, prefix, inputs):
        names = {
            "weight_ih_l0": "input_weight",
            "weight_hh_l0": "recurrent_weight",
            "bias_ih_l0": "input_bias",
        }
        weights = {theirs: self._weights[prefix + ours] for theirs, ours in names.items()}
        layer = torch.nn.LSTM(inputs.shape[1], weights["weight_hh_l0"].shape[1]).double()
        layer.load_state_dict(weights | {"bias_hh_l0": 0 * weights["bias_ih_l0"]})
        return layer(inputs)[0].detach()

    def _logits(self, prefix, actions):
        shape, weights = self._spec.architecture, self._weights

        def embed(table, ids):
            rows = weights[f"{prefix}{table}.weight"][ids]
            if self._condition:
                rows = rows + weights[f"{prefix}conditions.weight"][self._condition].sum(0)
            return rows * math.sqrt(shape.embedding)

        encoded = embed("source", self.read)
        for depth in range(shape.encoder_layers):
            own = f"{prefix}encoder.layers.{depth}."
            encoded = torch.cat(
                [self._lstm(f"{own}ahead.", encoded), self._lstm(f"{own}back.", encoded.flip(0)).flip(0)], 1
            )
        previous = [2 * self.end, *actions]
        read = encoded[np.cumsum(np.array(previous) % 2)]
        values = torch.cat([embed("actions", previous), read], 1)
        for depth in range(shape.layers):
            values = self._lstm(f"{prefix}decoder.{depth}.", values)
        features = (
            weights[f"{prefix}readout.weight"] @ torch.cat([read[-1], values[-1]])
            + weights[f"{prefix}readout.bias"]
        )
        return weights[f"{prefix}output.weight"] @ features.relu() + weights[f"{prefix}output.bias"]

    def graphones(self, path):
        """Each action as a network has it, with the symbol that it read."""
        symbols = [self.read[sum(own % 2 for own in path[:step])] for step in range(len(path))]
        return [
            (read, 1 if own == 2 * self._same[read] + 1 else own)
            for read, own in zip(symbols, path, strict=True)
        ]

    def _after(self, path):
        """The log-probability of each action that may follow."""
        actions = [own for _, own in self.graphones(path)]
        members = range(self._spec.architecture.members)
        chances = sum(self._logits(f"members.{own}.", actions).softmax(0) for own in members).tolist()
        read = self.read[sum(own % 2 for own in path)]
        if read == self._spec.source.end:
            allowed = {action: chances[action] for action in range(0, len(chances), 2)}
        else:
            allowed = {action: own for action, own in enumerate(chances) if action not in (1, 2 * self.end)}
            allowed |= {2 * self._same[read] + 1: chances[1]} if self._same[read] else {}
        return {action: math.log(own / sum(allowed.values())) for action, own in allowed.items()}

    def paths(self, most, path=(), logprob=0.0):
        """Every way to write up to `most` known symbols: its path, output and log-probability."""
        written = [own // 2 for own in path if own // 2 != self.end]
        for action, own in self.after(path).items():
            if action == 2 * self.end:
                yield (*path, action), self._spec.target.native.decode(written), logprob + own
            elif action and (action // 2 == self.end or len(written) < most):
                yield from self.paths(most, (*path, action), logprob + own)
