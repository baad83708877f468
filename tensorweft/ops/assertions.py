"""Checks of the elements of tensors that do not wait for the device.

On cpu a failed check raises at once, and on a GPU at the next read. Under jit it runs on every call. So an op must stay
safe when it goes on with bad data. Check before computing: a GPU reports the failure only for results that were queued
after the check.
"""

from tensorweft.engine.backends.host import HostBackend
from tensorweft.engine.deferred_errors import Failure, failure_at_caller
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import ALL
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.kernel_names import Assert, StopGradient, Take

RANGES = {
    dtype: (-(2 ** (8 * dtype.itemsize - 1)), 2 ** (8 * dtype.itemsize - 1) - 1)
    if dtype.kind == "i"
    else (0, 2 ** (8 * dtype.itemsize) - 1)
    for dtype in ALL
    if dtype.kind in "iu"
}
"""The least and the greatest value of each integer dtype."""


def within(x: Tensor, low: int, high: int, kind: type[Exception], message: str, where: Tensor | None = None) -> None:
    """Assert that the integers in `x` lie from `low` to `high`, inclusive, wherever the mask `where` is true.

    In `message`, ``{value}`` is replaced by an element that fails.
    """
    least, greatest = RANGES[x._value.dtype]
    if low > least or high < greatest:
        low, high = max(low, least), min(high, greatest)
        _assert(x, where, (low, high) if low <= high else None, kind, message)


def forbid(bad: Tensor, kind: type[Exception], message: str, value: Tensor | None = None) -> None:
    """Assert that no element of the mask `bad` is true.

    In `message`, ``{value}`` is replaced by the element of `value` at a place that fails. `bad` and `value` broadcast.
    """
    if value is None:
        return _assert(bad, None, (0, 0), kind, message)
    _assert(
        ENGINE.run_kernel(StopGradient, {"x": value}, {}) if value._transform() else value, bad, None, kind, message
    )


def take_within(x: Tensor, indices: Tensor, axis: int, from_end: bool, message: str) -> Tensor:
    """Run Take, with an IndexError for indices out of range. They may be negative only if `from_end` is set.

    In eager code, a backend whose Take kernel can check the indices does so itself. A separate Assert would double the
    op's time.
    """
    table, backend, inputs = x._value, x._value.backend, {"x": x, "indices": indices}
    is_eager = table.on_device is indices._value.on_device is backend and not TRACE.get()
    if is_eager and backend._asserts_in_take and 0 not in table.shape and not backend._kernels[Take].from_plugin:
        return ENGINE.run_kernel(
            Take, inputs, {"axis": axis, "assertion": (from_end, failure_at_caller(IndexError, message))}
        )
    within(indices, -table.shape[axis] * from_end, table.shape[axis] - 1, IndexError, message)
    return ENGINE.run_kernel(Take, inputs, {"axis": axis})


def _assert(
    x: Tensor, mask: Tensor | None, bounds: tuple[int, int] | None, kind: type[Exception], message: str
) -> None:
    value = x._value
    if 0 not in value.shape and (mask is None or mask.size):
        raises_now = isinstance(value.backend, HostBackend) and not TRACE.get()
        failure = Failure(kind, message) if raises_now else failure_at_caller(kind, message)
        inputs = {"x": x} if mask is None else {"x": x, "mask": mask}
        ENGINE.run_kernel(Assert, inputs, {"bounds": bounds, "failure": failure})
