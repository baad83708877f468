"""Which variables, attributes and items a function's code may use, read from its bytecode.

``self.config["rate"]`` is a *path* from a variable. Others start at an unknown object, such as a loop's variable or the
result of a call. An instruction that is not understood ends a path, so that all of what the path has reached counts as
used.
"""

import dis
import functools
import types
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

Scope: TypeAlias = Literal["global", "closure", "local"]

_SKIPPED = {"EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL", "PUSH_NULL", "RESUME"}
_KINDS = {
    **dict.fromkeys(["LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"], "load global"),
    **dict.fromkeys(["STORE_GLOBAL", "DELETE_GLOBAL"], "store global"),
    **dict.fromkeys(["LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"], "load"),
    **dict.fromkeys(["STORE_DEREF", "DELETE_DEREF", "STORE_FAST", "DELETE_FAST"], "store"),
    **dict.fromkeys(["LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"], "attribute"),
    **dict.fromkeys(["STORE_ATTR", "DELETE_ATTR"], "store attribute"),
    **dict.fromkeys(["STORE_SUBSCR", "DELETE_SUBSCR"], "store item"),
    **dict.fromkeys(["LOAD_CONST", "LOAD_SMALL_INT"], "constant"),
    "BINARY_SUBSCR": "item",
}
_ACTIONS = {"LOAD", "STORE", "DELETE"}
_BY_NAME = {"getattr", "hasattr", "setattr", "delattr"}


class Step(NamedTuple):
    is_attribute: bool
    key: Any


LENGTH = Step(True, "len()")
"""The end of a path that is given to `len`."""
CALL = Step(True, "()")
"""The end of a path that is called as a method. So ``each.step()`` is no use of a count with that name."""
ANY = Step(True, "*")
"""The end of a path that is given to `getattr` with a computed name."""


class Path(NamedTuple):
    steps: tuple[Step, ...]
    is_store: bool = False
    """Whether its end is only assigned to, or deleted."""

    def suffixes(self, start: int = 0) -> list["Path"]:
        """What is left from each attribute on. They cover the path, if nothing is known of the objects along it."""
        starts = [i for i, step in enumerate(self.steps) if step.is_attribute and step not in (CALL, LENGTH)]
        return [Path(self.steps[i:], self.is_store) for i in starts if i >= start]


class Use(NamedTuple):
    scope: Scope
    variable: str
    path: Path


class Uses(NamedTuple):
    """Of a function and those defined within it."""

    rooted: frozenset[Use]
    """The local ones start at parameters."""
    unrooted: frozenset[Path]
    """Those from unknown objects."""
    stored: frozenset[Any]
    """All variables, attributes and literal keys that are assigned to, but for local variables."""
    imported: frozenset[tuple[str, int]]
    """Modules, each with the number of dots before its name."""


class _Instruction(NamedTuple):
    kind: str
    argument: Any
    is_target: bool


def codes_within(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for each in code.co_consts:
        if type(each) is types.CodeType:
            yield from codes_within(each)


@functools.lru_cache(maxsize=4096)
def uses_of(code: types.CodeType) -> Uses:
    uses, unrooted, stored, imported = _scanned(code)
    for inner in (uses_of(each) for each in code.co_consts if type(each) is types.CodeType):
        for use in inner.rooted:
            if use.scope == "local":
                unrooted.update(use.path.suffixes())
            else:
                is_own = use.scope == "closure" and use.variable not in code.co_freevars
                uses.append(use._replace(scope="local") if is_own else use)
        unrooted |= inner.unrooted
        stored |= inner.stored
        imported |= inner.imported
    count = code.co_argcount + code.co_kwonlyargcount
    parameters = set(code.co_varnames[:count])
    reassigned = {use.variable for use in uses if use.scope == "local" and use.path == Path((), True)}
    rooted = {Use("local", name, Path(())) for name in parameters & reassigned}
    for use in uses:
        if use.scope != "local" or use.variable in parameters - reassigned:
            rooted.add(use)
        else:
            unrooted.update(use.path.suffixes())
    return Uses(frozenset(rooted), frozenset(unrooted), frozenset(stored), frozenset(imported))


def attribute(name: str, is_store: bool = False) -> Path:
    return Path((Step(True, name),), is_store)


def _scanned(code: types.CodeType) -> tuple[list[Use], set[Path], set[Any], set[tuple[str, int]]]:
    instructions = list(_instructions(code))
    uses: list[Use] = []
    unrooted: set[Path] = set()
    stored = {each.argument for each in instructions if each.kind in ("store attribute", "store global")}
    imported: set[tuple[str, int]] = set()
    at, reflected = 0, None
    while at < len(instructions):
        kind, name, _ = instructions[at]
        at += 1
        scope: Scope = "global" if kind.endswith("global") else "closure" if name in code.co_freevars else "local"
        given = _name_given(instructions, at) if kind == "load global" and name in _BY_NAME else None
        if isinstance(given, str):
            unrooted.add(attribute(given, is_store := name in ("setattr", "delattr")))
            stored.update([given] if is_store else [])
        elif given and name in ("getattr", "hasattr"):
            reflected = at
        elif kind == "load global" and name == "super":
            uses += [Use("local", first, Path(())) for first in code.co_varnames[: min(code.co_argcount, 1)]]
        elif kind in ("load", "load global", "attribute"):
            is_measured = at > 1 and instructions[at - 2][:2] == ("load global", "len")
            is_reflected = reflected == at - 1
            at, steps, is_store = _steps(instructions, at)
            if is_measured and kind != "attribute" and instructions[at] == ("CALL", 1, False):
                steps += (LENGTH,)
            steps += (ANY,) * is_reflected
            if kind == "attribute":
                unrooted.update(Path((Step(True, name), *steps), is_store).suffixes())
            else:
                uses.append(Use(scope, name, Path(steps, is_store)))
            if steps and (is_store or instructions[at - 2].kind == "COPY"):
                stored.add(steps[-1].key)
        elif kind in ("store", "store global"):
            uses.append(Use(scope, name, Path((), True)))
            stored.update([name] if scope == "closure" else [])
        elif kind == "store attribute":
            unrooted.add(attribute(name, True))
        elif kind == "IMPORT_NAME":
            imported.add((name, instructions[at - 3].argument))
        elif kind == "IMPORT_FROM":
            unrooted.add(attribute(name))
        elif kind == "MATCH_CLASS":
            unrooted.add(Path((ANY,)))
    return uses, unrooted, stored, imported


def _steps(instructions: list[_Instruction], at: int) -> tuple[int, tuple[Step, ...], bool]:
    """Those from this position on. It gives the position after them, and whether the last is a store."""
    steps: list[Step] = []
    while True:
        ahead = _unbranched(instructions[at : at + 4])
        kinds = [each.kind for each in ahead]
        if kinds[:1] == ["method"]:
            return at + 1, (*steps, CALL), False
        if kinds[:1] in (["attribute"], ["store attribute"]):
            length, step = 1, Step(True, ahead[0].argument)
        elif kinds[:2] == ["COPY", "attribute"] and ahead[0].argument == 1:  # x.name += ...
            length, step = 2, Step(True, ahead[1].argument)
        elif kinds == ["constant", "COPY", "COPY", "item"] and type(ahead[0].argument) in (int, str):  # x["key"] += ...
            length, step = 4, Step(False, ahead[0].argument)
        elif kinds[:2] in (["constant", "item"], ["constant", "store item"]) and type(ahead[0].argument) in (int, str):
            length, step = 2, Step(False, ahead[0].argument)
        else:
            return at, tuple(steps), False
        at += length
        steps.append(step)
        if (is_store := kinds[length - 1].startswith("store")) or "COPY" in kinds[:length]:
            return at, tuple(steps), is_store


def _name_given(instructions: list[_Instruction], at: int) -> str | Step | None:
    """For a call like ``getattr(x.y, name, default)`` whose arguments start here: a literal name, or else `ANY`.

    It is None unless the first argument is a path, and the others are paths, constants or f-strings.
    """
    if instructions[at].kind not in ("load", "load global"):
        return None
    at = _steps(instructions, at + 1)[0]
    others: list[str | Step] = []
    while not instructions[at].is_target:
        kind, argument, _ = instructions[at]
        at += 1
        if kind == "CALL" and others and argument == len(others) + 1:
            return others[0]
        if kind == "constant":
            others.append(argument if type(argument) is str else ANY)
        elif kind in ("load", "load global"):
            at = _steps(instructions, at)[0]
            others.append(ANY)
        elif kind == "BUILD_STRING" and argument <= len(others):
            others[-argument:] = [ANY]
        elif kind in ("FORMAT_VALUE", "FORMAT_SIMPLE") and others:
            others[-1] = ANY
        else:
            break
    return None


def _unbranched(instructions: list[_Instruction]) -> list[_Instruction]:
    """Up to the first that a jump leads to, which may find something else on the stack."""
    return instructions[: next((i for i, each in enumerate(instructions) if each.is_target), None)]


def _instructions(code: types.CodeType) -> Iterator[_Instruction]:
    """In terms that all versions of Python share."""
    cells, is_target = {*code.co_cellvars, *code.co_freevars}, False
    for each in dis.get_instructions(code):
        is_target |= each.is_jump_target
        if each.opname in _SKIPPED:
            continue
        is_target |= each.opname == "LOAD_SUPER_ATTR"  # it is no attribute of what was loaded last
        if "_FAST" in each.opname:  # one instruction may store or load two variables
            names = each.argval if isinstance(each.argval, tuple) else (each.argval,)
            kinds = ["load" if word == "LOAD" else "store" for word in each.opname.split("_") if word in _ACTIONS]
            for kind, name in zip(kinds, names, strict=True):
                yield _Instruction("cell" if kind == "load" and name in cells else kind, name, is_target)
                is_target = False
        else:
            is_item = each.opname == "BINARY_OP" and each.argrepr == "[]"
            yield _Instruction("item" if is_item else _KINDS.get(each.opname, each.opname), each.argval, is_target)
            if each.opname == "LOAD_METHOD" or (each.opname == "LOAD_ATTR" and "NULL|self" in each.argrepr):
                yield _Instruction("method", None, False)
        is_target = False
