"""Ctrl-C at each place where Python can take it on entering a function, or on return from one written in C."""

import sys
from contextvars import ContextVar

import pytest

import tensorweft as tw
from tensorweft.ops._shared import views
from tests.support.helpers import in_threads, needs_threads


def interrupts(work):
    """Runs `work` once for each place in it, and gives the KeyboardInterrupt that struck there.

    It holds its traceback, as it would at a prompt, so no clean-up can be left to the garbage collector.
    """
    struck = set()

    def strike(frame, event, _):
        place = frame.f_code.co_filename, frame.f_code.co_firstlineno, frame.f_lasti
        if event in ("call", "c_return") and place not in struck:
            struck.add(place)
            raise KeyboardInterrupt

    hook, before = sys.unraisablehook, None
    while before != len(struck):
        before, caught = len(struck), None
        try:
            sys.unraisablehook = lambda _: None  # a finalizer cannot raise
            sys.setprofile(strike)
            work()
        except KeyboardInterrupt as interrupt:
            caught = interrupt
        finally:
            sys.setprofile(None)
            sys.unraisablehook = hook
        if caught:
            yield caught
    assert len(struck) > 20


def context_variables():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("tensorweft.")]
    return {each for module in modules for each in vars(module).values() if isinstance(each, ContextVar)}


def square(x):
    return (x * x).sum()


def in_a_graph(x):
    fed = tw.graph.placeholder("float32", (2,))
    with tw.graph.Session() as session:
        return session.run(fed * 2, {fed: x})


DOUBLINGS = {
    "grad": lambda x: tw.grad(square)(x),
    "jit": lambda x: tw.jit(lambda x: x * 2 + 0 * tw.random.uniform(2))(x),
    "grad of jit": lambda x: tw.grad(tw.jit(lambda x: square(x)))(x),
    "vmap": lambda x: tw.vmap(lambda x: x * 2)(x),
    "graph": in_a_graph,
}


@pytest.mark.parametrize("name", DOUBLINGS)
def test_no_setting_outlasts_an_interrupt(cpu, name):
    x = tw.array([1.0, 2.0])
    with tw.profile():
        assert DOUBLINGS[name](x).tolist() == [2, 4]
        before = {each: each.get() for each in context_variables()}
        for interrupt in interrupts(lambda: DOUBLINGS[name](x)):
            assert {each: each.get() for each in before} == before, interrupt
    assert DOUBLINGS[name](x).tolist() == [2, 4]


def test_tapes_are_still_freed_after_an_interrupt(cpu):
    x = tw.ones(1000)
    for _ in interrupts(lambda: tw.grad(square)(x)):
        pass
    before = tw.memory().live_bytes
    tw.grad(lambda x: square(tw.exp(tw.exp(x))))(x)
    assert tw.memory().live_bytes <= before


@needs_threads
@pytest.mark.xfail(sys.version_info >= (3, 14), reason="`with lock:` itself can keep the lock", strict=True)
def test_other_threads_can_write_after_an_interrupt(cpu):
    xs = tw.zeros(2), tw.zeros(2)

    @tw.jit
    def step():
        for x in xs:
            x += 1

    def take_the_locks(_):
        for lock in map(views.locked, xs):
            assert lock.acquire(blocking=False)
            lock.release()

    step()
    for _ in interrupts(step):
        in_threads(take_the_locks, 1)
