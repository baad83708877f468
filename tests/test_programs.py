"""Random chains of ops, views and writes, against NumPy. Integers make every result exact."""

import numpy as np
from helpers import check, sample
from hypothesis import HealthCheck, given, settings, strategies as st
from hypothesis.extra import numpy as arrays

import tensorweft as tw

shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=7)


def quickly(examples):
    unchecked = [HealthCheck.function_scoped_fixture, HealthCheck.too_slow]
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=unchecked
    )


def draw_index(data, shape):
    """A basic index that gives a view, never a scalar."""
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True, allow_ellipsis=False))
    return (*key, ...) if isinstance(key, tuple) else (key, ...)


def draw_step(data, array):
    name = data.draw(
        st.sampled_from(["index", "transpose", "reshape", "add", "sum", "cumsum", "concatenate", "matmul"])
    )
    if name == "index" or array.ndim == 0:
        key = draw_index(data, array.shape)
        return lambda xp, x: x[key]
    axis, order = data.draw(st.integers(0, array.ndim - 1)), data.draw(st.permutations(range(array.ndim)))
    return {
        "transpose": lambda xp, x: xp.transpose(x, order),
        "reshape": lambda xp, x: xp.reshape(x, [array.shape[i] for i in order]),
        "add": lambda xp, x: x + sample(array.shape[axis:], array.dtype.name),
        "sum": lambda xp, x: xp.sum(x, tuple(order[: axis + 1]), x.dtype),
        "cumsum": lambda xp, x: xp.cumsum(x, axis, x.dtype),
        "concatenate": lambda xp, x: xp.concatenate([x, x], axis),
        "matmul": lambda xp, x: x @ sample((array.shape[-1], 4), array.dtype.name),
    }[name]


@quickly(80)
@given(data=st.data(), shape=shapes, dtype=st.sampled_from(["uint8", "int32"]))
def test_chains_of_ops(backend, data, shape, dtype):
    array = sample(shape, dtype)
    x = tw.array(array)
    for _ in range(4):
        step = draw_step(data, array)
        x, array = step(tw, x), np.asarray(step(np, array))
        check(x, array)


@quickly(80)
@given(data=st.data(), shape=shapes)
def test_writes_through_a_family_of_views(backend, data, shape):
    array = sample(shape, "int16")
    family = [(tw.array(array), array)]
    for step in range(1, 7):
        x, array = data.draw(st.sampled_from(family))
        key, action = draw_index(data, array.shape), data.draw(st.sampled_from(["view", "view", "assign", "add"]))
        if action == "view":
            family.append((x[key], array[key]))
        elif action == "assign":
            x[key] = array[key] = sample(array[key].shape, "int16", step)
        else:
            x += step
            array += step
        for pair in family:
            check(*pair)
