"""`wgsl_kernel`, which makes a kernel from a user's WGSL.

- `elementwise.py`, `compile_check.wgsl`: a kernel from an expression
- `shader.py`, `shader.wgsl`, `entry_point.py`: a kernel from a whole shader
- `source.py`: checking the WGSL, and quoting it in errors
- `calls.py`: the cache key of a call
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorweft.engine.dtypes import DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid, user_stacklevel
from tensorweft.engine.op import op
from tensorweft.engine.registry import Kernel
from tensorweft.kernels.webgpu.codegen.storage import TYPES
from tensorweft.kernels.webgpu.custom.elementwise import ElementwiseKernel
from tensorweft.kernels.webgpu.custom.shader import ShaderKernel
from tensorweft.kernels.webgpu.custom.source import WgslSource


@op
def wgsl_kernel(
    source: str | os.PathLike[str] | Mapping[str, str],
    *,
    dtype: DTypeLike | None = None,
    functions: str = "",
    inputs: Mapping[str, str] | None = None,
    outputs: Mapping[str, tuple[str, Callable[..., Any]]] | None = None,
    uniforms: Mapping[str, str | tuple[str, Callable[..., float]]] | None = None,
    grid: Callable[..., int | Sequence[int]] | None = None,
) -> Kernel:
    """A webgpu kernel, from an elementwise expression or a whole compute shader. Pass it to `register_kernel`.

    An **expression** names the kernel's inputs, which broadcast, and its numeric attrs. They have the type ``T``:
    f32, i32 or u32, by their promoted dtype; bools stay bool. A dict gives an expression for each type, and may add
    ``bool``, ``int64``, ``uint64`` and ``complex64``. The result has the promoted dtype, or `dtype`. `functions` is
    WGSL that the expression may call.

    A **shader**, as text or a path, has one entry point and declares no bindings. Each of `inputs` and `outputs`
    becomes a row-major array of the WGSL type given, and an output also has a function for its ``(shape, dtype)``.
    Each of `uniforms` becomes a field of ``uniforms``, with a type and a function for its value; with a type alone it
    is the attr of that name. `grid` gives the numbers of workgroups. These functions get the inputs and attrs that
    they name.

    Both may call our elementwise kernels, such as ``Tanh(x)``. The kernel declines dtypes that it has no type for.

    >>> from tensorweft.plugin import wgsl_kernel
    >>> leaky_relu = wgsl_kernel("select(slope * x, x, x > T(0))")
    """
    caller = sys._getframe(user_stacklevel() - 1)
    call_site = caller.f_code.co_filename, caller.f_lineno
    if isinstance(source, os.PathLike):
        texts = {"f32 i32 u32": WgslSource(Path(source).read_text(encoding="utf-8-sig"), os.fspath(source))}
    else:
        given = source if isinstance(source, Mapping) else {"f32 i32 u32": source}
        texts = {types: WgslSource(text, *call_site) for types, text in given.items()}

    if inputs is None and outputs is None and uniforms is None and grid is None:
        known = dict.fromkeys(codec.type for codec in TYPES.values())
        if not texts or not all(isinstance(types, str) and set(types.split()) <= known.keys() for types in texts):
            message = f"the keys of source must name WGSL types, but are {brief(list(texts))}."
            raise invalid(ValueError, f"{message} Use some of {', '.join(known)}.")
        by_type = {each: text for types, text in texts.items() for each in types.split()}
        return ElementwiseKernel(by_type, WgslSource(functions, *call_site), None if dtype is None else as_dtype(dtype))
    if not outputs or grid is None:
        message = f"a whole shader needs outputs and a grid, but got outputs={brief(outputs)} and grid={brief(grid)}."
        raise invalid(TypeError, f"{message} Declare both.")
    if dtype is not None or functions or isinstance(source, Mapping):
        message = "dtype, functions and a dict of sources go with an expression, but outputs declare a whole shader."
        raise invalid(TypeError, f"{message} Leave them out.")
    (text,) = texts.values()
    return ShaderKernel(text, inputs or {}, outputs, uniforms or {}, grid)
