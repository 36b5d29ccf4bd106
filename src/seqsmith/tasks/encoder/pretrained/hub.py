"""Fetches an encoder from the Hugging Face hub or a folder, and gives it a model file's form."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from seqsmith.errors import ModelError
from seqsmith.modelfile import Arrays
from seqsmith.tasks.encoder.pretrained.spec import PREFIX, PretrainedSpec

SUGGESTED = "sentence-transformers/all-MiniLM-L6-v2"

_WEIGHTS, _POOLING = "model.safetensors", "1_Pooling/config.json"
_DESCRIPTIONS = ["config.json", "tokenizer.json", "tokenizer_config.json", "vocab.txt", "README.md", _POOLING]
_OTHERS = f"Give a BERT or DistilBERT with a WordPiece tokenizer, such as {SUGGESTED}"


class _Family(NamedTuple):
    sizes: tuple[str, ...]  # the keys of the layers, units, heads and feed-forward units
    activation: str
    layer: str
    parts: tuple[str, ...]  # the queries, keys and values; then as `_PARTS`


_PARTS = "output", "attention_norm", "expand", "contract", "norm"
_FAMILIES = {
    "bert": _Family(
        ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size"),
        "hidden_act",
        "encoder.layer",
        (
            *(f"attention.self.{own}" for own in ("query", "key", "value")),
            *("attention.output.dense", "attention.output.LayerNorm"),
            *("intermediate.dense", "output.dense", "output.LayerNorm"),
        ),
    ),
    "distilbert": _Family(
        ("n_layers", "dim", "n_heads", "hidden_dim"),
        "activation",
        "transformer.layer",
        (
            *(f"attention.{own}_lin" for own in ("q", "k", "v", "out")),
            *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
        ),
    ),
}


def load_encoder(
    name: str, window: int, downloading: Callable[[], AbstractContextManager[None]] = nullcontext
) -> tuple[PretrainedSpec, Arrays]:
    """`name` is a folder, or REPOSITORY or REPOSITORY@REVISION. A window has at most `window` pieces."""
    is_local = Path(name).exists() or name.startswith(("/", ".", "~"))
    repository, _, revision = name.partition("@")
    # The descriptions first: they are small, and show most encoders that cannot be used.
    folder = Path(name) if is_local else _download(repository, revision or None, _DESCRIPTIONS)
    if not (folder / "config.json").is_file():
        raise ModelError(
            f"--pretrained {name} has no config.json. Give an encoder's folder, or its name on the hub"
        )
    try:
        config = _json(folder / "config.json")
        family = _family_of(name, config)
        tokenizer = _tokenizer(name, folder) | {"window": min(window, config["max_position_embeddings"])}
        if not is_local:
            with downloading():
                _download(repository, folder.name, [_WEIGHTS])
        weights = _weights(name, folder / _WEIGHTS)
        layers, hidden, heads, feedforward = (int(config[key]) for key in family.sizes)
        spec = PretrainedSpec(
            *((folder.resolve().name, _digest(folder / _WEIGHTS)) if is_local else (repository, folder.name)),
            licence=_licence(folder / "README.md"),
            layers=layers,
            hidden=hidden,
            heads=heads,
            feedforward=feedforward,
            epsilon=float(config.get("layer_norm_eps", 1e-12)),
            pool="first" if _json(folder / _POOLING).get("pooling_mode_cls_token") else "average",
            tokenizer=tokenizer,
        )
        return spec, _renamed(weights, family, spec)
    except (OSError, KeyError, TypeError, ValueError, AttributeError, SafetensorError) as error:
        remedy = "Save it again" if is_local else f"Run `hf download {repository} --force-download`"
        raise ModelError(
            f"--pretrained {name} is damaged or incomplete ({error!r:.200}). {remedy}"
        ) from error


def _download(repository: str, revision: str | None, files: list[str]) -> Path:
    """The folder in the hub's cache, which is named by the commit. A file appears there once it is whole."""
    from huggingface_hub import errors, snapshot_download
    from tqdm.asyncio import tqdm_asyncio

    class Bar(tqdm_asyncio):  # type: ignore[type-arg]
        def __init__(self, *arguments: Any, name: object = None, **settings: Any) -> None:
            settings.update(disable=None, leave=False)  # on a terminal only
            super().__init__(*arguments, **settings)

    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=files, tqdm_class=Bar))
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
        raise ModelError(
            f"--pretrained {repository}{f'@{revision}' if revision else ''} is no folder, and the hub "
            f"has no such model. Give its full name, such as {SUGGESTED}; for a private one, set HF_TOKEN"
        ) from error
    except Exception as error:  # those of its HTTP client have no common base with its own
        raise ModelError(
            f"cannot download --pretrained {repository} ({type(error).__name__}: {error!s:.150}). "
            "Check the name and the network, and try again; or give a folder that holds it"
        ) from error


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _family_of(name: str, config: Mapping[str, Any]) -> _Family:
    if not (family := _FAMILIES.get(kind := config.get("model_type", "bert"))):
        raise ModelError(f"--pretrained {name} is of the architecture {kind!r:.40}. {_OTHERS}")
    usual = {family.activation: "gelu", "position_embedding_type": "absolute", "is_decoder": False}
    if key := next((key for key, value in usual.items() if config.get(key, value) != value), None):
        raise ModelError(
            f"--pretrained {name} has the {key} {config[key]!r:.40}, which BERT lacks. {_OTHERS}"
        )
    return family


def _tokenizer(name: str, folder: Path) -> dict[str, Any]:
    """As in `transformers`, the switches of tokenizer_config.json override those of tokenizer.json."""
    whole, config = _json(folder / "tokenizer.json"), _json(folder / "tokenizer_config.json")
    if whole:
        model, switches = whole["model"], whole["normalizer"] or {}
        kinds = (
            switches.get("type"),
            (whole["pre_tokenizer"] or {}).get("type"),
            model.get("continuing_subword_prefix"),
        )
        is_known = kinds == ("BertNormalizer", "BertPreTokenizer", "##")
    else:
        switches, is_known = (
            {},
            re.fullmatch("(Distil)?BertTokenizer(Fast)?", config.get("tokenizer_class", "BertTokenizer"))
            is not None,
        )
    if not is_known:
        raise ModelError(f"--pretrained {name} has another tokenizer than BERT's. {_OTHERS}")
    if whole:
        pieces = {number: piece for piece, number in model["vocab"].items()}
        vocabulary = [pieces.get(number, "") for number in range(max(pieces) + 1)]
    else:
        vocabulary = (folder / "vocab.txt").read_text("utf-8").removesuffix("\n").split("\n")
    lowercase = config.get("do_lower_case", switches.get("lowercase", True))
    strips = config.get("strip_accents", switches.get("strip_accents"))
    return {
        "vocabulary": vocabulary,
        "lowercase": lowercase,
        "strip_accents": lowercase if strips is None else strips,
        "split_chinese": config.get("tokenize_chinese_chars", switches.get("handle_chinese_chars", True)),
        **{
            key: vocabulary.index(own)
            for key, own in (("unknown", "[UNK]"), ("start", "[CLS]"), ("end", "[SEP]"))
        },
    }


def _weights(name: str, path: Path) -> dict[str, Tensor]:
    """Without the prefix of a whole model, and with today's names for a norm's parts."""
    if not path.exists():
        raise ModelError(
            f"--pretrained {name} has no {_WEIGHTS}, and Seqsmith reads no pickle. Give one that has, or a "
            "folder that `save_pretrained` of transformers wrote. To end a broken download, be online"
        )
    return {
        re.sub(r"^(distil)?bert\.", "", key)
        .replace(".gamma", ".weight")
        .replace(".beta", ".bias"): own.float()
        for key, own in safetensors.torch.load_file(path).items()
    }


def _renamed(weights: Mapping[str, Tensor], family: _Family, spec: PretrainedSpec) -> Arrays:
    # Every text is of the first type, so that row joins each position's.
    first_type = weights.get("embeddings.token_type_embeddings.weight", torch.zeros(1))[0]
    found = {
        "pieces": weights["embeddings.word_embeddings.weight"][: len(spec.tokenizer["vocabulary"])],
        "positions": weights["embeddings.position_embeddings.weight"][: spec.window] + first_type,
    }
    for kind in ("weight", "bias"):
        found[f"norm.{kind}"] = weights[f"embeddings.LayerNorm.{kind}"]
        for depth in range(spec.layers):
            own = [weights[f"{family.layer}.{depth}.{part}.{kind}"] for part in family.parts]
            parts = {"inputs": torch.cat(own[:3]), **dict(zip(_PARTS, own[3:], strict=True))}
            found |= {f"layers.{depth}.{part}.{kind}": tensor for part, tensor in parts.items()}
    if min(spec.heads, spec.layers) < 1 or spec.hidden % spec.heads:
        raise ValueError("it has no layer, or its heads do not share its units evenly")
    # Copies, since the file is mapped, and its tensors need not be aligned.
    tensors = {PREFIX + key: own.numpy().copy() for key, own in found.items()}
    for key, shape in spec.shapes().items():
        if tensors[key].shape != shape or not found[key.removeprefix(PREFIX)].sum().isfinite():
            raise ValueError(f"{key} does not fit config.json, or is not finite")
    return tensors


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def _licence(card: Path) -> str:
    from huggingface_hub import metadata_load
    from yaml import YAMLError

    with suppress(OSError, ValueError, YAMLError):  # a card is only a description
        if found := (metadata_load(card) or {}).get("license"):
            return ", ".join(map(str, found)) if isinstance(found, list) else str(found)
    return "unknown"
