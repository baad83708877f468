"""Learning rates as functions of the step count. They are written in ops, so they work inside a jitted step.

Each is a partial function, so that an optimizer can be pickled. Pickles name those functions, so none may move.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, convert_to_tensor
from tensorweft.ops.elementwise import cos, exp, maximum, minimum
from tensorweft.optim._optimizer import Schedule, checked_range

Rates: TypeAlias = Callable[[TensorLike], Tensor]


def _count(step: TensorLike) -> Tensor:
    x = convert_to_tensor(step, "step")
    return cast(x, inexact(x.dtype))


def _span(steps: int, name: str) -> int:
    if (number := check.whole_number(steps, name)) < 1:
        raise invalid(ValueError, f"{name} must be at least 1, but got {steps}. Give a number of steps.")
    return number


@op
def step_decay(lr: float, step_size: int, gamma: float = 0.1) -> Rates:
    """`lr`, multiplied by `gamma` after every `step_size` steps.

    >>> tw.optim.step_decay(1.0, 2, 0.5)([0, 1, 2, 5]).tolist()
    [1.0, 1.0, 0.5, 0.25]
    """
    lr, gamma, span = checked_range(lr, "lr"), checked_range(gamma, "gamma"), _span(step_size, "step_size")
    return partial(_stepwise, lr, gamma, span)


def _stepwise(lr: float, gamma: float, span: int, step: TensorLike) -> Tensor:
    return lr * gamma ** (_count(step) // span)


@op
def exponential_decay(lr: float, gamma: float) -> Rates:
    """`lr`, multiplied by `gamma` after every step.

    >>> round(tw.optim.exponential_decay(1.0, 0.5)(3).item(), 4)
    0.125
    """
    lr, gamma = checked_range(lr, "lr"), checked_range(gamma, "gamma")
    if not gamma:
        return step_decay(lr, 1, 0)
    return partial(_exponential, lr, gamma)


def _exponential(lr: float, gamma: float, step: TensorLike) -> Tensor:
    return lr * exp(_count(step) * math.log(gamma))  # rounding a gamma near 1 first would lose its digits


@op
def linear_schedule(start: float, end: float, steps: int) -> Rates:
    """From `start` to `end` in a straight line over `steps` steps, and `end` from then on.

    >>> tw.optim.linear_schedule(1.0, 0.0, 4)([0, 1, 9]).tolist()
    [1.0, 0.75, 0.0]
    """
    start, end, span = checked_range(start, "start"), checked_range(end, "end"), _span(steps, "steps")
    return partial(_linear, start, end, span)


def _linear(start: float, end: float, span: int, step: TensorLike) -> Tensor:
    return start + (end - start) * minimum(_count(step) / span, 1)


@op
def cosine_decay(lr: float, steps: int, end: float = 0.0) -> Rates:
    """From `lr` to `end` along half a cosine over `steps` steps, and `end` from then on.

    >>> [round(each, 4) for each in tw.optim.cosine_decay(1.0, 4)([0, 2, 9]).tolist()]
    [1.0, 0.5, 0.0]
    """
    lr, end, span = checked_range(lr, "lr"), checked_range(end, "end"), _span(steps, "steps")
    return partial(_cosine, lr, end, span)


def _cosine(lr: float, end: float, span: int, step: TensorLike) -> Tensor:
    return end + (lr - end) * cos(minimum(_count(step) / span, 1) * (math.pi / 2)) ** 2


@op
def warmup(schedule: float | Schedule, steps: int, start_factor: float = 0.0) -> Rates:
    """A linear rise over `steps` steps from `start_factor` times the first rate of `schedule`, and then `schedule`.

    >>> tw.optim.warmup(tw.optim.step_decay(1.0, 1, 0.5), 2)([0, 1, 2, 3]).tolist()
    [0.0, 0.5, 1.0, 0.5]
    """
    span = _span(steps, "steps")
    rise = linear_schedule(checked_range(start_factor, "start_factor"), 1, span)
    then = schedule if callable(schedule) else linear_schedule(checked_range(schedule, "schedule"), schedule, 1)
    return partial(_warming, rise, then, span)


def _warming(rise: Rates, then: Schedule, span: int, step: TensorLike) -> Tensor:
    return rise(step) * then(maximum(_count(step) - span, 0))
