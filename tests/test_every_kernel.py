"""The self-check's cases, so that every kernel has some where only a part of the suite runs."""

import pytest
from helpers import in_software_class, with_tiny_limits

from tensorweft.engine import registry
from tensorweft.engine.devices import find_backend
from tensorweft.testing._conformance import run_cases
from tensorweft.testing._selftest import _selection

registry.load_built_ins()


@in_software_class
@with_tiny_limits
@pytest.mark.parametrize("name", sorted(registry.KERNELS["webgpu"]))
def test_agrees_with_the_cpu(gpu, name):
    backend = find_backend("webgpu")
    count, failures = run_cases(name, _selection(backend)[name], backend)
    assert count and not failures, "\n".join(failures)
