"""Random chains of ops, views and writes, against NumPy. Whole numbers make every result exact."""

import numpy as np
from helpers import ALL_GPU_DTYPES, EXHAUSTIVE, check, sample
from hypothesis import HealthCheck, given, settings, strategies as st
from hypothesis.extra import numpy as arrays

import tensorweft as tw

DTYPES = [name for name in ALL_GPU_DTYPES if name != "bfloat16"]  # NumPy cannot sort that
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


def draw_picks(data, shape):
    """An index with a mask or with arrays of positions."""
    axis = data.draw(st.integers(0, len(shape) - 1))
    if 0 in shape or data.draw(st.booleans()):
        return (*[slice(None)] * axis, sample(shape[axis : axis + data.draw(st.integers(1, 2))], "bool"))
    picks = data.draw(arrays.integer_array_indices(shape, result_shape=arrays.array_shapes(max_dims=2, max_side=3)))
    return tuple(pick if i == axis or data.draw(st.booleans()) else slice(None) for i, pick in enumerate(picks))


def assigned(x, key, values):
    x = x.copy()
    x[key] = values
    return x


def draw_step(data, array):
    """A function of a namespace and an array."""
    if array.ndim == 0 or array.ndim > 5 or data.draw(st.integers(0, 5)) == 0:
        key = draw_index(data, array.shape)
        return lambda xp, x: x[key]
    axis, order = data.draw(st.integers(0, array.ndim - 1)), data.draw(st.permutations(range(array.ndim)))
    key, count, other = (
        draw_picks(data, array.shape),
        data.draw(st.integers(0, 3)),
        whole(array.shape[axis:], array.dtype),
    )
    steps = {
        "transpose": lambda xp, x: xp.transpose(x, order),
        "reshape": lambda xp, x: xp.reshape(x, [array.shape[i] for i in order]),
        "flip": lambda xp, x: xp.flip(x, axis),
        "roll": lambda xp, x: xp.roll(x, count, axis),
        "repeat": lambda xp, x: xp.repeat(x, np.arange(x.shape[axis]) % (count + 1), axis),
        "pad": lambda xp, x: xp.pad(x, (count % 2, 1), "wrap" if x.size else "constant"),
        "triu": lambda xp, x: xp.triu(x, count - 1),
        "concatenate": lambda xp, x: xp.concatenate([x, x], axis),
        "pick": lambda xp, x: x[key],
        "assign": lambda xp, x: assigned(x, key, whole(array[key].shape, array.dtype)),
        "sort": lambda xp, x: xp.sort(x, axis),
        "argsort": lambda xp, x: xp.take_along_axis(xp.flip(x), xp.argsort(x, axis, stable=True), axis),
        "unique": lambda xp, x: xp.unique(x),
        "where": lambda xp, x: xp.where(x > other, x, xp.flip(x)),
        "maximum": lambda xp, x: xp.maximum(x, other),
        "isin": lambda xp, x: xp.isin(x, other),
        "astype": lambda xp, x: (x != 0).astype(DTYPES[(count * 3 + axis) % len(DTYPES)]),
    }
    if array.dtype.kind in "biu" or abs(array).sum(dtype=float) < 500:  # then floats hold every partial result exactly
        steps |= {
            "add": lambda xp, x: x + other,
            "multiply": lambda xp, x: x * other,
            "sum": lambda xp, x: xp.sum(x, tuple(order[: axis + 1]), x.dtype),
            "cumsum": lambda xp, x: xp.cumsum(x, axis, x.dtype),
            "matmul": lambda xp, x: (x @ whole((array.shape[-1], 4), array.dtype)).astype(x.dtype),
        }
    return steps[data.draw(st.sampled_from(sorted(steps)))]


def whole(shape, dtype):
    """Integers from their whole range, or small whole floats."""
    values = sample(shape, str(dtype))
    return values if values.dtype.kind in "biu" else np.asarray(values.round())


@quickly(1000 if EXHAUSTIVE else 100)
@given(data=st.data(), shape=shapes, dtype=st.sampled_from(DTYPES))
def test_chains_of_ops(backend, data, shape, dtype):
    array = whole(shape, dtype)
    x = tw.array(array)
    for _ in range(4):
        step = draw_step(data, array)
        x, array = step(tw, x), np.asarray(step(np, array))
        check(x, array)
        if array.size > 5000:
            break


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
