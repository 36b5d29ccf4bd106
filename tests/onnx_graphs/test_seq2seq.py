"""Exported sequence-to-sequence models against the native runtime."""

import numpy as np
import pytest
from onnx_kit import Exported, assert_close, translators
from transducer_kit import CONDITIONS, random_transducer_file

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


def greedy(exported, sources):
    """As the manual has it."""
    inputs, header, steps = exported.noisy_inputs(sources), exported.codec.header, []
    for _ in range(40):
        outputs = exported.run(inputs)
        outputs["logprobs"][:, 0] = -np.inf
        steps.append(outputs)
        inputs |= {
            "previous": outputs["logprobs"].argmax(1),
            "memory": outputs["next_memory"],
            "state": outputs["next_state"],
        }
    for row, source in enumerate(sources):
        logprobs, attention = (
            np.array([own[name][row] for own in steps]) for name in ("logprobs", "attention")
        )
        ids = logprobs.argmax(1).tolist()
        ids = ids[: ids.index(header["start"])]
        plain = "".join(header["symbols"][own] for own in ids)
        yield exported.codec.decode(ids, source, attention), plain, logprobs.max(1)[: len(ids) + 1].sum()


@pytest.mark.filterwarnings("ignore:the model has never seen")
@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"members": 2, "layers": 2, "encoder_layers": 2, "spec": {"copies": True, "conditions": CONDITIONS}},
    ],
    ids=["plain", "all"],
)
def test_a_transducer_writes_what_the_native_one_does(shape):
    exported = Exported(random_transducer_file(biases={2: 3, 4: -2, 6: -2}, **shape))
    sources = [own + "\tV;PST" * bool(shape) for own in ("abxxa", "x", "bäжab", "xaxbxaxb", "aab")]
    found, wanted = list(greedy(exported, sources)), exported.model.predict(sources, beam=1)
    assert [own[0] for own in found] == [own.output for own in wanted]
    assert [own[1] for own in found] == [own.output.replace("ж", "<unk>") for own in wanted]
    assert_close([own[2] for own in found], [own.logprob for own in wanted], 1e-4)


def test_a_network_with_attention_reads_its_conditions():
    file = random_file()
    weights = np.random.default_rng(0).normal(0, 1, (3, 11)).astype(np.float32)
    header = {**file.header, "conditions": list(map(list, CONDITIONS))}
    exported = Exported(type(file)(header, {**file.tensors, "conditions.weight": weights}))
    sources, symbols = ["cab\tN", "cab\tV;PST"], translators["ids_of"](exported.model.spec.target, "xzy")
    wanted = [score.per_symbol for score in exported.model.score([(own, "xzy") for own in sources])]
    assert wanted[0] != wanted[1]
    assert_close(
        logprobs_along(follow(exported, exported.codec.inputs(sources), symbols)[0], symbols), wanted, 1e-4
    )
