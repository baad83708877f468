"""Estimating from its text what a call of a WGSL function costs, so that `power` is charged more than an addition."""

import functools
import re

from tensorweft.kernels.webgpu.codegen.template import Preamble, link

MOST_INLINED = 5000
"""The operations that a shader should hold once its calls are inlined. FXC, the default compiler on Windows, takes as
long for so many as for a matmul, and its time grows with nearly their square."""

_TURNS = 32  # that a loop is taken to make, unless it says: the library's go over the bits of a word
_MOST_TURNS = 1024  # of a function's nested loops, where such guesses would multiply
_OPERATIONS_PER_WORK = 3  # a matmul spends some two on each multiply-add, and many that are counted cost nothing

_COMMENT = re.compile(r"//.*")
_FUNCTION = re.compile(r"\bfn\s+(\w+)[^{]*\{")
_COUNTING_UP = re.compile(r"for\s*\([^;]*=\s*0[iu]?\s*;\s*\w+\s*<\s*(\d+)[iu]?\s*;\s*\w+\s*\+\+")
_TOKEN = re.compile(r"\b(?P<loop>for|while|loop)\b|(?P<call>\w+)\s*\(|[{}]|[-+*/%&|^<>]+|[=!]=")


@functools.lru_cache(maxsize=2048)
def work_of(source: str, function: str) -> int:
    """In multiply-adds."""
    return _operations_in(source, function, _MOST_TURNS) // _OPERATIONS_PER_WORK


@functools.lru_cache(maxsize=2048)
def inlined_size(expression: str, preamble: Preamble | None = None) -> int:
    """The operations that a compiler sees in an expression once it has inlined every call."""
    module = link(f"fn tensorweft_inlined() {{ {expression} }}", preamble)
    return _operations_in(module, "tensorweft_inlined", most_turns=1)


def is_too_long_to_unroll(inlined: int) -> bool:
    """Whether an expression of this size must be looped over the four lanes of a quad, and so compiled once."""
    return 4 * inlined > MOST_INLINED


def _operations_in(source: str, function: str, most_turns: int) -> int:
    """The operators and built-in calls that it goes through, on both sides of every branch."""
    source = _COMMENT.sub("", source)
    bodies = {match[1]: match.end() for match in _FUNCTION.finditer(source)}
    known: dict[str, int] = {}

    def count(name: str) -> int:
        if name in bodies and name not in known:
            known[name] = 1  # WGSL has no recursion, but a plugin's mistake may
            total, turns, loop_turns = 0, [1], 1
            for token in _TOKEN.finditer(source, bodies[name]):
                if token["loop"]:
                    bound = _COUNTING_UP.match(source, token.start())
                    loop_turns = max(int(bound[1]), 1) if bound else _TURNS
                elif token[0] == "{":
                    turns.append(min(turns[-1] * loop_turns, most_turns))
                    loop_turns = 1
                elif token[0] != "}":
                    total += turns[-1] * count(token["call"])
                elif turns.pop() and not turns:
                    break
            known[name] = total
        return known.get(name, 1)

    return count(function)
