"""From the bytes of an ONNX file to graphs."""
