"""Telling from its bytecode whether a rule of `register_gradient` can run before its cotangent exists.

Such a rule takes the cotangent `dy` and returns thunks. Running it in the forward pass shows which tensors the needed
thunks refer to, so that the tape can drop the others. That is safe only if nothing but the thunks can use `dy`.
"""

import dis
import functools
from types import CodeType

_KNOWN_IN_ADVANCE = {"device", "dtype", "itemsize", "ndim", "shape", "size"}
_READ_VARIABLES_BY_NAME = {"eval", "exec", "f_locals", "locals", "vars"}
_COMPREHENSIONS = {"<dictcomp>", "<listcomp>"}  # functions that are called on the spot, before Python 3.12


@functools.lru_cache(maxsize=256)
def only_defines_thunks(rule: CodeType) -> bool:
    """Whether a rule's own body neither uses its first argument nor can call an inner function that does.

    In doubt the answer is no, which costs only memory.
    """
    if rule.co_argcount == 0 or _READ_VARIABLES_BY_NAME.intersection(rule.co_names):
        return False
    return not _may_use(rule, rule.co_varnames[0], has_thunk=False)


def _may_use(code: CodeType, dy: str, has_thunk: bool) -> bool:
    """`has_thunk` says whether a function that refers to `dy` exists yet. From then on, any call might run it."""
    access = "DEREF" if dy in (*code.co_cellvars, *code.co_freevars) else "FAST"
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "PRECALL")]
    last_call, comprehensions = -1, list[CodeType]()
    for i, step in enumerate(steps):
        if isinstance(inner := step.argval, CodeType):
            if inner.co_name in _COMPREHENSIONS:
                comprehensions.append(inner)
            elif dy in inner.co_freevars:
                if inner.co_name == "<genexpr>":  # which a loop runs without any call
                    return True
                has_thunk = True
        elif access in step.opname and dy in (step.argval if isinstance(step.argval, tuple) else [step.argval]):
            if steps[i + 1].opname != "LOAD_ATTR" or steps[i + 1].argval not in _KNOWN_IN_ADVANCE or step.argval != dy:
                return True
        elif step.opname.startswith("CALL"):
            last_call = step.offset
            if comprehensions and steps[i - 1].opname == "GET_ITER":
                if _may_use(inner := comprehensions.pop(), dy, has_thunk):
                    return True
                has_thunk |= dy in inner.co_freevars
            elif has_thunk:
                return True
        elif "BACKWARD" in step.opname and has_thunk and last_call >= step.argval:  # a loop that has a call in it
            return True
    return False
