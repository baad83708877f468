"""Each call of a jitted function sees the Python state that the same call would see unjitted, or raises."""

import argparse
import collections
import contextlib
import contextvars
import cProfile
import dataclasses
import datetime
import enum
import functools
import gc
import io
import itertools
import logging
import math
import os
import pathlib
import random
import sys
import time
import types
import uuid
import weakref
from numbers import Real
from types import SimpleNamespace

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import nn, optim
from tests.support.helpers import IN_PAGE, in_threads, needs_threads

RATE = 1.0


def counted(function):
    traces = []

    def noting(*args):
        traces.append(None)
        return function(*args)

    return tw.jit(noting), traces


def plain(thing):
    """With lists for tensors."""
    if isinstance(thing, dict):
        return {key: plain(each) for key, each in thing.items()}
    if isinstance(thing, list | tuple | collections.deque):
        return [plain(each) for each in thing]
    if isinstance(thing, SimpleNamespace | Box):
        return plain(vars(thing))
    return thing.tolist() if isinstance(thing, tw.Tensor | np.ndarray) else thing


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def scaled(x, box):
    return x * box.k


# Each of these gives a function of x that multiplies by k, and one that sets k.

READERS = {}


def reader(make):
    READERS[make.__name__] = make


def holding(name, make, read, write):
    def made():
        holder = make()
        return (lambda x: x * read(holder)), (lambda k: write(holder, k))

    READERS[name] = made


def set_k(holder, k):
    holder.k = k


def set_item(key):
    return lambda holder, k: holder.__setitem__(key, k)


def nested(depth):
    chain = Box(k=1.0, inner=None)
    for _ in range(depth):
        chain = Box(k=0.0, inner=chain)
    return chain


def innermost(chain):
    while chain.inner:
        chain = chain.inner
    return chain


@dataclasses.dataclass(slots=True)
class Slotted:
    k: float = 1.0


class Computed:
    hidden = 1.0

    @property
    def k(self):
        return self.hidden

    @k.setter
    def k(self, k):
        self.hidden = k


class Forwarding:
    def __init__(self):
        self.inner = Box(k=1.0)

    def __getattr__(self, name):
        return getattr(self.inner, name)


class AttributeDict(dict):
    __getattr__ = dict.__getitem__


class Derived(Computed):
    def twice(self):
        return 2 * super().k


class Mode(enum.IntEnum):
    ONE, TWO, THREE = 1, 2, 3


class Shared(type):
    def __call__(cls):
        return cls.instances.setdefault(cls, super().__call__())


class Looking(type):
    def __getattr__(cls, name):
        if name != "k":
            raise AttributeError(name)
        return cls.entries[name]


class Sized(Computed):
    def __len__(self):
        return int(self.k)

    def __repr__(self):
        return str(self.k)


class Around(Box):
    def __len__(self):
        return len(self.inner)


class Label(str):
    k = 1.0


def singleton():
    kind = Shared("Settings", (), {"instances": {}, "k": 1.0})
    kind()
    return kind


def lazy_module():
    module = types.ModuleType("settings")
    module.entries = entries = {"k": 1.0}
    module.__getattr__ = lambda name: entries[name] if name in entries else object.__getattribute__(module, name)
    return module


def set_entry(holder, k):
    holder.entries["k"] = k


holding("singleton", singleton, lambda kind: kind().k, lambda kind, k: set_k(kind(), k))
holding("metaclass", lambda: Looking("Settings", (), {"entries": {"k": 1.0}}), lambda kind: kind.k, set_entry)
holding("lazy module", lazy_module, lambda module: module.k, set_entry)
holding("__len__", lambda: Around(inner=Sized()), lambda box: len(box), lambda box, k: set_k(box.inner, k))
holding("__repr__", Sized, lambda sized: float(f"{sized}"), set_k)
holding("__eq__", Slotted, lambda box: next(k for k in (1, 2, 3) if box == Slotted(k)), set_k)
holding("string", Label, lambda label: label.k, set_k)
holding(
    "enum's value", lambda: enum.Enum("E", {"A": Box(k=1.0)}).A, lambda e: e.value.k, lambda e, k: set_k(e.value, k)
)
holding("attribute", lambda: Box(k=1.0), lambda box: box.k, set_k)
holding("tensor", lambda: Box(k=tw.ones(())), lambda box: box.k, lambda box, k: set_k(box, tw.array(k)))
holding("None", lambda: Box(k=None), lambda box: box.k or 1.0, set_k)
holding("new attribute", Box, lambda box: getattr(box, "k", 1.0), set_k)
holding("computed name", lambda: Box(k=1.0), lambda box: getattr(box, "K".lower()), set_k)
holding("name after a call", lambda: Box(k=1.0), lambda box: getattr(max([box], key=id), "k", 2.0), set_k)
holding("chosen name", lambda: Box(k=1.0), lambda box: getattr(box, "k" if box else "j"), set_k)
holding("joined name", lambda: Box(k=1.0), lambda box, j="": getattr(box, j + "k"), set_k)
holding(
    "item's name",
    lambda: [Box(k=1.0)],
    lambda boxes, i=0, name="k": getattr(boxes[i], name),
    lambda b, k: set_k(b[0], k),
)
holding("vars", lambda: Box(k=1.0), lambda box: sum(vars(box).values()), set_k)
holding("slot", Slotted, lambda box: box.k, set_k)
holding("astuple", Slotted, lambda box: dataclasses.astuple(box)[0], set_k)
holding("property", Computed, lambda box: box.k, set_k)
holding("super", Derived, lambda box: box.twice() / 2, set_k)
holding("forwarded", Forwarding, lambda box: box.k, lambda box, k: set_k(box.inner, k))
holding("class", lambda: type("Settings", (), {"k": 1.0}), lambda kind: kind().k, set_k)
holding("module", lambda: types.ModuleType("settings"), lambda module: getattr(module, "k", 1.0), set_k)
holding("namespace", lambda: argparse.Namespace(k=1.0), lambda box: box.k, set_k)
DEPTH = 200 if IN_PAGE else 1500  # a browser's stack is too small to free a longer chain
holding("deep", lambda: nested(DEPTH), lambda chain: innermost(chain).k, lambda chain, k: set_k(innermost(chain), k))
holding("key", lambda: {"k": 1.0}, lambda entries: entries["k"], set_item("k"))
holding("new key", dict, lambda entries: entries.get("k", 1.0), set_item("k"))
holding("object key", lambda: {Box: 1.0}, lambda entries: entries[Box], set_item(Box))
holding("attribute dict", lambda: AttributeDict(k=1.0), lambda entries: entries.k, set_item("k"))
holding("user dict", lambda: collections.UserDict(k=1.0), lambda entries: entries["k"], set_item("k"))
holding("long list", lambda: [1.0] * 5000, lambda items: max(items), set_item(4321))
holding("growing list", lambda: [1.0], lambda items: items[-1], list.append)
holding("deque", lambda: collections.deque([1.0], 2), lambda items: items[-1], collections.deque.append)
holding("length", lambda: [Box()], lambda items: len(items), lambda items, k: items.append(Box()))
holding("function", lambda: lambda: None, lambda function: getattr(function, "k", 1.0), set_k)
holding("wrapped layer", lambda: tw.checkpoint(nn.Identity()), lambda layer: getattr(layer, "k", 1.0), set_k)
holding("format", lambda: Box(k=1.0), lambda box: float("{0.k}".format(box)), set_k)  # noqa: UP030, UP032
holding("set", lambda: {1.0}, max, set.add)
holding("array", lambda: np.ones(3, np.float32), lambda array: array.max(), set_item(1))
holding("strided array", lambda: np.ones(6, np.float32)[::2], lambda array: array[1], set_item(1))
holding("object array", lambda: np.array([1.0], object), lambda array: array[0], set_item(0))
holding("bytes", lambda: bytearray([1]), lambda data: data[0], lambda data, k: data.__setitem__(0, int(k)))
holding("enum", lambda: Box(k=Mode.ONE), lambda box: box.k.value, lambda box, k: set_k(box, Mode(int(k))))
holding(
    "path", lambda: Box(k=pathlib.Path("1")), lambda b: float(b.k.name), lambda b, k: set_k(b, pathlib.Path(str(k)))
)
holding("context", lambda: contextvars.ContextVar("k", default=1.0), lambda k: k.get(), contextvars.ContextVar.set)
holding("layer", nn.Identity, lambda layer: getattr(layer, "k", 1.0), set_k)


@reader
def closure():
    k = 1.0

    def write(new):
        nonlocal k
        k = new

    return (lambda x: sum(x * k for _ in range(1))), write


@reader
def global_of_a_helper():
    variables = {"k": 1.0}
    helper = types.FunctionType((lambda: k).__code__, variables)  # noqa: F821
    return (lambda x: x * helper()), functools.partial(variables.__setitem__, "k")


@reader
def rooted_path():
    box = Box(inner={"items": [Box(k=1.0)]})
    return (lambda x: x * box.inner["items"][0].k), lambda k: set_k(box.inner["items"][0], k)


@reader
def either_of_two():
    a, b = Box(k=1.0), Box(k=0.0)
    return (lambda x: x * (a if x.ndim else b).k), functools.partial(set_k, a)


@reader
def reassigned_on_the_way():
    box = Box(current=Box(k=0.0), other=Box(k=1.0))

    def read(x):
        before, box.current = box.current, box.other
        y, box.current = x * box.current.k, before
        return y

    return read, functools.partial(set_k, box.other)


@reader
def partial():
    return functools.partial(scaled, box=(box := Box(k=1.0))), functools.partial(set_k, box)


@reader
def default():
    box = Box(k=1.0)
    return (lambda x, box=box: x * box.k), functools.partial(set_k, box)


@reader
def replaced_function():
    box = Box(f=lambda x: x)
    return (lambda x: box.f(x)), lambda k: setattr(box, "f", lambda x: x * k)


@reader
def method_of_a_dict():
    get = (entries := {"k": 1.0}).get
    return (lambda x: x * get("k")), functools.partial(entries.__setitem__, "k")


@reader
def weak_references():
    box = Box(k=1.0)
    reference, proxy = weakref.ref(box), weakref.proxy(box)
    return (lambda x: x * (reference().k + proxy.k) / 2), functools.partial(set_k, box)


@reader
def cached_object():
    settings = functools.cache(lambda: Box(k=1.0))
    return (lambda x: x * settings().k), lambda k: set_k(settings(), k)


@reader
def behind_transforms():
    box = Box(k=1.0)
    slope = tw.vmap(tw.grad(tw.jit(tw.checkpoint(lambda x: box.k * x * x / 2))))
    return slope, functools.partial(set_k, box)


@reader
def behind_a_library():
    box = Box(k=1.0)

    @contextlib.contextmanager
    def opened():
        yield box.k

    def read(x):
        with opened() as k:
            return x * k

    return read, functools.partial(set_k, box)


@reader
def through_a_wrapper():
    set_k(layer := tw.jit(nn.Identity()), 1.0)
    return (lambda x: x * layer.k), functools.partial(set_k, layer)


@reader
def custom_rule():
    box, f = Box(k=1.0), tw.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, dy: (dy * box.k,))
    return (lambda x: x * tw.grad(f)(1.0)), functools.partial(set_k, box)


@reader
def schedule():
    box = Box(k=1.0)
    optimizer = optim.SGD(tw.ones(1), lr=optim.warmup(lambda count: box.k, 1))
    optimizer.step(None)
    return (lambda x: x * optimizer.lr), functools.partial(set_k, box)


@reader
def method_of_an_enum():
    class Activation(enum.Enum):
        LINEAR = 1

        def apply(self, x):
            return x * box.k

    box = Box(k=1.0)
    return (lambda x: Activation.LINEAR.apply(x)), functools.partial(set_k, box)


@reader
def constructor_of_an_instance():
    class Scale:
        def __init__(self):
            self.factor = box.k

    box = Box(k=1.0)
    scale = Scale()
    return (lambda x: x * type(scale)().factor), functools.partial(set_k, box)


def named(box, name="k"):
    return (lambda x: x * getattr(box, f"{name}", 1.0)), functools.partial(set_k, box)


READERS["variable name"] = lambda: named(Box())
READERS["variable name of a property"] = lambda: named(Computed())
READERS["variable name in a wrapped layer"] = lambda: named(tw.jit(nn.Identity()))


@reader
def hashable_object_of_a_library():
    flag = type("Flag", (), {"__module__": "json", "__eq__": lambda a, b: a is b, "__hash__": object.__hash__})()
    set_k(flag, 1.0)
    return (lambda x: x * flag.k), functools.partial(set_k, flag)


@reader
def pattern():
    box = Slotted()

    def read(x):
        match box:
            case Slotted(k):
                return x * k

    return read, functools.partial(set_k, box)


@pytest.mark.parametrize("name", READERS)
def test_a_change_is_seen(cpu, name):
    read, write = READERS[name]()
    f, x = tw.jit(read), tw.array([1.0, 2.0])
    assert f(x).tolist() == f(x).tolist() == [1, 2]
    for k in (2.0, 3.0):
        write(k)
        assert f(x).tolist() == f(x).tolist() == [k, 2 * k]


@pytest.mark.parametrize("name", READERS)
def test_no_change_is_no_new_trace(cpu, name):
    read, _write = READERS[name]()
    f, traces = counted(read)
    for _ in range(4):
        f(tw.ones(2))
    assert len(traces) == 1 + (name == "cached_object")  # which fills a cache at first


def test_the_environment_and_a_module_imported_inside(cpu, monkeypatch):
    def f(x):
        import test_guards_settings

        return x * float(os.environ["K"]) * float(os.getenv("L", "1")) * test_guards_settings.k * RATE

    monkeypatch.setitem(sys.modules, "test_guards_settings", settings := types.ModuleType("test_guards_settings"))
    monkeypatch.setenv("K", "1")
    jitted, settings.k = tw.jit(f), 1
    changes = [
        lambda: monkeypatch.setenv("K", "2"),
        lambda: monkeypatch.setenv("L", "3"),
        lambda: set_k(settings, 5),
        lambda: monkeypatch.setitem(globals(), "RATE", 7.0),
    ]
    assert [jitted(tw.ones(())).item(), *(change() or jitted(tw.ones(())).item() for change in changes)] == [
        1,
        2,
        6,
        30,
        210,
    ]


@pytest.mark.parametrize(("before", "after"), [(1, 1.0), (1, True), (0.0, -0.0), ((1,), (1.0,)), ([0.0], [-0.0])])
def test_equal_values_that_act_differently(cpu, before, after):
    def f():
        return 1 / tw.array(box.k), tw.array(box.k).dtype

    box, jitted = Box(k=before), tw.jit(f)
    jitted()
    box.k = after
    assert plain(jitted()) == plain(f())


class Trainer:
    def __init__(self):
        self.model, self.step, self.history = nn.Linear(2, 1), 0, []
        self.optimizer, self.settings = optim.Adam(self.model), {"scale": 2.0, "epoch": 0}
        self.model.epoch, self.model.losses, self.traces = 0, [], []
        self.batches, self.log = itertools.cycle([1]), logging.getLogger("trainer")

    def loss(self, model, x):
        return model(x).sum() * self.settings["scale"]

    @tw.jit
    def train(self, x):
        self.traces.append(None)
        self.log.debug("tracing")
        loss, grads = tw.value_and_grad(self.loss)(self.model, x)
        self.optimizer.step(grads)
        self.last = loss
        self.history.append(loss)


def test_what_is_not_read_may_change_freely(cpu):
    trainer = Trainer()
    for _ in range(5):
        trainer.train(tw.ones(2))
        trainer.step = trainer.settings["epoch"] = trainer.model.epoch = trainer.step + next(trainer.batches)
        trainer.model.losses.append(trainer.last.item())
    assert len(trainer.traces) == 1
    assert plain(trainer.history) == trainer.model.losses == sorted(set(trainer.model.losses), reverse=True)


@dataclasses.dataclass
class Loop:
    """Its generated ``__eq__`` reads `step`, which is also the name of a method of the optimizers."""

    optimizers: list
    step: int = 0
    activation: str = "tanh"

    def __str__(self):
        return f"step {self.step}"


def test_a_count_is_not_read_by_what_only_seems_to(cpu):
    def update(loop, x):
        for each in loop.optimizers:
            each.step(getattr(tw, loop.activation)(x))

    loop, (f, traces) = Loop([optim.SGD(w := tw.zeros(()), lr=1.0)]), counted(update)
    for loop.step in range(4):
        f(loop, tw.ones(()))
    assert (w.item(), len(traces)) == (pytest.approx(-4 * math.tanh(1)), 1)


@dataclasses.dataclass(frozen=True)
class Frozen:
    k: float = 1.0
    items: list = dataclasses.field(default_factory=list)


class Entries(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name, value):
        self[name] = value


def matched(box, *_):
    match box.frozen:
        case Frozen(k=k):
            return k


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "read",
    [
        lambda box, *_: Frozen(box.frozen.k).k,
        lambda box, *_: dataclasses.replace(box.frozen).k,
        lambda box, *_: vars(box.frozen)["k"],
        lambda box, *_: getattr(box.frozen, "K".lower()),
        lambda box, *_: getattr(max([box.frozen]), "k", []),
        lambda box, *_: max([box.entries]).k,
        matched,
    ],
)
def test_reflection_on_one_object_guards_no_other(cpu, read):
    box, other, f = Box(), Box(), tw.jit(read)
    for other.count, k in enumerate([1, 2] * 6):  # a trace for each count would warn
        box.frozen, box.entries = Frozen(k), Entries(k=k)
        assert f(box, other) == k


def test_guards_stay_out_of_the_traces_of_a_jitted_method(cpu):
    class Scaler:
        @tw.jit
        def scale(self, x):
            traces.append(None)
            return x * sum(vars(self).values())

    scaler, traces = Scaler(), []
    for scaler.k in (1, 2, 1, 2):
        assert scaler.scale(tw.ones(())).item() == scaler.k
    assert len(traces) == 2


def test_a_callable_that_a_module_does_not_call_may_change(cpu):
    model = nn.Identity()
    model.tokenizer = type("Tokenizer", (Box,), {"__call__": lambda self: self.k})(k=0)
    f, traces = counted(lambda x: model(x))
    for model.tokenizer.k in range(3):
        f(tw.ones(1))
    assert len(traces) == 1


def test_hits_in_a_bounded_cache_are_no_change(cpu):
    mask = functools.lru_cache(lambda n: tw.tril(tw.ones((n, n))))
    f, traces = counted(lambda x: mask(len(x)) @ x)
    for n in [2, 3] * 6:
        assert f(tw.ones(n)).tolist() == list(range(1, n + 1))
    assert len(traces) == 4  # for each length, the first fills the cache


def test_a_jitted_model_keeps_its_traces_under_grad(cpu):
    class Scale(nn.Module):
        def __init__(self):
            self.w = tw.ones(2)

        def forward(self, x):
            traces.append(None)
            return (self.w * x).sum()

    model, traces = tw.jit(Scale()), []
    for k in range(3):
        assert tw.grad(lambda model, x: model(x))(model, tw.full(2, k, "float32")).w.tolist() == [k, k]
    assert len(traces) == 1


@pytest.mark.parametrize("base", [collections.namedtuple("Batch", "x"), dict])
def test_the_methods_of_a_container_that_is_passed_are_guarded(cpu, base):
    box, f = Box(), tw.jit(lambda batch: batch.scale())
    batch = type("Batch", (base,), {"scale": lambda self: tw.array(box.k)})(x=tw.ones(1))
    for box.k in (1, 2):
        assert f(batch).item() == box.k


def test_one_trace_serves_objects_and_models_that_are_built_alike(cpu):
    f, traces = counted(lambda model, batch: model(batch.x).sum() * batch.k)
    for i in range(3):
        model, batch = nn.Sequential(nn.Linear(2, 2), tw.tanh), Box(x=tw.arange(8.0).reshape(4, 2)[i], k=2)
        assert f(model, batch).item() == pytest.approx(2 * model(batch.x).sum().item())
    assert len(traces) == 1


def test_which_things_are_the_same_counts(cpu):
    def f():
        box.a[...] += 1
        return box.b.copy()

    box, jitted = Box(a=tw.zeros(2), b=tw.zeros(2)), tw.jit(f)
    assert jitted().tolist() == [0, 0]
    box.b = box.a
    assert jitted().tolist() == [2, 2]
    box.a[0], box.b = 5, box.a[::-1]
    assert jitted().tolist() == [3, 6]
    box.b = box.a[:]
    assert jitted().tolist() == [7, 4]


def test_a_returned_module_has_the_settings_of_the_day(cpu):
    model = nn.Linear(1, 1)
    f = tw.jit(tw.grad(lambda model: model.weight.sum()))
    for model.epoch in range(3):
        assert f(model).epoch == model.epoch


def test_a_value_that_keeps_changing_is_named(cpu):
    box = Box(settings={"rate": 0})
    f = tw.jit(lambda x: x * box.settings["rate"])
    with pytest.warns(RuntimeWarning, match=r"because box\.settings\['rate'\] changes") as caught:
        for box.settings["rate"] in range(12):
            assert f(tw.ones(())).item() == box.settings["rate"]
    assert len(caught) == 1


def test_a_large_array_is_mentioned_once_and_not_kept_many_times(cpu):
    data = np.zeros(2**19, np.float32)
    f, before = tw.jit(lambda x: (x * data).sum()), tw.memory().live_bytes
    with pytest.warns(RuntimeWarning, match="looks through data .* A tensor would be faster") as caught:
        for data[-1] in range(7):
            assert f(tw.ones(())).item() == data[-1]
    assert len(caught) == 1
    assert tw.memory().live_bytes - before < 5 * data.nbytes
    assert tw.jit(lambda x: x * data.shape[0])(1) == 2**19


def test_a_trace_keeps_nothing_alive(cpu):
    def f(box):
        box.last = box.items[0] + box.entries["w"] + box.function()
        return box, box.items

    jitted, w = tw.jit(f), tw.ones(1)
    gc.disable()
    try:
        jitted(Box(items=[w], entries={"w": w}, function=lambda w=w: w))
        w = weakref.ref(w)
        assert w() is None
    finally:
        gc.enable()


# What a function assigns


@dataclasses.dataclass
class State:
    h: tw.Tensor


def rebind(s, x, t):
    s.h = 0.5 * s.h + x


def swap(s, x, t):
    s.h, s.entries["h"] = s.entries["h"] + x, s.h


def keep_arguments(s, x, t):
    s.h, s.t = x, t * 2


def append(s, x, t):
    s.items.append({"sum": x.sum(), "t": t})
    s.recent.append(x * 2)
    s.log["x"].append(x)


def rotate(s, x, t):
    s.window.append(s.window.pop(0) + x)


def count(s, x, t):
    s.n += 1
    s.entries["n"] += 2
    s.h = s.h + s.n


def set_a_flag(s, x, t):
    s.flag = True


def make_once(s, x, t):
    if not hasattr(s, "total"):
        s.total = tw.zeros(2)
    s.total += x


def nest(s, x, t):
    s.state = SimpleNamespace(h=s.state.h + x, parts=(x[:1], [t]))


def delete(s, x, t):
    s.entries["new"] = s.entries.pop("h", x) + 1


def bypass_hooks(s, x, t):
    object.__setattr__(s, "h", s.h + x)
    object.__setattr__(s, "flag", True)


def assign_by_name(s, x, t):
    object.__setattr__(s, "H".lower(), s.h + x)


def delay(s, x, t):
    if not s.recent:
        s.recent.extend([s.h] * 2)
    else:
        s.recent.append(s.h)
        s.h = s.h + x


def write_to_numpy(s, x, t):
    s.array += 1
    s.h = x * s.array


@pytest.mark.parametrize("way", ["captured", "passed"])
@pytest.mark.parametrize(
    ("step", "most"),
    [
        *((each, 1) for each in (rebind, swap, keep_arguments, append, rotate)),
        *((each, 2) for each in (set_a_flag, make_once, nest, delete)),
        (delay, 4),
        (bypass_hooks, 2),
        (assign_by_name, 2),
        *((each, 6) for each in (count, write_to_numpy)),
    ],
)
def test_assignments_are_repeated(cpu, step, most, way):
    def history(is_jitted):
        s = Box(h=tw.zeros(2), entries={"h": tw.ones(2), "n": 0}, items=[], recent=collections.deque(maxlen=2), n=0)
        s.window, s.state, s.array, s.t = [tw.zeros(2), tw.ones(2)], Box(h=tw.zeros(2)), np.zeros(2, np.float32), None
        s.log = collections.defaultdict(list, x=[])
        data, traces, found = tw.arange(12.0).reshape(6, 2), [], []

        def captured(x, t):
            traces.append(None)
            step(s, x, t)

        if way == "captured":
            run = tw.jit(captured) if is_jitted else captured
        else:
            run = functools.partial(tw.jit(step) if is_jitted else step, s)
        for t, row in enumerate(data):
            s.flag = t % 2 == 0
            run(row, t / 3)
            found.append(plain([s, data]))
        return found, len(traces)

    (got, traces), (want, _) = history(True), history(False)
    assert got == want
    assert traces <= most


def test_variables_and_classes_are_assigned_too(cpu, monkeypatch):
    monkeypatch.setitem(globals(), "RATE", tw.zeros(()))
    total, slotted, kind = tw.zeros(()), Slotted(tw.zeros(())), type("Totals", (), {"k": tw.zeros(())})

    def step(x):
        global RATE
        nonlocal total
        total, RATE, slotted.k, kind.k = total + x, RATE + 2 * x, slotted.k + 3 * x, kind.k + 4 * x

    f, traces = counted(step)
    for _ in range(4):
        f(1.0)
    assert plain([total, RATE, slotted.k, kind.k]) == [4, 8, 12, 16]
    assert len(traces) == 2  # sums are scalars, and tw.zeros gives arrays


def test_a_container_that_is_passed_and_also_reached_otherwise(cpu):
    def step(given, again):
        given["w"] = given["w"] + 1
        return [state["w"] * 1, again["w"] * 1]

    state, other, f = {"w": tw.zeros(())}, {"w": tw.zeros(())}, tw.jit(step)
    calls = [(other, {"w": tw.zeros(())}), (other, other), (state, other), (state, state), (state, state)]
    assert [plain(f(*each)) for each in calls] == [[0, 0], [0, 2], [1, 2], [2, 2], [3, 3]]


@pytest.mark.parametrize("way", ["captured", "passed"])
def test_a_replay_within_grad_leaves_plain_tensors(cpu, way):
    class Leaky(nn.Module):
        def __init__(self):
            self.register_buffer("h", tw.zeros(2))

        def forward(self, x):
            self.h = 0.5 * self.h + x
            return self.h.sum()

    model = Leaky()
    f = tw.jit(lambda x: model(x)) if way == "captured" else functools.partial(tw.jit(Leaky.forward), model)
    for level in (1, 1.5, 1.75):
        assert tw.grad(f)(tw.ones(2)).tolist() == [1, 1]
        assert (model.h + 0).tolist() == [level] * 2


def test_a_failed_or_lowered_trace_assigns_nothing(cpu):
    def step(x):
        box.h = box.h + x
        box.items.append(x)
        return x.item() if x.ndim else x

    box = Box(h=(start := tw.zeros(())), items=[])
    with pytest.raises(TypeError, match="needs the elements"):
        tw.jit(step)(tw.ones(1))
    tw.jit(step).lower(tw.ones(()))
    assert box.h is start and box.items == []


@needs_threads
def test_threads_share_one_trace_and_lose_no_assignment(cpu):
    def step(x):
        box.total = box.total + x
        time.sleep(0.01)

    box, (f, traces) = Box(total=tw.zeros(2)), counted(step)
    in_threads(lambda _: [f(tw.ones(2)) for _ in range(50)], 4)
    assert (box.total.tolist(), len(traces)) == ([200, 200], 1)


# Arguments and results


def test_results_are_made_anew_or_are_the_callers_own(cpu):
    def f(x, entries, own):
        loop = [x + 1]
        loop.append(loop)
        return State(x * 2), entries, own, box.items, loop, lambda: x * 3, collections.Counter(a=1)

    box, jitted = Box(items=[1]), tw.jit(f)
    calls = [(given := (tw.array(i), {}, Box()), jitted(*given)) for i in range(3)]
    for (x, entries, own), (state, *same, loop, later, counter) in calls:
        assert (state.h.item(), loop[0].item(), later().item(), counter) == (2 * x, x + 1, 3 * x, {"a": 1})
        assert loop[1] is loop and list(map(id, same)) == list(map(id, (entries, own, box.items)))


def test_what_has_state_of_its_own_is_not_shared_between_calls(cpu):
    def f():
        box.generator, box.part = tw.random.Generator(0), box.array[:1]
        return zip("ab", "cd", strict=True), slice(1, 2)

    box, jitted = Box(array=np.zeros(2)), tw.jit(f)
    for _ in range(3):
        pairs, part = jitted()
        assert (list(pairs), part) == ([("a", "c"), ("b", "d")], slice(1, 2))
        assert box.generator.normal().item() == tw.random.Generator(0).normal().item()
        assert box.part.base is box.array


@pytest.mark.parametrize("flag", [True, False, np.True_, Mode.TWO, None, "a"])
def test_flags_are_real(cpu, flag):
    assert tw.jit(lambda given, tree: (given is flag, tree["flag"] is flag))(flag, {"flag": flag}) == (True, True)


@pytest.mark.parametrize("number", [2, 2.5, np.float32(2), np.ones(2)])
def test_a_number_shows_its_type(cpu, number):
    def f(x):
        return [isinstance(x, kind) for kind in (int, float, Real, np.ndarray)], np.isscalar(x)

    assert tw.jit(f)(number) == f(number)


def test_numbers_come_back_as_numbers(cpu):
    def f(t, n):
        return t + 1e-3, {"n": n * 2**40, "late": n > 1}, 0.1, t * tw.ones(())

    jitted, traces = counted(f)
    for n in range(3):
        got, want = jitted(1e5 + n, n), f(1e5 + n, n)
        assert repr(got) == repr(want)
    assert len(traces) == 1


def test_a_dict_with_attributes_is_an_object(cpu):
    entries = type("Entries", (dict,), {})(w=tw.ones(()))
    f = tw.jit(lambda entries: entries["w"] * entries.k)
    for entries.k in (1, 2):
        assert f(entries).item() == entries.k


# What cannot be guarded


def numbers():
    yield from range(100)


def drawing(generator, draw):
    return lambda: draw(generator)


UNGUARDED = {
    "np.random": (lambda: lambda: np.random.rand(), r"draws from np\.random\.rand.* tw\.random"),  # noqa: NPY002
    "random": (lambda: lambda: random.random(), r"draws from random\.random"),
    "Random": (lambda: drawing(random.Random(0), lambda rng: rng.gauss(0, 1)), "draws from generator"),
    "Generator": (lambda: drawing(np.random.default_rng(0), lambda rng: rng.normal()), "draws from generator"),
    "unseeded": (lambda: lambda: np.random.default_rng().normal(), r"random bits at .*test_jit_guards\.py"),
    "uuid": (lambda: lambda: uuid.uuid4().int % 9, "random bits"),
    "time": (lambda: lambda: time.perf_counter(), r"reads the clock at .*test_jit_guards\.py.* pass the result"),
    "datetime": (lambda: lambda: datetime.datetime.now().second, "reads the clock"),
    "generator": (lambda: drawing(numbers(), lambda items: sum(itertools.islice(items, 1))), "advances generator"),
    "cycle": (lambda: drawing(itertools.cycle([1, 2]), lambda items: next(items)), "advances generator"),
}


@pytest.mark.parametrize("name", UNGUARDED)
def test_hidden_state_is_refused(cpu, name):
    make, pattern = UNGUARDED[name]
    draw = make()
    with pytest.raises(RuntimeError, match=f"jit: .*{pattern}"):
        tw.jit(lambda x: x * draw())(tw.ones(()))


def test_hidden_state_that_is_not_used_does_no_harm(cpu):
    rng, items = np.random.default_rng(), numbers()

    def f(x):
        if x.ndim:
            return x * rng.normal() * np.random.rand() * time.time() * next(items)  # noqa: NPY002
        print("tracing", file=sys.stderr)
        return x * np.random.default_rng(0).random() * math.pi

    jitted, traces = counted(f)
    for _ in range(3):
        assert jitted(tw.ones(())).item() == pytest.approx(f(tw.ones(())).item())
        rng.normal()
    assert len(traces) == 1


def test_a_file_is_read_on_each_call(cpu, tmp_path):
    lines, path = io.StringIO("1\n2\n3\n"), tmp_path / "k"
    f, g = tw.jit(lambda x: x * float(path.read_text())), tw.jit(lambda x: x * float(lines.readline()))
    for k in (1, 2, 3):
        path.write_text(str(k))
        assert f(tw.ones(())).item() == g(tw.ones(())).item() == k


def test_a_checkpoint_and_a_folder_are_read_on_each_call(cpu, tmp_path):
    path = tmp_path / "1.safetensors"
    f, g = tw.jit(lambda x: x * tw.load(path)["k"]), tw.jit(lambda x: x * len(os.listdir(tmp_path)))
    for k in (1, 2, 3):
        tw.save(path, {"k": tw.array(k)})
        (tmp_path / f"{k}.safetensors").touch()
        assert f(tw.ones(())).item() == g(tw.ones(())).item() == k


@needs_threads
def test_a_loader_may_draw_in_another_thread_during_a_trace(cpu):
    def work(index):
        while index and not finished:
            random.random()
            time.sleep(0.001)
        if not index:
            try:
                results.extend(f(tw.ones(())).item() for _ in range(3))
            finally:
                finished.append(True)

    (f, traces), results, finished = counted(lambda x: time.sleep(0.02) or x * np.pi), [], []
    in_threads(work, 2)
    assert (results, len(traces)) == (pytest.approx([np.pi] * 3), 1)


def test_a_javascript_object_is_read_on_each_call(cpu):
    if IN_PAGE:
        slider = __import__("js").Object.new()
    else:  # its attributes are its class's, where no guard looks
        slider = type("JsProxy", (), {"__module__": "pyodide.ffi", "__setattr__": lambda s, *a: setattr(type(s), *a)})()
    f = tw.jit(lambda x: x * slider.value)
    for slider.value in (1, 2, 3):
        assert f(tw.ones(())).item() == slider.value


def test_a_file_is_written_on_each_call(cpu, tmp_path):
    with (tmp_path / "log").open("w") as log:
        f, traces = counted(lambda x, is_logged: is_logged and print("step", file=log))
        for is_logged in (False, False, True, True, True):
            f(tw.ones(()), is_logged)
    assert ((tmp_path / "log").read_text(), len(traces)) == ("step\n" * 3, 4)


def test_a_profiler_goes_on_after_a_trace(cpu):
    with cProfile.Profile() as profiler:
        tw.jit(lambda x: x * np.pi)(1.0)
        nested(1)
    assert nested.__code__ in [entry.code for entry in profiler.getstats()]
