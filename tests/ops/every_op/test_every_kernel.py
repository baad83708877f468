"""The self-check's cases, so that every kernel has some where only a part of the suite runs."""

import numpy as np
import pytest

from tensorweft.engine import registry
from tensorweft.engine.backends.devices import find_backend
from tensorweft.testing._conformance import run_cases
from tensorweft.testing._operands import named_operands
from tensorweft.testing._selftest import _selection
from tests.support.helpers import in_software_class, with_tiny_limits

registry.load_built_ins()


def largest_operand(case):
    return max(map(np.size, named_operands(case.inputs).values()), default=0)


@in_software_class
@with_tiny_limits
@pytest.mark.parametrize("name", sorted(registry.KERNELS["webgpu"]))
def test_agrees_with_the_cpu(gpu, name):
    backend = find_backend("webgpu")
    # Four bindings of float32. With tiny limits more would take minutes, or be refused.
    cases = (case for case in _selection(backend)[name] if largest_operand(case) <= gpu.limits.binding_size)
    count, failures = run_cases(name, cases, backend)
    assert count and not failures, "\n".join(failures)
