"""Everything that a plugin imports to add ops, kernels or a backend. `docs/plugins.md` is the tutorial."""

from tensorweft.engine.backends.devices import NotReadyError, register_backend
from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.engine.backends.memory import Ledger, MemoryInfo, Storage
from tensorweft.engine.backends.protocol import REQUIRED_DTYPES, Backend, Spec
from tensorweft.engine.bfloat16 import BITS as BFLOAT16_BITS
from tensorweft.engine.discovery import API_VERSION, PluginWarning, require_api_version
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType, as_dtype
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.profiling.calls import Clock
from tensorweft.engine.profiling.profile import report_dispatches, running_profiles
from tensorweft.engine.registry import (
    Kernel,
    register_batching,
    register_decomposition,
    register_gradient,
    register_kernel,
    register_shape,
    register_vjp,
    unregister,
)
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import REQUIRED as REQUIRED_KERNELS
from tensorweft.kernels.webgpu.custom import wgsl_kernel
from tensorweft.ops._shared.convert import common_operands, convert_to_tensor
from tensorweft.ops.interchange.primitives import from_primitive, to_primitive

__all__ = [
    "API_VERSION",
    "BFLOAT16_BITS",
    "ENGINE",
    "REQUIRED_DTYPES",
    "REQUIRED_KERNELS",
    "Backend",
    "Clock",
    "DType",
    "Graph",
    "Kernel",
    "Ledger",
    "MemoryInfo",
    "Node",
    "NotReadyError",
    "PluginWarning",
    "Spec",
    "Storage",
    "Tensor",
    "TensorLike",
    "Var",
    "as_dtype",
    "common_operands",
    "convert_to_tensor",
    "from_primitive",
    "invalid",
    "op",
    "register_backend",
    "register_batching",
    "register_decomposition",
    "register_gradient",
    "register_kernel",
    "register_shape",
    "register_vjp",
    "report_dispatches",
    "require_api_version",
    "running_profiles",
    "to_primitive",
    "unregister",
    "wgsl_kernel",
]
