"""Comparing values and gradients with PyTorch's.

A test module keeps a table named LIKE_TORCH, from a name to `(function, *arrays)`. The function takes `tw.nn` or
`torch.nn.functional`, and then the arrays, and returns one. It is found by name, since a page cannot send a lambda to
its host.
"""

import importlib

import numpy as np

import tensorweft as tw
from tests.support.helpers import check, on_host, sample


def _case(module, name):
    function, *arrays = importlib.import_module(module).LIKE_TORCH[name]
    return function, arrays, [i for i, array in enumerate(arrays) if array.dtype.kind == "f"]


@on_host
def torchs_answers(module, name):
    import torch

    function, arrays, floats = _case(module, name)
    xs = [torch.tensor(x, dtype=torch.int64 if x.dtype.kind == "i" else None) for x in arrays]
    y = function(torch.nn.functional, *(x.requires_grad_(i in floats) for i, x in enumerate(xs)))
    weights = torch.tensor(sample(tuple(y.shape), seed=100))
    gradients = torch.autograd.grad(y, [xs[i] for i in floats], weights, materialize_grads=True)
    return [np.array(each.detach().numpy()) for each in (y, *gradients)]


def our_answers(module, name, transform=lambda function: function):
    """The result, and the gradient of a randomly weighted sum of it with respect to each float argument."""
    function, arrays, floats = _case(module, name)

    def both(*xs):
        def of_floats(*chosen):
            given = dict(zip(floats, chosen, strict=True))
            return function(tw.nn, *(given.get(i, x) for i, x in enumerate(xs)))

        y, back = tw.vjp(of_floats, *(xs[i] for i in floats))
        return [y, *back(tw.array(sample(y.shape, seed=100)))]

    return transform(both)(*map(tw.array, arrays))


def check_like_torch(module, name, rtol=1e-5, atol=1e-6, transform=lambda function: function):
    for got, want in zip(our_answers(module, name, transform), torchs_answers(module, name), strict=True):
        check(got, want, rtol, atol)


def as_one_of_two(function):
    """Make `function` run under vmap, as the second example of a batch of two in which every argument differs."""

    def batched(*xs):
        return [y[1] for y in tw.vmap(function)(*(tw.stack([tw.flip(x), x]) for x in xs))]

    return batched
