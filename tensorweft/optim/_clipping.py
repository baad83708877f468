"""Gradient clipping, for any pytree of gradients."""

import math
import numbers
from collections.abc import Iterable
from typing import Any

from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, working_dtype
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import cast, convert_to_tensor, convert_together
from tensorweft.ops.creation.basic import zeros
from tensorweft.ops.elementwise import clip, minimum, sqrt
from tensorweft.ops.manipulation.joining import stack
from tensorweft.transforms.pytree.tree import elements, holds_nodes, map_elements


def _check_positive(value: Any, name: str) -> None:
    if not isinstance(value, Tensor) and not (isinstance(value, numbers.Real) and float(value) > 0):
        raise invalid(ValueError, f"{name} must be a positive number, but got {brief(value)}. Correct it.")


def _distinct(grads: Any) -> list[Any]:
    """The gradients. In a module a tied weight's gradient appears under each of its names, but counts once."""
    found = elements(grads)
    return list({id(x): x for x in found}.values()) if holds_nodes(grads) else found


def _with_distinct(grads: Any, replacements: Iterable[Tensor]) -> Any:
    if not holds_nodes(grads):
        remaining = iter(replacements)
        return map_elements(lambda _: next(remaining), grads)
    new = dict(zip(map(id, _distinct(grads)), replacements, strict=True))
    return map_elements(lambda x: new[id(x)], grads)


@op
def clip_grad_norm(grads: Any, max_norm: float, norm_type: float = 2.0) -> tuple[Any, Tensor]:
    """The gradients, scaled so that their total norm is at most `max_norm`, and that norm before scaling.

    >>> clipped, norm = tw.optim.clip_grad_norm([tw.array([3.0]), tw.array([4.0])], 1.0)
    >>> round(clipped[0].item(), 4), norm.item()
    (0.6, 5.0)
    """
    _check_positive(max_norm, "max_norm")
    _check_positive(norm_type, "norm_type")
    xs = [cast(x, inexact(x.dtype)) for x in convert_together(_distinct(grads), "grads")]
    sizes = [abs(cast(x, working_dtype(x.dtype))) for x in xs if x.size]
    if not sizes:
        return grads, zeros(())
    if norm_type == math.inf:
        norm = stack([x.max() for x in sizes]).max()
    elif norm_type == 2:
        norm = sqrt(stack([(x * x).sum() for x in sizes]).sum())
    else:
        norm = stack([(x**norm_type).sum() for x in sizes]).sum() ** (1 / norm_type)
    factor = minimum(max_norm / (norm + 1e-6), 1)
    return _with_distinct(grads, (cast(x * factor, x.dtype) for x in xs)), norm


@op
def clip_grad_value(grads: Any, clip_value: float) -> Any:
    """The gradients, with each element kept within ``±clip_value``.

    >>> tw.optim.clip_grad_value({"w": tw.array([-3.0, 0.5])}, 1.0)["w"].tolist()
    [-1.0, 0.5]
    """
    _check_positive(clip_value, "clip_value")
    clipped = (clip(convert_to_tensor(x, "grads"), -clip_value, clip_value) for x in _distinct(grads))
    return _with_distinct(grads, clipped)
