"""Layers that hold a matrix, which may be 16-bit or quantized."""

from collections.abc import Iterable
from typing import Any, TypeVar

from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.dtypes import DTypeLike
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.nn._module import Module, Weight, tie_key
from tensorweft.nn._parameters import initializing
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast_host_floats
from tensorweft.ops.weights import QuantizedWeight, embedding as dense_embedding, linear, quantize

M = TypeVar("M", bound=Module)


class Linear(Module):
    """``x @ weight.T + bias``, with `weight` of shape (out_features, in_features).

    >>> tw.nn.Linear(3, 2)(tw.ones((5, 3))).shape
    (5, 2)
    """

    in_features: int
    out_features: int
    weight: Weight
    bias: Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        with initializing(self, device, dtype) as make:
            self.in_features = check.length(in_features, "in_features")
            self.out_features = check.length(out_features, "out_features")
            self.weight = make.uniform((out_features, in_features), in_features)
            self.bias = make.uniform((out_features,), in_features) if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        weight = self.weight
        if isinstance(weight, Tensor):
            return linear(cast_host_floats(x, "x", weight), weight, self.bias)
        return linear(cast_host_floats(x, "x", weight.scales, working_dtype), weight, self.bias)


@op
def embedding(
    indices: TensorLike, weight: TensorLike | QuantizedWeight, padding_idx: int | None = None, *, sparse: bool = False
) -> Tensor:
    """The rows of `weight` at `indices`. The row `padding_idx` gets no gradient.

    With `sparse`, `grad` gives the gradient of `weight` as `IndexedSlices`, so an optimizer touches only those rows.

    >>> tw.nn.embedding([[2, 0]], [[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]]).tolist()
    [[[4.0, 5.0], [0.0, 1.0]]]
    """
    if not sparse:
        return dense_embedding(indices, weight, padding_idx)
    from tensorweft.sparse._coo.embedding import sparse_embedding  # tw.sparse loads on first use

    rows: Tensor = sparse_embedding(indices, weight, padding_idx)
    return rows


class Embedding(Module):
    """A vector for each index, in the dtype of `weight`. The one at `padding_idx` starts at zero, and has no gradient.

    With `sparse` the gradient is `IndexedSlices`.

    >>> tw.nn.Embedding(10, 4)([[1, 2, 9]]).shape
    (1, 3, 4)
    """

    num_embeddings: int
    embedding_dim: int
    weight: Weight
    padding_idx: int | None
    sparse: bool = False  # older pickles lack the attribute

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        sparse: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        with initializing(self, device, dtype) as make:
            self.num_embeddings = check.length(num_embeddings, "num_embeddings")
            self.embedding_dim = check.length(embedding_dim, "embedding_dim")
            self.padding_idx, self.sparse = padding_idx, sparse
            table = make.normal((num_embeddings, embedding_dim))
            if padding_idx is not None:
                table[check.whole_number(padding_idx, "padding_idx")] = 0
            self.weight = table

    def forward(self, indices: TensorLike) -> Tensor:
        return embedding(indices, self.weight, self.padding_idx, sparse=self.sparse)

    def _sparse_zeros(self, leaf: Tensor) -> Any:
        if not (self.sparse and leaf is self.weight and leaf.ndim == 2):  # a stack of tables has no sparse gradient
            return None
        from tensorweft.sparse._coo.embedding import empty_slices  # tw.sparse loads on first use

        return empty_slices(leaf)


@op
def quantize_weights(module: M, bits: int = 8, block_size: int = 32, skip: str | Iterable[str] = ()) -> M:
    """`quantize` the weight of each `Linear` and `Embedding` in `module`, in place. Tied weights stay tied.

    A weight is skipped if it is quantized already, if `block_size` does not divide the length of its rows, or if it
    lies within a module that `skip` names.

    >>> model = tw.nn.quantize_weights(tw.nn.Sequential(tw.nn.Linear(32, 4)), bits=4)
    >>> list(model.state_dict())
    ['0.weight.values', '0.weight.scales', '0.weight.offsets', '0.bias']
    """
    if not isinstance(module, Module):
        raise invalid(TypeError, f"module must be a Module, but got {brief(module)}. For a matrix, use quantize.")
    quantize([[0.0] * check.length(block_size, "block_size")], bits, block_size)  # validates the options
    named, skip = dict(module.named_modules()), [skip] if isinstance(skip, str) else list(skip)
    if unknown := [name for name in skip if name not in named]:
        raise invalid(ValueError, f"skip must name modules, but there is no {unknown[0]!r}. See named_modules().")

    def weights(root: Module) -> set[int]:
        return {tie_key(each.weight) for each in root.modules() if isinstance(each, Linear | Embedding)}

    chosen = weights(module).difference(*(weights(named[name]) for name in skip))
    module._replace_weights(
        lambda x: quantize(x, bits, block_size) if id(x) in chosen and not x.shape[1] % block_size else x
    )
    return module
