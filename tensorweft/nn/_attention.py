"""Attention as a layer."""

import math

from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.dtypes import DTypeLike
from tensorweft.engine.errors import invalid, prefixing_errors
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.nn._linear import Linear
from tensorweft.nn._module import Module
from tensorweft.nn._parameters import checked_divisor, checked_probability, initializing
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, cast_host_floats, convert_to_tensor
from tensorweft.ops.attention import scaled_dot_product_attention, softmax_of
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import where
from tensorweft.ops.encodings import dropout
from tensorweft.ops.manipulation.reshaping import swapaxes
from tensorweft.ops.weights import linear


class MultiHeadAttention(Module):
    """Attention between learned projections, in `num_heads` heads. `MultiheadAttention` is another name for it.

    >>> attention = tw.nn.MultiHeadAttention(8, 2, batch_first=True)
    >>> y, weights = attention(tw.ones((3, 5, 8)), is_causal=True)
    >>> y.shape, weights.shape
    ((3, 5, 8), (3, 5, 5))
    """

    embed_dim: int
    num_heads: int
    kdim: int
    vdim: int
    dropout: float
    batch_first: bool
    in_proj_weight: Tensor | None
    in_proj_bias: Tensor | None
    q_proj_weight: Tensor
    k_proj_weight: Tensor
    v_proj_weight: Tensor
    out_proj: Linear

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        with initializing(self, device, dtype) as make:
            self.embed_dim = size = check.length(embed_dim, "embed_dim")
            self.num_heads = checked_divisor(num_heads, "num_heads", embed_dim=size)
            self.kdim = size if kdim is None else check.length(kdim, "kdim")
            self.vdim = size if vdim is None else check.length(vdim, "vdim")
            self.dropout, self.batch_first = checked_probability(dropout, "dropout"), batch_first
            is_packed = self.kdim == self.vdim == size
            self.in_proj_weight = make.uniform((3 * size, size), 4 * size / 6) if is_packed else None  # Xavier
            if not is_packed:
                self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
                    make.uniform((size, each), (size + each) / 6) for each in (size, self.kdim, self.vdim)
                )
            self.in_proj_bias = make.full((3 * size,), 0) if bias else None
            self.out_proj = Linear(size, size, False, device, dtype)
            self.out_proj.bias = make.full((size,), 0) if bias else None

    def forward(
        self,
        query: TensorLike,
        key: TensorLike | None = None,
        value: TensorLike | None = None,
        key_padding_mask: TensorLike | None = None,
        need_weights: bool = True,
        attn_mask: TensorLike | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the attention weights if `need_weights`. Without those, memory is linear in the length.

        The inputs are (length, batch, features), unless `batch_first` or unbatched. `key` defaults to `query`, and
        `value` to `key`. `key_padding_mask` is (batch, S), and `attn_mask` is (L, S) or (batch * heads, L, S).
        A float mask is added to the scores, and a boolean one **hides** the positions where it is true.
        """
        key = query if key is None else key
        value = key if value is None else value
        weight = self.q_proj_weight if self.in_proj_weight is None else self.in_proj_weight
        with prefixing_errors(type(self).__name__):
            given = (cast_host_floats(x, "each input", weight) for x in (query, key, value))
            xs = [convert_to_tensor(x, "each input", backend=weight.device) for x in given]
            q, k, v = self._heads(xs)
            mask = self._mask(key_padding_mask, attn_mask, q, k.shape[-2])
        weights, drops = None, self.training and self.dropout
        if need_weights or drops:
            lengths = arange(1, q.shape[-2] + 1, device=q.device)[:, None] if is_causal else None
            weights = softmax_of(q, k, mask, lengths, max(q.shape[-1], 1) ** -0.5).weights
            weights = dropout(cast(weights, q.dtype), self.dropout, self.training)
        if weights is not None and drops:
            y = weights @ v
        else:  # even if weights are returned, so that jit can drop them where they go unused
            y = scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal)
        y = swapaxes(y, -2, -3)
        y = self._batch_first(y.reshape(*y.shape[:-2], self.embed_dim))
        if weights is None or not need_weights:
            return self.out_proj(y), None
        return self.out_proj(y), weights.mean(-3) if average_attn_weights else weights

    def _batch_first(self, x: Tensor) -> Tensor:
        return x if self.batch_first or x.ndim == 2 else swapaxes(x, 0, 1)

    def _heads(self, xs: list[Tensor]) -> list[Tensor]:
        """Project query, key and value, each to (batch, heads, length, features)."""
        size, widths = self.embed_dim, [(self.embed_dim,), (self.kdim,), (self.vdim,)]
        fits = xs[0].ndim in (2, 3) and [x.shape[-1:] for x in xs] == widths and xs[0].ndim == xs[1].ndim == xs[2].ndim
        q, k, v = map(self._batch_first, xs) if fits else xs
        if not fits or q.shape[:-2] != k.shape[:-2] or k.shape[:-1] != v.shape[:-1]:
            layout = "(batch, length, features)" if self.batch_first else "(length, batch, features)"
            message = f"query, key and value must be {layout}, with {size}, {self.kdim} and {self.vdim} features,"
            raise invalid(ValueError, f"{message} but have shapes {[x.shape for x in xs]}. Check batch_first.")
        packed, bias = self.in_proj_weight, self.in_proj_bias
        thirds = [slice(i * size, (i + 1) * size) for i in range(3)]
        if packed is not None and xs[0] is xs[1] is xs[2]:
            together = linear(q, packed, bias)
            ys = [together[..., third] for third in thirds]
        else:
            matrices = (
                [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
                if packed is None
                else [packed[third] for third in thirds]
            )
            ys = list(map(linear, (q, k, v), matrices, [None if bias is None else bias[third] for third in thirds]))
        return [swapaxes(y.reshape(*y.shape[:-1], self.num_heads, size // self.num_heads), -2, -3) for y in ys]

    def _mask(self, padding: TensorLike | None, pairs: TensorLike | None, q: Tensor, count: int) -> Tensor | None:
        """Merge the two masks into one that is added to the scores."""
        batch, rows = q.shape[:-3], (q.shape[-2], count)
        of_padding = {(*batch, count): (*batch, 1, 1, count)}
        of_pairs = {rows: rows, (math.prod(q.shape[:-2]), *rows): (*q.shape[:-2], *rows)}
        total = None
        for name, given, shapes in (("key_padding_mask", padding, of_padding), ("attn_mask", pairs, of_pairs)):
            if given is not None:
                mask = convert_to_tensor(cast_host_floats(given, name, q), name, backend=q.device)
                check.kind(mask.dtype, "bf", "boolean or floating", name)
                if mask.shape not in shapes:
                    due = " or ".join(map(str, shapes))
                    raise invalid(ValueError, f"{name} must have shape {due}, but has {mask.shape}. Reshape it.")
                mask = (where(mask, -math.inf, 0.0) if mask.dtype.kind == "b" else mask).reshape(shapes[mask.shape])
                total = mask if total is None else total + mask
        return total


MultiheadAttention = MultiHeadAttention
