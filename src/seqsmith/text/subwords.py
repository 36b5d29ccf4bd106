"""Subword pieces by byte-pair encoding, through sentencepiece, with no loss of text."""

import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from seqsmith.errors import SettingError
from seqsmith.text.privacy import is_character, row_key, rows_in
from seqsmith.text.rules import MIN_COUNT
from seqsmith.text.units import UNKNOWN, Ids, Tokeniser, lengths

# sentencepiece writes a space as this character, and so cannot tell the two apart.
_SPACE_MARK = "\u2581"
_SURROGATES = "\ud800-\udfff"
_BYTE_PIECES = 256
_PROBE = " a  b\t\ufb01 "  # what a normaliser would change
_LARGEST_SIZE = 1 << 24  # more than any sample yields; the trainer counts up to it, in 32 bits
_SMALLEST_SIZE = 300
_DEFAULT_SIZES = (500, 8000)
_ALPHABET_SHARE = 0.75  # of the pieces beyond the bytes; the rest is left for merges
_SENTENCE_CHARACTERS = 1000  # the trainer skips sentences over 4,192 bytes


class Subwords(Tokeniser):
    unit = "subword"

    def __init__(self, model: bytes) -> None:
        import sentencepiece

        self.model = model
        self._processor = processor = sentencepiece.SentencePieceProcessor()
        try:
            processor.LoadFromSerializedProto(model)
        except RuntimeError as error:
            raise ValueError("the subword model cannot be read") from error
        byte_ids = [processor.piece_to_id(f"<0x{value:02X}>") for value in range(_BYTE_PIECES)]
        if processor.unk_id() != UNKNOWN or UNKNOWN in byte_ids:
            raise ValueError("the subword model has no byte fallback")

        symbols = [processor.id_to_piece(index).replace(_SPACE_MARK, " ") for index in range(len(processor))]
        spellings = [symbol.encode() for symbol in symbols]
        for value, index in enumerate(byte_ids):
            spellings[index] = bytes([value])
        # No learnt piece holds a newline, so it always falls back to its byte.
        symbols[byte_ids[ord("\n")]] = "\n"
        super().__init__(symbols[1:], spellings[1:])
        self._space_mark_ids = [byte_ids[value] for value in _SPACE_MARK.encode()]
        spelt = b"".join(spellings[index] for index in processor.encode(_PROBE))
        # A model that has learnt no space falls back to the bytes of the mark.
        if spelt != (_PROBE if " " in symbols else _PROBE.replace(" ", _SPACE_MARK)).encode():
            raise ValueError("the subword model changes or loses text")

    def encode(self, text: str) -> Ids:
        # Line by line is the same, and faster: merging takes n log n.
        return self.encode_many(re.findall(r"[^\n]*\n|[^\n]+", text))[0]

    def encode_many(self, texts: Sequence[str]) -> tuple[Ids, NDArray[np.int64]]:
        encoded = [self._encode(text) for text in texts]
        return np.fromiter(chain.from_iterable(encoded), np.int32), lengths(encoded)

    def unseen(self, text: str) -> list[str]:
        return list(dict.fromkeys(re.findall(f"[{_SURROGATES}]", text)))

    def _encode(self, text: str) -> list[int]:
        plain, *rest = re.split(f"([{_SPACE_MARK}{_SURROGATES}])", text)
        ids: list[int] = self._processor.encode(plain)
        for special, plain in zip(rest[::2], rest[1::2], strict=True):
            ids += self._space_mark_ids if special == _SPACE_MARK else [UNKNOWN]
            ids += self._processor.encode(plain)
        return ids


def train_subwords(sample: str, corpus_bytes: int, size: int | None, min_count: int = MIN_COUNT) -> bytes:
    """A model of `size` pieces, or as many as `sample` allows."""
    import sentencepiece

    if size is not None and size < _SMALLEST_SIZE:
        raise SettingError(
            f"--vocabulary-size {size} is too small for --unit subword, where {_BYTE_PIECES} pieces are "
            f"single bytes. Give at least {_SMALLEST_SIZE}"
        )
    counts = Counter(sample)
    size = min(size or _default_size(corpus_bytes, counts), _LARGEST_SIZE)

    # The trainer fails if the alphabet outgrows the size, so rare characters are left to the bytes.
    room = int((size - _BYTE_PIECES) * _ALPHABET_SHARE)
    left_out = [character for character, _ in counts.most_common()[room:]]
    breaks = dict.fromkeys(map(ord, [*left_out, _SPACE_MARK, "\u2585", "\0", "\t", "\r"]), "\n")
    sentences = re.findall(f"[^\n]{{1,{_SENTENCE_CHARACTERS}}}", sample.translate(breaks))

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences or [" "]),
        model_writer=model,
        model_type="bpe",
        vocab_size=size + 1,
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=True,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        unk_id=UNKNOWN,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    return _without_rare_pieces(model.getvalue(), sample, min_count) if min_count > 1 else model.getvalue()


def _without_rare_pieces(model: bytes, sample: str, min_count: int) -> bytes:
    """On little text, merging goes on until it has spelt out words that only one row holds."""
    text = "\n".join({row_key(row): row.replace("\n", "\t") for row in rows_in(sample)}.values()) + "\n"

    def is_common(piece: str) -> bool:
        start = 0
        for _ in range(min_count):
            if (start := text.find(piece, start)) < 0:
                return False
            start = text.index("\n", start)
        return True

    # The protocol buffer begins with a record for each piece: a tag, one byte of length, and the piece.
    kept, rest = [], io.BytesIO(model)
    for number, piece in enumerate(Subwords(model).symbols):
        head = rest.read(2)
        record = head + rest.read(head[1])
        if number <= _BYTE_PIECES or is_character(piece) or is_common(piece):
            kept.append(record)
    return b"".join(kept) + rest.read()


def _default_size(corpus_bytes: int, counts: Counter[str]) -> int:
    smallest, largest = _DEFAULT_SIZES
    alphabet = sum(count > 1 for count in counts.values())
    for_alphabet = _BYTE_PIECES + math.ceil(alphabet / _ALPHABET_SHARE)
    return min(max(smallest, 2 * math.isqrt(corpus_bytes), for_alphabet), largest)
