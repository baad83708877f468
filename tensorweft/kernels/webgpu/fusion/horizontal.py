"""Horizontal fusion: running independent dispatches as one, which saves launches and fills the GPU.

So the products for Q, K and V become one dispatch, and so do an optimizer's updates of several parameters. It works on
finished shaders, and thus for every kernel: they are linked into one module, with a suffix on each of their names.
"""

import functools
import itertools
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from tensorweft.kernels.webgpu.codegen.costs import MOST_INLINED, inlined_size_of_shader
from tensorweft.kernels.webgpu.codegen.linking import declared, renamed
from tensorweft.kernels.webgpu.codegen.program import ceil_divide
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.device.driver import UNIFORM_BLOCK
from tensorweft.kernels.webgpu.fusion.recorder import Placeholder, RecordedDispatch
from tensorweft.kernels.webgpu.fusion.statements import joined_label
from tensorweft.kernels.webgpu.runtime.array import Constant
from tensorweft.kernels.webgpu.runtime.context import Bindings, KernelContext
from tensorweft.kernels.webgpu.runtime.pacing import Cost

_TEMPLATE = Template("fusion/horizontal.wgsl")
_FEW_GROUPS = 256  # different shaders merge only if they leave the GPU idle, since each mixture is compiled anew
_MOST_BINDINGS = 28  # Metal has 31 slots for buffers, of which wgpu and the uniforms take some
_SLIGHT_WORK = 2**24

_FRAMED = re.compile(r"((?:(?:enable|requires|diagnostic)\b.*\n)*)(?=struct Params \{\n  first_group: u32,\n  zero:)")
_ENTRY_POINT = re.compile(r"@compute @workgroup_size\((\d+)\)")
_BINDING = re.compile(r"@group\(0\) @binding\((\d+)\) var<(?:uniform|storage, (\w+))> (\w+): (.*);")
_SHAREABLE = re.compile(r"^struct (\w+) \{[^}]*\}|^(?:const|var<workgroup>) (\w+)[^;]*;", re.MULTILINE)

_Binding: TypeAlias = tuple[Placeholder, int, str, str]
"""A buffer, an offset, an access mode and a type."""


class _Module(NamedTuple):
    """A shader, taken apart."""

    directives: tuple[str, ...]
    workgroup_size: int
    bindings: tuple[tuple[str, str, str], ...]
    """The access mode, name and type of each storage binding."""
    code: str
    """The rest, with the entry point as an ordinary function."""

    @property
    def cooperates(self) -> bool:
        """Whether its invocations work together."""
        return "var<workgroup>" in self.code or "struct Subgroup" in self.code or "Barrier(" in self.code


@functools.lru_cache(maxsize=1024)
def _module(source: str) -> _Module | None:
    """None for a custom kernel, whose WGSL may have any form."""
    if not (start := _FRAMED.match(source)):
        return None
    bindings = sorted((int(at), mode, name, kind) for at, mode, name, kind in _BINDING.findall(source) if mode)
    code = re.sub(r"@builtin\(\w+\)", "", _ENTRY_POINT.sub("", _BINDING.sub("", source[start.end() :])))
    (size,) = _ENTRY_POINT.findall(source)
    return _Module(tuple(start[1].splitlines()), int(size), tuple(each[1:] for each in bindings), code)


def can_merge(members: Sequence[RecordedDispatch], context: KernelContext) -> bool:
    """Whether dispatches that are independent fit in one, and would gain from that."""
    sources = {each.shader[0] for each in members}
    modules = [module for source in sources if (module := _module(source))]
    if len(modules) < len(sources):
        return False
    # Copies of one shader share their workgroup memory. Different ones would each need their own.
    if len(sources) > 1 and any(each.cooperates for each in modules):
        return False
    # That limit is FXC's, and an adapter with subgroups has another compiler.
    most_inlined = 3 * MOST_INLINED // 2 if context.tuning.subgroups else MOST_INLINED
    return (
        (len(sources) == 1 or max(each.groups for each in members) <= _FEW_GROUPS)
        and _cost(members).work <= 4 * sum(each.cost.work for each in members) + _SLIGHT_WORK
        and len(_bindings(members)[0]) <= min(context.limits.bindings, _MOST_BINDINGS)
        and sum(map(_length, _uniforms(members))) <= UNIFORM_BLOCK
        and sum(inlined_size_of_shader(each.shader[0]) for each in members) <= most_inlined
    )


def merged(members: Sequence[RecordedDispatch]) -> RecordedDispatch:
    if len(members) == 1:
        return members[0]
    bindings, numbers = _bindings(members)
    buffers = list(dict.fromkeys(buffer for buffer, *_ in bindings))
    writable = tuple(mode == "read_write" for _, _, mode, _ in bindings)
    starts = tuple((buffers.index(buffer), start) for buffer, start, _, _ in bindings)
    return RecordedDispatch(
        (_source(tuple(each.shader[0] for each in members), numbers), writable),
        Bindings.of(writable, starts),
        buffers,
        _uniforms(members),
        sum(_groups(members)),
        _cost(members),
        functools.reduce(joined_label, (each.label for each in members)),
    )


def _bindings(members: Sequence[RecordedDispatch]) -> tuple[list[_Binding], tuple[tuple[int, ...], ...]]:
    """The distinct bindings, and for each member the numbers of its own."""
    known: dict[_Binding, int] = {}
    numbers = []
    for each in members:
        module = _module(each.shader[0])
        assert module
        own = zip(each.bindings.starts, module.bindings, strict=True)
        keys = [(each.buffers[i], start, mode, kind) for (i, start), (mode, _, kind) in own]
        numbers.append(tuple(known.setdefault(key, len(known) + 1) for key in keys))
    return list(known), tuple(numbers)


def _groups(members: Sequence[RecordedDispatch]) -> list[int]:
    """Each member's workgroups in the merged dispatch, which has the largest of their workgroup sizes."""
    sizes = [module.workgroup_size for each in members if (module := _module(each.shader[0]))]
    return [ceil_divide(each.groups, max(sizes) // size) for each, size in zip(members, sizes, strict=True)]


def _length(piece: bytes | Constant) -> int:
    return len(piece if isinstance(piece, bytes) else piece.bits)


def _uniforms(members: Sequence[RecordedDispatch]) -> list[bytes | Constant]:
    """The pieces of the struct `Uniforms` in horizontal.wgsl."""
    bounds = itertools.pairwise(itertools.accumulate(_groups(members), initial=0))
    words = [word for pair, each in zip(bounds, members, strict=True) for word in (*pair, each.groups)]
    header = struct.pack(f"<{1 + len(words)}I", 0, *words)
    parts: list[Sequence[bytes | Constant]] = [[header], *(each.uniforms for each in members)]
    return [piece for part in parts for piece in (*part, bytes(-sum(map(_length, part)) % 16))]


def _cost(members: Sequence[RecordedDispatch]) -> Cost:
    """A dispatch may be cut between any workgroups, so each counts as the costliest, and is certain of the least."""
    groups, costs = _groups(members), [each.cost for each in members]
    return Cost(
        max(each.work * sum(groups) // own for each, own in zip(costs, groups, strict=True)),
        min(each.certain_work * sum(groups) // own for each, own in zip(costs, groups, strict=True)),
        max(each.latency for each in costs),
        sum(each.nbytes for each in costs),
        all(each.is_output_new for each in costs),
    )


@functools.lru_cache(maxsize=256)
def _source(sources: tuple[str, ...], numbers: tuple[tuple[int, ...], ...]) -> str:
    directives, declarations, texts, members = dict[str, None](), {}, [], []
    for i, (source, own_numbers) in enumerate(zip(sources, numbers, strict=True)):
        module, original = _module(source), sources.index(source)
        assert module
        names = {name: f"{name}_m{i}" for name in declared(module.code)}
        names |= {(name := a or b): f"{name}_m{original}" for a, b in _SHAREABLE.findall(module.code)}
        names["uniforms"] = f"uniforms.member_{i}"
        for number, (mode, name, kind) in zip(own_numbers, module.bindings, strict=True):
            names[name] = f"binding_{number}"
            declarations[number] = f"@group(0) @binding({number}) var<storage, {mode}> binding_{number}: {kind};"
        directives |= dict.fromkeys(module.directives)
        texts.append(renamed(module.code if original == i else _SHAREABLE.sub("", module.code), names))
        members.append((i, names["Params"], module.workgroup_size, "Subgroup" in names))
    sizes, with_subgroups = {each[2] for each in members}, any(each[3] for each in members)
    entry_point = _TEMPLATE.fill(
        members=tuple(members), size=max(sizes), is_uniform=len(sizes) == 1, with_subgroups=with_subgroups
    )
    return "\n".join([*directives, entry_point.render(), *declarations.values(), *texts])
