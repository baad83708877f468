"""Weights that are tied through views, as in ``decoder.weight = encoder.weight.T``."""

from collections.abc import Callable, Sequence

from tensorweft.engine.geometry import Geometry, moved, overlap, rescaled
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import views


def keeping_ties(convert: Callable[[Tensor], Tensor], weights: Sequence[Tensor]) -> Callable[[Tensor], Tensor]:
    """Wrap `convert`, which casts or moves a tensor, so that tied weights stay tied.

    Where some of `weights` overlap, their base is converted once, and each becomes the same view of the result.
    """
    by_base: dict[int, dict[int, Tensor]] = {}
    for x in weights:
        if x.dtype is (base := views.base_of(x)).dtype:
            by_base.setdefault(id(base), {})[id(x)] = x
    tied: dict[int, Tensor] = {}
    for group in by_base.values():
        base = views.base_of(next(iter(group.values())))
        if overlap(list(map(views.geometry_of, group.values()))) and (new := convert(base)) is not base:
            views.like_view(new, _place(base, base, new))
            for key, x in group.items():
                tied[key] = new if x is base else views.view_at(new, _place(x, base, new), new.dtype)
    return lambda x: tied[id(x)] if id(x) in tied else convert(x)


def _place(x: Tensor, base: Tensor, new: Tensor) -> Geometry:
    """The geometry of `x` in `new`, the converted `base`."""
    return rescaled(moved(views.geometry_of(x), -views.geometry_of(base).offset), new.itemsize)
