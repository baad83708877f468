"""The checks of `make test-compilers` that need no compiler. Above all, that they fail when they should."""

import pytest

from tools.shaders import Sample
from tools.shaders.samples import all_parts, covering, handwritten
from tools.shaders.traps import TRAPS, traps_in


@pytest.mark.parametrize("trap", TRAPS, ids=lambda trap: trap.example)
def test_a_trap_is_found_in_code_and_not_in_a_comment(trap):
    (found,) = traps_in(trap.example)
    assert trap.source in found
    assert traps_in(f"// {trap.example}") == []


def test_the_drivers_own_shaders_are_found_and_have_no_traps():
    shaders = handwritten()
    assert {"progress.py", "canvas.js"} <= {each.origin for each in shaders}
    assert [trap for each in shaders for trap in traps_in(each.source)] == []


@pytest.mark.parametrize("part", ["families/activation/softmax.wgsl", "launch/steps.wgsl", "exact_sum"])
def test_a_part_that_no_sample_has_is_named(part):
    shaders = [Sample(each, "", frozenset({each})) for each in all_parts() - {part}]
    with pytest.raises(SystemExit, match=f"No sample has {part}\\."):
        covering(shaders)
