"""Comparing gradients with JAX's.

A test module keeps a table named GRADIENTS, from a name to `(function, *arrays)`. The function takes a namespace,
tensorweft or jax.numpy, and then the arrays, and returns one array or several. It is found by name, since a page
cannot send a lambda to its host.
"""

import importlib

import numpy as np

import tensorweft as tw
from tests.support.helpers import check, on_host, sample


def pull_back(xp, module, name, vjp=tw.vjp):
    """The case's results, and the gradient of a randomly weighted sum of them with respect to each argument."""
    function, *arrays = importlib.import_module(module).GRADIENTS[name]

    def results(*arguments):
        result = function(xp, *arguments)
        return list(result) if isinstance(result, tuple | list) else [result]

    values, back = vjp(results, *map(xp.asarray, arrays))
    weights = [xp.asarray(sample(value.shape, value.dtype.name, seed + 100)) for seed, value in enumerate(values)]
    return [*values, *back(weights)]


@on_host
def jaxs_answers(module, name):
    import jax

    return [np.asarray(each) for each in pull_back(jax.numpy, module, name, jax.vjp)]


def quickly_compiled(function):
    import jax

    options = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
    return jax.jit(function, compiler_options=options)


def check_gradients(module, name, rtol=1e-5, atol=1e-6):
    for got, want in zip(pull_back(tw, module, name), jaxs_answers(module, name), strict=True):
        check(got, want, rtol, atol)
