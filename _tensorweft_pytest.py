"""Gives pytest the ``--backend`` option of tensorweft's conformance kit.

pytest imports this for every project in an environment that has tensorweft. So it imports nothing of weight, and does
nothing unless the command line names the kit. A conftest in the kit would be read too late to add an option.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest

_KIT = re.compile(r"(^|[/\\])tensorweft[./\\]testing($|[./\\:])")


def pytest_load_initial_conftests(parser: pytest.Parser, args: list[str]) -> None:
    if any(map(_KIT.search, args)):
        # Under a name of its own, since the conftest of the folder that we are run in may add a --backend too.
        args[:] = [re.sub(r"^--backend(?==|$)", "--tensorweft-backend", each) for each in args]
        parser.getgroup("tensorweft").addoption(
            "--tensorweft-backend", metavar="NAME", help="or --backend: the backend to test; by default the current one"
        )
