"""Checks, printing and name scopes."""

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import INF, NAN, check_mistake, sample

pytestmark = pytest.mark.usefixtures("backend")


def test_assert_equal_shows_the_differences():
    tw.debug.assert_equal(tw.ones((2, 2)), [1, 1])
    with pytest.raises(AssertionError) as caught:
        tw.debug.assert_equal([[1, 2], [3, 4]], tw.array([1, 0]), ["step", 7], 2, "labels")
    shown = "at (0, 1) 2 != 0; at (1, 0) 3 != 1"
    assert str(caught.value) == f"assert_equal: labels; x and y differ at 3 of 4 elements; {shown}; step; 7."


def test_check_numerics():
    pattern = r"check_numerics: loss: .* 1 NaN and 2 infinite among 6 elements, the first at \(0, 1\)"
    check_mistake(
        lambda x: tw.debug.check_numerics(x * [[1, INF, 1], [NAN, -INF, 1]], "loss"), FloatingPointError, pattern
    )


def test_values_and_gradients_pass_through(capsys):
    gradient = tw.grad(lambda x: tw.debug.check_numerics(tw.debug.print(x * x, [x, "{x}"], "at")).sum())
    assert gradient(tw.array([1.0, 2.0])).tolist() == [2, 4]
    assert capsys.readouterr().out == "at [1. 2.] {x}\n"


def test_name_scopes_nest_and_end():
    x = tw.ones(2)
    with tw.profile() as profile:
        with tw.name_scope("encoder"), tw.name_scope("block"):
            tw.concatenate([x + x])
            with pytest.raises(ValueError, match=r"^encoder/block/matmul: "):
                x @ tw.ones(3)
        tw.exp(x)
    assert profile.kernels == ["encoder/block/Add", "encoder/block/Concatenate", "encoder/block/Fill", "Exp"]


@pytest.mark.parametrize("options", [{"precision": 2}, {"threshold": 10, "edgeitems": 1}, {"linewidth": 30}])
def test_print_options(options):
    array, numpys = sample((6, 8)), np.get_printoptions()
    tw.set_printoptions(**options)
    try:
        text = str(tw.array(array))
        assert np.get_printoptions() == numpys
    finally:
        tw.set_printoptions()
    with np.printoptions(**options):
        assert text == str(array)
    assert str(tw.array(array)) == str(array) != text


def test_mistakes():
    check_mistake(lambda x: tw.set_printoptions(edgeitems=-1), ValueError, "set_printoptions: edgeitems")
    check_mistake(lambda x: tw.name_scope(3).__enter__(), TypeError, "name_scope: .*3")
