"""The command line: what is installed, who provides each kernel, and how right and fast the GPU is."""

import argparse
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from importlib import metadata

import tensorweft as tw
from tensorweft.engine import discovery, registry
from tensorweft.engine.backends.devices import BACKENDS, backend_names, find_backend, split_name
from tensorweft.engine.registry import BUILT_IN_BACKENDS, DECOMPOSITIONS, KERNELS, Table
from tensorweft.kernel_names import SIGNATURES
from tensorweft.kernels.webgpu.device import has_hardware_adapter, list_adapters

_DISAGREEMENT, _UNUSABLE = 1, 2  # exit statuses


def _versions() -> Iterator[str]:
    yield f"tensorweft {tw.__version__}, plugin API {discovery.API_VERSION}"
    yield f"Python {platform.python_version()} on {platform.platform()}"
    for name in ("numpy", "wgpu"):
        try:
            yield f"{name} {metadata.version(name)}"
        except metadata.PackageNotFoundError:
            yield f"{name} is not installed"


def _adapters() -> Iterator[str]:
    try:
        adapters = list_adapters()
    except Exception as error:
        yield f"none, since wgpu did not load ({error}). Run 'pip install wgpu'."
        return
    for adapter in adapters:
        name = f"webgpu:{adapter.number}" if adapter.number else "webgpu"
        yield adapter.description + (f" ({name} uses this one)" if adapter.number is not None else "")
        yield f"  driver: {adapter.driver or 'not named'}"
        yield from (f"  {name}: {limit:,}" for name, limit in adapter.limits.items())
    if all(adapter.number is None for adapter in adapters):
        yield "none that webgpu can use. Install your GPU's Vulkan, Metal or Direct3D 12 driver."


def _backends() -> Iterator[str]:
    """No plugin's backend is started, since that may take seconds."""
    yield from _aligned([[name, BACKENDS.owner(name)] for name in backend_names()])
    if asked := os.environ.get("TENSORWEFT_BACKEND"):
        yield f"TENSORWEFT_BACKEND asks for {asked!r}" + (
            "" if split_name(asked)[0] in BACKENDS else ", which is none of these"
        )
    else:
        yield f"The default is {'webgpu' if has_hardware_adapter() else 'cpu, since there is no hardware adapter'}"


def _plugins(plugins: list[discovery.Plugin]) -> Iterator[str]:
    if not discovery.enabled():
        yield "discovery is off, by TENSORWEFT_PLUGINS"
    elif not plugins:
        yield "none"
    states = [f"broken: {each.failure}" if each.failure else "loaded" for each in plugins]
    yield from _aligned([[*each[:3], state] for each, state in zip(plugins, states, strict=True)])


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _load_everything() -> list[discovery.Plugin]:
    registry.load_built_ins()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", discovery.PluginWarning)  # the output gives the reasons
        return discovery.load_all()


def show_installation() -> None:
    plugins = _load_everything()
    print(*_versions(), sep="\n")
    for title, lines in {"Adapters": _adapters(), "Backends": _backends(), "Plugins": _plugins(plugins)}.items():
        print(f"\n{title}:", *lines, sep="\n  ")


def _owners(table: Table, name: str) -> str:
    owner, *replaced = table.owners(name)
    return f"{owner} (replaces {', '.join(replaced)})" if replaced else owner


def _provider(name: str, backend: str) -> str:
    if name in KERNELS[backend]:
        return _owners(KERNELS[backend], name)
    if name in DECOMPOSITIONS:
        built_in = DECOMPOSITIONS.owners(name) == ["tensorweft"]
        return "decomposed" if built_in else f"decomposed by {_owners(DECOMPOSITIONS, name)}"
    return "falls back" if name in KERNELS["cpu"] and backend != "meta" else "-"


def show_kernels() -> None:
    broken = [each for each in _load_everything() if each.failure]
    notes = [f"The plugin {each.distribution} did not load ({each.failure})." for each in broken]
    backends = list(BUILT_IN_BACKENDS)
    for name in backend_names()[len(backends) :]:
        try:
            backends.append(find_backend(name).name)  # it may register its kernels as it starts
        except Exception as error:
            notes.append(f"The backend {name} did not start ({type(error).__name__}: {error}).")
    kernels = sorted(set(SIGNATURES).union(DECOMPOSITIONS, *(KERNELS[backend] for backend in backends)))
    rows = [[name, *(_provider(name, backend) for backend in backends)] for name in kernels]
    print(*_aligned([["kernel", *backends], *rows]), *dict.fromkeys(notes), sep="\n")


def check(backend: str, kernels: list[str] | None) -> int:
    try:
        report = tw.testing.selftest(backend, kernels=kernels)
    except BrokenPipeError:
        raise
    except Exception as error:  # a failure of a kernel is in the report, so this one came before any test
        print(f"python -m tensorweft check: {str(error).removeprefix('selftest: ')}", file=sys.stderr)
        return _UNUSABLE
    return 0 if report else _DISAGREEMENT


def measure(command: str) -> int:
    from tensorweft.measuring import table

    try:
        if command == "tune":
            tw.tune()
        else:
            for line in table.lines():
                print(line, flush=True)
    except (MemoryError, RuntimeError, ValueError) as error:
        print(f"python -m tensorweft {command}: {str(error).removeprefix(f'{command}: ')}", file=sys.stderr)
        return _UNUSABLE
    return 0


def main(arguments: list[str] | None = None) -> int:
    description = "With no command, print versions, adapters, backends and plugins."
    parser = argparse.ArgumentParser(prog="python -m tensorweft", description=description)
    commands = parser.add_subparsers(dest="command", title="commands")
    commands.add_parser("kernels", help="list who provides each kernel on each backend")
    checking = commands.add_parser("check", help="compare every kernel of a backend with the CPU")
    checking.add_argument("--backend", default="webgpu", metavar="NAME", help="webgpu by default")
    checking.add_argument("kernels", nargs="*", metavar="KERNEL", help="compare only these")
    commands.add_parser("bench", help="time some kernels on the GPU, beside its peaks")
    commands.add_parser("tune", help="find the fastest kernel variants for the GPU, and keep them")
    options = parser.parse_args(arguments)
    if options.command in ("bench", "tune"):
        return measure(options.command)
    if options.command == "check":
        return check(options.backend, options.kernels or None)
    (show_kernels if options.command else show_installation)()
    return 0
