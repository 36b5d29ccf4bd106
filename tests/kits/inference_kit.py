"""Random sequence-to-sequence models, and references for them that use none of Seqsmith's arithmetic."""

import runpy
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from seqsmith import Seq2SeqModel
from seqsmith.data.tokenizers import Vocabulary
from seqsmith.modelfile import ModelFile
from seqsmith.tasks.seq2seq.settings import SearchSettings
from seqsmith.tasks.seq2seq.spec import Architecture, Seq2SeqSpec, Side

_stock = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "stock_seq2seq.py"))
BeamSearch = _stock["BeamSearch"]

# No size is a whole number of vectors, and some span several.
SHAPES = {
    "lstm": {"arch": "lstm", "hidden": 70, "embedding": 7, "layers": 2, "encoder_layers": 2},
    "lstm-fed": {"arch": "lstm", "input_feeding": True},
    "gru": {"arch": "gru", "encoder_layers": 2},
    "gru-fed": {"arch": "gru", "layers": 2, "input_feeding": True},
    "transformer": {
        "arch": "transformer",
        "hidden": 42,
        "embedding": 42,
        "heads": 2,
        "feed_forward": 19,
        "layers": 2,
        "encoder_layers": 2,
    },
}
IMAGE_SHAPES = {
    "one-band": {"image_height": 32, "channels": 3},
    "two-bands": {"arch": "gru", "image_height": 64, "channels": 2},
    "two-bands-transformer": SHAPES["transformer"] | {"image_height": 64, "channels": 5},
}
SOURCES = ["a", "a bad café faded deaf", "beef", "cabbage", "dab", "fee", "edge"]

CUTS_ARE_EXPECTED = "ignore:cut .*the output met its limit"


def side(unit, symbols):
    return Side(Vocabulary.from_symbols(unit, ["\n", *symbols]))


def random_file(source=None, target=None, *, seed=0, biases=None, **changes):
    """`biases` are added to the logits of the target's symbols."""
    usual = {"arch": "lstm", "hidden": 18, "embedding": 11, "layers": 1, "encoder_layers": 1}
    shape = Architecture(**usual | changes)
    source = None if shape.image_height else source or side("char", " abcdefgé")
    target = target or side("char", "xyz")
    spec = Seq2SeqSpec(shape, source, target, 0.5, SearchSettings(beam=5, length_penalty=0.0))
    generator = np.random.default_rng(seed)
    tensors = {}
    for name, sizes in shape.shapes(*spec.symbol_counts).items():
        spread = 1.5 * sizes[-1] ** -0.5 if len(sizes) == 2 else 0.2
        tensors[name] = generator.normal(name.endswith("norm.weight"), spread, sizes).astype(np.float32)
    for symbol, bias in (biases or {}).items():
        tensors["target.bias"][target.vocabulary.symbols.index(symbol)] += bias
    return ModelFile(spec.to_header(), tensors)


def random_model(*arguments, **changes):
    return Seq2SeqModel(random_file(*arguments, **changes), threads=1)


def random_images(height, widths=(4, 36, 20)):
    generator = np.random.default_rng(0)
    return [Image.fromarray(generator.integers(0, 256, (height, width), np.uint8)) for width in widths]


def ids_of(own_side, text):
    """With the end."""
    return own_side.encode([text])[0].tolist()


def twin_of(model):
    return _stock["twin_of"](model.file.header, model.file.tensors, torch.float64)


def embed_image(twin, pixels):
    """[width, height] -> [bands, positions, embedding]"""
    features = torch.tensor(pixels, dtype=torch.float64)[None, None] / 255
    pools = [(F.max_pool2d, (2, 2)), (F.max_pool2d, (2, 2)), (F.avg_pool2d, (1, 2)), (F.avg_pool2d, (1, 1))]
    for depth, (pool, size) in enumerate(pools):
        weight, bias = (twin.weights[f"source.convolutions.{depth}.{name}"] for name in ("weight", "bias"))
        kernel = weight.view(len(weight), 3, 3, -1).permute(0, 3, 1, 2)
        features = pool(F.conv2d(features, kernel, bias, padding=1).relu(), size)
    bands = torch.stack([band.flatten(1) for band in features[0].permute(1, 2, 0).split(4, dim=1)])
    return twin.linear("source.projection", bands) + twin.weights["source.bands"][:, None]


class Reference:
    """What a model makes of one text, or of an image's pixels, in float64."""

    def __init__(self, model, source):
        self.twin, self.end, self._known = twin_of(model), model.spec.target.end, {}
        if isinstance(source, str):
            self.memory = self.twin.read([ids_of(model.spec.source, source)])
        else:
            encoded = self.twin.encode(embed_image(self.twin, source), None)
            self.memory = self.twin.remember(encoded.flatten(0, 1)[None], None)

    def _step(self, written):
        if written not in self._known:
            state = self._step(written[:-1])[1] if written else None
            symbol = torch.tensor([[written[-1] if written else self.end]])
            logits, state = self.twin.step(symbol, self.memory, state)
            self._known[written] = logits[0, 0].log_softmax(0).numpy(), state
        return self._known[written]

    def after(self, written):
        """The log-probability of each symbol."""
        return self._step(tuple(written))[0]

    def along(self, ids):
        return [self.after(ids[:place])[symbol] for place, symbol in enumerate(ids)]
