"""Completing a shader's text: adding the library functions that it calls, and writing out its type aliases.

The files of `library/` are plain WGSL, with no template parameters. They need no include, since `link` finds their
functions by name.
"""

import functools
import re
from collections.abc import Mapping
from importlib import resources
from typing import NamedTuple

from tensorweft.engine.errors import invalid
from tensorweft.kernels.webgpu.codegen.template import Template

_CALL = re.compile(r"(?<![\w$])(\w+)\(")
_DECLARATION = re.compile(r"\b(?:alias|const|fn|override|struct|var\s*<[^>]*>|var)\s*\b(\w+)")
# Only after a field's name do a colon and a closing brace follow, with no other brace and no semicolon in between.
_NAME = re.compile(r"(?<![\w@.])[A-Za-z_]\w*\b(?!:[^{};]*\})")
_ALIAS = re.compile(r"\balias\s+(\w+)\s*=([^;{}]*);")
_BEFORE_TYPE = (
    r"(?::|->|\balias\s+\w+\s*=|\bptr\s*<\s*\w+\s*,"
    r"|\b(?:array|atomic|bitcast|mat\dx\d|vec\d|subgroupMatrixLoad)\s*<)\s*"
)
_ALIASES = Template("codegen/aliases.wgsl")


@functools.cache
def _library() -> dict[str, str]:
    """The text of each library function, by name."""
    files = [file for file in (resources.files(__package__) / "library").iterdir() if file.name.endswith(".wgsl")]
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    return {match[1]: match[0] for match in re.finditer(r"^fn (\w+)\(.*?^}\n", text, re.MULTILINE | re.DOTALL)}


class Preamble(NamedTuple):
    """The WGSL of a custom kernel. It starts the module, so that compilers report its own line numbers."""

    code: str
    support: str
    """Our definitions for it to call."""


def declared(source: str) -> set[str]:
    """The names that a module declares at its top level."""
    depth, outside = 0, []
    for piece in re.split(r"([{}])", source):
        outside += [piece] * (depth == 0)
        depth += (piece == "{") - (piece == "}")
    return set(_DECLARATION.findall(" ".join(outside)))


def renamed(source: str, names: Mapping[str, str]) -> str:
    """`source` with other words in place of some names. Attributes and the fields of structs keep theirs."""
    return _NAME.sub(lambda word: names.get(word[0], word[0]), source)


def _without_aliases(module: str) -> str:
    """The module with each alias written out wherever a type can stand. Elsewhere that name is a variable's or a
    field's.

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
    """Raise if an alias names a constant that a local hides: once written out, it would refer to the local."""
    for name in set(re.findall(r"\w+", meaning)) & set(re.findall(r"\bconst\s+(\w+)", module)):
        if len(re.findall(rf"\b(?:const|let|var)\s+{name}\b", re.sub("//.*", "", module))) > 1:
            message = f"the WGSL's alias {alias} is written out where it is used, but {name} in it is declared twice."
            raise invalid(ValueError, f"{message} Rename the local {name}.")


def link(source: str, preamble: Preamble | None = None) -> str:
    """`source`, followed by the library functions that it needs, with no aliases left. Lines keep their numbers.

    With a preamble, ``$name`` in `source` refers to the preamble's `name`. Where the preamble declares a name that we
    declare too, ours gets a prefix.
    """
    library, texts, linked = _library(), [source + preamble.support if preamble else source], set()
    for text in texts:
        for name in _CALL.findall(text):
            if name in library and name not in linked:
                linked.add(name)
                texts.append(library[name])
    ours = "\n".join([*texts, _ALIASES.fill().render()])
    if preamble is None:
        return _without_aliases(ours)
    theirs = declared(preamble.code) | set(re.findall(r"\$(\w+)", ours))
    if hidden := sorted(theirs & set(_CALL.findall(ours)) - declared(ours)):
        message = f"the WGSL declares {hidden[0]}, and so hides a built-in function that our part of the shader calls."
        raise invalid(ValueError, f"{message} Rename it.")
    for name in theirs & declared(ours) - {"main", "uniforms"}:
        ours = re.sub(rf"(?<![\w.$]){name}\b", f"tensorweft_{name}", ours)
    return _without_aliases(f"{preamble.code}\n{ours.replace('$', '')}")
