"""Seeing what runs."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar


class Profile:
    """What ran inside a `with tw.profile()` block."""

    def __init__(self) -> None:
        self.kernels: list[str] = []
        """Kernel names, in order, each after its name scopes. A decomposed kernel is followed by its parts."""
        self.fallbacks: list[str] = []
        """The kernels that went to the CPU."""
        self.dispatches = 0
        """GPU dispatches."""
        self.compiles = 0
        """Shaders compiled."""

    def __repr__(self) -> str:
        counts = f"{len(self.kernels)} kernels, {self.dispatches} dispatches, {self.compiles} compiles"
        return f"<Profile: {counts}, {len(self.fallbacks)} fallbacks>"


PROFILES: ContextVar[tuple[Profile, ...]] = ContextVar("tensorweft_profiles", default=())
running_profiles = PROFILES.get
"""The profiles that are recording in this thread or task. A backend adds to their `dispatches` and `compiles`."""


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Record what this thread or task runs. Profiles may nest.

    >>> x = tw.ones(3)
    >>> with tw.profile() as p:
    ...     y = tw.exp(x + x)
    >>> p.kernels, p.fallbacks
    (['Add', 'Exp'], [])
    """
    record = Profile()
    token = PROFILES.set((*PROFILES.get(), record))
    try:
        yield record
    finally:
        PROFILES.reset(token)
