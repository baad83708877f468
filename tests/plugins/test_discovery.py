"""Installed plugins. Each test lays out distributions as pip would, in a folder of its own."""

import sys
import textwrap
import tomllib
import warnings

import pytest

import tensorweft as tw
from tensorweft.engine import discovery, registry
from tensorweft.engine.backends import devices
from tensorweft.plugin import ENGINE, PluginWarning
from tests.support.helpers import ROOT, run_python

HEADER = "from tensorweft.plugin import *\n"
CUBE = "register_kernel('Cube', 'cpu')(lambda x: x**3)\n"
BACKEND = """
class Plain(Backend):
    upload = download = lambda self, array: array
    describe = lambda self, array: (array.shape, array.dtype)

register_backend("plain", lambda: Plain("plain", "NumPy"))
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """`install("a", "Cube = plugin_a", code)` makes the distribution tw-a, with the module plugin_a."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("TENSORWEFT_PLUGINS", raising=False)
    monkeypatch.setattr(discovery, "_failures", {})
    monkeypatch.setattr(discovery, "_searched", set())
    monkeypatch.setattr(registry, "DISTRIBUTIONS", {})

    def lay_out(name, entry_points, code, file=None):
        path = tmp_path / (file or f"plugin_{name}.py")
        path.parent.mkdir(exist_ok=True)
        path.write_text(HEADER + textwrap.dedent(code))
        info = tmp_path / f"tw_{name}-1.2.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: tw-{name}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(f"[tensorweft.plugins]\n{entry_points}\n")

    yield lay_out
    for table in (*registry.KERNELS.values(), registry.GRADIENTS, registry.DECOMPOSITIONS, devices.BACKENDS):
        registry.undo([each for name in table for each in table.stack(name) if each.module.startswith("plugin_")])
    for name in loaded():
        del sys.modules[name]


def loaded():
    return sorted(name for name in sys.modules if name.startswith("plugin_"))


def cube(x=2.0):
    return ENGINE.run_kernel("Cube", {"x": tw.asarray(x)}, {})


def test_nothing_loads_until_it_is_needed(install, tmp_path):
    install("a", "Cube = plugin_a", CUBE)
    install("b", "plain = plugin_b", BACKEND)
    code = """
        import sys, tensorweft as tw
        print([name for name in sys.modules if name.startswith(("plugin_", "importlib.metadata"))])
        tw.grad(lambda x: tw.nn.softmax(x, None))(tw.ones((), device="cpu"))
        print([name for name in sys.modules if name.startswith("plugin_")])
        print(tw.get_backend(), [name for name in sys.modules if name.startswith("plugin_")])
    """
    code = f"import sys; sys.path.append({str(tmp_path)!r})\n{textwrap.dedent(code)}"
    assert run_python(code, TENSORWEFT_BACKEND="plain").splitlines() == ["[]", "[]", "plain ['plugin_b']"]


def test_a_name_loads_its_plugin_alone(cpu, install):
    install("a", "Cube = plugin_a", CUBE)
    install("b", "plain = plugin_b", BACKEND)
    install("c", "other = plugin_c", "1 / 0")
    assert (cube().item(), loaded()) == (8, ["plugin_a"])
    tw.set_backend("plain")
    assert (tw.array([1]).device, loaded()) == ("plain", ["plugin_a", "plugin_b"])
    assert registry.KERNELS["cpu"].owner("Cube") == "tw-a"


@pytest.mark.parametrize("target", ["plugin_a", "plugin_a:register"])
def test_a_plugin_of_any_name_is_found(cpu, install, target):
    code = f"def register():\n    {CUBE}" if ":" in target else CUBE
    install("a", f"anything = {target}\nelse = {target}", code)
    install("b", "other = plugin_b", BACKEND)
    assert cube().item() == 8
    assert tw.array(1, device="plain").device == "plain"


def test_a_gradient_is_found(cpu, install):
    install("a", "Cube = plugin_a", CUBE)
    install("b", "slopes = plugin_b", "register_gradient('Cube')(lambda dy, y, /, x: {'x': lambda: 3 * dy * x * x})")
    assert tw.grad(cube)(2.0).item() == 12


def test_a_gpu_kernel_is_found_before_a_fallback(gpu, install):
    install("a", "a = plugin_a", CUBE)
    install("b", "b = plugin_b", "register_kernel('Cube', 'webgpu')(wgsl_kernel('x * x * x'))")
    __import__("plugin_a")
    assert cube().item() == 8


def test_a_plugin_named_after_a_built_in_kernel_is_in_force_from_the_start(install, tmp_path):
    install("a", "Exp = plugin_a", "register_kernel('Exp', 'cpu', override=True)(lambda x: x)")
    code = f"import sys; sys.path.append({str(tmp_path)!r}); import tensorweft as tw; print(tw.exp(5.0).item())"
    assert run_python(code, TENSORWEFT_BACKEND="cpu") == "5.0"


def test_a_plugin_installed_later_is_found(cpu, install):
    with pytest.raises(NotImplementedError):
        cube()
    with pytest.raises(ValueError, match="no backend named 'plain'"):
        tw.set_backend("plain")
    install("a", "a = plugin_a", CUBE + BACKEND)
    assert cube().item() == 8


BREAKAGES = {
    "raises": ("raise RuntimeError('no luck')", "RuntimeError: no luck"),
    "exits": ("raise SystemExit(3)", "SystemExit: 3"),
    "imports": ("import not_installed", "ModuleNotFoundError"),
    "is too new": ("require_api_version(2)", "needs plugin API 2, but this release offers 1"),
    "collides": ("register_kernel('Log', 'cpu')(abs)", r"tw-bad \(module plugin_bad\) .* belongs to tensorweft"),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_broken_plugin_warns_once_and_leaves_nothing(cpu, install, breakage):
    last_line, reason = BREAKAGES[breakage]
    start = "register_kernel('Exp', 'cpu', override=True)(lambda x: x)\nregister_gradient('Half')(print)\n"
    install("bad", "a = plugin_bad\nb = plugin_bad:main", start + BACKEND + last_line)
    install("good", "z = plugin_good", CUBE)
    with pytest.warns(PluginWarning, match=f"tw-bad 1.2 did not load.*{reason}") as caught:
        assert cube().item() == 8
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(ValueError, match=r"no backend named 'plain'\. The plugin tw-bad did not load"):
        tw.set_backend("plain")
    assert (tw.exp(0.0).item(), "Half" in registry.GRADIENTS, loaded()) == (1, False, ["plugin_good"])
    assert [(each.distribution, bool(each.failure)) for each in discovery.load_all()][-2:] == [
        ("tw-bad", True),
        ("tw-good", False),
    ]


def test_a_broken_plugin_does_not_take_the_one_it_imports_along(cpu, install):
    install("bad", "a = plugin_bad", "import plugin_good\n1 / 0")
    install("good", "z = plugin_good", CUBE)
    with pytest.warns(PluginWarning, match="tw-bad"):
        assert cube().item() == 8


def test_a_warning_that_is_an_error_stops_no_other_plugin(cpu, install):
    install("bad", "a = plugin_bad", "1 / 0")
    install("good", "z = plugin_good", CUBE)
    with warnings.catch_warnings(action="error"), pytest.raises(PluginWarning):
        cube()
    assert cube().item() == 8


def test_an_interrupted_load_is_tried_again(cpu, install, monkeypatch):
    install("a", "Cube = plugin_a", f"{CUBE}import sys\nif sys.interrupt: raise KeyboardInterrupt")
    monkeypatch.setattr(sys, "interrupt", True, raising=False)
    with pytest.raises(KeyboardInterrupt):
        cube()
    sys.interrupt = False
    assert cube().item() == 8


def test_a_plugin_may_compute_as_it_loads(cpu, install):
    use = "import tensorweft as tw\nX = tw.array([1.0], device='plain')\n"
    install("a", "plain = plugin_a", BACKEND + use)
    assert tw.array([1.0], device="plain").device is sys.modules["plugin_a"].X.device


def test_what_is_no_path_in_sys_path_is_ignored(cpu, install, monkeypatch):
    install("a", "Cube = plugin_a", CUBE)
    with monkeypatch.context() as patch:  # pytest's own plugins may not bear such entries
        patch.setattr(sys, "path", [*sys.path, None, ["a list"]])
        result = cube()
    assert result.item() == 8


@pytest.mark.parametrize("metadata", [b"", b"Name: tw-a\nVersion: 1.2\nAuthor: Ren\xe9\n"])
def test_a_plugin_with_unreadable_metadata_is_named_by_its_target(cpu, install, tmp_path, metadata):
    install("a", "a = plugin_a", "1 / 0")
    install("b", "b = plugin_b", CUBE)
    (tmp_path / "tw_a-1.2.dist-info" / "METADATA").write_bytes(metadata)
    with pytest.warns(PluginWarning, match="plugin plugin_a did not load"):
        assert cube().item() == 8


def test_a_malformed_neighbour_hides_no_plugin(cpu, install):
    install("a", "no equals sign", "")
    install("b", "b = plugin_b", CUBE)
    with pytest.warns(PluginWarning, match="tw-a"):
        assert cube().item() == 8


@pytest.mark.parametrize("setting", ["0", "off"])
def test_discovery_can_be_turned_off(cpu, install, monkeypatch, setting):
    install("a", "Cube = plugin_a", CUBE + BACKEND)
    monkeypatch.setenv("TENSORWEFT_PLUGINS", setting)
    with pytest.raises(NotImplementedError, match="TENSORWEFT_PLUGINS"):
        cube()
    with pytest.raises(ValueError, match="TENSORWEFT_PLUGINS"):
        tw.set_backend("plain")
    __import__("plugin_a")
    assert cube().item() == 8


def test_the_parts_of_a_namespace_package_have_their_own_owners(cpu, install):
    install("a", "a = plugin_space.a", CUBE, "plugin_space/a.py")
    install("b", "b = plugin_space.b", BACKEND, "plugin_space/b.py")
    install("c", "c = plugin_space.c", "register_gradient('Cube')(print)\n1 / 0", "plugin_space/c.py")
    with pytest.warns(PluginWarning, match="tw-c"):
        cube()
    assert (registry.KERNELS["cpu"].owner("Cube"), devices.BACKENDS.owner("plain")) == ("tw-a", "tw-b")
    assert loaded() == ["plugin_space", "plugin_space.a", "plugin_space.b"]


def test_a_plugin_is_no_duplicate_of_itself(cpu, install):
    install("a", "a = plugin_a:register", f"def register():\n    {CUBE}")
    install("b", "b = plugin_b", "register_gradient('Cube')(print)\nimport not_installed")
    __import__("plugin_a").register()
    with pytest.raises(ImportError):
        __import__("plugin_b")
    with pytest.warns(PluginWarning, match="tw-b .*not_installed"):
        discovery.load_all()
    assert (cube().item(), "Cube" in registry.GRADIENTS) == (8, False)


def test_a_plugin_is_not_loaded_from_within_its_own_import(cpu, install, tmp_path):
    install("a", "a = plugin_a.kernels", "from plugin_a import READY\n" + CUBE, "plugin_a/kernels.py")
    code = "from tensorweft.engine import discovery\ndiscovery.load_all()\nREADY = True"
    (tmp_path / "plugin_a" / "__init__.py").write_text(code)
    __import__("plugin_a")
    assert cube().item() == 8


def test_one_thread_imports_a_plugin_while_another_needs_it(install, tmp_path):
    slow = "import __main__, time, tensorweft as tw\n__main__.begun.set()\ntime.sleep(0.5)\ntw.ones(1)\n"
    install("a", "Exp = plugin_a", slow + "register_kernel('Exp', 'cpu', override=True)(lambda x: x)")
    code = f"""
        import faulthandler, sys, threading, tensorweft as tw
        faulthandler.dump_traceback_later(60, exit=True)
        sys.path.append({str(tmp_path)!r})
        begun = threading.Event()
        threading.Thread(target=__import__, args=["plugin_a"]).start()
        begun.wait()
        print(tw.exp(5.0).item())
    """
    assert run_python(code, TENSORWEFT_BACKEND="cpu") == "5.0"


def test_the_entry_point_in_the_docs(cpu, install):
    text = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    groups = tomllib.loads(text.partition("```toml\n")[2].partition("```")[0])["project"]["entry-points"]
    ((kernel, module),) = groups["tensorweft.plugins"].items()
    install("a", f"{kernel} = {module.replace('my_plugin', 'plugin_a')}", CUBE.replace("Cube", kernel))
    assert ENGINE.run_kernel(kernel, {"x": tw.array(2.0)}, {}).item() == 8
