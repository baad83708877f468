"""The dtype of each function's result, for every dtype and pair of dtypes.

Keras 3 is the reference. It narrows 64-bit dtypes, so for those, and for functions that it lacks, JAX stands in, with
the 32-bit defaults put back. `difference` holds the deliberate differences that docs/dtypes.md lists.
"""

import itertools
import os
import warnings

import numpy as np
import pytest

import tensorweft as tw
from tests.support.catalogue import BINARY, CALLS, function, operands, results
from tests.support.helpers import ALL_GPU_DTYPES, INTEGERS

NAMES = [*ALL_GPU_DTYPES, "float64", "complex128"]
NARROWER = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}
NEED_DATA = {"argwhere", "bincount", "flatnonzero", "nonzero", "unique"}
POSITIONS = {"argmax", "argmin", "argsort", "argwhere", "bincount", "count_nonzero", "flatnonzero", "nonzero"}
POSITIONS |= {"nanargmax", "nanargmin"}


@pytest.fixture(scope="module")
def references():
    os.environ["KERAS_BACKEND"] = "jax"
    import jax
    import keras

    return jax, keras


def reference_dtypes(jax, keras, name, dtypes):
    """None where the reference refuses."""
    with jax.enable_x64():
        promoted = jax.numpy.result_type(*dtypes).name
    wide = bool(NARROWER.keys() & {promoted, *dtypes})
    if name == "bincount with weights":  # Keras's backends disagree; this is its TensorFlow one
        return None if dtypes[0] not in INTEGERS else [tw.result_type(*dtypes).name]
    chosen = function(keras.ops, name)
    if wide or not chosen:
        chosen = function(jax.numpy, name) or jax.numpy.divide  # JAX has no divide_no_nan
    with jax.enable_x64(wide), warnings.catch_warnings(action="ignore"):
        try:
            if name in NEED_DATA:
                returned = CALLS[name](chosen, *map(jax.numpy.asarray, operands(dtypes)))
            else:
                specs = [jax.ShapeDtypeStruct((3, 3), dtype) for dtype in dtypes]
                returned = jax.eval_shape(lambda *xs: CALLS[name](chosen, *xs), *specs)
        except (TypeError, ValueError, NotImplementedError):
            return None

    def with_defaults(result):
        if result in ("float64", "complex128"):
            return result if {"float64", "complex128"} & set(dtypes) else NARROWER[result]
        return result if promoted in ("int64", "uint64") and name not in POSITIONS else NARROWER.get(result, result)

    return [with_defaults(each.dtype.name) for each in results(returned)]


def difference(name, dtypes, theirs):
    if name in ("ceil", "floor") and dtypes[0] in ("bool", *INTEGERS):
        return list(dtypes)
    if name in ("einsum", "matmul") and set(dtypes) == {"bool", "int8"}:
        return ["int32"]
    if name == "histogram":
        return TypeError if "complex" in dtypes[0] else ["int32", theirs[1]]
    if (name, *dtypes) == ("var", "complex64"):
        return ["float32"]
    if (name, *dtypes) == ("unravel_index", "bool"):
        return TypeError
    return theirs


def refused(namespace, name, arguments):
    try:
        return [each.dtype.name for each in results(CALLS[name](function(namespace, name), *arguments))]
    except TypeError:
        return TypeError


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_result_dtypes(cpu, references, name):
    wrong, compared = [], 0
    for dtypes in itertools.product(NAMES, repeat=2 if name in BINARY else 1):
        if (theirs := reference_dtypes(*references, name, dtypes)) is None:
            continue
        make = tw.ones_like if name == "cumprod" else tw.array  # other products overflow 8 bits, which is an error
        ours = refused(tw, name, map(make, operands(dtypes)))
        if ours is TypeError and function(np, name) and refused(np, name, operands(dtypes)) is TypeError:
            continue  # the reference is more lenient than NumPy
        compared += 1
        if ours != difference(name, dtypes, theirs):
            wrong.append((dtypes, ours, theirs))
    assert compared >= 7, "If JAX and Keras lack the function, move it to MORE in test_traced_functions.py."
    assert not wrong
