"""No finalizer of ours runs Python code, where a Ctrl-C would be printed and dropped."""

import ast
import asyncio
import gc
import inspect
import pathlib
import random
import signal
import sys
import weakref

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine.tracing import chains
from tests.support.helpers import needs_threads

PACKAGE = pathlib.Path(tw.__file__).parent
WITH_CALLBACKS_IN_PYTHON = {"WeakKeyDictionary", "WeakMethod", "WeakSet", "WeakValueDictionary", "finalize"}
RUN_TO_THEIR_END = {"trials"}


def cleans_up_after_yield(function):
    """Then the collector runs that code, if the generator is dropped."""
    blocks = [node for node in ast.walk(function) if isinstance(node, ast.With) or getattr(node, "finalbody", None)]
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for block in blocks for node in ast.walk(block))


def test_the_source_has_none():
    found = []
    for path in PACKAGE.rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(text)) if any(each in text for each in ("__del__", "weakref", "yield")) else ():
            if isinstance(node, ast.FunctionDef):
                is_plain = not node.decorator_list and node.name not in RUN_TO_THEIR_END
                if node.name == "__del__" or (is_plain and cleans_up_after_yield(node)):
                    found.append(f"{path.name}: {node.name}")
            elif isinstance(node, ast.alias | ast.Attribute):
                found += {getattr(node, "name", None) or node.attr} & WITH_CALLBACKS_IN_PYTHON
    assert found == []


def varied_work():
    model = tw.nn.Sequential(tw.nn.Embedding(4, 4, sparse=True), tw.nn.Linear(4, 4))
    optimizer, words = tw.optim.SGD(model, 0.1), tw.arange(4)

    def loss(model):
        return tw.vmap(model)(words)[1:].sum()

    def step():
        optimizer.step(tw.grad(loss)(model))

    jitted = tw.jit(step)

    def work():
        step()
        jitted()
        tw.jit(lambda x: x + 1)(words).tolist()
        tw.vjp(loss, model)
        return tw.graph.Variable(1.0) * 2

    return work


def test_none_runs(backend):
    work, ran = varied_work(), set()

    def note(frame, event, _):
        code = frame.f_code
        is_callback = code.co_filename.endswith(("weakref.py", "_weakrefset.py")) and "remove" in code.co_name
        if event == "call" and (
            is_callback or (code.co_name == "__del__" and frame.f_back.f_code.co_name != "_release")
        ):
            ran.add(f"{code.co_filename}: {code.co_qualname}")

    for _ in range(2):
        work()
    gc.collect()
    try:
        sys.setprofile(note)
        work()
        gc.collect()
    finally:
        sys.setprofile(None)
    assert ran == set()


@needs_threads
def test_no_weak_reference_calls_back_into_python(backend):
    work = varied_work()

    async def in_a_task():
        kept = work()
        callbacks = [each.__callback__ for each in gc.get_objects() if issubclass(type(each), weakref.ref)]
        modules = [
            getattr(each, "__module__", "") for each in callbacks if inspect.isfunction(getattr(each, "__func__", each))
        ]
        return kept, [each for each in modules if each.startswith("tensorweft")]

    assert asyncio.run(in_a_task())[1] == []


@pytest.mark.skipif(
    not hasattr(signal, "setitimer") or sys.platform == "emscripten",
    reason="Windows and Pyodide have no timer that sends a signal",
)
def test_every_signal_arrives_and_memory_stays_counted(cpu):
    work, draw, fired = varied_work(), random.Random(0), []

    def interrupt(*_):
        fired.append(True)
        raise KeyboardInterrupt

    def until_it_fires():
        fired.clear()
        signal.setitimer(signal.ITIMER_VIRTUAL, draw.uniform(0.0001, 0.003))
        while not fired:
            work()

    work()
    gc.collect()
    before, handler = tw.memory().live_bytes, signal.signal(signal.SIGVTALRM, interrupt)
    try:
        gc.disable()  # or the signals would strike other libraries' finalizers too
        for _ in range(150):
            with pytest.raises(KeyboardInterrupt):
                until_it_fires()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        gc.enable()
    work()
    gc.collect()
    assert tw.memory().live_bytes == before


def test_numpy_runs_none_of_our_code_to_compare_dtypes():
    """It would drop a Ctrl-C that struck there."""
    ours, theirs, events = tw.float32, np.dtype("float32"), []
    try:
        sys.setprofile(lambda frame, event, _: events.append(event))
        is_equal = theirs == ours
    finally:
        sys.setprofile(None)
    assert is_equal
    assert "call" not in events


class Probe:
    """Notes how many of its kind are being freed at once."""

    depth = deepest = 0

    def __init__(self, inner):
        self.inner = inner

    def __del__(self):
        Probe.depth += 1
        Probe.deepest = max(Probe.deepest, Probe.depth)
        del self.inner
        Probe.depth -= 1


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_a_chain_is_freed_in_a_loop(in_a_cycle):
    holder, Probe.deepest = [None], 0
    for _ in range(100):
        link = chains.ChainLink()
        link._holding([Probe(holder[0])])
        holder[0] = link
    if in_a_cycle:
        holder.append(holder)
    del link, holder
    gc.collect(1 + in_a_cycle)
    assert (Probe.deepest, chains._unfreed) == (1, [])


def test_an_unused_branch_of_a_tape_is_freed_at_once(backend):
    def function(x):
        before = tw.memory().live_bytes
        tw.exp(tw.exp(tw.exp(x)))
        assert tw.memory().live_bytes == before
        return x.sum()

    tw.grad(function)(tw.ones(1000))
