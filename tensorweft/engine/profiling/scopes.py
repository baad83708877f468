"""Naming the parts of a computation."""

import contextlib
from collections.abc import Iterator

from tensorweft.engine.errors import SCOPE, brief, invalid


@contextlib.contextmanager
def name_scope(name: str) -> Iterator[None]:
    """Put ``name/`` in front of the kernels in profiles, and of the op in errors. Scopes nest, in each thread or task.

    >>> x = tw.ones(3)
    >>> with tw.profile() as p, tw.name_scope("encoder"):
    ...     y = tw.exp(x)
    >>> p.kernels
    ['encoder/Exp']
    """
    if not isinstance(name, str) or not name:
        kind = ValueError if isinstance(name, str) else TypeError
        raise invalid(kind, f"a name must be some text, but got {brief(name)}. Try 'encoder'.", "name_scope")
    token = SCOPE.set(f"{SCOPE.get()}{name}/")
    try:
        yield
    finally:
        SCOPE.reset(token)
