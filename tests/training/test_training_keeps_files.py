"""No command loses a file that a user made, or a model that a run has finished."""

from training_kit import crash_at, train

import seqsmith
from seqsmith.modelfile import read_file


def header(path):
    return read_file(path).header


def test_a_model_says_so_until_its_run_has_finished(data, out, tmp_path):
    model = out / "model.safetensors"
    for steps in (40, 200):
        crash_at(steps - 5, data, out, steps=steps)
        assert header(model)["unfinished"] is True
        seqsmith.export(out, tmp_path / "export")
        assert "unfinished" not in header(tmp_path / "export")
        assert "unfinished" not in train(data, out, steps=steps).file.header
        assert "unfinished" not in header(model)
