"""Reading from a function's bytecode which variables, attributes and items it may use.

``self.config["rate"]`` is an *access path* that is *rooted* at a variable. A path is *unrooted* if it starts at an
unknown object, such as a loop's variable or the result of a call: ``layer.scale`` in ``for layer in self.layers``.

An instruction that is not understood ends a path. That is safe, since the whole object at the end of a path counts as
used.
"""

import dis
import functools
import re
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
_BY_NAME = {"getattr": False, "hasattr": False, "setattr": True, "delattr": True, "__setattr__": True}
"""The functions that take an object and the name of an attribute, each with whether it stores."""


class NameAccess(NamedTuple):
    """One step of a path: ``.key`` or ``[key]``."""

    is_attribute: bool
    key: Any


LENGTH = NameAccess(True, "len()")
"""The last step of a path that is passed to `len`."""
CALL = NameAccess(True, "()")
"""The last step of a path that is called as a method. So ``x.step()`` does not guard a counter named `step`."""
ANY = NameAccess(True, "*")
"""The last step of a path that is passed to `getattr` with a computed name."""

_ENDINGS = {"len": LENGTH, "getattr": ANY, "hasattr": ANY, "vars": NameAccess(True, "__dict__")}


class AccessPath(NamedTuple):
    steps: tuple[NameAccess, ...]
    is_store: bool = False
    """Whether the last step is only assigned to or deleted, and not read."""

    def suffixes(self, start: int = 0) -> list["AccessPath"]:
        """The tails of the path that start at an attribute: for ``.a.b`` they are ``.a.b`` and ``.b``.

        As unrooted paths they cover this one when nothing is known about the objects along it.
        """
        starts = [i for i, step in enumerate(self.steps) if step.is_attribute and step not in (CALL, LENGTH)]
        return [AccessPath(self.steps[i:], self.is_store) for i in starts if i >= start]


class Use(NamedTuple):
    """A path from a variable."""

    scope: Scope
    variable: str
    path: AccessPath


class Uses(NamedTuple):
    """All that a function uses, including the functions defined inside it."""

    rooted: frozenset[Use]
    """The paths from globals, closure variables and parameters."""
    unrooted: frozenset[AccessPath]
    """The paths from unknown objects."""
    stored: frozenset[Any]
    """All the variables, attributes and literal keys that are assigned to, except local variables."""
    imported: frozenset[tuple[str, int]]
    """The modules that it imports, each with the number of dots before its name."""


class _Instruction(NamedTuple):
    kind: str
    argument: Any
    is_target: bool
    """Whether a jump leads to it."""
    depth: int
    """The depth of the stack after it. Only differences count, between instructions with no jump between them."""


def codes_within(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for each in code.co_consts:
        if type(each) is types.CodeType:
            yield from codes_within(each)


@functools.lru_cache(maxsize=4096)
def uses_of(code: types.CodeType) -> Uses:
    uses, unrooted, stored, imported = _analyze(code)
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
    reassigned = {use.variable for use in uses if use.scope == "local" and use.path == AccessPath((), True)}
    rooted = {Use("local", name, AccessPath(())) for name in parameters & reassigned}
    for use in uses:
        if use.scope != "local" or use.variable in parameters - reassigned:
            rooted.add(use)
        else:
            unrooted.update(use.path.suffixes())
    return Uses(frozenset(rooted), frozenset(unrooted), frozenset(stored), frozenset(imported))


def attribute(name: str, is_store: bool = False) -> AccessPath:
    return AccessPath((NameAccess(True, name),), is_store)


def _analyze(code: types.CodeType) -> tuple[list[Use], set[AccessPath], set[Any], set[tuple[str, int]]]:
    """The parts of `Uses` for one code object, without those nested in it."""
    instructions = list(_instructions(code))
    uses: list[Use] = []
    unrooted: set[AccessPath] = set()
    stored = {each.argument for each in instructions if each.kind in ("store attribute", "store global")}
    imported: set[tuple[str, int]] = set()
    endings: dict[int, NameAccess] = {}  # for the paths that start at these positions
    at = 0
    while at < len(instructions):
        kind, name, *_ = instructions[start := at]
        at += 1
        scope: Scope = "global" if kind.endswith("global") else "closure" if name in code.co_freevars else "local"
        if kind == "load global" and name == "super":
            uses += [Use("local", first, AccessPath(())) for first in code.co_varnames[: min(code.co_argcount, 1)]]
        elif kind in ("load", "load global", "attribute"):
            at, steps, is_store = _steps(instructions, at)
            steps += (endings[start],) if start in endings else ()
            is_bypass = name == "object" and steps[1:] == (CALL,)  # such as object.__setattr__(self, "name", value)
            callee = steps[0].key if is_bypass else name if kind == "load global" and not steps else ""
            if callee in _ENDINGS or callee in _BY_NAME:
                is_path, literal = _arguments(instructions, at)
                if callee in _BY_NAME and literal:
                    unrooted.add(attribute(literal, _BY_NAME[callee]))
                    stored.update([literal] if _BY_NAME[callee] else [])
                    continue
                if callee in _ENDINGS and is_path:
                    endings[at] = _ENDINGS[callee]
                    if callee != "len":  # `len` may be the user's own function
                        continue
            if kind == "attribute" or is_bypass:
                unrooted.update(AccessPath((NameAccess(True, name), *steps), is_store).suffixes())
            else:
                uses.append(Use(scope, name, AccessPath(steps, is_store)))
            if steps and (is_store or instructions[at - 2].kind == "COPY"):
                stored.add(steps[-1].key)
        elif kind in ("store", "store global"):
            uses.append(Use(scope, name, AccessPath((), True)))
            stored.update([name] if scope == "closure" else [])
        elif kind == "store attribute":
            unrooted.add(attribute(name, True))
        elif kind == "IMPORT_NAME":
            imported.add((name, instructions[at - 3].argument))
        elif kind == "constant" and type(name) is str:  # as in "{0.rate}".format(settings)
            unrooted.update(map(attribute, re.findall(r"\.(\w+)(?=[^{}]*\})", name)))
        elif kind == "IMPORT_FROM":
            unrooted.add(attribute(name))
        elif kind == "MATCH_CLASS":  # its argument counts the patterns that go by position
            unrooted.update([AccessPath((ANY,))] if name else map(attribute, instructions[at - 2].argument))
    return uses, unrooted, stored, imported


def _steps(instructions: list[_Instruction], at: int) -> tuple[int, tuple[NameAccess, ...], bool]:
    """Read the steps of a path from position `at`. Return the next position, the steps, and whether the last stores."""
    steps: list[NameAccess] = []
    while True:
        ahead = _until_jump_target(instructions[at : at + 4])
        kinds = [each.kind for each in ahead]
        if kinds[:1] == ["method"]:
            return at + 1, (*steps, CALL), False
        if kinds[:1] in (["attribute"], ["store attribute"]):
            length, step = 1, NameAccess(True, ahead[0].argument)
        elif kinds[:2] == ["COPY", "attribute"] and ahead[0].argument == 1:  # x.name += ...
            length, step = 2, NameAccess(True, ahead[1].argument)
        elif kinds == ["constant", "COPY", "COPY", "item"] and type(ahead[0].argument) in (int, str):  # x["key"] += ...
            length, step = 4, NameAccess(False, ahead[0].argument)
        elif kinds[:2] in (["constant", "item"], ["constant", "store item"]) and type(ahead[0].argument) in (int, str):
            length, step = 2, NameAccess(False, ahead[0].argument)
        else:
            return at, tuple(steps), False
        at += length
        steps.append(step)
        if (is_store := kinds[length - 1].startswith("store")) or "COPY" in kinds[:length]:
            return at, tuple(steps), is_store


def _arguments(instructions: list[_Instruction], at: int) -> tuple[bool, str | None]:
    """Inspect a call whose arguments start at `at`.

    Return whether the first argument is a path, and the second argument if it is a literal string.
    """
    base = instructions[at - 1].depth
    last: dict[int, int] = {}  # for each count of arguments, the last instruction to leave so many
    for i, (kind, argument, is_target, depth) in enumerate(instructions[at:], at):
        if is_target or "JUMP" in kind:
            break
        if depth <= base:
            if kind != "CALL" or depth != base - 1 or instructions[i - 1].depth != base + argument or not argument:
                break
            is_variable = instructions[at].kind in ("load", "load global")
            second = instructions[last.get(2, i)]
            is_literal = argument > 1 and second.kind == "constant" and type(second.argument) is str
            is_path = is_variable and last.get(1) == _steps(instructions, at + 1)[0] - 1
            return is_path, second.argument if is_literal else None
        last[depth - base] = i
    return False, None


def _until_jump_target(instructions: list[_Instruction]) -> list[_Instruction]:
    """The instructions before the first jump target, where something else may be on the stack."""
    return instructions[: next((i for i, each in enumerate(instructions) if each.is_target), None)]


def _instructions(code: types.CodeType) -> Iterator[_Instruction]:
    """The instructions of `code`, normalized across the versions of Python."""
    cells, is_target, depth = {*code.co_cellvars, *code.co_freevars}, False, 0
    for each in dis.get_instructions(code):
        is_target |= each.is_jump_target
        before, depth = depth, depth + dis.stack_effect(each.opcode, each.arg, jump=False)
        if each.opname in _SKIPPED:
            continue
        is_target |= each.opname == "LOAD_SUPER_ATTR"  # its object is not what was loaded last
        if "_FAST" in each.opname:  # one instruction may store or load two variables
            names = each.argval if isinstance(each.argval, tuple) else (each.argval,)
            kinds = ["load" if word == "LOAD" else "store" for word in each.opname.split("_") if word in _ACTIONS]
            for kind, name in zip(kinds, names, strict=True):
                before += 1 if kind == "load" else -1
                yield _Instruction("cell" if kind == "load" and name in cells else kind, name, is_target, before)
                is_target = False
        else:
            is_item = each.opname == "BINARY_OP" and each.argrepr == "[]"
            kind = "item" if is_item else _KINDS.get(each.opname, each.opname)
            yield _Instruction(kind, each.argval, is_target, depth)
            if each.opname == "LOAD_METHOD" or (each.opname == "LOAD_ATTR" and "NULL|self" in each.argrepr):
                yield _Instruction("method", None, False, depth)
        is_target = False
