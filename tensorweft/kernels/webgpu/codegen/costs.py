"""Estimating from its text what a call of a WGSL function costs, so that `power` is charged more than an addition."""

import functools
import re

from tensorweft.kernels.webgpu.codegen.linking import Preamble, link

MOST_INLINED = 5000
"""The most operations that a shader should hold once its calls are inlined. FXC, the default compiler on Windows, takes
as long for that many as for a matmul, and its time grows with nearly their square."""

_ASSUMED_ITERATIONS = 32  # for a loop with no constant bound: the library's go over the bits of a word
_MOST_ITERATIONS = 1024  # of nested loops together, where those guesses would multiply
_OPERATIONS_PER_WORK = 3  # a matmul spends about two on each multiply-add, and many that we count are free

_COMMENT = re.compile(r"//.*")
_FUNCTION = re.compile(r"\bfn\s+(\w+)[^{]*\{")
_COUNTING_UP = re.compile(r"for\s*\([^;]*=\s*0[iu]?\s*;\s*\w+\s*<\s*(\d+)[iu]?\s*;\s*\w+\s*\+\+")
_TOKEN = re.compile(r"\b(?P<loop>for|while|loop)\b|(?P<call>\w+)\s*\(|[{}]|[-+*/%&|^<>]+|[=!]=")


@functools.lru_cache(maxsize=2048)
def work_of(source: str, function: str) -> int:
    """What one call of a function in `source` costs, in multiply-adds."""
    return _operations_in(source, function, _MOST_ITERATIONS) // _OPERATIONS_PER_WORK


@functools.lru_cache(maxsize=2048)
def inlined_size(expression: str, preamble: Preamble | None = None) -> int:
    """The operations that a compiler sees in an expression once it has inlined every call."""
    module = link(f"fn tensorweft_inlined() {{ {expression} }}", preamble)
    return _operations_in(module, "tensorweft_inlined", most_iterations=1)


@functools.lru_cache(maxsize=2048)
def inlined_size_of_shader(source: str) -> int:
    """The same count for the entry point of a whole shader."""
    return _operations_in(source, "main", most_iterations=1)


def is_too_long_to_unroll(inlined: int) -> bool:
    """Whether to loop over the four lanes of a vec4, so that an expression of this size is compiled only once."""
    return 4 * inlined > MOST_INLINED


def _operations_in(source: str, function: str, most_iterations: int) -> int:
    """The operators and built-in calls that one call of `function` executes, counting both sides of every branch."""
    source = _COMMENT.sub("", source)
    bodies = {match[1]: match.end() for match in _FUNCTION.finditer(source)}
    known: dict[str, int] = {}

    def count(name: str) -> int:
        if name in bodies and name not in known:
            known[name] = 1  # WGSL has no recursion, but a plugin's mistake may
            total, iterations, loop_iterations = 0, [1], 1
            for token in _TOKEN.finditer(source, bodies[name]):
                if token["loop"]:
                    bound = _COUNTING_UP.match(source, token.start())
                    loop_iterations = max(int(bound[1]), 1) if bound else _ASSUMED_ITERATIONS
                elif token[0] == "{":
                    iterations.append(min(iterations[-1] * loop_iterations, most_iterations))
                    loop_iterations = 1
                elif token[0] != "}":
                    total += iterations[-1] * count(token["call"])
                elif iterations.pop() and not iterations:
                    break
            known[name] = total
        return known.get(name, 1)

    return count(function)
