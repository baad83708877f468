"""A call that is valid in NumPy binds to the same parameters here, or does not bind at all."""

import inspect
from inspect import Parameter

import numpy as np
import pytest

import tensorweft as tw

NAMESPACES = {
    "": (tw, np),
    "linalg.": (tw.linalg, np.linalg),
    "fft.": (tw.fft, np.fft),
    "random.": (tw.random, np.random),
    "Generator.": (tw.random.Generator, np.random.Generator),
    "Tensor.": (tw.Tensor, np.ndarray),
}
SYNONYMS = {("min", "a_min"), ("max", "a_max"), ("start", "start_or_stop")}
SAME_DEFAULTS = {("norm", "backward", None), ("order", "K", None)}
EXPLAINED = {
    "arange": "A step of None is 1.",
    "einsum": "`optimize` changes no result, and `casting` is among NumPy's **kwargs.",
    "random.normal": "The shape comes first. test_random.py has the calls in NumPy's order.",
    "random.uniform": "Likewise.",
    "where": "The operands have other names, which neither library takes as keywords.",
    "Tensor.flatten": "A string in first place is NumPy's order, and an integer is Burn's start.",
    "Tensor.reshape": "The lengths one by one are `shape` and `*more`.",
    "Tensor.transpose": "Likewise for the axes.",
    "Tensor.view": "NumPy's has only *args and **kwargs.",
}


def shared():
    for prefix, (ours, numpys) in NAMESPACES.items():
        for name in sorted(set(dir(ours)) & set(dir(numpys))):
            if name[0] != "_" and inspect.isroutine(function := getattr(ours, name)):
                try:
                    yield prefix + name, inspect.signature(function), inspect.signature(getattr(numpys, name))
                except ValueError:  # before NumPy 2.4, those written in C have none
                    continue


def differences(ours, numpys):
    mine, theirs = ([p for p in each.parameters.values() if p.kind <= p.VAR_POSITIONAL] for each in (ours, numpys))
    for p, q in zip(mine, theirs, strict=False):
        # A required operand may have another name, unless NumPy has that name elsewhere.
        is_operand = p.default is q.default is Parameter.empty and p.name not in numpys.parameters
        is_named_alike = p.name == q.name or (p.name, q.name) in SYNONYMS or is_operand
        if not is_named_alike or (p.kind is p.VAR_POSITIONAL) != (q.kind is q.VAR_POSITIONAL):
            yield f"{p.name} is in the place of {q.name}"
    for name in (ours.parameters.keys() & numpys.parameters.keys()) - {"dtype"}:  # see docs/dtypes.md
        mine, theirs = (each.parameters[name].default for each in (ours, numpys))
        has_defaults = not any(each is Parameter.empty or each is np._NoValue for each in (mine, theirs))
        if has_defaults and mine != theirs and (name, mine, theirs) not in SAME_DEFAULTS:
            yield f"{name} defaults to {mine!r}, and not {theirs!r}"


@pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="earlier ones have fewer and other signatures"
)
def test_places_and_defaults_are_numpys():
    found = {name: list(differences(ours, numpys)) for name, ours, numpys in shared()}
    assert len(found) > 300
    assert {name: each for name, each in found.items() if each and name not in EXPLAINED} == {}
    assert [name for name in EXPLAINED if not found[name]] == []


@pytest.mark.parametrize(
    ("ours", "differs"),
    [
        (lambda x, /, axis=None, out=None, *, more=1: 0, False),
        (lambda x, out=None, axis=None: 0, True),
        (lambda x, axis=0: 0, True),
        (lambda *xs: 0, True),
    ],
)
def test_the_comparison(ours, differs):
    assert any(differences(inspect.signature(ours), inspect.signature(lambda a, axis=None, out=None: 0))) is differs


@pytest.mark.parametrize("make", [np.array, tw.array])
@pytest.mark.parametrize(
    "update",
    [
        lambda xp, x: x.sort(),
        lambda xp, x: x[:2].partition(0),
        lambda xp, x: x.fill(2),
        lambda xp, x: x.put([0], 7),
        lambda xp, x: xp.nan_to_num(x, copy=False),
    ],
)
def test_what_numpy_does_in_place_is_in_place(cpu, make, update):
    want = np.float32([3, 1, np.nan, -np.inf])
    got = make(want)
    update(tw, got), update(np, want)
    np.testing.assert_array_equal(got, want)
