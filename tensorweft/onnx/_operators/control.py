"""Branches, loops, sequences and optionals. A condition that is known on the host is decided there."""

from typing import Any

import numpy as np

import tensorweft as tw
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.errors import UnknownValueError, brief, invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._operators.manipulation import concatenated
from tensorweft.onnx._registry import REMEDY, Body, Ints, on_device, operator, scalar
from tensorweft.ops import assertions
from tensorweft.transforms.pytree.tree import leaves

_ENDLESS = 2**63 - 1
_MOST_UNROLLED = 1024  # steps of a counted loop whose condition is traced. Only unrolled has it a gradient.


def _is_unknown(*values: Any) -> bool:
    return any(isinstance(x, Tensor) and not x._readable() for x in values)


@operator("If", raw="condition")
def branch(condition: Any, *, then_branch: Body, else_branch: Body, backend: Backend) -> tuple[Any, ...]:
    if not _is_unknown(condition):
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
            raise invalid(UnknownValueError, f"{message} {REMEDY}") from error
    # A model may have a branch for each shape of its inputs. One that does not fit is an error only if it is taken.
    position, failure = failures.popitem()
    message = f"onnx: If takes its {('then', 'else')[position]} branch, where {failure}"
    assertions.forbid(~condition if position else condition, type(failure), message)
    return tuple(bodies[1 - position]())


@operator("Loop", raw="limit going state")
def loop(
    limit: Any = None, going: Any = None, *state: Any, body: Body, outputs: int, backend: Backend
) -> tuple[Any, ...]:
    """Unrolled if it has only a count, and else for as long as the host knows whether to go on.

    The body's condition counts also where the loop is given none, as in onnxruntime. The standard ignores it then.
    """
    is_counted = going is None and limit is not None
    limit, count = np.array(_ENDLESS, np.int64) if limit is None else limit, len(state)
    going, carried, rows = np.array(True) if going is None else going, list(state), list[list[Any]]()

    def step(i: Any, going: Any, carried: list[Any]) -> tuple[Any, list[Any], list[Any]]:
        again, *results = body(i, going, *carried)
        return again.reshape(going.shape), results[:count], results[count:]

    def step_if_going(i: Any, going: Any, carried: list[Any]) -> tuple[Any, list[Any], list[Any]]:
        if not _is_unknown(going):
            return step(i, going, carried)
        if outputs > count:
            message = "onnx: Loop's body stops it early, so the length of its scan outputs is traced."
            assertions.forbid(~going, ValueError, f"{message} Call the model outside jit and vmap.")
            return step(i, going, carried)
        same = on_device([going, carried], backend)
        going, carried = tw.cond(going, lambda: on_device(list(step(i, *same)[:2]), backend), lambda: same)
        return going, carried, []

    most = None if _is_unknown(limit) else limit.item()
    unrolls = is_counted and most is not None and most <= _MOST_UNROLLED
    while most is not None and (unrolls or not _is_unknown(going)):
        if len(rows) >= most or not (_is_unknown(going) or going.item()):
            if not rows:  # one step shows the shapes of the scan outputs
                empty = on_device(step(np.zeros((), np.int64), going, carried)[2], backend) if outputs > count else []
                return *carried, *(x[None][:0] for x in empty)
            return *carried, *(tw.stack(on_device(list(column), backend)) for column in zip(*rows, strict=True))
        going, carried, row = step_if_going(np.array(len(rows), np.int64), going, carried)
        rows.append(row)
    if outputs > count:
        message = (
            "the length of its scan outputs depends on elements that are traced. Call the model outside jit and vmap."
        )
        raise invalid(UnknownValueError, message)
    last = on_device(limit, backend).reshape(())
    final = tw.while_loop(
        lambda now: (now[0] < last) & now[1].reshape(()),
        lambda now: on_device([now[0] + 1, *step(*now)[:2]], backend),
        on_device([np.array(len(rows), np.int64), going, carried], backend),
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

    def arranged(xs: Any, axes: Ints | None, backwards: Ints | None) -> Any:
        return zip(xs, axes or [0] * len(xs), backwards or [0] * len(xs), strict=True)

    def run(*inputs: Tensor) -> tuple[Tensor, ...]:
        given = arranged(inputs[-num_scan_inputs:], scan_input_axes, scan_input_directions or directions)
        xs = [tw.moveaxis(x, axis, 0)[:: -1 if back else 1] for x, axis, back in given]
        state, ys = tw.scan(step, list(inputs[:-num_scan_inputs]), xs)
        made = arranged(ys, scan_output_axes, scan_output_directions)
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
operator("SequenceAt", raw="xs", known="position")(lambda xs, position: xs[scalar(position)])
operator("ConcatFromSequence")(
    lambda xs, *, axis, new_axis=0: tw.stack(xs, axis) if new_axis else concatenated(*xs, axis=axis)
)


@operator("SequenceInsert", raw="xs x", known="position")
def insert(xs: list[Any], x: Any, position: Any = None) -> list[Any]:
    at = len(xs) if position is None else scalar(position)
    return [*xs[:at], x, *xs[at:]]


@operator("SequenceErase", raw="xs", known="position")
def erase(xs: list[Any], position: Any = -1) -> list[Any]:
    at = range(len(xs))[scalar(position)]
    return xs[:at] + xs[at + 1 :]


@operator("SplitToSequence", known="split", folds=False)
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
