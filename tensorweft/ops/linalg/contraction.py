"""Products of tensors with labelled axes, as matmuls in a good order."""

import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType, float32
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import MatMul, Reshape, Sum, Transpose
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.manipulation.reshaping import reshaped

Term: TypeAlias = tuple[Hashable, ...]
"""The labels of a tensor's axes. No label repeats within a term, and each has the same length in all terms."""
_Labels: TypeAlias = frozenset[Hashable]

_MOST_SEARCHED = 8  # operands: finding the best order takes 3^n steps


class _Product(NamedTuple):
    """One matmul of the plan. Its result is appended to the list of operands."""

    places: tuple[int, int]
    orders: tuple[tuple[int, ...], ...]
    matrices: tuple[Shape, Shape]
    shape: Shape
    sums: bool


class _Plan(NamedTuple):
    sums: tuple[tuple[int, ...], ...]
    """For each operand, the axes to sum first, because no other operand or the output has their labels."""
    products: tuple[_Product, ...]
    order: tuple[int, ...]


def contract(operands: Sequence[Tensor], terms: Sequence[Term], output: Term, dtype: DType) -> Tensor:
    """The product of operands of one dtype, summed over the labels that `output` lacks."""
    plan = _plan(tuple(terms), output, tuple(x.shape for x in operands))
    if any(plan.sums) or len(plan.products) != 1:  # a lone matmul widens as it reads, and rounds once
        wide = float32 if dtype.kind == "f" and dtype.itemsize < 4 else dtype
        operands = [cast(x, wide) for x in operands]
    else:
        wide = dtype
    pending = {
        place: ENGINE.run_kernel(Sum, {"x": x}, {"axes": axes, "dtype": wide}) if axes else x
        for place, (x, axes) in enumerate(zip(operands, plan.sums, strict=True))
    }
    for place, step in enumerate(plan.products, len(operands)):
        a, b = (
            reshaped(_permuted(pending.pop(i), order), shape)
            for i, order, shape in zip(step.places, step.orders, step.matrices, strict=True)
        )
        if step.sums:
            product = ENGINE.run_kernel(MatMul, {"a": a, "b": b}, {"dtype": wide})
        else:
            product = cast(a, wide) * cast(b, wide)
        pending[place] = reshaped(product, step.shape)
    (last,) = pending.values()
    result = cast(_permuted(last, plan.order), dtype)
    return result if plan.products else ENGINE.run_kernel(Reshape, {"x": result}, {"shape": result.shape})


def _permuted(x: Tensor, order: tuple[int, ...]) -> Tensor:
    return x if order == tuple(range(x.ndim)) else ENGINE.run_kernel(Transpose, {"x": x}, {"axes": order})


@functools.lru_cache(maxsize=1024)
def _plan(terms: tuple[Term, ...], output: Term, shapes: tuple[Shape, ...]) -> _Plan:
    lengths = dict(zip(itertools.chain(*terms), itertools.chain(*shapes), strict=True))
    everywhere = list(itertools.chain(output, *terms))
    sums = tuple(tuple(axis for axis, label in enumerate(term) if everywhere.count(label) == 1) for term in terms)
    pending = dict(enumerate(tuple(label for label in term if everywhere.count(label) > 1) for term in terms))
    search = _best_pairs if len(terms) <= _MOST_SEARCHED else _greedy_pairs

    def size(labels: Sequence[Hashable]) -> int:
        return math.prod(lengths[label] for label in labels)

    products = []
    for place, pair in enumerate(search(list(map(frozenset, pending.values())), output, lengths), len(terms)):
        a, b = map(pending.pop, pair)
        needed = set(output).union(*pending.values())
        batch = [label for label in a if label in b and label in needed]
        depth = [label for label in a if label not in needed]
        rows, columns = [label for label in a if label not in b], [label for label in b if label not in a]
        pending[place] = (*batch, *rows, *columns)
        orders = tuple(map(a.index, batch + rows + depth)), tuple(map(b.index, batch + depth + columns))
        stack = tuple(lengths[label] for label in batch)
        matrices = (*stack, size(rows), size(depth)), (*stack, size(depth), size(columns))
        shape = tuple(lengths[label] for label in pending[place])
        products.append(_Product(pair, orders, matrices, shape, bool(depth)))
    (last,) = pending.values()
    return _Plan(sums, tuple(products), tuple(map(last.index, output)))


def _best_pairs(terms: list[_Labels], output: Term, lengths: dict[Hashable, int]) -> list[tuple[int, int]]:
    """The order with the fewest multiplications. A set of operands is a bit mask."""
    everything = 2 ** len(terms) - 1
    held = [frozenset[Hashable]()]
    for term in terms:
        held += [labels | term for labels in held]
    kept = [labels & held[everything ^ group].union(output) for group, labels in enumerate(held)]

    costs, splits = [0] * len(held), {}
    for group in range(1, everything + 1):
        choices, part = [], group
        while (part := (part - 1) & group) > group ^ part:
            work = math.prod(lengths[label] for label in kept[part] | kept[group ^ part])
            choices.append((work + costs[part] + costs[group ^ part], part))
        if choices:
            costs[group], splits[group] = min(choices)
    pairs: list[tuple[int, int]] = []
    _unfold(everything, splits, len(terms), pairs)
    return pairs


def _unfold(group: int, splits: dict[int, int], count: int, pairs: list[tuple[int, int]]) -> int:
    """Append to `pairs` the products that combine a group of operands, and return the index of their result."""
    if group not in splits:
        return group.bit_length() - 1
    pairs.append((_unfold(group ^ splits[group], splits, count, pairs), _unfold(splits[group], splits, count, pairs)))
    return count + len(pairs) - 1


def _greedy_pairs(terms: list[_Labels], output: Term, lengths: dict[Hashable, int]) -> list[tuple[int, int]]:
    """A greedy order: each step takes the pair that frees the most memory, preferring pairs that share a label."""
    pending, pairs = dict(enumerate(terms)), []

    def size(labels: _Labels) -> int:
        return math.prod(lengths[label] for label in labels)

    def result(pair: tuple[int, int]) -> _Labels:
        others = (term for place, term in pending.items() if place not in pair)
        return (pending[pair[0]] | pending[pair[1]]) & frozenset(output).union(*others)

    def growth(pair: tuple[int, int]) -> tuple[int, int]:
        a, b = pending[pair[0]], pending[pair[1]]
        return size(result(pair)) - size(a) - size(b), size(a | b)

    for place in range(len(terms), 2 * len(terms) - 1):
        candidates = list(itertools.combinations(pending, 2))
        pair = min([(i, j) for i, j in candidates if pending[i] & pending[j]] or candidates, key=growth)
        pending[place] = result(pair)
        del pending[pair[0]], pending[pair[1]]
        pairs.append(pair)
    return pairs
