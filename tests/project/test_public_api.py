"""The public names and signatures are pinned. Run this file to pin new ones; it refuses to break a pinned one."""

import functools
import inspect
import pickle
import re
import sys

import pytest

import tensorweft as tw
from tests.support.helpers import DATA

PINNED = DATA / "public_api.txt"
PICKLED = DATA / "pickled_names.txt"
"""On each line what a pickle says, as module:name, and the public name that it means."""
HOOK = re.compile("annotate|(set|del)attr|getattribute|[gs]etstate|__new__")  # what works as well without our own
NAMESPACES = [tw, tw.nn.initializers, *filter(inspect.ismodule, (getattr(tw, name) for name in tw.__all__))]


def signature(thing):
    """With no annotations, and no default whose text depends on the platform."""
    if not (inspect.isfunction(thing) or inspect.ismethod(thing)):
        return ""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(thing).parameters.values()]
    return re.sub(r"<[^<>]*>", "...", str(inspect.Signature(parameters)))


def members(kind):
    for owner in kind.__mro__:
        if owner.__module__.startswith("tensorweft"):
            for name, each in vars(owner).items():
                is_ours = inspect.isfunction(each) and each.__module__.startswith("tensorweft")
                if not name.startswith("_") or (name.endswith("__") and is_ours and not HOOK.search(name)):
                    yield name


def present():
    found = {}
    for space in NAMESPACES:
        for name in space.__all__:
            thing, path = getattr(space, name), f"{space.__name__}.{name}".removeprefix("tensorweft.")
            found[path] = signature(thing)
            if inspect.isclass(thing) and path != "ndarray":
                # What a class inherits from another public one is pinned there.
                inherited = [base for base in thing.__mro__[1:] if base.__name__ in (*space.__all__, "Module")]
                for member in members(thing):
                    if not any(getattr(base, member, None) == getattr(thing, member) for base in inherited):
                        found[f"{path}.{member}"] = signature(getattr(thing, member))
    return found


def pinned():
    return dict(re.fullmatch(r"([^(]+)(.*)", line).groups() for line in PINNED.read_text("utf-8").splitlines())


def pickled_now():
    found = {}
    for space in NAMESPACES:
        for name in space.__all__:
            thing = getattr(space, name)
            if (inspect.isfunction(thing) or inspect.isclass(thing)) and thing.__module__.startswith("tensorweft."):
                home, public = f"{thing.__module__}:{thing.__qualname__}", f"{space.__name__}.{name}"
                found.setdefault(home.removeprefix("tensorweft."), public.removeprefix("tensorweft."))
    return found


def pickled_before():
    return dict(map(str.split, PICKLED.read_text("utf-8").splitlines()))


def parameters(text):
    return inspect.signature(eval(f"lambda {text[1:-1]}: 0", {**vars(tw), "np": None})).parameters


def accepts_all_calls(new, old):
    """Whether every call of signature `old` means the same with `new`."""
    if new == old or not (new and old):
        return new == old
    now, before = parameters(new), parameters(old)
    for position, each in enumerate(before.values()):
        by_position = each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD, each.VAR_POSITIONAL)
        match = ([*now.values()][position:] or [None])[0] if by_position else now.get(each.name)
        if match is None or each.default not in (each.empty, match.default):
            return False
        widened = match.kind is each.POSITIONAL_OR_KEYWORD and each.kind in (each.POSITIONAL_ONLY, each.KEYWORD_ONLY)
        if not (widened or match.kind is each.kind) or (
            each.kind is each.POSITIONAL_OR_KEYWORD and match.name != each.name
        ):
            return False
    required = [
        [p for p in side.values() if p.default is p.empty and "VAR" not in p.kind.name] for side in (now, before)
    ]
    return len(required[0]) <= len(required[1])


def broken():
    now = present()
    return [name + old for name, old in pinned().items() if name not in now or not accepts_all_calls(now[name], old)]


def test_what_was_released_can_still_be_called():
    assert broken() == []


@pytest.mark.completeness
def test_all_that_is_public_is_pinned():
    remedy = "If the additions are meant to be public, run: python -m tests.project.test_public_api"
    assert present() == pinned(), remedy
    assert pickled_now().keys() <= pickled_before().keys(), remedy


def test_pickles_find_each_name_in_every_module_that_has_held_it():
    """If this fails after a move, add the former module to tensorweft/_moved.py."""
    for stored, public in pickled_before().items():
        module, name = stored.split(":")
        found = pickle.loads(f"ctensorweft.{module}\n{name}\n.".encode())
        assert found is functools.reduce(getattr, public.split("."), tw), stored


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        ("(y, /, axis=0, out=None, *, keep=False, more=1)", True),
        ("(x, axis=0, keep=False)", True),
        ("(x, /, axis=1, *, keep=False)", False),
        ("(x, /, dim=0, *, keep=False)", False),
        ("(x, /, out=None, axis=0, *, keep=False)", False),
        ("(x, /, *, axis=0, keep=False)", False),
        ("(x, /, axis=0)", False),
        ("(x, /, axis=0, *, keep=False, needed)", False),
    ],
)
def test_the_judge(new, verdict):
    assert accepts_all_calls(new, "(x, /, axis=0, *, keep=False)") is verdict


if __name__ == "__main__":
    if lost := broken():
        sys.exit("\n".join(["Programs rely on these:", *lost]))
    PINNED.write_text("".join(f"{name}{text}\n" for name, text in sorted(present().items())), "utf-8")
    homes = sorted((pickled_now() | pickled_before()).items())
    PICKLED.write_text("".join(f"{home} {public}\n" for home, public in homes), "utf-8")
