"""NumPy-style tensors with autodiff on any GPU and in the browser.

The public names are the ones imported here as themselves, and those in the `__all__` of each family of ops.

PYTEST_DONT_REWRITE: the wheel has a pytest plugin, so pytest would warn when this was imported before it.
"""

import typing as _typing
from importlib import import_module as _import_module
from math import e as e, inf as inf, nan as nan, pi as pi

from tensorweft import _moved as _moved, ops as ops
from tensorweft.engine.backends.devices import (
    get_backend as get_backend,
    memory as memory,
    ready as ready,
    set_backend as set_backend,
    synchronize as synchronize,
)
from tensorweft.engine.backends.fallback import FallbackWarning as FallbackWarning, set_fallback as set_fallback
from tensorweft.engine.backends.protocol import Device as Device
from tensorweft.engine.dtypes import (
    DType as DType,
    bfloat16 as bfloat16,
    bool_ as _bool,
    complex64 as complex64,
    complex128 as complex128,
    float16 as float16,
    float32 as float32,
    float64 as float64,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    set_default_dtype as set_default_dtype,
    set_narrowing as set_narrowing,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)
from tensorweft.engine.methods.printing import set_printoptions as set_printoptions
from tensorweft.engine.profiling.profile import profile as profile
from tensorweft.engine.profiling.scopes import name_scope as name_scope
from tensorweft.engine.tensor import Tensor as Tensor
from tensorweft.ops.creation.basic import *
from tensorweft.ops.dtypes import *
from tensorweft.ops.elementwise import *
from tensorweft.ops.indexing.gathering import *
from tensorweft.ops.indexing.nonzero import *
from tensorweft.ops.interchange.array_api import *
from tensorweft.ops.interchange.array_api import (
    __array_api_version__ as __array_api_version__,
    __array_namespace_info__ as __array_namespace_info__,
)
from tensorweft.ops.linalg.products import *
from tensorweft.ops.manipulation.joining import *
from tensorweft.ops.manipulation.repetition import *
from tensorweft.ops.manipulation.reshaping import *
from tensorweft.ops.manipulation.shapes import *
from tensorweft.ops.reduction.basic import *
from tensorweft.ops.scan import *

bool = _bool
ndarray = Tensor  # for NumPy programs' annotations and isinstance checks
newaxis = None

__version__ = "0.1.0"

# The rest loads on first use. In a browser there are no compiled files, so every line imported delays the start.
# Type checkers read the imports below, and Python reads the table after them. A test checks that the two agree.
if _typing.TYPE_CHECKING:
    from tensorweft import (
        browser as browser,
        debug as debug,
        fft as fft,
        graph as graph,
        image as image,
        io as io,
        linalg as linalg,
        nn as nn,
        onnx as onnx,
        optim as optim,
        plugin as plugin,
        random as random,
        sparse as sparse,
        testing as testing,
    )
    from tensorweft.io import load as load, load_async as load_async, save as save
    from tensorweft.measuring.tuner import tune as tune
    from tensorweft.ops.counting.bincount import *
    from tensorweft.ops.counting.histograms import *
    from tensorweft.ops.creation.diagonals import *
    from tensorweft.ops.creation.ranges import *
    from tensorweft.ops.factorization.basic import slogdet as slogdet
    from tensorweft.ops.indexing.coordinates import *
    from tensorweft.ops.linalg.einsum import *
    from tensorweft.ops.manipulation.padding import *
    from tensorweft.ops.reduction.nan import *
    from tensorweft.ops.segments.basic import *
    from tensorweft.ops.signal import *
    from tensorweft.ops.sorting.basic import *
    from tensorweft.ops.sorting.searching import *
    from tensorweft.ops.sorting.sets import *
    from tensorweft.ops.statistics.calculus import *
    from tensorweft.ops.statistics.moments import *
    from tensorweft.ops.statistics.quantiles import *
    from tensorweft.transforms.autodiff.forward import jvp as jvp
    from tensorweft.transforms.autodiff.reverse import (
        grad as grad,
        stop_gradient as stop_gradient,
        value_and_grad as value_and_grad,
        vjp as vjp,
    )
    from tensorweft.transforms.checkpoint import checkpoint as checkpoint
    from tensorweft.transforms.control.branches import case as case, cond as cond
    from tensorweft.transforms.control.loops import while_loop as while_loop
    from tensorweft.transforms.control.scans import scan as scan
    from tensorweft.transforms.custom_vjp import custom_vjp as custom_vjp
    from tensorweft.transforms.jacobians import hessian as hessian, jacfwd as jacfwd, jacrev as jacrev
    from tensorweft.transforms.jit.api import jit as jit
    from tensorweft.transforms.vectorize import vectorize as vectorize
    from tensorweft.transforms.vmap.api import vmap as vmap
else:
    # A module, relative to this package -> the names that it provides. The first row lists the namespaces.
    _LAZY = {
        "": "browser debug fft graph image io linalg nn onnx optim plugin random sparse testing",
        "io": "load load_async save",
        "measuring.tuner": "tune",
        "ops.counting.bincount": "bincount dense_bincount",
        "ops.counting.histograms": "histogram histogram2d",
        "ops.creation.diagonals": "diag diagflat diagonal trace tri tril triu vander",
        "ops.creation.ranges": "geomspace linspace logspace meshgrid",
        "ops.factorization.basic": "slogdet",
        "ops.indexing.coordinates": "gather_nd scatter_nd",
        "ops.linalg.einsum": "einsum",
        "ops.manipulation.padding": "pad",
        "ops.reduction.nan": (
            "nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmin nanprod nanstd nansum nanvar"
        ),
        "ops.segments.basic": "segment_sum",
        "ops.signal": "bartlett blackman convolve correlate hamming hanning kaiser",
        "ops.sorting.basic": "argpartition argsort partition sort top_k",
        "ops.sorting.searching": "digitize searchsorted",
        "ops.sorting.sets": "isin list_diff setdiff1d unique unique_all unique_counts unique_inverse unique_values",
        "ops.statistics.calculus": "diff gradient interp trapezoid",
        "ops.statistics.moments": "average corrcoef cov std var",
        "ops.statistics.quantiles": "median percentile quantile",
        "transforms.autodiff.forward": "jvp",
        "transforms.autodiff.reverse": "grad stop_gradient value_and_grad vjp",
        "transforms.checkpoint": "checkpoint",
        "transforms.control.branches": "case cond",
        "transforms.control.loops": "while_loop",
        "transforms.control.scans": "scan",
        "transforms.custom_vjp": "custom_vjp",
        "transforms.jacobians": "hessian jacfwd jacrev",
        "transforms.jit.api": "jit",
        "transforms.vectorize": "vectorize",
        "transforms.vmap.api": "vmap",
    }
    _HOMES = {name: module for module, names in _LAZY.items() for name in names.split()}
    _INTERNAL = {"engine", "kernel_names", "ops"}  # importing a submodule binds its name here
    __all__ = sorted({name for name in globals() if not name.startswith("_")} - _INTERNAL | _HOMES.keys())

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = _HOMES[name]
        module = _import_module(f"{__name__}.{home or name}")
        globals()[name] = getattr(module, name) if home else module
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
