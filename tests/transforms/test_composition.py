"""Control flow, custom rules and checkpoints under stacks of transforms, against JAX on one example at a time."""

import functools
import types

import numpy as np
import pytest

import tensorweft as tw
from tests.support.against_jax import quickly_compiled
from tests.support.helpers import EXHAUSTIVE, check, on_host, sample


def branch(m, x, w):
    """The branch that is not taken has NaN slopes, in the example and in the shared weights."""
    return m.cond(x[0] > 0, lambda y: m.sqrt(y[0] * w**2), lambda y: m.log(-y[0] * w**2) * y, x).sum()


def cases(m, x, w):
    pairs = [(x[1] > 0.5, lambda: {"a": x * w, "b": 1.0}), (x[0] > 0, lambda: {"b": w[0], "a": m.sin(x)})]
    result = m.case(pairs, default=lambda: {"a": w, "b": x @ x})
    return (result["a"] ** 2).sum() * result["b"]


def unused_result(m, x, w):
    both = m.cond(x[0] > 0, lambda: (x * w, m.sqrt(x * 0)), lambda: (x + w, x))
    return m.scan(lambda c, y: ((c[0] * y, c[1] + m.sqrt(y * 0)), m.sqrt(y * 0)), (w[0], 0.0), both[0])[0][0]


def recurrence(m, x, w):
    def step(carry, row):
        h = m.tanh(carry["h"] * w + row[0] * carry["i"])
        return {"i": carry["i"] + 1, "h": h}, (h * row[1], None)

    carry, (ys, _) = m.scan(step, {"h": m.ones(3), "i": 0}, (x, w), reverse=True)
    return (ys * m.arange(9).reshape(3, 3)).sum() + carry["h"][0]


def shifting_carries(m, x, w):
    """The last carry only comes to depend on x in the third step."""
    carries, ys = m.scan(lambda c, _: ((m.sin(x * c[2]), c[0] * w, c[1] + 1), c[2]), (w, w * 2, w * 3), length=5)
    return ys.sum() + carries[2][1]


def nested(m, x, w):
    def outer(c, a):
        def inner(d, b):
            return m.cond(a * b > 0, lambda: m.sin(d + a * b), lambda: d * b), d

        c, ds = m.scan(inner, c, w)
        return c, ds.sum()

    return m.scan(outer, 0.5, x)[1].prod()


def filled_buffer(m, x, w):
    def step(buffer, i):
        return buffer.at[i].set(m.cos(buffer[i - 1] * w[i] + x[i])), None

    return m.scan(step, m.ones(3), m.arange(3))[0].sum()


def doubled(m):
    """Its rule is wrong by a factor of 2, so it shows whether it was used."""

    @m.custom_vjp
    def f(a, b):
        return m.sin(a) * b

    f.defvjp(lambda a, b: (f(a, b), (a, b)), lambda kept, dy: (2 * dy * m.cos(kept[0]) * kept[1], dy * m.sin(kept[0])))
    return f


def custom(m, x, w):
    return (doubled(m)(x, w) ** 2).sum() + doubled(m)(w, w).sum()


def custom_in_bodies(m, x, w):
    f = doubled(m)
    return m.scan(lambda c, a: (m.cond(a > 0, f, lambda c, b: f(b, c), c, w * a), None), w, x)[0].sum()


def checkpoints(m, x, w):
    inner = m.checkpoint(lambda y: m.tanh(y * w))
    return m.scan(m.checkpoint(lambda c, a: (inner(c) * a + doubled(m)(c, x), None)), x, w)[0].sum()


def loop(m, x, w):
    count, y = m.while_loop(lambda s: (s[1] ** 2).sum() < 30, lambda s: (s[0] + 1, s[1] * 1.5 + w * x), (0, x))
    return y.sum() / count


def endless_if_not_taken(m, x, w):
    def grow():
        return m.while_loop(lambda y: y < 9, lambda y: m.scan(lambda c, a: (c * (1 + a * a), None), y, w)[0], x[0])

    return m.cond(x[0] > 0, grow, lambda: x @ w)


REVERSIBLE = [branch, cases, unused_result, recurrence, shifting_carries, nested, filled_buffer]
CUSTOM = [custom, custom_in_bodies, checkpoints]
LOOPS = [loop, endless_if_not_taken]
PROGRAMS = {program.__name__: program for program in REVERSIBLE + CUSTOM + LOOPS}
TWICE = set(PROGRAMS) if EXHAUSTIVE else {"branch", "recurrence", "custom", "loop"}  # JAX is slow to compile these

XS = np.float32([[0.7, 0.9, -0.3], [-1.2, 0.4, 0.8], [0.2, -0.6, 1.1], [-0.4, 1.3, -0.9]])
W = sample(3, seed=3) * np.float32(0.6)


@functools.cache
@on_host
def jaxs_answers(name):
    """For each example: the value, the gradients in x and w, and the second derivatives in x."""
    import jax

    def case(pairs, default):
        (pred, function), *rest = pairs
        return jax.lax.cond(pred, function, (lambda: case(rest, default)) if rest else default)

    m = types.SimpleNamespace(**vars(jax.numpy), case=case, custom_vjp=jax.custom_vjp, checkpoint=jax.checkpoint)
    m.cond, m.scan, m.while_loop = jax.lax.cond, jax.lax.scan, jax.lax.while_loop
    f, derivative = functools.partial(PROGRAMS[name], m), jax.jacfwd if PROGRAMS[name] in LOOPS else jax.jacrev
    second = derivative(derivative(f)) if name in TWICE else lambda x, w: 0
    everything = quickly_compiled(lambda x, w: (f(x, w), *derivative(f, (0, 1))(x, w), second(x, w)))
    return [np.stack(column) for column in zip(*(everything(x, W) for x in XS), strict=True)]


def each(f):
    return lambda xs, w: tw.stack([f(x, w) for x in xs])


def batch(f):
    return tw.vmap(f, (0, None))


def total(f):
    return lambda xs, w: f(xs, w).sum()


def slopes(f):
    return lambda x, w: tw.stack([tw.jvp(lambda x: f(x, w), (x,), (row,))[1] for row in tw.eye(3)])


VALUE, IN_X, IN_W, SECOND = (lambda answers, i=i: answers[i] for i in range(4))


def IN_SHARED_W(answers):
    return answers[2].sum(0)


# name: (from a function of one example to one of them all, what that gives)
FORWARD = {
    "eager": (each, VALUE),
    "jit": (lambda f: each(tw.jit(f)), VALUE),
    "vmap": (batch, VALUE),
    "vmap jit": (lambda f: batch(tw.jit(f)), VALUE),
    "jit vmap vmap": (lambda f: tw.jit(lambda xs, w: batch(batch(f))(xs.reshape(2, 2, 3), w).ravel()), VALUE),
    "jvp": (lambda f: each(slopes(f)), IN_X),
    "jacfwd jit": (lambda f: each(tw.jacfwd(tw.jit(f), 1)), IN_W),
    "jit vmap jacfwd": (lambda f: tw.jit(batch(tw.jacfwd(f))), IN_X),
    "jacfwd vmap": (lambda f: tw.jacfwd(total(batch(f)), 1), IN_SHARED_W),
    "jit jacfwd jacfwd": (lambda f: each(tw.jit(tw.jacfwd(tw.jacfwd(f)))), SECOND),
}
REVERSE = {
    "grad": (lambda f: each(tw.grad(f)), IN_X),
    "grad jit": (lambda f: each(tw.grad(tw.jit(f), 1)), IN_W),
    "jit grad": (lambda f: each(tw.jit(tw.grad(f))), IN_X),
    "vmap grad": (lambda f: batch(tw.grad(f, 1)), IN_W),
    "grad vmap": (lambda f: tw.grad(total(batch(f)), 1), IN_SHARED_W),
    "grad vmap jit": (lambda f: tw.grad(total(batch(tw.jit(f)))), IN_X),
    "vmap grad jit": (lambda f: batch(tw.grad(tw.jit(f))), IN_X),
    "hessian": (lambda f: each(tw.hessian(f)), SECOND),
    "jacrev grad jit": (lambda f: each(tw.jacrev(tw.grad(tw.jit(f)))), SECOND),
    "vmap hessian jit": (lambda f: batch(tw.hessian(tw.jit(f))), SECOND),
    "jit jacrev jacfwd": (lambda f: each(tw.jit(tw.jacrev(tw.jacfwd(f)))), SECOND),
}
STACKS = FORWARD | REVERSE
PAIRS = [(name, stack) for name, program in PROGRAMS.items() for stack in (FORWARD if program in LOOPS else STACKS)]
PAIRS = [(name, stack) for name, stack in PAIRS if name in TWICE or STACKS[stack][1] is not SECOND]


def compare(name, stack):
    transform, answer = STACKS[stack]
    got = transform(functools.partial(PROGRAMS[name], tw))(tw.array(XS), tw.array(W))
    check(got, answer(jaxs_answers(name)), rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize(("name", "stack"), PAIRS if EXHAUSTIVE else PAIRS[::3])
def test_against_jax(cpu, name, stack):
    compare(name, stack)


ON_GPU = [("branch", "grad vmap"), ("recurrence", "jit grad"), ("loop", "vmap jit")]


@pytest.mark.parametrize(("name", "stack"), PAIRS if EXHAUSTIVE else ON_GPU)
def test_on_the_gpu(gpu, name, stack):
    compare(name, stack)
