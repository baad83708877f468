"""A kernel from a whole compute shader, with plain arrays for its bindings."""

import inspect
import math
import operator
import re
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tensorweft.engine import dtypes
from tensorweft.engine.arguments import fingerprint
from tensorweft.engine.dtypes import DType, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.kernels.webgpu.codegen.costs import work_of
from tensorweft.kernels.webgpu.codegen.linking import Preamble, link
from tensorweft.kernels.webgpu.codegen.storage import TYPES
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.custom.calls import call_key
from tensorweft.kernels.webgpu.custom.entry_point import as_plain_function
from tensorweft.kernels.webgpu.custom.source import WgslSource, check_name, explain, kernel_functions
from tensorweft.kernels.webgpu.device.driver import UNIFORM_BLOCK, CompilationMessage
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.elementwise import cast
from tensorweft.kernels.webgpu.launch.launcher import packed
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.context import Bindings, KernelContext
from tensorweft.kernels.webgpu.runtime.layout import Layout, dense
from tensorweft.kernels.webgpu.runtime.pacing import Cost

_FRAME = Template("custom/shader.wgsl")
_SCALARS = {"f32": dtypes.float32, "i32": dtypes.int32, "u32": dtypes.uint32}
_ELEMENTS = {
    spelling: dtype
    for scalar, dtype in _SCALARS.items()
    for spelling in (scalar, *(f"vec{n}{ending}" for n in (2, 4) for ending in (scalar[0], f"<{scalar}>")))
}
_ATOMICS = {"atomic<i32>": dtypes.int32, "atomic<u32>": dtypes.uint32}
_FORMATS = {"f32": "f", "i32": "i", "u32": "I"}
_WIDENED = {dtype: codec.computed_as for dtype, codec in TYPES.items()} | {dtypes.bool_: dtypes.uint32}
_MOST_UNIFORMS = UNIFORM_BLOCK // 4 - 8
_WORKGROUP, _LEAST_WORK = 64, 1024  # guesses of a workgroup's size and of an invocation's work

OfArguments = Callable[[dict[str, Any]], Any]


class _Output(NamedTuple):
    layout: Layout
    cleared: bool
    dtype: DType
    """The dtype that the output is cast to after the dispatch."""


class _PreparedLaunch(NamedTuple):
    """What is cached for the layouts of a call's inputs and the values of its attrs."""

    pipeline: Any
    conversions: list[tuple[str, DType | None]]
    """For each input, its name, and the dtype to copy it to, or None if it is bound as it is."""
    outputs: list[_Output]
    uniforms: bytes
    groups: int
    cost: Cost


class ShaderKernel:
    def __init__(
        self,
        text: WgslSource,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        uniforms: Mapping[str, Any],
        grid: Any,
    ) -> None:
        for what, declared in {"inputs": inputs, "outputs": outputs, "uniforms": uniforms}.items():
            if not isinstance(declared, Mapping):
                raise invalid(TypeError, f"{what} must be a dict by name, but got {brief(declared)}. Give each a type.")
        if len(uniforms) > _MOST_UNIFORMS:
            message = f"a shader has at most {_MOST_UNIFORMS} uniforms, but got {len(uniforms)}."
            raise invalid(ValueError, f"{message} Pass some in a tensor.")
        read = {name: _checked_type(name, each, _ELEMENTS) for name, each in inputs.items()}
        written = {name: _typed_callback(name, each, _ELEMENTS | _ATOMICS) for name, each in outputs.items()}
        fields = {name: _typed_callback(name, each, _SCALARS, or_attr=True) for name, each in uniforms.items()}

        self._inputs = [(name, _ELEMENTS[each]) for name, each in read.items()]
        self._outputs = [
            (name, (_ELEMENTS | _ATOMICS)[each], each in _ATOMICS, callback)
            for name, (each, callback) in written.items()
        ]
        self._uniforms = fields
        self._packing = struct.Struct("<I" + "".join(_FORMATS[each] for each, _ in fields.values()))
        self._grid = _callback("grid", grid)

        arrays = [("read", *each) for each in read.items()]
        arrays += [("read_write", name, each) for name, (each, _) in written.items()]
        writable = tuple(mode != "read" for mode, _, _ in arrays)
        starts = tuple((i, 0) for i in range(len(arrays)))
        self._bindings = Bindings.of(writable, starts)
        self._text, self._source = text, _module(text, arrays, {name: each for name, (each, _) in fields.items()})

    def __call__(self, /, **arguments: Any) -> Any:
        try:
            context, key = call_key(self, arguments, fingerprint)
        except TypeError:  # an attr with no fingerprint may have changed since the last call
            context, key = call_key(self, arguments, type)[0], None
        launch = context.plans.get(key)
        if launch is None:
            if (launch := self._plan(context, arguments)) is None:
                return NotImplemented
            if key:
                with context.lock:
                    context.plans.keep(key, launch)

        pipeline, conversions, outputs, uniforms, groups, cost = launch
        arrays = [
            arguments[name] if dtype is None else packed(cast(arguments[name], dtype)) for name, dtype in conversions
        ]
        for layout, cleared, _ in outputs:
            if cleared or not layout.size:
                arrays.append(full(context, layout.shape, 0, layout.dtype))
            else:
                arrays.append(GpuArray(context, context.allocate(4 * layout.size), layout))
        leases = [x.storage if x.layout.size else context.allocate(4) for x in arrays]  # a binding cannot be empty
        buffers = [lease.buffer for lease in leases]
        if groups:
            context.dispatch(pipeline, self._bindings, buffers, uniforms, groups, cost)
        if len(outputs) == 1:
            return cast(arrays[-1], outputs[0].dtype)
        return tuple(cast(x, output.dtype) for x, output in zip(arrays[len(conversions) :], outputs, strict=True))

    def _plan(self, context: KernelContext, arguments: dict[str, Any]) -> _PreparedLaunch | None:
        inputs = [(name, _input(name, arguments), dtype) for name, dtype in self._inputs]
        if any(_WIDENED[x.dtype] is not dtype for _, x, dtype in inputs):
            return None
        outputs = []
        for name, stored, cleared, callback in self._outputs:
            shape, dtype = _spec(name, callback(arguments))
            if dtype not in TYPES:
                return None
            outputs.append(_Output(dense(shape, stored), cleared, dtype))
        layouts = [*(x.layout for _, x, _ in inputs), *(output.layout for output in outputs)]
        for layout in layouts:
            if 4 * layout.size > (most := min(context.limits.binding_size, context.largest_buffer)):
                message = f"an array of a whole shader has at most {most:,} bytes on this GPU, but shape {layout.shape}"
                raise invalid(MemoryError, f"{message} takes {4 * layout.size:,}. Run the kernel on parts.")

        groups, uniforms = _groups(self._grid(arguments)), self._packed_uniforms(arguments)
        total, work = math.prod(groups), max(work_of(self._source, "main"), _LEAST_WORK)
        cost = Cost.of(total * _WORKGROUP, work, 4 * sum(layout.size for layout in layouts), is_output_new=True)
        conversions = [(name, None if x.dtype is dtype and x.layout.packed else dtype) for name, x, dtype in inputs]
        return _PreparedLaunch(
            self._compile(context), conversions, outputs, struct.pack("<4I", 0, *groups) + uniforms, total, cost
        )

    def _compile(self, context: KernelContext) -> Any:
        writable = self._bindings.writable
        if len(writable) > context.limits.bindings:
            message = (
                f"a shader on this GPU has at most {context.limits.bindings} arrays, but this has {len(writable)}."
            )
            raise invalid(ValueError, f"{message} Concatenate some, or split the kernel.")
        context.check_compiles(self._source, writable, self._explain)
        return context.pipeline(self._source, writable)

    def _explain(self, problem: CompilationMessage) -> str:
        return explain(problem, self._source, [(0, self._text)])

    def _packed_uniforms(self, arguments: dict[str, Any]) -> bytes:
        values = [callback(arguments) for _, callback in self._uniforms.values()]
        try:
            return self._packing.pack(0, *values)
        except (struct.error, OverflowError, TypeError):
            given = [
                f"{name}: {each} = {brief(x)}"
                for (name, (each, _)), x in zip(self._uniforms.items(), values, strict=True)
            ]
            message = f"each uniform must be a number that its type holds, but got {', '.join(given)}."
            raise invalid(ValueError, f"{message} Check the value in the op.") from None


def _module(text: WgslSource, arrays: list[tuple[str, str, str]], fields: dict[str, str]) -> str:
    entry = as_plain_function(text)
    theirs = {name for _, name, _ in arrays}
    if len(theirs) < len(arrays):
        message = f"inputs and outputs must have names of their own, but got {[name for _, name, _ in arrays]}."
        raise invalid(ValueError, f"{message} Rename one.")
    frame = _FRAME.fill(
        uniforms=tuple((f"${name}", each) for name, each in fields.items()),
        arrays=tuple((binding, mode, f"${name}", each) for binding, (mode, name, each) in enumerate(arrays, 1)),
        size=", ".join(_mark_as_custom(each) for each in entry.size),
        size_vector=", ".join(f"u32({_mark_as_custom(each)})" for each in [*entry.size, "1", "1"][:3]),
        function=f"${entry.function}",
        built_ins=", ".join(entry.built_ins),
    )
    return link(frame.render(), Preamble(entry.code, kernel_functions(entry.code, "f32")))


def _mark_as_custom(expression: str) -> str:
    """Put a ``$`` before each name, which tells `link` that it belongs to the custom WGSL."""
    return re.sub(r"\b(?=[A-Za-z_])", "$", expression)


def _checked_type(name: str, declared: Any, allowed: Mapping[str, DType]) -> str:
    check_name(name)
    if not isinstance(declared, str) or declared not in allowed:
        raise invalid(ValueError, f"{name} cannot have the type {brief(declared)}. Use one of {', '.join(allowed)}.")
    return declared


def _typed_callback(
    name: str, declared: Any, allowed: Mapping[str, DType], or_attr: bool = False
) -> tuple[str, OfArguments]:
    if or_attr and isinstance(declared, str):
        return _checked_type(name, declared, allowed), lambda arguments: _named(name, [name], arguments)[name]
    if not isinstance(declared, tuple) or len(declared) != 2:
        message = f"{name} must be declared as a type and a function, but got {brief(declared)}."
        raise invalid(TypeError, f"{message} Write it like ('f32', lambda x: ...).")
    return _checked_type(name, declared[0], allowed), _callback(name, declared[1])


def _callback(what: str, function: Any) -> OfArguments:
    """`function`, called with those of a kernel's arguments that it names."""
    if not callable(function):
        raise invalid(TypeError, f"{what} needs a function, but got {brief(function)}. Write it like lambda x: x.size.")
    parameters = inspect.signature(function).parameters.values()
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return lambda arguments: function(**arguments)
    optional = [each.name for each in parameters if each.default is not each.empty]
    needed = [each.name for each in parameters if each.default is each.empty]
    return lambda given: function(**_named(what, [*needed, *filter(given.__contains__, optional)], given))


def _named(what: str, names: list[str], arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        return {name: arguments[name] for name in names}
    except KeyError as missing:
        message = f"the shader's {what} needs {missing}, but the kernel was given {list(arguments)}."
        raise invalid(TypeError, f"{message} Use the names that the op passes.") from None


def _input(name: str, arguments: dict[str, Any]) -> GpuArray:
    x = arguments.get(name)
    if type(x) is not GpuArray:
        got = brief(x) if name in arguments else f"only {list(arguments)}"
        raise invalid(TypeError, f"the shader's input {name} must be one array, but got {got}. Pass a tensor for it.")
    return x


def _spec(name: str, pair: Any) -> tuple[tuple[int, ...], DType]:
    try:
        shape, dtype = tuple(map(operator.index, pair[0])), as_dtype(pair[1])
        if len(pair) == 2 and min(shape, default=0) >= 0:
            return shape, dtype
    except (TypeError, LookupError):
        pass
    message = f"the function of the output {name} must give a shape and a dtype, but gave {brief(pair)}."
    raise invalid(TypeError, f"{message} Return something like (x.shape, x.dtype).")


def _groups(grid: Any) -> tuple[int, ...]:
    try:
        counts = tuple(map(operator.index, grid if isinstance(grid, tuple | list) else [grid]))
        if 1 <= len(counts) <= 3 and min(counts) >= 0 and math.prod(counts) < 2**32:
            return (*counts, 1, 1)[:3]
    except TypeError:
        pass
    message = f"a grid is one to three whole numbers of workgroups, under 2**32 in all, but got {brief(grid)}."
    raise invalid(ValueError, f"{message} Round up with -(-n // size).")
