"""One family name finds an op in every layer."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

import tensorweft as tw
from tensorweft.engine import registry
from tensorweft.kernel_names import FAMILIES
from tests.support.helpers import ROOT

pytestmark = pytest.mark.completeness

PACKAGE = Path(tw.__file__).parent


def entries(folder):
    """The modules and packages in a folder, less the private ones."""
    found = [*folder.glob("*.py"), *(file.parent for file in folder.glob("*/__init__.py"))]
    return {path.stem.removeprefix("test_") for path in found if not path.name.startswith("_")}


OPS = entries(PACKAGE / "ops")


def test_each_kernel_and_rule_is_registered_in_its_family():
    registry.load_built_ins()
    tables = [registry.KERNELS[backend] for backend in registry.BUILT_IN_BACKENDS]
    tables += [registry.DECOMPOSITIONS, registry.GRADIENTS, registry.BATCHING]
    assert all(tables)

    found = [(name, entry) for table in tables for name, entry in table.items() if name in FAMILIES]
    assert [str(entry) for name, entry in found if FAMILIES[name] not in entry.module.split(".")] == []


@pytest.mark.parametrize("family", sorted(set(FAMILIES.values())))
def test_each_kernel_has_its_cases_in_its_family(family):
    rows = importlib.import_module(f"tensorweft.testing._cases.{family}").ROWS
    assert set(rows) == {name for name in FAMILIES if FAMILIES[name] == family}


@pytest.mark.parametrize(
    "layer", ["batching", "decompositions", "gradients", "kernels/meta", "kernels/webgpu/families", "testing/_cases"]
)
def test_a_layer_has_only_families(layer):
    assert set() < entries(PACKAGE / layer) <= set(FAMILIES.values()) <= OPS


def test_each_family_of_ops_has_its_tests():
    assert entries(ROOT / "tests" / "ops") - {"every_op"} == OPS


@pytest.mark.parametrize("namespace", [tw, tw.debug, tw.fft, tw.image, tw.linalg, tw.random], ids=lambda m: m.__name__)
def test_array_functions_are_defined_in_a_family_of_ops(namespace):
    functions = [each for name in namespace.__all__ if inspect.isfunction(each := getattr(namespace, name))]
    homes = {tuple(function.__module__.split(".")[1:3]) for function in functions}
    others = {"engine", "io", "measuring", "transforms"}  # settings, files, tune and the transforms
    assert {layer for layer, *_ in homes} - others == {"ops"}
    assert {home[1] for home in homes if home[0] == "ops"} <= OPS


def test_type_checkers_see_the_names_that_load_lazily():
    (block,) = [node for node in ast.parse(inspect.getsource(tw)).body if isinstance(node, ast.If)]
    imported = {}
    for node in block.body:
        names = [alias.name for alias in node.names]
        names = importlib.import_module(node.module).__all__ if names == ["*"] else names
        imported |= dict.fromkeys(names, node.module.partition(".")[2])
    assert imported == tw._HOMES
