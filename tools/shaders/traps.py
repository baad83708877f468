"""WGSL that is valid, but that a platform which we cannot run is known to break."""

import re
from typing import NamedTuple


class Trap(NamedTuple):
    pattern: str
    example: str
    harm: str
    source: str


TRAPS = [
    Trap(
        r"\balias\b",
        "alias Lanes = array<f32, 4>;",
        "Safari 26 miscompiles an array constructed through an alias, and naga defines its HLSL helpers twice",
        "WebKit pull request 73375; naga's back/hlsl/help.rs",
    ),
    Trap(
        r"\bstruct\s+\w+\s*\{[^}]*@builtin\((subgroup_|num_subgroups)",
        "struct Ids { @builtin(subgroup_size) size: u32 }",
        "in HLSL naga gives a subgroup built-in a value only as a parameter of the entry point",
        "naga's back/hlsl/writer.rs",
    ),
    Trap(
        r"-\s*(2147483648|0x80000000)\b|-\s*(2147483647|0x7fffffff)i?\s*-\s*1i?\b|\b(i32|bitcast<i32>)\(0x80000000u\)",
        "select(-2147483647 - 1, x, fits)",
        "Safari writes this constant as -2147483648, which is a long in Metal and makes a built-in's call ambiguous",
        "serializeConstant in WebKit's MetalFunctionWriter.cpp; wgpu issue 4399",
    ),
    Trap(
        r"(?<!bitcast<f32>\()bitcast<u32>\(\w+\) & 0x7f(ffffff|800000)u",
        "(bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u",
        "LLVM takes this for a test of the float, which Metal's fast math then folds. Use magnitude_bits",
        "fast_math.py",
    ),
    Trap(
        r"\boverride\b",
        "override SIZE = 64u;",
        "Safari 26 loses the writes to a workgroup array whose length is an expression of an override",
        "WebGPU-Radix-Sort issue 10",
    ),
    Trap(
        r"(?m)(^|[;{])\s*[\w.]+\[[^\]]*\b(?!(?:[iu]32|min|max|select)\()\w+\([^\]]*\][\w.]*\s*([^\s=]{0,2}=|\+\+|--)",
        "counts[advance()] += 1u;",
        "WebKit has made a call in an assignment's target after the value, and twice in a compound assignment",
        "WebKit's EvaluationOrderRewriter.cpp",
    ),
    Trap(
        r"\bvar\s*<\s*(storage|uniform)[^;]*\bmat\dx3",
        "var<storage> turn: mat3x3f;",
        "WebKit has written invalid Metal for a column of a matrix of three rows in a buffer",
        "WebKit pull request 70346",
    ),
    Trap(
        r"\bunpack2x16[su]norm\b",
        "unpack2x16unorm(word)",
        "Metal miscompiles it on the M3 and later",
        "wgpu issue 8474",
    ),
]


def traps_in(source: str) -> list[str]:
    code = re.sub("//.*", "", source)
    found = ((trap, re.search(trap.pattern, code)) for trap in TRAPS)
    return [f"{match[0]!r}: {trap.harm} ({trap.source})" for trap, match in found if match]
