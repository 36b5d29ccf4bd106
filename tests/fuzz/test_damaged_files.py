"""What each kind of damage leads to, where the fuzzer asks only that it does no harm."""

import base64
import json
import math

import numpy as np
import pytest
from model_damage import assemble, field, parse, to_json
from model_fuzzer import FIXTURES, copy_run, sound_models
from native_constants import native_constant
from released_task import Parity, resume

import seqsmith
from seqsmith import ModelError, RunError, SeqsmithWarning, _core
from seqsmith.custom import load_weights
from seqsmith.modelfile import ModelFile, sealed

LM, PAIRS, TAGGER = "run/model.safetensors", "seq2seq/recurrent.safetensors", "labelling/tagger.safetensors"
TASKS = [
    LM,
    PAIRS,
    *(f"labelling/{task}.safetensors" for task in ("tagger", "segmenter", "classifier", "ranker")),
]
NEWEST = "checkpoints/step-000000015.safetensors"
GONE = object()
LARGEST_WEIGHT = native_constant("io/model_file.h", "largest_weight")


def put(root, place, value):
    *path, key = place.split(".")
    for step in path:
        root = root[step]
    if value is GONE:
        del root[key]
    else:
        root[key] = value


def changed(content, place, value):
    """With a checksum that fits. A place is a tensor's name, or keys of the header with dots between."""
    header, tensors = parse(content)
    if place in tensors:
        tensors[place] = np.full_like(tensors[place], value)
    else:
        put(header, place, value)
    return assemble(header, tensors, checksum=True)


def change(path, place, value):
    path.write_bytes(changed(path.read_bytes(), place, value))


def contents(run):
    return {path: path.read_bytes() for path in run.rglob("*.safetensors")}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def run(tmp_path):
    return copy_run("lm", tmp_path / "run")


def assert_ends_as_expected(run):
    wanted = json.loads((FIXTURES / "expected.json").read_bytes())["finished_loss"]
    assert resume("lm", FIXTURES, out=run).info()["metrics"]["loss"] == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        *((name, "architecture.hidden", 16384, "architecture needs") for name in TASKS),
        *(
            (f"{name} in int8", "format_version", _core.FORMAT_VERSION + 1, "install a newer Seqsmith")
            for name in TASKS
        ),
        (LM, "format_version", True, "no valid format version"),
        (LM, "architecture.layers", 10**9, "at most 64"),
        (LM, "architecture.hidden", "6", "'hidden' must be a whole number, not '6'"),
        (LM, "decoding.length", 10**12, "default length"),
        (LM, "metrics.loss", "low", "metrics are malformed"),
        (LM, "x", "nested:950", "no readable Seqsmith header"),
        (LM, "output_weight", 3e38, "'output_weight' holds numbers that are outside"),
        (f"{LM} in int8", "embedding.scale", 3e38, "'embedding.scale' holds numbers that are outside"),
        (f"{LM} in int8", "embedding.scale", -1, "outside 0 to"),
        (f"{LM} in int8", "embedding.scale", math.nan, "not finite"),
        (f"{LM} in int8", "embedding", -128, "outside -127 to 127"),
        (PAIRS, "decoding.beam", 4096, "default beam"),
        (PAIRS, "decoding.n_best", 4096, "'n_best' has no place"),
        (TAGGER, "features.spacing", "yes", "'spacing' must be true or false"),
    ],
)
def test_a_damaged_model_is_refused_with_the_cause(path, name, place, value, message):
    path.write_bytes(changed(sound_models()[name], place, value))
    with pytest.raises(ModelError, match=f"cannot use .*model.safetensors.*{message}"):
        seqsmith.load(path)


@pytest.mark.parametrize(
    "command", ["info MODEL", "export MODEL --out new", "train lm TEXT --out new --from MODEL"]
)
def test_each_command_refuses_it_and_writes_nothing(command_line, path, tmp_path, command):
    path.write_bytes(changed(sound_models()[LM], "output_weight", 3e38))
    words = [{"MODEL": path, "TEXT": FIXTURES / "text.txt"}.get(word, word) for word in command.split()]
    assert "'output_weight' holds numbers" in command_line(*words, status=2).stderr
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", [LM, "lm/subword.safetensors", "lm/byte.safetensors"])
def test_the_largest_weights_that_load_cannot_overflow_a_language_model(path, tmp_path, name):
    header, tensors = parse(sound_models()[name])
    ModelFile(
        header, {name: np.sign(own) * np.float32(LARGEST_WEIGHT) for name, own in tensors.items()}
    ).write(path)
    seqsmith.export(path, tmp_path / "int8", int8=True)
    for model in (path, tmp_path / "int8"):
        assert math.isfinite(seqsmith.load(model).score("ace dace").logprob)


def test_a_model_of_lines_with_a_vast_window_still_opens(path):
    path.write_bytes(changed(sound_models()["lm/word.safetensors"], "decoding.length", 10**12))
    file = seqsmith.load(path).file
    file.tensors["output_bias"][file.header["start"]] = -1e6  # so that no item ends
    with pytest.warns(SeqsmithWarning, match="had not ended after 1,000,000 symbols"):
        seqsmith.LanguageModel(file, threads=1).generate(seed=0)


@pytest.mark.parametrize("addition", [field(3, field(3, 1)), field(3, field(4, 1)), field(2, field(3, 3))])
def test_a_subword_model_that_would_misread_text_is_refused(path, addition):
    """They add a leading space, drop spaces, and cut by words."""
    content = sound_models()["lm/subword.safetensors"]
    model = base64.b64decode(parse(content)[0]["vocabulary"]["model"]) + addition
    path.write_bytes(changed(content, "vocabulary.model", base64.b64encode(model).decode()))
    with pytest.raises(ModelError, match="changes or loses text"):
        seqsmith.load(path)


def test_a_custom_model_must_be_finite(path):
    path.write_bytes(changed(sound_models()["custom/model.safetensors"], "0.weight", math.nan))
    with pytest.raises(ModelError, match="not finite"):
        load_weights(Parity.new_network(), path)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("training.progress.step", 14),
        ("training.progress.elapsed", "long"),
        ("training.progress.history", [{"loss": 1.0}]),
        ("training.progress.finished", True),
        ("training.progress.last_step", 0),
        ("training.progress.rate_scale", GONE),
        ("training.setup", []),
        ("training/interval", math.nan),
        ("training/optimizer/steps", -1),
    ],
)
def test_a_checkpoint_that_makes_no_sense_gives_way_to_the_one_before(run, place, value):
    change(run / NEWEST, place, value)
    with pytest.warns(SeqsmithWarning, match="step-000000015.safetensors is damaged"):
        assert_ends_as_expected(run)


def test_a_broken_random_generator_is_named(run):
    change(run / NEWEST, "training/generators/0/cpu", 0)
    with pytest.raises(RunError, match="does not fit this run at 'training/generators/0/"):
        resume("lm", FIXTURES, out=run)


@pytest.mark.parametrize("name", [NEWEST, "checkpoints/before-decay.safetensors", "model.safetensors"])
def test_a_newer_release_s_file_is_neither_passed_over_nor_replaced(run, name):
    change(run / name, "format_version", _core.FORMAT_VERSION + 1)
    before = contents(run)
    with pytest.raises(RunError, match="install a newer Seqsmith"):
        resume("lm", FIXTURES, out=run)
    assert contents(run) == before


def test_a_flipped_bit_in_the_version_is_only_damage(run):
    content = (run / NEWEST).read_bytes()
    (run / NEWEST).write_bytes(content.replace(b'format_version\\": 1', b'format_version\\": 5'))
    with pytest.warns(SeqsmithWarning, match="is damaged"):
        assert_ends_as_expected(run)


@pytest.mark.parametrize(
    ("place", "value"),
    [("metrics.step", "ten"), ("metrics.loss", math.nan), ("start", 99), ("task", "custom")],
)
def test_a_best_model_that_makes_no_sense_is_replaced(run, place, value):
    change(run / "model.safetensors", place, value)
    with pytest.warns(SeqsmithWarning, match="missing or damaged"):
        assert_ends_as_expected(run)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("settings.hidden", 16384, "checksum does not match"),
        ("settings.lines", True, "checksum does not match"),
        ("settings.momentum", GONE, "checksum does not match"),
        ("settings.momentum", 7, "checksum does not match"),
        ("settings.rate", 1e308, "checksum does not match"),
        ("format_version", 2, "checksum does not match"),
        ("data", GONE, "checksum does not match"),
        ("checksum", GONE, "no checksum"),
        ("checksum", None, "no checksum"),
        ("given", "nested:100000", "nested too deeply"),
    ],
)
def test_a_damaged_record_is_refused(run, place, value, message):
    record = json.loads((run / "run.json").read_bytes())
    put(record, place, value)
    (run / "run.json").write_text(to_json(record))
    before = contents(run)
    with pytest.raises(RunError, match=f"run.json is damaged.*{message}"):
        resume("lm", FIXTURES, out=run)
    assert contents(run) == before


@pytest.mark.parametrize(
    ("version", "settings", "message"),
    [(2, {}, "install a newer Seqsmith"), (1, {"novel_knob": 1}, "from another Seqsmith.*novel_knob")],
)
def test_a_newer_release_s_record_is_refused(run, version, settings, message):
    record = json.loads((run / "run.json").read_bytes())
    del record["checksum"]
    record["settings"] |= settings
    (run / "run.json").write_text(json.dumps(sealed(record, version)))
    with pytest.raises(RunError, match=message):
        resume("lm", FIXTURES, out=run)


def test_damaged_lines_of_the_log_are_dropped_and_counted(run):
    log = run / "metrics.jsonl"
    before = log.read_bytes()
    damaged = [{"step": 10**400}, {"step": 2, "loss": 10**400}, {"step": "3"}, "nested:100000"]
    log.write_bytes(
        "".join(to_json(line) + "\n" for line in damaged).encode() + b"\xff\n" + before + b'{"ste'
    )
    with pytest.warns(SeqsmithWarning, match="dropped 5 damaged lines"):
        assert_ends_as_expected(run)
    assert log.read_bytes().startswith(before + b'{"step": 20')
