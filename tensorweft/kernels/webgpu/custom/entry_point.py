"""Turning a custom shader's entry point into a plain function, which ours can call. Every line keeps its number."""

import re
from typing import NamedTuple

from tensorweft.kernels.webgpu.custom.source import WgslSource, blanked

BUILT_INS = ("global_invocation_id", "local_invocation_id", "local_invocation_index", "workgroup_id", "num_workgroups")

_FUNCTION = re.compile(r"\bfn\s+(\w+)\s*(?=\()")
_BUILT_IN = re.compile(r"@\s*builtin\s*\(\s*(\w+)[\s,]*\)")


class EntryPoint(NamedTuple):
    code: str
    function: str
    built_ins: list[str]
    """The built-in value that each parameter takes."""
    size: list[str]
    """The expressions in ``@workgroup_size``."""


def as_plain_function(text: WgslSource) -> EntryPoint:
    code = text.code
    if binding := re.search(r"@\s*(group|binding)\b", code):
        remedy = "Remove the line, and declare it in inputs, outputs or uniforms."
        raise text.error("a shader must not declare bindings", binding.start(), remedy)
    stages = list(re.finditer(r"@\s*compute\b", code))
    sizes = list(re.finditer(r"@\s*workgroup_size\s*(?=\()", code))
    if len(stages) != 1 or len(sizes) != 1 or not (function := _FUNCTION.search(code, stages[0].end())):
        rule = (
            f"a shader must have one entry point, but this has {len(stages)} @compute and {len(sizes)} @workgroup_size"
        )
        raise text.error(rule, stages[-1].start() if stages else 0, "Write '@compute @workgroup_size(64) fn main()'.")

    size, size_end = _arguments(code, sizes[0].end())
    parameters, parameters_end = _arguments(code, function.end())
    attributes = list(_BUILT_IN.finditer(code, function.end(), parameters_end))
    built_ins = [attribute[1] for attribute in attributes]
    if len(built_ins) != len(parameters) or not set(built_ins) <= set(BUILT_INS):
        rule = "each parameter of the entry point must be a built-in value"
        raise text.error(rule, function.start(), f"Use @builtin with {', '.join(BUILT_INS)}.")

    for start, stop in [stages[0].span(), (sizes[0].start(), size_end), *(each.span() for each in attributes)]:
        code = code[:start] + blanked(code[start:stop]) + code[stop:]
    name = "Main" if function[1] == "main" else function[1]  # ours is `main`
    return EntryPoint(code[: function.start(1)] + name + code[function.end(1) :], name, built_ins, size)


def _arguments(code: str, opening: int) -> tuple[list[str], int]:
    """What stands between the commas of the parenthesis at `opening`, and the position after its end."""
    arguments, depth, at = [""], 1, opening + 1
    while depth := depth + (code[at] == "(") - (code[at] == ")"):
        if code[at] == "," and depth == 1:
            arguments.append("")
        else:
            arguments[-1] += code[at]
        at += 1
    return [" ".join(each.split()) for each in arguments if each.strip()], at + 1
