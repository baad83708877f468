"""Kokoro, whose vocoder takes the phase of a spectrum that has empty bins."""

import hub
import numpy as np
import pytest

import tensorweft as tw
from tests.support.onnx_models import onnxruntime_outputs


@pytest.mark.large_model
@pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)
def test_kokoro_speaks(backend):
    path = hub.fetch("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx") / "onnx" / "model.onnx"
    ids = np.array([[0, 81, 102, 61, 16, 102, 68, 4, 0]], "int64")
    feeds = {"input_ids": ids, "style": np.zeros((1, 256), "float32"), "speed": np.ones(1, "float32")}
    (want,), (got,) = onnxruntime_outputs(path, feeds), tw.onnx.load(path)(feeds).values()
    assert got.shape == want.shape
    # The phases of nearly empty bins are rounding errors. onnxruntime, optimized and not, correlates by 0.93.
    assert np.corrcoef(got.numpy(), want)[0, 1] > 0.8
