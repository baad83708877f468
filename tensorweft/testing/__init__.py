"""Checks for code written with tensorweft, for plugins, and for a machine's GPU.

``pytest --pyargs tensorweft.testing --backend NAME`` runs the conformance kit: every built-in kernel, on any backend.
"""

from tensorweft.testing._checks import assert_allclose, check_grads
from tensorweft.testing._kernel_check import check_kernel
from tensorweft.testing._selftest import selftest

__all__ = ["assert_allclose", "check_grads", "check_kernel", "selftest"]
