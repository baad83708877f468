"""WGSL templates: the `.wgsl` files that lie beside the Python that fills them.

A template starts by declaring what it needs:

    #include "launch/rows.wgsl"     another template, by its path in `kernels/webgpu`, whose parameters come with it
    #parameter name: what it is     a value that Python must give

In the WGSL that follows, ``${name}`` is replaced by that value, and these lines, which nest, repeat or choose text:

    #for item in items              over a sequence, or over range(items) for a number; `item` may be "a, b"
    #if flag                        or "#if not flag", with an optional #else
    #end

The launcher gives every kernel's template two more values, which need no declaration: `workgroup_size` and
`has_subgroups`. Lines that are only a comment are left out of the shader.
"""

import functools
import re
from collections.abc import Hashable, Iterator, Mapping, Set
from importlib import resources
from typing import Any, NamedTuple, TypeAlias

from tensorweft.engine.errors import invalid

_ROOT = resources.files("tensorweft.kernels.webgpu")
_FROM_LAUNCHER = frozenset({"workgroup_size", "has_subgroups"})
_REFERENCE = re.compile(r"\$\{(\w+)\}")
_DIRECTIVE = re.compile(
    r'#include "(?P<path>[^"]+)"|#parameter (?P<parameter>\w+): \S.*'
    r"|#for (?P<variables>\w+(?:, \w+)*) in (?P<items>\w+)|#if (?P<negated>not )?(?P<flag>\w+)|#else|#end"
)


class Template(NamedTuple):
    """A template, by its path in `kernels/webgpu`. The file is read when it is first filled."""

    path: str

    def fill(self, /, **parameters: Hashable) -> "FilledTemplate":
        """Give a value to each parameter that it or its includes declare, and to no other."""
        declared = _parse(self.path).parameters
        if parameters.keys() != declared:
            faults = [f"{name} is missing" for name in sorted(declared - parameters.keys())]
            faults += [f"{name} is unknown" for name in sorted(parameters.keys() - declared)]
            message = f"the template {self.path} takes the parameters {sorted(declared)}, but {' and '.join(faults)}."
            raise invalid(TypeError, f"{message} Correct the call, or the template's #parameter lines.")
        return FilledTemplate(self, tuple(parameters.items()))


class FilledTemplate(NamedTuple):
    """A template with its parameters' values. It is the key of a shader, and may be a value in another template."""

    template: Template
    parameters: tuple[tuple[str, Hashable], ...]

    def replace(self, /, **changes: Hashable) -> "FilledTemplate":
        return self.template.fill(**dict(self.parameters, **changes))

    def render(self, /, **from_launcher: Hashable) -> str:
        return "".join(_render(self.template.path, dict(self.parameters, **from_launcher), set()))

    def __str__(self) -> str:
        return self.render()


class _Include(NamedTuple):
    path: str


class _If(NamedTuple):
    flag: str
    if_true: "list[_Node]"
    if_false: "list[_Node]"


class _For(NamedTuple):
    variables: list[str]
    items: str
    """A name, or a number in digits."""
    body: "list[_Node]"


_Node: TypeAlias = str | _Include | _If | _For
"""A string is some lines of WGSL, as a format string."""


class _Parsed(NamedTuple):
    parameters: Set[str]
    body: list[_Node]


class _OpenBlock(NamedTuple):
    """A block that has not met its #end yet."""

    body: list[_Node]
    variables: Set[str]
    """Those of the loops around it."""
    after_else: list[_Node] | None = None


@functools.cache
def _parse(path: str) -> _Parsed:
    def fault(problem: str, remedy: str, kind: type[Exception] = ValueError) -> Exception:
        return invalid(kind, f"the template {path} {problem}. {remedy}")

    own, included, used = set[str](), set[str](), set[str]()
    blocks, is_at_top = [_OpenBlock([], frozenset())], True
    for line in _ROOT.joinpath(*path.split("/")).read_text(encoding="utf-8").splitlines():
        (body, variables, after_else), text = blocks[-1], line.strip()
        if text.startswith("//") or (is_at_top and not text):
            continue
        if not text.startswith("#"):
            is_at_top, line = False, line.replace("{", "{{").replace("}", "}}")
            for name in _REFERENCE.findall(text) if "$" in text else ():
                line = line.replace("${{" + name + "}}", "{" + name + "}")
                used |= {name} - variables
            body.append(f"{body.pop() if body and isinstance(body[-1], str) else ''}{line}\n")
        elif not (match := _DIRECTIVE.fullmatch(text)):
            raise fault(f"has the line {text!r}, which is no directive", "See codegen/template.py for their forms.")
        elif not is_at_top and (match["path"] or match["parameter"]):
            raise fault(f"has the line {text!r} after some WGSL", "Move it to the top.")
        elif match["path"]:
            if not _ROOT.joinpath(*match["path"].split("/")).is_file():
                problem = f"includes {match['path']}, which does not exist"
                raise fault(problem, "Give the path from kernels/webgpu.", FileNotFoundError)
            included |= _parse(match["path"]).parameters
            body.append(_Include(match["path"]))
        elif match["parameter"]:
            own.add(match["parameter"])
        elif match["items"]:
            body.append(loop := _For(match["variables"].split(", "), match["items"], []))
            used |= set() if loop.items.isdigit() else {loop.items} - variables
            blocks.append(_OpenBlock(loop.body, variables | set(loop.variables)))
        elif match["flag"]:
            first, second = list[_Node](), list[_Node]()
            body.append(_If(match["flag"], *((second, first) if match["negated"] else (first, second))))
            used |= {match["flag"]} - variables
            blocks.append(_OpenBlock(first, variables, second))
        elif text == "#else" and after_else is not None:
            blocks[-1] = _OpenBlock(after_else, variables)
        elif text == "#end" and len(blocks) > 1:
            blocks.pop()
        else:
            raise fault(f"has an {text} that belongs to no block", "Remove it.")
    if len(blocks) > 1:
        raise fault("has an #if or a #for that never ends", "Add its #end.")
    if undeclared := used - own - included - _FROM_LAUNCHER:
        raise fault(f"uses {sorted(undeclared)} with no declaration", "Add a #parameter or an #include at its top.")
    if unused := own - used:
        raise fault(f"declares {sorted(unused)} and makes no use of that", "Remove the #parameter line.")
    return _Parsed(own | included, blocks[0].body)


def _render(path: str, values: Mapping[str, Any], included: set[str]) -> Iterator[str]:
    """The pieces of a template's text, or none if it is already among those `included`."""
    if path not in included:
        included.add(path)
        yield from _expand(_parse(path).body, values, included)


def _expand(body: list[_Node], values: Mapping[str, Any], included: set[str]) -> Iterator[str]:
    for node in body:
        if isinstance(node, str):
            yield node.format_map(values)
        elif isinstance(node, _If):
            yield from _expand(node.if_true if values[node.flag] else node.if_false, values, included)
        elif isinstance(node, _For):
            items: Any = int(node.items) if node.items.isdigit() else values[node.items]
            item: Any
            for item in range(items) if isinstance(items, int) else items:
                bound = dict(zip(node.variables, item if len(node.variables) > 1 else [item], strict=True))
                yield from _expand(node.body, {**values, **bound}, included)
        else:
            yield from _render(node.path, values, included)
