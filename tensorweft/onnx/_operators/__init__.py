"""ONNX's operators, each a function marked `@operator` in the file of its family."""
