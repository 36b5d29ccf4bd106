import sys

import pytest

import seqsmith


@pytest.fixture
def model(random_model_file, tmp_path):
    random_model_file().write(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_export_replaces_a_model_but_no_other_file(model, tmp_path):
    seqsmith.export(model, tmp_path / "out")
    seqsmith.export(model, tmp_path / "out", int8=True)
    assert seqsmith.load(tmp_path / "out").info()["weights"] == "int8"
    (tmp_path / "notes.txt").write_text("12345678{my notes}")
    with pytest.raises(seqsmith.SettingError, match="not a model"):
        seqsmith.export(model, tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "12345678{my notes}"


@pytest.mark.parametrize(("name", "cause"), [("new/", "is a folder"), ("model.onnx", "not be ONNX")])
def test_export_refuses_a_misleading_name(model, tmp_path, name, cause):
    with pytest.raises(seqsmith.SettingError, match=cause):
        seqsmith.export(model, f"{tmp_path}/{name}")


def test_an_onnx_export_replaces_only_another(model, tmp_path):
    seqsmith.export(model, tmp_path / "out", onnx=True)
    before = (tmp_path / "out").read_bytes()
    with pytest.raises(seqsmith.SettingError, match="not a model"):
        seqsmith.export(model, tmp_path / "out")
    seqsmith.export(model, tmp_path / "out", onnx=True, int8=True)
    assert (tmp_path / "out").read_bytes() != before
    for content in (model.read_bytes(), before.replace(b"seqsmith", b"somebody", 1)):
        (tmp_path / "out").write_bytes(content)
        with pytest.raises(seqsmith.SettingError, match="not an ONNX file from Seqsmith"):
            seqsmith.export(model, tmp_path / "out", onnx=True)
        assert (tmp_path / "out").read_bytes() == content


def test_without_the_onnx_package_export_says_what_to_install(model, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "seqsmith.onnx_graphs.export", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(seqsmith.SettingError, match="pip install onnx"):
        seqsmith.export(model, tmp_path / "new" / "model.onnx", onnx=True)
    assert not (tmp_path / "new").exists()


def test_a_list_of_mistyped_paths_is_not_silently_taken_for_text(model, recwarn):
    with pytest.raises(seqsmith.DataError, match=r"absent\.txt does not exist"):
        seqsmith.load(model).evaluate(["absent.txt"])
    seqsmith.load(model).evaluate(["absent.log2"])
    assert "there is no file 'absent.log2'" in str(recwarn[0].message)
