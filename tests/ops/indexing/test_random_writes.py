"""Random chains of ops, views and writes, against NumPy. Whole numbers make every result exact."""

import contextlib
import functools
import math
import random

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from hypothesis.extra import numpy as arrays

import tensorweft as tw
from tests.support.helpers import ALL_GPU_DTYPES, EXHAUSTIVE, check, sample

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


def some_shape(rng, size):
    lengths = []
    for _ in range(rng.randint(0, 3)):
        lengths.append(rng.choice([n for n in range(1, size + 1) if size % n == 0]))
        size //= lengths[-1]
    return tuple(rng.sample([*lengths, size], len(lengths) + 1))


def some_key(rng, shape):
    def part(n):
        start = rng.randrange(min(n, 3))
        span = slice(start, rng.randint(max(start + 1, n - 2), n), rng.choice([1, 1, 2, 3]))
        return rng.choice([rng.randrange(n), slice(None), slice(None), slice(None, None, -1), span, span])

    return (*[None] * (rng.random() < 0.1), *map(part, shape), ...)


def some_view(rng, array):
    """A function of a namespace and an array, which NumPy may answer with a view or with a copy."""
    key, shape, order = some_key(rng, array.shape), some_shape(rng, array.size), rng.choice("CCF")
    axes = rng.sample(range(array.ndim), array.ndim)
    steps = [lambda xp, x: x[key], lambda xp, x: x.transpose(axes), lambda xp, x: x.reshape(shape, order=order)] * 3
    steps += [lambda xp, x: x.ravel(order), lambda xp, x: xp.squeeze(x), lambda xp, x: xp.expand_dims(x, 0)]
    if array.ndim:
        parts = min(array.shape[axes[0]], 2)
        steps += [lambda xp, x: xp.flip(x, axes[0]), lambda xp, x: xp.array_split(x, parts, axes[0])[-1]]
    if array.ndim > 1:
        side = slice(min(array.shape[-2:]))
        steps += [lambda xp, x: x.diagonal(0, *axes[:2]), lambda xp, x: xp.rot90(x, 1, axes[:2])]
        steps += [lambda xp, x: xp.einsum("...ii->...i", x[..., side, side]), lambda xp, x: xp.unstack(x)[-1]]
    if array.size < 100:
        steps += [lambda xp, x: xp.broadcast_to(x, (2, *x.shape))]
    if array.dtype.kind == "c":
        steps += [lambda xp, x: x.real, lambda xp, x: x.imag] * 2
    dtype = rng.choice(["uint8", "int16", "int32"] if array.dtype.kind in "iu" else ["float32", "complex64"])
    with contextlib.suppress(ValueError):
        array.view(dtype)
        steps += [lambda xp, x: x.view(dtype)] * 3
    return rng.choice(steps)


def some_write(rng, array):
    key, number = some_key(rng, array.shape), rng.randint(1, 9)
    values = np.arange(array[key].size).reshape(array[key].shape).astype(array.dtype)
    steps = [lambda xp, x: x.__setitem__(key, values), lambda xp, x: x[key].fill(number)]
    if array.ndim:
        steps += [lambda xp, x: x.__iadd__(number), lambda xp, x: x.__setitem__([0, -1], number)]
        steps += [lambda xp, x: xp.negative(xp.flip(x), out=x), lambda xp, x: x.flat.__setitem__(slice(0, None, 2), 1)]
    return rng.choice(steps)


def some_program(rng, dtype):
    """An array, and steps that each take a member of its family, and add a view of that or write to it."""
    shape = some_shape(rng, rng.choice([1, 12, 24, 35, 36, 60]))
    array = np.arange(math.prod(shape)).reshape(shape).astype(dtype)
    family, steps = [array.copy()], []
    for _ in range(12):
        i = rng.choice([-1, rng.randrange(len(family))])
        is_view = rng.random() < 0.6 or not family[i].flags.writeable
        steps.append((i, is_view, (some_view if is_view else some_write)(rng, family[i])))
        family = run(np, family, steps[-1:])
    return array, steps


def run(xp, family, steps):
    family = list(family)
    for i, is_view, function in steps:
        result = function(xp, family[i])
        family += [result] * is_view
    return family


def seeds(on_cpu, on_gpu):
    return map(random.Random, range((on_cpu if tw.get_backend() == "cpu" else on_gpu) * (10 if EXHAUSTIVE else 1)))


@pytest.mark.parametrize("dtype", ["int32", "complex64"])
def test_writes_through_a_family_of_views(backend, dtype):
    for rng in seeds(100, 8):
        array, steps = some_program(rng, dtype)
        tensors, arrays = [tw.array(array)], [array]
        for step in steps:
            tensors, arrays = run(tw, tensors, [step]), run(np, arrays, [step])
            for pair in zip(tensors, arrays, strict=True) if not step[1] else ():
                check(*pair)


@pytest.mark.parametrize("passed", [True, False], ids=["passed", "captured"])
def test_a_family_of_views_goes_into_jit_and_comes_out(backend, passed):
    for rng in seeds(40, 3):
        array, steps = some_program(rng, rng.choice(["int32", "complex64"]))
        first, last = rng.randint(0, 4), rng.randint(6, 10)
        tensors, arrays = run(tw, [tw.array(array)], steps[:first]), run(np, [array], steps[:last])
        middle = functools.partial(run, tw, steps=steps[first:last])
        tensors = tw.jit(middle)(tensors) if passed else tw.jit(functools.partial(middle, tensors))()
        for rest in ([], steps[last:]):
            tensors, arrays = run(tw, tensors, rest), run(np, arrays, rest)
            for pair in zip(tensors, arrays, strict=True):
                check(*pair)


def test_gradients_through_writes_to_views(backend):
    """Each program is affine, so NumPy finds its gradient exactly by differences."""
    for rng in seeds(25, 2):
        array, steps = some_program(rng, "float32")

        def loss(xp, x, steps=steps):
            parts = [y.real + 2 * y.imag for y in run(xp, [x.copy()], steps)]
            return sum((y * (np.arange(y.size, dtype=np.float32).reshape(y.shape) % 5)).sum() for y in parts)

        units = np.eye(array.size, dtype=np.float32).reshape(-1, *array.shape)
        want = np.float32([loss(np, unit) - loss(np, 0 * unit) for unit in units]).reshape(array.shape)
        gradient = tw.grad(functools.partial(loss, tw))
        check(gradient(tw.array(array)), want)
        check(tw.jit(tw.vmap(gradient))(tw.array(array[None])), want[None])
