"""Building small ONNX models from text, and running them in onnxruntime."""

from tests.support.helpers import check, on_host


@on_host
def parsed(text, opset=21):
    import onnx.parser

    head = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    return onnx.parser.parse_model(f"{head} {text}").SerializeToString()


@on_host
def onnxruntime_outputs(data, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(data, options).run(None, feeds)


def check_outputs(got, want):
    for x, expected in zip(got.values(), want, strict=True):
        tolerance = {"float32": 2e-5, "float16": 4e-3}.get(expected.dtype.name, 0)
        check(x, expected, tolerance, tolerance)
