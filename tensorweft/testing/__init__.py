"""Checks for code written with tensorweft, for plugins, and for a machine's GPU.

``pytest --pyargs tensorweft.testing --backend NAME`` runs the conformance kit: every built-in kernel, on any backend.

The kit's cases are in `_cases/`, written with `_case` and `_data`. `_conformance` runs them, with `_operands` and
`_compare`, and `_storage` checks a backend's memory. `test_backend` and `_selftest` are its two front ends. `_checks`
and `_kernel_check` have the functions for users' own tests.
"""

from tensorweft.testing._checks import assert_allclose, check_grads
from tensorweft.testing._kernel_check import check_kernel
from tensorweft.testing._selftest import selftest

__all__ = ["assert_allclose", "check_grads", "check_kernel", "selftest"]
