import itertools
from collections.abc import Iterator

from tensorweft import kernel_names as names
from tensorweft.engine.shapes import Shape
from tensorweft.testing._case import Case, Row, Tolerance, largest, of_kinds
from tensorweft.testing._data import Data


def _transform(name: str, data: Data, shape: Shape, axis: int, norm: str = "backward", inverse: bool = False) -> Case:
    """`shape` is that of the signal, of which IRFFT gets half the spectrum."""
    length = shape[axis]
    known = {"axis": axis, "norm": norm, "inverse": inverse, "length": length}
    x = data.random(*shape)
    if name == names.IRFFT:
        x = x.take(range(length // 2 + 1), axis)
    attrs = {key: known[key] for key in names.SIGNATURES[name][1]}
    return Case(f"shape {shape}", {"x": x}, attrs, Tolerance(16, largest, signed_zeros=False))


def _transforms(name: str, data: Data) -> Iterator[Case]:
    for norm, inverse in itertools.product(("backward", "ortho", "forward"), (False, True)):
        yield _transform(name, data, (3, 15 if inverse else 16), 1, norm, inverse)


def _transform_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from _transform(name, data, (3, 12, 5), 1).as_views()
    yield _transform(name, data, (0, 8), 1)
    for length in (1, 2, 31, 97, 360, 1009, 4096):
        yield _transform(name, data, (length,), 0)


ROWS = {
    **dict.fromkeys((names.FFT, names.IRFFT), Row(of_kinds("c"), _transforms, _transform_shapes)),
    names.RFFT: Row(of_kinds("f", halves=False), _transforms, _transform_shapes),
}
