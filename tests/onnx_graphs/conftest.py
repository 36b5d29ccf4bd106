import pytest


@pytest.fixture(params=["fp32", "int8"])
def export(request):
    """Runs the test on both types of weight."""
    from onnx_kit import Exported

    return lambda file: Exported(file.to_int8() if request.param == "int8" else file)


@pytest.fixture(autouse=True)
def _quiet_runtime(capfd):
    """ONNX Runtime logs what it dislikes in a graph, and users would see that at every start."""
    yield
    assert "onnxruntime" not in capfd.readouterr().err
