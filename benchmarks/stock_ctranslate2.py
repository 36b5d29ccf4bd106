"""A Seqsmith Transformer's weights and subwords in CTranslate2, from text to text."""

import base64
import math
import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sentencepiece

import seqsmith
from benchmarks.harness import per_second

BACKENDS = {
    "oneDNN": {"CT2_USE_MKL": "0"},
    "MKL": {"CT2_USE_MKL": "1", "CT2_PACKED_GEMM": "0"},
    "MKL, packed": {"CT2_USE_MKL": "1", "CT2_PACKED_GEMM": "1"},
}
_SIDES = ("source", "target")
_END = "<0x0A>"


class Setup(NamedTuple):
    folder: Path
    length_penalty: float
    length_ratio: float  # an output may have this many symbols for each of its source's, and the margin
    length_margin: int
    beam: int = 1
    singly: bool = False  # a call for each sentence
    backend: str = "oneDNN"
    compute_type: str = "int8"
    batch: int = 32
    replicas: int = 1
    threads: int = 1  # of each replica

    def __str__(self) -> str:
        batch = [] if self.singly else [f"batch {self.batch}"]
        return ", ".join([self.backend, self.compute_type, *batch, f"{self.replicas}×{self.threads} threads"])


def convert(model: seqsmith.Seq2SeqModel, folder: Path) -> None:
    """In fp32. CTranslate2 makes int8 of it as it loads, by Seqsmith's rule: a scale for each row."""
    from ctranslate2.specs import TransformerSpec

    shape, tensors = model.spec.architecture, model.file.tensors
    # Its defaults are ours: normalising first, ReLU, scaled embeddings.
    spec = TransformerSpec.from_config((shape.encoder_layers, shape.layers), shape.heads)

    def fill_norm(norm, prefix: str) -> None:
        norm.gamma, norm.beta = tensors[f"{prefix}norm.weight"], tensors[f"{prefix}norm.bias"]

    def fill_block(block, inward, outward, prefix: str) -> None:
        fill_norm(block.layer_norm, prefix)
        inward.weight, outward.weight = tensors[f"{prefix}inward.weight"], tensors[f"{prefix}outward.weight"]
        inward.bias = tensors.get(f"{prefix}inward.bias", inward.bias)

    for name, stack in {"encoder": spec.encoder, "decoder": spec.decoder}.items():
        fill_norm(stack.layer_norm, f"{name}.")
        stack.position_encodings.encodings = _position_codes(shape.hidden)
        for depth, layer in enumerate(stack.layer):
            prefix = f"{name}.layers.{depth}."
            fill_block(layer.self_attention, *layer.self_attention.linear, f"{prefix}attention.")
            fill_block(layer.ffn, layer.ffn.linear_0, layer.ffn.linear_1, f"{prefix}feed.")
    keys = tensors["decoder.keys.weight"].reshape(shape.layers, 2 * shape.hidden, shape.hidden)
    for depth, layer in enumerate(spec.decoder.layer):
        inward, keys_and_values, outward = layer.attention.linear
        fill_block(layer.attention, inward, outward, f"decoder.layers.{depth}.source.")
        keys_and_values.weight = keys[depth]
    spec.encoder.embeddings[0].weight = tensors["source.weight"]
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = tensors["target.weight"]
    spec.decoder.projection.bias = tensors["target.bias"]

    folder.mkdir()
    for side in _SIDES:
        (folder / side).write_bytes(base64.b64decode(model.file.header[side]["model"]))
    source, target = (each.id_to_piece(list(range(len(each)))) for each in _subwords(folder))
    spec.register_source_vocabulary(source)
    spec.register_target_vocabulary(target)
    config = spec.config
    config.bos_token = config.eos_token = config.decoder_start_token = _END
    config.unk_token, config.add_source_eos, config.layer_norm_epsilon = target[0], True, 1e-5
    spec.validate()
    spec.optimize()
    spec.save(str(folder))


def _position_codes(width: int, positions: int = 1024) -> np.ndarray:
    """CTranslate2's own have slightly other wavelengths."""
    angles = np.arange(positions)[:, None] * 1e-4 ** (np.arange(width // 2) / (width // 2))
    return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)


@lru_cache
def _subwords(folder: Path) -> list[sentencepiece.SentencePieceProcessor]:
    return [sentencepiece.SentencePieceProcessor(str(folder / side)) for side in _SIDES]


@lru_cache(maxsize=4)
def _translator(folder: Path, compute_type: str, replicas: int, threads: int):
    from ctranslate2 import Translator

    threading = {"inter_threads": replicas, "intra_threads": threads, "max_queued_batches": -1}
    return Translator(str(folder), compute_type=compute_type, **threading)


def _translate(setup: Setup, texts: Sequence[str]) -> list[str]:
    source, target = _subwords(setup.folder)
    translator = _translator(setup.folder, setup.compute_type, setup.replicas, setup.threads)
    sources = [source.encode(f" {text}", out_type=str) for text in texts]
    # Sorted here and not by `max_batch_size`, so that a batch of short sentences has a short limit.
    order = sorted(range(len(texts)), key=lambda place: -len(sources[place]))
    size, results = 1 if setup.singly else setup.batch, []
    for first in range(0, len(order), size):
        batch = [sources[place] for place in order[first : first + size]]
        results += translator.translate_batch(
            batch,
            asynchronous=not setup.singly,
            beam_size=setup.beam,
            length_penalty=setup.length_penalty,
            max_decoding_length=math.ceil(setup.length_ratio * (len(batch[0]) + 1)) + setup.length_margin,
        )
    outputs = [""] * len(texts)
    for place, result in zip(order, results, strict=True):
        outputs[place] = target.decode((result if setup.singly else result.result()).hypotheses[0]).strip()
    return outputs


def _speed(setup: Setup, texts: Sequence[str]) -> float:
    _translate(setup._replace(beam=1, length_ratio=0, length_margin=1), texts[:1])  # loads the model
    return per_second(len(texts), partial(_translate, setup, texts))()


def _use_backend(backend: str) -> None:
    os.environ.update(BACKENDS[backend])


class Workers(ExitStack):
    """A process for each backend, which CTranslate2 reads once from the environment."""

    def __init__(self) -> None:
        super().__init__()
        spawn = multiprocessing.get_context("spawn")
        self._pools = {
            backend: self.enter_context(ProcessPoolExecutor(1, spawn, _use_backend, (backend,)))
            for backend in BACKENDS
        }

    def translate(self, setup: Setup, texts: Sequence[str]) -> list[str]:
        return self._pools[setup.backend].submit(_translate, setup, texts).result()

    def speed(self, setup: Setup, texts: Sequence[str]) -> float:
        """Sentences a second, timed in the worker."""
        return self._pools[setup.backend].submit(_speed, setup, texts).result()
