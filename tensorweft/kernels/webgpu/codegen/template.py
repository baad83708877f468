"""Filling in the files of `wgsl/`.

A template is WGSL with ``${name}`` holes and these lines, which nest:

    #for item in items      over a sequence, or over range(items) if that is a number; `item` may be "a, b"
    #if flag                with an optional #else
    #end

The files of `wgsl/library/` have no holes. A shader gets just the functions from them that it calls.
"""

import functools
import re
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any, NamedTuple

from tensorweft.engine.errors import invalid

_HOLE = re.compile(r"\$\{(\w+)\}")
_CALL = re.compile(r"(?<![\w$])(\w+)\(")
_DECLARATION = re.compile(r"\b(?:alias|const|fn|override|struct|var\s*<[^>]*>|var)\s*\b(\w+)")
_ALIAS = re.compile(r"\balias\s+(\w+)\s*=([^;{}]*);")
_BEFORE_TYPE = (
    r"(?::|->|\balias\s+\w+\s*=|\bptr\s*<\s*\w+\s*,"
    r"|\b(?:array|atomic|bitcast|mat\dx\d|vec\d|subgroupMatrixLoad)\s*<)\s*"
)


class _Block(NamedTuple):
    words: list[str]
    body: list[Any]
    otherwise: list[Any]


@functools.cache
def _files() -> dict[str, Any]:
    """The backend's templates, by base name."""
    found = [resources.files("tensorweft.kernels.webgpu")]
    for each in found:
        if each.is_dir() and each.name not in ("library", "__pycache__"):
            found += each.iterdir()
    return {each.name.removesuffix(".wgsl"): each for each in found if each.name.endswith(".wgsl")}


@functools.cache
def _parse(name: str) -> list[Any]:
    top: list[Any] = []
    open_lists = [top]
    for line in _files()[name].read_text(encoding="utf-8").splitlines():
        words = line.replace(",", " ").split() or [""]
        if words[0] in ("#for", "#if"):
            open_lists[-1].append(block := _Block(words, [], []))
            open_lists.append(block.body)
        elif words[0] == "#else":
            open_lists[-1] = open_lists[-2][-1].otherwise
        elif words[0] == "#end":
            open_lists.pop()
        elif not words[0].startswith("//"):
            open_lists[-1].append(line)
    return top


def _expand(parts: list[Any], holes: Mapping[str, Any]) -> Iterator[str]:
    for part in parts:
        if isinstance(part, str):
            yield _HOLE.sub(lambda hole: str(holes[hole[1]]), part)
        elif part.words[0] == "#if":
            yield from _expand(part.body if holes[part.words[1]] else part.otherwise, holes)
        else:
            names, items = part.words[1:-2], holes[part.words[-1]]
            item: Any
            for item in range(items) if isinstance(items, int) else items:
                bound = dict(zip(names, item if len(names) > 1 else [item], strict=True))
                yield from _expand(part.body, {**holes, **bound})


def render(template: str, /, **holes: Any) -> str:
    """`lanes`, the four elements of a quad, is always defined."""
    return "\n".join(_expand(_parse(template), {"lanes": 4, **holes})) + "\n"


@functools.cache
def _library() -> dict[str, str]:
    files = [file for file in (resources.files(__package__) / "library").iterdir() if file.name.endswith(".wgsl")]
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    return {match[1]: match[0] for match in re.finditer(r"^fn (\w+)\(.*?^}\n", text, re.MULTILINE | re.DOTALL)}


class Preamble(NamedTuple):
    """WGSL from outside. It starts the module, where its lines keep their numbers."""

    code: str
    support: str
    """Ours, for it to call."""


def declared(source: str) -> set[str]:
    """The names that a module declares at its top level."""
    depth, outside = 0, []
    for piece in re.split(r"([{}])", source):
        outside += [piece] * (depth == 0)
        depth += (piece == "{") - (piece == "}")
    return set(_DECLARATION.findall(" ".join(outside)))


def _without_aliases(module: str) -> str:
    """With each alias written out wherever a type can stand. Elsewhere its name is a variable's or a member's.

    naga takes an alias for a type of its own, and then defines its HLSL helpers twice. Safari 26 miscompiles an array
    that is constructed through one.
    """
    while alias := _ALIAS.search(module):
        name, meaning = alias[1], " ".join(alias[2].split())
        module = module[: alias.start()] + "\n" * alias[0].count("\n") + module[alias.end() :]
        if name in module:
            _refuse_shadowing(name, meaning, module)
            uses = re.compile(rf"({_BEFORE_TYPE}){name}\b|(?<![\w@]){name}(?=\s*\()")
            module = uses.sub(r"\g<1>" + meaning.replace("\\", r"\\"), module)
    return module


def _refuse_shadowing(alias: str, meaning: str, module: str) -> None:
    """Written out in a function, a name in an alias's meaning would be taken for a local one."""
    for name in set(re.findall(r"\w+", meaning)) & set(re.findall(r"\bconst\s+(\w+)", module)):
        if len(re.findall(rf"\b(?:const|let|var)\s+{name}\b", re.sub("//.*", "", module))) > 1:
            message = f"the WGSL's alias {alias} is written out where it is used, but {name} in it is declared twice."
            raise invalid(ValueError, f"{message} Rename the local {name}.")


def link(source: str, preamble: Preamble | None = None) -> str:
    """`source`, followed by the library functions that it needs, with no aliases left. Lines keep their numbers.

    Beside a preamble, a ``$`` in `source` marks a name as the preamble's. Our own names yield to those.
    """
    library, texts, linked = _library(), [source + preamble.support if preamble else source], set()
    for text in texts:
        for name in _CALL.findall(text):
            if name in library and name not in linked:
                linked.add(name)
                texts.append(library[name])
    ours = "\n".join([*texts, render("aliases")])
    if preamble is None:
        return _without_aliases(ours)
    theirs = declared(preamble.code) | set(re.findall(r"\$(\w+)", ours))
    if hidden := sorted(theirs & set(_CALL.findall(ours)) - declared(ours)):
        message = f"the WGSL declares {hidden[0]}, and so hides a built-in function that our part of the shader calls."
        raise invalid(ValueError, f"{message} Rename it.")
    for name in theirs & declared(ours) - {"main", "uniforms"}:
        ours = re.sub(rf"(?<![\w.$]){name}\b", f"tensorweft_{name}", ours)
    return _without_aliases(f"{preamble.code}\n{ours.replace('$', '')}")
