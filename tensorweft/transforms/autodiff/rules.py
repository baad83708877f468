"""Calling a kernel's gradient rule, of either form, and checking what a plugin's returns.

A rule runs once for each kernel call. It yields a *pullback* for each input that needs a cotangent, and the tape keeps
only those, so that whatever else the rule saw can be freed.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tensorweft.engine.backends.value import Value
from tensorweft.engine.dispatch.validation import bad_result, verify
from tensorweft.engine.errors import brief
from tensorweft.engine.registry import Registration
from tensorweft.engine.shapes import fits
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import Attrs, Inputs, each_tensor
from tensorweft.transforms.autodiff.thunk_analysis import only_defines_thunks

InputPath: TypeAlias = tuple[str, int | None]
"""The name of an input, and a tensor's position in it if it is a list."""
BackwardStep: TypeAlias = Callable[[Any], Any]
BackwardPlan: TypeAlias = tuple[BackwardStep | None, Sequence[BackwardStep | None]]
"""The work that the inputs share, if any, and a pullback for each place, or None where the cotangent is zero.

The shared step gets the cotangent of the result. The pullbacks get what it returns, or that cotangent if there is none.
"""


def run_forward(entry: Registration, forward: Callable[..., Any], inputs: Inputs, attrs: Attrs) -> tuple[Any, Any]:
    """Run the `forward` function of a rule in place of the kernel. It gives the result, and what it has saved."""
    pair = forward(**inputs, **attrs)
    y, saved = pair if isinstance(pair, tuple) and len(pair) == 2 else (None, None)
    results = y if isinstance(y, tuple) else (y,)
    if not all(isinstance(each, Tensor) for each in results):
        raise bad_result(entry, f"{brief(pair)} from forward, where a pair (result, saved) is due")
    results = tuple(each._snapshot() for each in results)  # a result may be an input, or a view of one
    if entry.from_plugin:
        made, values = tuple(each._value for each in results), [x._value for x in each_tensor(inputs)]
        verify(entry, made if isinstance(y, tuple) else made[0], inputs, values, attrs)
    return results if isinstance(y, tuple) else results[0], saved


def apply_rule(entry: Registration, y: Any, arguments: dict[str, Any], places: list[InputPath]) -> BackwardPlan:
    """Prepare the backward pass of one call, for the inputs at `places`. `arguments` are its inputs and attrs."""
    if entry.from_plugin:
        y = _snapshots(y)
    if entry.options.returns_thunks:
        return _apply_thunk_rule(_Checker.of(entry, arguments), y, arguments, places)
    made = entry.function(y, frozenset(dict(places)), **arguments)
    if not entry.from_plugin:
        if callable(made):
            return made, [functools.partial(_at, place) for place in places]
        return None, [made.get(key) if item is None else _at((key, item), made) for key, item in places]
    checker = _Checker.of(entry, arguments)
    if callable(made):
        picks = [checker.checking(place, arguments, functools.partial(_at, place), optional=True) for place in places]
        return lambda dy: checker.by_input(made(dy), "cotangent"), picks
    functions = checker.functions(made, places, "function of dy")
    return None, [
        f and checker.checking(place, arguments, functools.partial(_call_with_own, f))
        for place, f in zip(places, functions, strict=True)
    ]


def _snapshots(given: Any) -> Any:
    """`given` with a snapshot of each tensor in it. A plugin's rule may write to those, and nothing else changes."""
    if type(given) in (list, tuple):
        return type(given)(map(_snapshots, given))
    return given._snapshot() if isinstance(given, Tensor) else given


def _call_with_own(pullback: BackwardStep, dy: Any) -> Any:
    return pullback(_snapshots(dy))


def _at(place: InputPath, by_input: dict[str, Any]) -> Any:
    key, item = place
    found = by_input.get(key)
    return found if found is None or item is None else found[item]


def _apply_thunk_rule(checker: "_Checker", y: Any, arguments: dict[str, Any], places: list[InputPath]) -> BackwardPlan:
    """The same for ``rule(dy, y, /, ...)``, which takes a cotangent that the forward pass does not have yet."""
    rule = checker.entry.function

    def pullbacks(dy: Any, y: Any, arguments: dict[str, Any]) -> list[BackwardStep | None]:
        thunks = checker.functions(rule(dy, y, **arguments), places, "function of no arguments")
        return [
            thunk and checker.checking(place, arguments, functools.partial(_call_thunk, thunk))
            for place, thunk in zip(places, thunks, strict=True)
        ]

    if not (inspect.isfunction(rule) and only_defines_thunks(rule.__code__)):
        # It may use `dy` at once, so it waits for the backward pass, and all its arguments with it.
        calls = [functools.partial(_call_pullback, i) for i in range(len(places))]
        return lambda dy: pullbacks(dy, _snapshots(y), {key: _snapshots(x) for key, x in arguments.items()}), calls

    # Only its thunks use `dy`. So it can run now, with tensors that get their elements while a thunk runs.
    later = tuple(Tensor(Value(each._value)) for each in (y if type(y) is tuple else (y,)))
    found = pullbacks(later if type(y) is tuple else later[0], y, arguments)
    return None, [each and functools.partial(_call_filled, later, each) for each in found]


def _call_thunk(thunk: Callable[[], Any], _: object) -> Any:
    return thunk()


def _call_pullback(index: int, pullbacks: list[BackwardStep | None]) -> Any:
    pullback = pullbacks[index]
    return pullback and pullback(None)


def _call_filled(later: tuple[Tensor, ...], pullback: BackwardStep, dy: Any) -> Tensor:
    """Call `pullback` while the tensors in `later` hold the cotangents. Afterwards they keep none alive."""
    empty = [each._value for each in later]
    try:
        for each, cotangent in zip(later, dy if type(dy) is tuple else (dy,), strict=True):
            each._value = cotangent._value.alias()
        result: Tensor = pullback(None)
        return result._snapshot()  # it may be one of `later`
    finally:
        for each, value in zip(later, empty, strict=True):
            each._value = value


class _Checker(NamedTuple):
    """Raises errors that name a plugin's rule, when that returns the wrong thing. It keeps no tensor alive."""

    entry: Registration
    lengths: dict[str, int | None]
    """For each argument, its length if it is a list."""

    @staticmethod
    def of(entry: Registration, arguments: dict[str, Any]) -> "_Checker":
        return _Checker(entry, {key: len(x) if isinstance(x, list) else None for key, x in arguments.items()})

    def by_input(self, made: Any, what: str) -> dict[str, Any]:
        """Check for a dict that has `what` for some inputs, or a list of those for a list."""
        if not isinstance(made, dict) or not made.keys() <= self.lengths.keys():
            got = f"the keys {list(made)}" if isinstance(made, dict) else f"a {type(made).__name__}"
            raise bad_result(self.entry, f"{got}, where a dict with a {what} for some of {list(self.lengths)} is due")
        for key, each in made.items():
            length = self.lengths[key]
            if not (length is None or each is None or (isinstance(each, list | tuple) and len(each) == length)):
                raise bad_result(self.entry, f"{brief(each)} for {key}, where a list of {length} is due")
        return made

    def functions(self, made: Any, places: list[InputPath], what: str) -> list[Any]:
        """Check for a dict of functions, and give the one for each of `places`."""
        if isinstance(made, dict):  # one function may give the cotangents of a whole list
            lists = {key: n for key, n in self.lengths.items() if n is not None and callable(made.get(key))}
            made = made | {key: [functools.partial(_item, made[key], i) for i in range(n)] for key, n in lists.items()}
        found = list(map(functools.partial(_at, by_input=self.by_input(made, what)), places))
        for place, each in zip(places, found, strict=True):
            if not (each is None or callable(each)):
                raise bad_result(self.entry, f"a {type(each).__name__} for {_label(place)}, where a {what} is due")
        return found

    def checking(
        self, place: InputPath, arguments: dict[str, Any], pullback: BackwardStep, optional: bool = False
    ) -> BackwardStep:
        """`pullback`, with a check that its result can be the cotangent of the input at `place`."""
        given = _at(place, arguments)
        shape, device = given.shape, given.device

        def checked(argument: Any) -> Any:
            cotangent = pullback(argument)
            if cotangent is None and optional:
                return None
            if not isinstance(cotangent, Tensor) or not fits(shape, cotangent.shape):
                got = f"shape {cotangent.shape}" if isinstance(cotangent, Tensor) else brief(cotangent)
                raise bad_result(self.entry, f"{got} for {_label(place)}, where a tensor of shape {shape} is due")
            if cotangent.device != device:
                raise bad_result(
                    self.entry, f"a tensor on {cotangent.device} for {_label(place)}, which is on {device}"
                )
            return cotangent

        return checked


def _item(function: Callable[..., Any], index: int, *args: Any) -> Any:
    return function(*args)[index]


def _label(place: InputPath) -> str:
    key, item = place
    return key if item is None else f"{key}[{item}]"
