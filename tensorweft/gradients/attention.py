"""The gradient of attention. It computes the scores again, so that memory stays linear.

A backend may have kernels for that, which start from the statistics that the forward pass saved. Otherwise it is made
of ops, a block of queries at a time. So is the gradient of a mask, and the second derivative.
"""

from collections.abc import Iterator
from typing import Any

from tensorweft import kernel_names as names
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Backward, Needed
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.attention import block_softmax, cotangents_by_blocks, over_blocks


def _forward(scale: float, **inputs: Any) -> tuple[Tensor, Tensor | None]:
    backend = inputs["q"]._value.backend
    own = backend._kernels.get(names.Attention)
    replaces_ours = own and own.from_plugin and own.replaced
    if replaces_ours or not backend._prefers_kernel(names.AttentionGradient):
        return ENGINE.run_kernel(names.Attention, inputs, {"scale": scale}), None
    y, statistics = ENGINE.run_kernel(names.AttentionForward, inputs, {"scale": scale})
    return y, statistics


@register_vjp(names.Attention, forward=_forward)
def attention(results: tuple[Tensor, Tensor | None], needed: Needed, /, scale: float, **inputs: Any) -> Backward:
    (y, statistics), wanted = results, tuple(sorted(needed))

    def backward(dy: Tensor) -> dict[str, Tensor]:
        if statistics is None or "mask" in needed:
            return cotangents_by_blocks(needed, **inputs, y=y, dy=dy, scale=scale)
        operands = {**inputs, "y": y, "statistics": statistics, "dy": dy}
        found = ENGINE.run_kernel(names.AttentionGradient, operands, {"scale": scale, "needed": wanted})
        return dict(zip(wanted, found, strict=True))

    return backward


@register_vjp(names.AttentionForward)
def attention_forward(results: tuple[Tensor, Tensor], needed: Needed, /, **arguments: Any) -> Backward:
    """Nothing flows through the statistics, since the rule below differentiates the whole softmax."""
    backward = attention(results, needed, **arguments)
    return lambda dys: backward(dys[0])


@register_vjp(names.AttentionGradient)
def attention_gradient(
    results: tuple[Tensor, ...],
    wanted: Needed,
    /,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    y: Tensor,
    statistics: Tensor,
    dy: Tensor,
    scale: float,
    needed: tuple[str, ...],
) -> Backward:
    def backward(cotangents: tuple[Tensor, ...]) -> dict[str, Tensor]:
        of = dict(zip(needed, cotangents, strict=True))

        def terms(rows: slice) -> Iterator[tuple[str, Tensor]]:
            weights = block_softmax(rows, q, k, mask, lengths, scale).weights
            queries, outputs, incoming = (cast(x[..., rows, :], working_dtype(q.dtype)) for x in (q, y, dy))
            of_slopes: Any = of["q"][..., rows, :] @ k.mT * scale if "q" in of else 0
            of_slopes = of_slopes + queries @ of["k"].mT * scale if "k" in of else of_slopes
            of_products = of_slopes * weights
            of_mean = -of_products.sum(-1, keepdims=True)
            if "y" in wanted:
                yield "y", of_mean * incoming
            if "dy" in wanted:
                yield "dy", of_products @ v + of_mean * outputs + (weights @ of["v"] if "v" in of else 0)
            if "v" in wanted:
                yield "v", of_products.mT @ incoming
            if wanted.isdisjoint(("q", "k", "mask")):
                return
            centered = incoming @ v.mT - (incoming * outputs).sum(-1, keepdims=True)
            of_weights = of_slopes * centered + (incoming @ of["v"].mT if "v" in of else 0)
            of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdims=True))
            slopes = weights * centered
            if "q" in wanted:
                yield "q", (of_scores @ k + (slopes @ of["k"] if "k" in of else 0)) * scale
            if "k" in wanted:
                yield "k", (of_scores.mT @ queries + (slopes.mT @ of["q"][..., rows, :] if "q" in of else 0)) * scale
            if "mask" in wanted:
                yield "mask", of_scores

        return over_blocks(terms, q, k, v, mask, lengths)

    return backward
