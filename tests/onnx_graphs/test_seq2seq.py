"""Exported sequence-to-sequence models against the native runtime."""

import numpy as np
import pytest
from onnx_kit import Exported, assert_close, translators

from seqsmith import SeqsmithWarning

random_file, SOURCES = translators["random_file"], [*translators["SOURCES"][:4], "bad cabbage " * 25]
SHAPES = translators["SHAPES"] | translators["IMAGE_SHAPES"]
pytestmark = pytest.mark.filterwarnings("ignore:cut .* result")


def sources_for(shape):
    height = SHAPES[shape].get("image_height")
    return translators["random_images"](height, (4, 36, 20, 200)) if height else SOURCES


def follow(exported, inputs, symbols):
    """Every row reads the same symbols. Returns each step's outputs, and the inputs for the next."""
    steps = []
    for symbol in symbols:
        steps.append(outputs := exported.run(inputs))
        previous = np.full_like(inputs["previous"], symbol)
        inputs = inputs | {
            "previous": previous,
            "memory": outputs["next_memory"],
            "state": outputs["next_state"],
        }
    return steps, inputs


def logprobs_along(steps, symbols):
    return np.stack(
        [step["logprobs"][:, symbol] for step, symbol in zip(steps, symbols, strict=True)], axis=1
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_scores_are_the_native_ones(export, shape):
    exported, target = export(random_file(**SHAPES[shape])), "xzzyxyyzx"
    symbols = translators["ids_of"](exported.model.spec.target, target)
    for sources, inputs in exported.batches(sources_for(shape)):
        wanted = [score.per_symbol for score in exported.model.score([(own, target) for own in sources])]
        assert_close(logprobs_along(follow(exported, inputs, symbols)[0], symbols), wanted, 1e-4)


@pytest.mark.parametrize("shape", ["lstm", "transformer", "two-bands"])
def test_attention_is_the_native_one_and_avoids_the_padding(shape):
    exported, sources = Exported(random_file(**SHAPES[shape])), sources_for(shape)
    symbols = translators["ids_of"](exported.model.spec.target, "xzy")[:-1]
    steps, inputs = follow(exported, exported.codec.inputs(sources), symbols)
    predictions = exported.model.predict(sources, prefix="xzy", max_length=3, alignments=True)
    bands = exported.model.spec.architecture.bands
    for row, prediction in enumerate(predictions):
        by_band = np.reshape([step["attention"][row] for step in steps], (3, bands or 1, -1))
        positions = inputs["lengths"][row] // (4 if bands else 1)
        assert_close(by_band[:, :, :positions].reshape(3, -1), prediction.alignment.attention, 1e-4)
        assert not by_band[:, :, positions:].any()


@pytest.mark.parametrize("shape", ["gru-fed", "transformer", "two-bands-transformer"])
def test_rows_may_be_chosen_anew_as_a_beam_does_and_the_source_is_read_only_once(shape):
    exported, rows = Exported(random_file(**SHAPES[shape])), [2, 0, 2, 2, 1, 0, 0]
    inputs = follow(exported, exported.codec.inputs(sources_for(shape)), [2, 3])[1]
    chosen = {name: array[rows] for name, array in inputs.items()}
    chosen["source"] = chosen["source"][:, :0]
    assert_close(exported.run(chosen)["logprobs"], exported.run(inputs)["logprobs"][rows])


def test_a_source_that_is_too_long_is_cut_as_predict_cuts_it():
    codec = Exported(random_file()).codec
    with pytest.warns(SeqsmithWarning, match="cut 1 input to 4,096"):
        inputs = codec.inputs(["a" * 5000, "b"])
    assert inputs["lengths"].tolist() == [4097, 2]
    assert inputs["source"][0, -1] == inputs["source"][1, 1]
