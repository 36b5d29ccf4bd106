"""Text in pieces, with the scores that the model gives when it reads that text."""

import itertools

import numpy as np
import pytest
from native_constants import native_constant

from seqsmith import LanguageModel, SeqsmithWarning, SettingError
from seqsmith.tasks.model import Step


def joined(pieces, index, field):
    return [item for piece in pieces if piece.index == index for item in getattr(piece, field)]


@pytest.mark.parametrize("lines", [False, True])
@pytest.mark.parametrize("rare", [0, native_constant("models/lm/model.h", "scores_at_once") // 5])
def test_pieces_hold_the_text_and_its_scores(random_model_file, lines, rare):
    # With all the rare symbols, only four rows of scores are held at once.
    file = random_model_file(
        "\n abcdefgé" + "".join(chr(0x20000 + each) for each in range(rare)), lines=lines
    )
    file.tensors["output_bias"][11:] = -30
    model = LanguageModel(file, threads=1)
    settings = {"count": 5, "length": 100, "seed": 2, "temperature": 0.7}
    pieces = list(model.compose("ab", logprobs=3, **settings))
    for index, text in enumerate(model.generate("ab", **settings)):
        assert "".join(joined(pieces, index, "text")) == "".join(joined(pieces, index, "symbols")) == text
        scores = model.score("ab" + text).per_symbol[2:][: len(text)]
        whole = model.annotate("ab" + text, 3)
        assert joined(pieces, index, "logprobs") == whole.logprobs[2:] == scores
        assert joined(pieces, index, "alternatives") == whole.alternatives[2:]
        *earlier, last = own = [piece for piece in pieces if piece.index == index]
        assert not any(piece.finish for piece in earlier)
        assert last.finish == ("stop" if lines else "length")
        assert sum(piece.written for piece in own) == len(text) + lines


@pytest.mark.parametrize("count", [0, 3, 99])
def test_alternatives_are_the_likeliest_known_symbols(random_model_file, count):
    model = LanguageModel(random_model_file())
    scores = {
        symbol: model.score("ab" + symbol).per_symbol[2] for symbol in model.spec.vocabulary.symbols[1:]
    }
    wanted = sorted(scores.items(), key=lambda item: -item[1])[:count]
    assert list(model.annotate("abc", count).alternatives[2].items()) == wanted


def test_annotation_keeps_unseen_symbols_and_takes_empty_text(random_model_file):
    model = LanguageModel(random_model_file())
    with pytest.warns(SeqsmithWarning, match="never seen 'Z'"):
        piece = model.annotate("aZb")
    assert piece.symbols == ["a", "Z", "b"]
    assert np.isfinite(piece.logprobs).all()
    assert model.annotate("", 2) == (0, "", [], [], [], None, 0)


@pytest.mark.parametrize(("count", "longest"), [(1, 64), (8, 8), (40, 2)])
def test_a_large_model_writes_in_small_pieces(random_model_file, count, longest):
    model = LanguageModel(random_model_file(hidden=1000), threads=1)  # 4 million weights
    settings = {"count": count, "length": 4 * longest, "seed": 0}
    pieces = list(model.compose(**settings))
    assert longest <= max(piece.written for piece in pieces) < 1.1 * longest
    assert ["".join(joined(pieces, index, "text")) for index in range(count)] == model.generate(**settings)


def test_composing_checks_at_once_and_writes_on_demand(random_model_file):
    model = LanguageModel(random_model_file())
    with pytest.raises(SettingError, match="--logprobs"):
        model.compose(logprobs=-1)
    assert next(model.compose(count=10**12, length=10**12, seed=0)).text == model.generate(length=32, seed=0)
    assert list(model.compose(length=0, logprobs=1)) == [(0, "", [], [], [], "length", 0)]


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("shape", [{}, {"arch": "gru", "layers": 2, "ngrams": 0}, {"lines": True}])
def test_a_batch_of_unlike_requests_changes_no_bit(instruction_set, random_model_file, shape, int8):
    file = random_model_file(hidden=40, embedding=8192, **shape)  # so that a batch is cut into smaller pieces
    model = LanguageModel(file.to_int8() if int8 else file, threads=1)
    unlike = [{}, {"greedy": True}, {"top_k": 3}, {"top_p": 0.7}, {"stop": "ab"}, {"repetition_penalty": 1.2}]
    requests = [
        ("cab"[: seed % 4], 1 + seed % 5, {"seed": seed, "length": 9 * seed, **unlike[seed % len(unlike)]})
        for seed in range(24)
    ]
    alone = [list(model.compose(prompt, count=count, logprobs=3, **own)) for prompt, count, own in requests]

    running = [(model.compose_in_steps(prompt, count, 3, **own), []) for prompt, count, own in requests]

    def next_step(steps, pieces):
        for step in steps:
            if isinstance(step, Step):
                return step
            pieces.append(step)
        return None

    while batch := [step for own in running if (step := next_step(*own))]:
        batch[0].run([step.part for step in batch])
    for (_, count, _), right, (_, pieces) in zip(requests, alone, running, strict=True):
        for index, field in itertools.product(range(count), ("text", "logprobs", "alternatives")):
            assert joined(pieces, index, field) == joined(right, index, field)
