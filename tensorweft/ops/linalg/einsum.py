"""Einstein summation."""

import functools
import itertools
import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType, DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import view_op
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import check, views
from tensorweft.ops._shared.convert import classify, common_operands
from tensorweft.ops.creation.basic import zeros
from tensorweft.ops.creation.diagonals import diagonal
from tensorweft.ops.linalg.contraction import Term, contract
from tensorweft.ops.manipulation.reshaping import reshaped

__all__ = ["einsum"]

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_KIND_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


class _Equation(NamedTuple):
    """A parsed equation. Axes of length 1 are dropped from its terms, which is how they broadcast."""

    shapes: tuple[Shape, ...]
    terms: tuple[Term, ...]
    output: Term
    result: Shape
    sums: bool
    """Whether any label is summed over, even one of length 1."""


@view_op
def einsum(
    *operands: Any,
    out: Tensor | None = None,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
    optimize: bool | str | Sequence[Any] = True,
) -> Tensor:
    """Multiply tensors whose axes are labelled, and sum over the labels that the output lacks.

    Pass ``"ij,jk->ik", a, b`` or ``a, [0, 1], b, [1, 2], [0, 2]``. With no output given, it has the labels that appear
    once, in order. ``...`` stands for axes that broadcast. Operands that are all int8 give int32. The order of the
    products is always optimised, whatever `optimize` says. A `dtype` of a lower kind needs ``casting="unsafe"``.
    One operand of which nothing is summed gives a view.

    >>> tw.einsum("ij,j->i", [[1, 2], [3, 4]], [10, 1]).tolist()
    [12, 34]
    """
    if len(operands) < 2:
        message = f"subscripts and an operand are needed, but got {len(operands)} arguments."
        raise invalid(ValueError, f"{message} Call it as einsum('ij->i', x).")
    subscripts, arrays = (operands[0], operands[1:]) if isinstance(operands[0], str) else _from_lists(operands)
    check.one_of(casting, ("no", "equiv", "safe", "same_kind", "unsafe"), "casting")
    named = {f"operand {i}": x for i, x in enumerate(arrays)}
    wanted = None if dtype is None else as_dtype(dtype, *(classify(x, name).dtype for name, x in named.items()))
    xs = tuple(common_operands(named, lambda promoted: _computed_as(promoted, wanted, casting)).values())
    equation = _parse(subscripts, tuple(x.shape for x in xs))
    if len(xs) == 1 and out is None and wanted in (None, xs[0].dtype) and not equation.sums:
        return _rearranged(xs[0], equation)
    xs, terms = zip(*map(_without_repeats, map(reshaped, xs, equation.shapes), equation.terms), strict=True)
    wanted = wanted or (dtypes.int32 if xs[0].dtype is dtypes.int8 else xs[0].dtype)
    result = reshaped(contract(xs, terms, equation.output, wanted), equation.result)
    return result._snapshot() if out is None else views.deliver(result, out)


def _rearranged(x: Tensor, equation: _Equation) -> Tensor:
    """The result of an equation that sums nothing. As in NumPy it is a writeable view, even if it is a diagonal."""
    if x.size == 0:
        return zeros(equation.result, x.dtype, device=x.device)
    given = views.geometry_of(x)
    strides = dict.fromkeys(equation.output, 0)
    long_axes = (axis for axis, length in enumerate(x.shape) if length != 1)
    for label, axis in zip(equation.terms[0], long_axes, strict=True):
        strides[label] += given.strides[axis]
    remaining = iter(strides.values())
    found = given.with_axes(equation.result, [0 if length == 1 else next(remaining) for length in equation.result])
    return views.view_at(x, found, x.dtype)


def _computed_as(promoted: DType, wanted: DType | None, casting: str) -> DType:
    if wanted and casting != "unsafe" and _KIND_RANKS[wanted.kind] < _KIND_RANKS[promoted.kind]:
        message = f"operands of {promoted} lose their values as {wanted}."
        raise invalid(TypeError, f"{message} Choose another dtype, or pass casting='unsafe'.")
    return wanted or promoted


def _from_lists(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and operands of the interleaved form."""
    paired = len(arguments) // 2 * 2
    inputs = ",".join(map(_spell, arguments[1:paired:2]))
    return inputs + "".join(f"->{_spell(labels)}" for labels in arguments[paired:]), arguments[:paired:2]


def _spell(labels: Any) -> str:
    if not check.holds_several(labels):
        raise invalid(TypeError, f"each operand's labels must be a sequence, but got {brief(labels)}. Pass a list.")
    numbers = [label if label is ... else check.whole_number(label, "each label") for label in labels]
    if any(number is not ... and not 0 <= number < len(_LETTERS) for number in numbers):
        raise invalid(ValueError, f"labels must be from 0 to 51, but got {brief(labels)}. Number them from 0.")
    return "".join("..." if number is ... else _LETTERS[number] for number in numbers)


def _without_repeats(x: Tensor, term: Term) -> tuple[Tensor, Term]:
    for label in dict.fromkeys(term):
        while term.count(label) > 1:
            first = term.index(label)
            second = term.index(label, first + 1)
            x = diagonal(x, 0, first, second)
            term = (*term[:first], *term[first + 1 : second], *term[second + 1 :], label)
    return x, term


@functools.lru_cache(maxsize=1024)
def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> _Equation:
    inputs, arrow, written = subscripts.replace(" ", "").partition("->")
    texts = inputs.split(",")
    for text in (*texts, written):
        if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text):
            message = f"a term has letters and at most one '...', but got {text!r} in {subscripts!r}."
            raise invalid(ValueError, f"{message} Write it like 'ij,jk->ik'.")
    if len(texts) != len(shapes):
        message = f"{subscripts!r} labels {len(texts)} operands, but got {len(shapes)}."
        raise invalid(ValueError, f"{message} Give a term for each.")
    terms = list(map(_labels, texts, shapes))
    lengths = _lengths(terms, shapes)
    unnamed = sum(isinstance(label, int) for label in lengths)
    if not arrow:
        written = "..." + "".join(letter for letter in _LETTERS if inputs.count(letter) == 1)
    if unnamed and "..." not in written:
        message = f"'...' stands for {unnamed} axes, but the output of {subscripts!r} has no place for them."
        raise invalid(ValueError, f"{message} Add '...' to it.")
    output = _expand(written, unnamed)
    if len(set(output)) < len(output) or not lengths.keys() >= set(output):
        message = f"the output's labels must differ and appear in the inputs, but got {subscripts!r}."
        raise invalid(ValueError, f"{message} Correct the output.")
    return _Equation(
        tuple(tuple(length for length in shape if length != 1) for shape in shapes),
        tuple(
            tuple(itertools.compress(term, (n != 1 for n in shape))) for term, shape in zip(terms, shapes, strict=True)
        ),
        tuple(label for label in output if lengths[label] != 1),
        tuple(lengths[label] for label in output),
        len(output) < len(lengths),
    )


def _expand(text: str, unnamed: int) -> Term:
    """The labels of one term. The axes of an ellipsis get negative numbers, so that they broadcast from the end."""
    before, _, after = text.partition("...")
    return (*before, *range(-unnamed, 0), *after)


def _labels(text: str, shape: Shape) -> Term:
    unnamed = len(shape) - len(text.replace("...", ""))
    if unnamed < 0 or (unnamed and "..." not in text):
        message = f"the term {text!r} must label each axis of its operand (shape {shape})."
        raise invalid(ValueError, f"{message} Give a letter for each axis, or '...' for the rest.")
    return _expand(text, unnamed)


def _lengths(terms: list[Term], shapes: tuple[Shape, ...]) -> dict[Hashable, int]:
    lengths: dict[Hashable, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, length in zip(term, shape, strict=True):
            if length != shape[term.index(label)]:
                message = f"the axes that {label!r} labels in one operand must match, but it has shape {shape}."
                raise invalid(ValueError, f"{message} Slice it to a square, or use two labels.")
            if lengths.setdefault(label, length) == 1:
                lengths[label] = length
            elif length not in (1, lengths[label]):
                name = "..." if isinstance(label, int) else label
                message = f"the axes labelled {name!r} must match or be 1, but the operands have shapes {shapes}."
                raise invalid(ValueError, f"{message} Transpose one, or correct its labels.")
    return lengths
