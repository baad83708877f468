"""Keeps stored pickles loadable after a module has moved.

A pickle names the module of each function and class in it: the `tw.mean` in a `Sequential`, or the class of a
`SparseTensor`. `pickle` imports that module and reads the name from it. So each former module that a pickle can name is
still importable, and looks its names up where they are now. tests/data/pickled_names.txt lists those names.
"""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MOVED = {
    "engine.backend": "engine.backends.protocol",
    "engine.devices": "engine.backends.devices",
    "engine.fallback": "engine.backends.fallback",
    "engine.graph": "engine.backends.graph",
    "engine.memory": "engine.backends.memory",
    "engine.methods": "engine.methods.named",
    "engine.operators": "engine.methods.operators",
    "engine.printing": "engine.methods.printing",
    "engine.profile": "engine.profiling.calls engine.profiling.profile",
    "engine.scopes": "engine.profiling.scopes",
    "engine.value": "engine.backends.memory",
    "kernels.webgpu.authored": "kernels.webgpu.custom",
    "onnx._reading": "onnx._parse.messages",
    "ops.blocks": "ops.manipulation.space_to_depth",
    "ops.boxes": "ops.image.boxes",
    "ops.calculus": "ops.statistics.calculus",
    "ops.convert": "ops._shared.convert",
    "ops.convolution": "ops.convolution.conv",
    "ops.counting": "ops.counting.bincount",
    "ops.creation": "ops.creation.basic",
    "ops.data_types": "ops.dtypes",
    "ops.dims": "ops.manipulation.burn_methods",
    "ops.einsum": "ops.linalg.einsum",
    "ops.factorization": "ops.factorization.basic",
    "ops.flat": "ops.indexing.flat",
    "ops.gathering": "ops.indexing.gathering",
    "ops.generator": "ops.random.generator",
    "ops.histograms": "ops.counting.histograms",
    "ops.interchange": "ops.interchange.array_api",
    "ops.joining": "ops.manipulation.joining",
    "ops.least_squares": "ops.factorization.least_squares",
    "ops.linalg": "ops.linalg.products",
    "ops.manipulation": "ops.manipulation.reshaping",
    "ops.masks": "ops.indexing.nonzero",
    "ops.matrices": "ops.creation.diagonals",
    "ops.morphology": "ops.convolution.morphology",
    "ops.nan_reduction": "ops.reduction.nan",
    "ops.norms": "ops.linalg.norms",
    "ops.padding": "ops.manipulation.padding",
    "ops.primitives": "ops.interchange.primitives",
    "ops.quantiles": "ops.statistics.quantiles",
    "ops.random": "ops.random.samplers",
    "ops.ranges": "ops.creation.ranges",
    "ops.reduction": "ops.reduction.basic",
    "ops.repetition": "ops.manipulation.repetition",
    "ops.resizing": "ops.image.resizing",
    "ops.searching": "ops.sorting.searching",
    "ops.segments": "ops.indexing.coordinates ops.segments.basic",
    "ops.sets": "ops.sorting.sets",
    "ops.shapes": "ops.manipulation.shapes",
    "ops.sorting": "ops.sorting.basic",
    "ops.stacks": "ops.linalg.array_api",
    "ops.statistics": "ops.statistics.moments",
    "ops.updates": "ops.indexing.at ops.indexing.flat",
    "ops.warping": "ops.image.warping",
    "sparse._counting": "ops.counting.bincount",
    "sparse._entries": "sparse._coo.tensor",
    "sparse._filling": "sparse._coo.creation",
    "sparse._ragged": "sparse._ragged.tensor",
    "transforms.custom": "transforms.custom_vjp",
    "transforms.forward": "transforms.autodiff.forward",
    "transforms.jit": "transforms.jit.api",
    "transforms.reverse": "transforms.autodiff.reverse",
    "transforms.staging.signature": "transforms.jit.signature",
    "transforms.structs": "transforms.pytree.nodes",
    "transforms.vectorizing": "transforms.vectorize",
    "transforms.vmap": "transforms.vmap.api",
}
"""A former module -> the modules that have its names now. All are relative to `tensorweft`."""
_RENAMED = {"tensorweft.ops.updates.Place": "IndexedUpdate"}


def former_names(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a former module, or of a package that has taken its place."""

    def find(name: str) -> Any:
        # `from package import submodule` first asks for an attribute of that name, which must not import anything.
        is_special = name.startswith("__") and name != "__array_namespace_info__"
        if name.isidentifier() and not is_special and importlib.util.find_spec(f"{module}.{name}") is None:
            current = _RENAMED.get(f"{module}.{name}", name)
            for home in _MOVED[module.removeprefix("tensorweft.")].split():
                if current in (names := vars(importlib.import_module(f"tensorweft.{home}"))):
                    return names[current]
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class _Importer:
    """Creates the former modules. It comes last in `sys.meta_path`, so it is asked only for what does not exist."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if package == "tensorweft" and rest in _MOVED else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = former_names(module.__name__)


sys.meta_path.append(_Importer())
