"""Exports models, checks the files, and opens them in ONNX Runtime."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from seqsmith.modelfile import ModelFile
from seqsmith.onnx_graphs import Codec
from seqsmith.onnx_graphs.export import to_onnx
from seqsmith.tasks import find_task

TESTS = Path(__file__).parents[1]
labellers = runpy.run_path(str(TESTS / "kits" / "random_labellers.py"))
translators = runpy.run_path(str(TESTS / "kits" / "inference_kit.py"))


class Exported:
    """`model` is the reference: the native runtime, on the same weights in fp32."""

    def __init__(self, file):
        content = to_onnx(file)
        onnx.checker.check_model(onnx.load_from_string(content), full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(content, options)
        self.codec = Codec(self.session.get_modelmeta().custom_metadata_map)
        tensors = {name: file.in_fp32(name) for name in file.tensors if not name.endswith(".scale")}
        self.model = find_task(file.header["task"]).model_type(ModelFile(file.header, tensors), threads=1)

    def run(self, inputs):
        names = [output.name for output in self.session.get_outputs()]
        outputs = dict(zip(names, self.session.run(None, inputs), strict=True))
        assert all(np.isfinite(output).all() for output in outputs.values())
        return outputs

    def noisy_inputs(self, items):
        """With more padding, which is not zeros."""
        inputs = self.codec.inputs(items)
        for name, array in inputs.items():
            side, _, kind = name.rpartition("_")
            if kind in ("ids", "source", "features", "keys", "allowed"):
                sizes = (len(array), array.shape[1] + 7, *array.shape[2:])
                inputs[name] = longer = np.full(sizes, 255 if array.dtype == np.uint8 else 1, array.dtype)
                for row, length in enumerate(inputs[f"{side}_lengths".lstrip("_")]):
                    longer[row, :length] = array[row, :length]
        return inputs

    def batches(self, items):
        """Each item alone; all together, as the codec pads them; and all with other padding."""
        yield from (([item], self.codec.inputs([item])) for item in items)
        yield items, self.codec.inputs(items)
        yield items[::-1], self.noisy_inputs(items[::-1])


def assert_close(found, wanted, tolerance=2e-5):
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)
