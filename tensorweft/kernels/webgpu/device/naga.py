"""Parsing the error reports of naga, the shader compiler of wgpu and Firefox, which come as text."""

import re

from tensorweft.kernels.webgpu.device.driver import CompilationMessage

_HEADLINE = re.compile(r"Shader (?:'.*' parsing|validation) error: (.*)")
_START = re.compile(r"┌─ \w*:(\d+):(\d+)")
_EXCERPT = re.compile(r"^( *(\d+) │ (?:[│╭] )?).*\n( *│[ │]*)\^", re.MULTILINE)
_NOTE = re.compile(r"^ *= (.*)", re.MULTILINE)
_SCALAR = re.compile(r"(?:Scalar\()?Scalar \{ kind: (\w+), width: \d \}(?:\)(?=\)))?")
_TYPES = {"Bool": "bool", "Float": "f32", "Sint": "i32", "Uint": "u32"}


def parse_report(report: str) -> CompilationMessage:
    headline = _HEADLINE.search(report)
    sentences = [headline[1], *_NOTE.findall(report)] if headline else [report.strip().splitlines()[-1].strip()]
    message = _SCALAR.sub(lambda scalar: _TYPES.get(scalar[1], scalar[1]), ". ".join(sentences))
    positions = [(int(line), len(indent) - len(margin) + 1) for margin, line, indent in _EXCERPT.findall(report)]
    return CompilationMessage(
        message, positions or [(int(line), int(column)) for line, column in _START.findall(report)]
    )
