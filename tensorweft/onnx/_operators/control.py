"""Branches, loops, sequences and optionals. A condition that is known on the host is decided there."""

from typing import Any

import numpy as np

import tensorweft as tw
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.errors import UnknownValueError, brief, invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._operators.manipulation import concatenated
from tensorweft.onnx._registry import TRACED_REMEDY, Body, Ints, on_device, operator, scalar
from tensorweft.ops import assertions
from tensorweft.transforms.pytree.tree import leaves

_ENDLESS = 2**63 - 1
_MOST_UNROLLED = 1024  # steps of a counted loop with a traced condition, which has a gradient only if unrolled


def _is_traced(*values: Any) -> bool:
    return any(isinstance(x, Tensor) and not x._readable() for x in values)


@operator("If", raw="condition")
def branch(condition: Any, *, then_branch: Body, else_branch: Body, backend: Backend) -> tuple[Any, ...]:
    if not _is_traced(condition):
        return tuple(then_branch() if condition.item() else else_branch())
    condition = condition.reshape(())
    bodies, failures, shapes = (then_branch, else_branch), dict[int, Exception](), list[str]()

    def traced(position: int) -> Any:
        try:
            results = on_device(bodies[position](), backend)
        except (IndexError, TypeError, ValueError) as error:
            failures[position] = error
            raise
        shapes.append(brief([x.shape for x in leaves(results)]))
        return results

    try:
        return tuple(tw.cond(condition, lambda: traced(0), lambda: traced(1)))
    except (IndexError, TypeError, ValueError) as error:
        if not failures:
            message = f"its condition is traced, so its branches must agree, but they give {' and '.join(shapes[:2])}."
            raise invalid(UnknownValueError, f"{message} {TRACED_REMEDY}") from error
    # A model may have a branch for each shape of its inputs. One that does not fit is an error only if it is taken.
    position, failure = failures.popitem()
    message = f"onnx: If takes its {('then', 'else')[position]} branch, where {failure}"
    assertions.forbid(~condition if position else condition, type(failure), message)
    return tuple(bodies[1 - position]())


@operator("Loop", raw="trip_count keep_going state")
def loop(
    trip_count: Any = None, keep_going: Any = None, *state: Any, body: Body, outputs: int, backend: Backend
) -> tuple[Any, ...]:
    """A loop with only a trip count is unrolled. Any other is unrolled while the host knows the condition.

    As in onnxruntime, the body's condition counts even if the loop is given none. The standard ignores it then.
    """
    is_counted = keep_going is None and trip_count is not None
    trip_count, count = np.array(_ENDLESS, np.int64) if trip_count is None else trip_count, len(state)
    keep_going, carried, rows = np.array(True) if keep_going is None else keep_going, list(state), list[list[Any]]()

    def step(i: Any, keep_going: Any, carried: list[Any]) -> tuple[Any, list[Any], list[Any]]:
        again, *results = body(i, keep_going, *carried)
        return again.reshape(keep_going.shape), results[:count], results[count:]

    def masked_step(i: Any, keep_going: Any, carried: list[Any]) -> tuple[Any, list[Any], list[Any]]:
        if not _is_traced(keep_going):
            return step(i, keep_going, carried)
        if outputs > count:
            message = "onnx: Loop's body stops it early, so the length of its scan outputs is traced."
            assertions.forbid(~keep_going, ValueError, f"{message} Call the model outside jit and vmap.")
            return step(i, keep_going, carried)
        same = on_device([keep_going, carried], backend)
        keep_going, carried = tw.cond(keep_going, lambda: on_device(list(step(i, *same)[:2]), backend), lambda: same)
        return keep_going, carried, []

    max_steps = None if _is_traced(trip_count) else trip_count.item()
    unrolls = is_counted and max_steps is not None and max_steps <= _MOST_UNROLLED
    while max_steps is not None and (unrolls or not _is_traced(keep_going)):
        if len(rows) >= max_steps or not (_is_traced(keep_going) or keep_going.item()):
            if not rows:  # one step shows the shapes of the scan outputs
                empty = (
                    on_device(step(np.zeros((), np.int64), keep_going, carried)[2], backend) if outputs > count else []
                )
                return *carried, *(x[None][:0] for x in empty)
            return *carried, *(tw.stack(on_device(list(column), backend)) for column in zip(*rows, strict=True))
        keep_going, carried, row = masked_step(np.array(len(rows), np.int64), keep_going, carried)
        rows.append(row)
    if outputs > count:
        message = (
            "the length of its scan outputs depends on elements that are traced. Call the model outside jit and vmap."
        )
        raise invalid(UnknownValueError, message)
    last = on_device(trip_count, backend).reshape(())
    final = tw.while_loop(
        lambda now: (now[0] < last) & now[1].reshape(()),
        lambda now: on_device([now[0] + 1, *step(*now)[:2]], backend),
        on_device([np.array(len(rows), np.int64), keep_going, carried], backend),
    )
    return tuple(final[2])


@operator("Scan", folds=False)
def scan(
    *inputs: Any,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
    directions: Ints | None = None,
    opset: int,
    backend: Backend,
) -> tuple[Tensor, ...]:
    def step(state: list[Tensor], rows: list[Tensor]) -> tuple[Any, Any]:
        results = on_device(body(*state, *rows), backend)
        return results[: len(state)], results[len(state) :]

    def with_axes(xs: Any, axes: Ints | None, backwards: Ints | None) -> Any:
        return zip(xs, axes or [0] * len(xs), backwards or [0] * len(xs), strict=True)

    def run(*inputs: Tensor) -> tuple[Tensor, ...]:
        given = with_axes(inputs[-num_scan_inputs:], scan_input_axes, scan_input_directions or directions)
        xs = [tw.moveaxis(x, axis, 0)[:: -1 if back else 1] for x, axis, back in given]
        state, ys = tw.scan(step, list(inputs[:-num_scan_inputs]), xs)
        made = with_axes(ys, scan_output_axes, scan_output_directions)
        return *state, *(tw.moveaxis(y[:: -1 if back else 1], 0, axis) for y, axis, back in made)

    if opset > 8:
        return run(*inputs)
    if inputs[0] is not None:
        raise invalid(NotImplementedError, "sequence_lens is not supported. Export the model with opset 9 or later.")
    return tuple(tw.vmap(run)(*inputs[1:]))


operator("Optional OptionalGetElement", raw="x")(lambda x=None: x)
operator("OptionalHasElement", raw="x")(lambda x=None: np.array(x is not None))
operator("SequenceEmpty")(lambda *, dtype=1: [])
operator("SequenceConstruct", raw="xs")(lambda *xs: list(xs))
operator("SequenceLength", raw="xs")(lambda xs: np.array(len(xs), np.int64))
operator("SequenceAt", raw="xs", static="position")(lambda xs, position: xs[scalar(position)])
operator("ConcatFromSequence")(
    lambda xs, *, axis, new_axis=0: tw.stack(xs, axis) if new_axis else concatenated(*xs, axis=axis)
)


@operator("SequenceInsert", raw="xs x", static="position")
def insert(xs: list[Any], x: Any, position: Any = None) -> list[Any]:
    at = len(xs) if position is None else scalar(position)
    return [*xs[:at], x, *xs[at:]]


@operator("SequenceErase", raw="xs", static="position")
def erase(xs: list[Any], position: Any = -1) -> list[Any]:
    at = range(len(xs))[scalar(position)]
    return xs[:at] + xs[at + 1 :]


@operator("SplitToSequence", static="split", folds=False)
def split_to_sequence(x: Tensor, split: Any = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if isinstance(split, list):
        return list(tw.split_sizes(x, split, axis))
    if split is None and not keepdims:
        return list(tw.unstack(x, axis=axis))
    return list(tw.split(x, list(range(split or 1, x.shape[axis], split or 1)), axis))


@operator("SequenceMap", raw="inputs")
def sequence_map(*inputs: Any, body: Body, outputs: int) -> tuple[list[Any], ...]:
    rows = [body(*(x[i] if isinstance(x, list) else x for x in inputs)) for i in range(len(inputs[0]))]
    return tuple([row[i] for row in rows] for i in range(outputs))
