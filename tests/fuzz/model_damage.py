"""Damages model files and JSON where it matters. It writes files by docs/formats.md, not with Seqsmith."""

import base64
import copy
import json
import math
import zlib

import numpy as np
import safetensors.numpy

# Stands for lists nested this deep, which `json` could not write.
_NESTED = "nested:"
NUMBERS = [
    0, 1, 2, 3, -1, 32, 64, 65, 4096, 16384, 10**6, 2**31 - 1, 2**31, 2**53, 2**63, 2**64, 10**400,
    0.5, -0.5, 1.0, 1e-300, 1e30, 1e308, math.inf, -math.inf, math.nan,
]  # fmt: skip
WORDS = [
    "", " ", "\n", "\0", "8", "a b", "\ud800", "\u0301", "x" * 5000, "{0}%s", "O", "B-", "I-X", "w:",
    "lm", "seq2seq", "tagger", "segmenter", "classifier", "ranker", "custom", "lstm", "gru", "rnn", "cnn",
    "transformer", "char", "byte", "word", "subword", "symbols", "image", "plain", "iob1", "bio", "bioes",
    "max", "average", "sgd", "plateau", "cosine", "list", "cuda",
]  # fmt: skip
OTHERS = [
    None,
    True,
    False,
    [],
    {},
    [[]],
    [1],
    ["x"],
    {"x": {}},
    *(f"{_NESTED}{n}" for n in (400, 950, 10**5)),
]
# Keys that mean something somewhere.
KEYS = [
    "x", "training", "metrics", "criterion", "loss", "step", "beam", "n_best", "max_length", "sample",
    "temperature", "length", "seed", "layers", "heads", "feed_forward", "widths", "pool", "input_feeding",
    "image_height", "channels", "vector_words", "model", "symbols", "time", "epochs", "patience", "batch",
]  # fmt: skip
WEIGHTS = [0, -1, 1e-45, 127, -128, 1e4, 1e11, -1e11, 1e20, 3e38, -3e38, math.inf, -math.inf, math.nan]
TYPES = ["f2", "f4", "f8", "i1", "u1", "i4", "i8", "?"]


def to_json(value, **options) -> str:
    text = json.dumps(value, **options)
    for marker in (other for other in OTHERS if isinstance(other, str)):
        depth = int(marker.removeprefix(_NESTED))
        text = text.replace(f'"{marker}"', "[" * depth + "]" * depth)
    return text


def split(content: bytes) -> tuple[dict, bytes]:
    """The safetensors index, and the data."""
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


def parse(content: bytes) -> tuple[dict, dict]:
    header = json.loads(split(content)[0]["__metadata__"]["seqsmith"])
    del header["checksum"]
    return header, dict(sorted(safetensors.numpy.load(content).items()))


def assemble(header, tensors: dict, *, checksum: bool = False) -> bytes:
    tensors = {name: np.asarray(tensors[name], order="C") for name in sorted(tensors)}
    if checksum:
        parts = [to_json(header, sort_keys=True).encode(), *(array.tobytes() for array in tensors.values())]
        header = header | {"checksum": zlib.crc32(b"".join(parts))}
    return safetensors.numpy.save(tensors, {"seqsmith": to_json(header)})


def damage_json(random, root: dict) -> str:
    """Changes one value at any depth, in place. Returns what it did, as the others here do."""
    holder, path = root, []
    while True:
        if not holder:
            return "nothing"
        key = random.choice(list(holder)) if isinstance(holder, dict) else random.randrange(len(holder))
        path.append(key)
        old = holder[key]
        if not (isinstance(old, dict | list) and old and random.random() < 0.85):
            break
        holder = old
    action = random.random()
    if action < 0.12:
        del holder[key]
        return f"removed {path}"
    if action < 0.22 and isinstance(holder, dict):
        key = path[-1] = random.choice(KEYS)
        new = random.choice([*NUMBERS, *WORDS[:8], *OTHERS])
    elif action < 0.3:
        new = random.choice(list(holder.values()) if isinstance(holder, dict) else holder)
    else:
        new = _akin_to(random, old) if action < 0.75 else random.choice([*NUMBERS, *WORDS, *OTHERS])
    holder[key] = copy.deepcopy(new)
    return f"{path} = {new!r:.60}"


def _akin_to(random, old):
    """Of the same type, so that it passes the first checks."""
    if isinstance(old, bool):
        return not old
    if isinstance(old, str):
        return random.choice(WORDS)
    if isinstance(old, list):
        return random.choice([old[::-1], old[1:], old + old[:1], old * 300])
    near = [old + 1, old - 1, -old] if isinstance(old, int | float) else []
    return random.choice(NUMBERS + 3 * near)


def damage_bytes(random, content: bytes) -> tuple[bytes, str]:
    # Structure lies at both ends.
    near = min(len(content), 150)
    place = random.choice([random.randrange(len(content)), *(random.randrange(near) * s for s in (1, -1))])
    place %= len(content)
    noise = random.randbytes(random.choice([1, 1, 2, 8]))
    what, rest = random.choice(
        [
            ("cut", b""),
            ("flipped a bit", bytes([content[place] ^ 1 << random.randrange(8)]) + content[place + 1 :]),
            ("overwrote", noise + content[place + len(noise) :]),
            ("inserted", noise + content[place:]),
            ("zeroed", bytes(len(content) - place)),
        ]
    )
    return content[:place] + rest, f"{what} at byte {place}"


def damage_tensor(random, tensors: dict) -> str:
    name = random.choice(list(tensors))
    array, action = tensors[name].copy(), random.random()
    with np.errstate(all="ignore"):
        if action < 0.1:
            del tensors[name]
            return f"removed {name}"
        if action < 0.15:
            name += random.choice([".scale", "x"])
            tensors[name] = np.ones(array.shape[:1], np.float32)
            return f"added {name}"
        if action < 0.35:
            shaped = [array.T, array.ravel(), array[None], np.atleast_1d(array)[1:], np.float32(1)]
            tensors[name] = array = random.choice([*shaped, array.astype(random.choice(TYPES))])
            return f"{name} is {array.dtype} {array.shape}"
        value = random.choice(WEIGHTS)
        if action < 0.5:  # such weights overflow only together
            for each, own in tensors.items():
                if own.dtype == np.float32 and "/" not in each:
                    tensors[each] = np.sign(own) * np.float32(value)
            return f"all weights are ±{value}"
        place = random.randrange(array.size) if array.size and action < 0.8 else slice(None)
        array.flat[place] = np.float64(value).astype(array.dtype)
    tensors[name] = array
    return f"{name}[{place}] = {value}"


def field(number: int, content: bytes | int) -> bytes:
    """In the wire format of Protocol Buffers."""

    def varint(value):
        return bytes([value & 127 | 128]) + varint(value >> 7) if value > 127 else bytes([value])

    if isinstance(content, int):
        return varint(number << 3) + varint(content)
    return varint(number << 3 | 2) + varint(len(content)) + content


def damage_subwords(random, vocabulary: dict) -> str:
    """A field that comes again overrides the first, or is merged into it."""
    model = base64.b64decode(vocabulary["model"])
    table = (1024).to_bytes(4, "little") + random.randbytes(1024) + b"x\0"
    piece = random.choice([b"", b"\n", b"\xff", b"<0x41>", b"\0", b" ", b"a" * 9000, "é".encode()])
    what, addition = random.choice(
        [
            ("bytes", b""),
            ("bytes", b""),
            ("a piece", field(1, field(1, piece) + field(3, random.randrange(8)))),
            ("the algorithm", field(2, field(3, random.randrange(6)))),
            ("a trainer's setting", field(2, field(random.randrange(20, 50), random.choice([0, 1, 2**31])))),
            ("a normaliser's table", field(random.choice([3, 5]), field(2, table))),
            ("a normaliser's setting", field(3, field(random.randint(3, 5), random.randrange(2)))),
            ("a self-test", field(4, field(1, field(1, b"a") + field(2, b"b")))),
        ]
    )
    model, what = (model + addition, what) if addition else damage_bytes(random, model)
    vocabulary["model"] = base64.b64encode(model).decode()
    return f"subwords: {what}"


def damage_model(random, content: bytes) -> tuple[bytes, str]:
    """Nearly always behind the checksum, which would otherwise hide every later check."""
    action = random.random()
    if action < 0.05:
        return damage_bytes(random, content)
    header, tensors = parse(content)
    if action < 0.1:
        return damage_bytes(random, assemble(header, tensors))
    if action < 0.15:
        index, data = split(assemble(header, tensors))
        what = damage_json(random, index)
        text = to_json(index).encode()
        return len(text).to_bytes(8, "little") + text + data, f"index: {what}"
    subwords = [part for part in header.values() if isinstance(part, dict) and "model" in part]
    structured = [part for part in header.values() if isinstance(part, dict)]
    done = []
    if subwords and random.random() < 0.6:
        done.append(damage_subwords(random, random.choice(subwords)))
    for _ in range(random.choice([1, 1, 1, 2, 3]) - len(done)):
        if random.random() < 0.3 and tensors:
            done.append(damage_tensor(random, tensors))
        elif "training" in header and random.random() < 0.7:
            done.append(damage_json(random, {"training": header["training"]}))
        else:
            done.append(damage_json(random, random.choice([header, header, *structured])))
    return assemble(header, tensors, checksum=random.random() < 0.5), "; ".join(done)
