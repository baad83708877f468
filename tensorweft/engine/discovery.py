"""Finding installed plugins, and loading each when it is first needed.

An entry point is named after the backend or the kernel that its plugin provides, and is loaded when that is missed.
If that is not enough, all the other plugins are loaded before the call fails or falls back to the CPU.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from tensorweft.engine import registry
from tensorweft.engine.errors import brief, invalid, user_stacklevel
from tensorweft.engine.interrupt_safe import call_with
from tensorweft.kernel_names import SIGNATURES

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

API_VERSION = 1
"""The version of the plugin API."""
GROUP = "tensorweft.plugins"


class PluginWarning(RuntimeWarning):
    """An installed plugin did not load."""


class Plugin(NamedTuple):
    name: str
    distribution: str
    version: str
    failure: str | None


_failures: dict[str, str | None] = {}  # by the target of each entry point tried so far: its error, or None
_searched: set[Hashable] = set()
_call_lock = threading.RLock()
_LOADING: ContextVar[tuple[str, ...]] = ContextVar("tensorweft_plugins", default=())


def require_api_version(version: int) -> None:
    """Raise ImportError unless this release offers that version of the plugin API. Call it before registering."""
    if type(version) is not int or version < 1:
        message = f"an API version is a whole number from 1 up, but got {brief(version)}. Pass {API_VERSION}."
        raise invalid(ValueError, message, "require_api_version")
    if version > API_VERSION:
        message = f"{registry.calling_module()} needs plugin API {version}, but this release offers {API_VERSION}."
        raise invalid(ImportError, f"{message} Upgrade tensorweft.", "require_api_version")


def enabled() -> bool:
    return os.environ.get("TENSORWEFT_PLUGINS", "").strip().lower() not in ("0", "off", "false", "no")


def find(name: str, found: Callable[[], bool]) -> bool:
    """Load the plugins called `name`, and then, unless `found()` is true, all the others.

    Returns False if one of them could not be loaded yet, because this call comes from its own import.
    """
    entries = _entry_points()
    complete = _load_each([entry for entry in entries if entry.name == name])
    return complete if found() else _load_each(entries)


def find_once(name: str, purpose: str, found: Callable[[], bool]) -> None:
    """`find`, but only once for each name and purpose, since a search takes milliseconds."""
    if (name, purpose) not in _searched and find(name, found):
        _searched.add((name, purpose))


def load_overrides() -> None:
    """Load the plugins named after built-in kernels. Those are never missed, so nothing else would load them."""
    if "overrides" not in _searched and _load_each([entry for entry in _entry_points() if entry.name in SIGNATURES]):
        _searched.add("overrides")


def load_all() -> list[Plugin]:
    _load_each(entries := _entry_points())
    return [Plugin(entry.name, *_origin(entry), _failures.get(entry.value)) for entry in entries]


def explain_absence() -> str:
    """A sentence to add to an error if plugins are off or one failed to load, and else an empty string."""
    if not enabled():
        return " TENSORWEFT_PLUGINS keeps installed plugins from loading."
    broken = {_origin(entry)[0]: failure for entry in _entry_points() if (failure := _failures.get(entry.value))}
    return "".join(f" The plugin {name} did not load ({failure})." for name, failure in broken.items())


def _entry_points() -> list[EntryPoint]:
    if not enabled():
        return []
    from importlib import metadata  # which is slow to import, so `import tensorweft` does not

    entries: dict[tuple[str, str], EntryPoint] = {}
    path = [each for each in sys.path if isinstance(each, str | os.PathLike)]  # `import` ignores a None there too
    for distribution in metadata.distributions(path=path):  # `metadata.entry_points` gives up at any malformed file
        text = ""
        try:
            if GROUP in (text := distribution.read_text("entry_points.txt") or ""):
                for entry in distribution.entry_points.select(group=GROUP):
                    entries.setdefault((entry.name, entry.value), entry)
        except Exception:
            if GROUP in text and (key := f"{distribution.name} {distribution.version}") not in _failures:
                _failures[key] = None
                _warn(key, "its entry_points.txt is malformed")
    return [entries[key] for key in sorted(entries)]


def _warn(distribution: str, failure: str) -> None:
    message = f"the tensorweft plugin {distribution} did not load, and is ignored ({failure}). Upgrade or uninstall it."
    warnings.warn(message, PluginWarning, stacklevel=user_stacklevel())


def _origin(entry: EntryPoint) -> tuple[str, str]:
    """The name and version of a plugin's distribution. If its metadata is unreadable, its target serves as the name."""
    with contextlib.suppress(OSError, UnicodeError):
        if entry.dist and {"Name", "Version"} <= set(entry.dist.metadata):
            return entry.dist.name, entry.dist.version
    return entry.value, ""


def _load_each(entries: list[EntryPoint]) -> bool:
    """Returns False if one cannot be loaded yet. Warnings come last, since one may be turned into an error."""
    broken: dict[tuple[str, str], str] = {}
    for entry in entries:
        module, _, function = map(str.strip, entry.value.partition("[")[0].partition(":"))
        registry.DISTRIBUTIONS.setdefault(module, _origin(entry)[0])
        if entry.value not in _failures and not _is_being_loaded(module):
            failure = _load(entry, bool(function))
            if _failures.setdefault(entry.value, failure) is failure and failure:  # in this thread first
                broken.setdefault(_origin(entry), failure)
    for origin, failure in broken.items():
        _warn(" ".join(origin).strip(), failure)
    return all(entry.value in _failures for entry in entries)


def _is_being_loaded(module: str) -> bool:
    """Whether this call comes from the plugin itself, as it is being imported or loaded."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>" and registry.same_package(str(frame.f_globals.get("__name__")), module):
            return True
    return any(value.partition(":")[0].strip() == module for value in _LOADING.get())


def _load(entry: EntryPoint, call: bool) -> str | None:
    """Import a module, and call the function if the entry point names one. Returns the reason for a failure.

    Python's own import lock keeps threads apart. Holding a lock of ours during the import could deadlock with that.
    """

    def load() -> None:
        importlib.invalidate_caches()  # it may have been installed a moment ago
        with all_or_nothing():
            target = entry.load()
            if call:
                with _call_lock:
                    if entry.value not in _failures:
                        target()
                        _failures[entry.value] = None

    try:
        call_with(_LOADING, (*_LOADING.get(), entry.value), load)
    except (Exception, SystemExit) as error:
        return f"{type(error).__name__}: {str(error).rstrip('.')}"
    return None


@contextlib.contextmanager
def all_or_nothing() -> Iterator[None]:
    """If the block raises, undo what it registered.

    Packages that the block imported and that registered something are also removed from `sys.modules`, so that
    importing them later registers again.
    """
    imported = set(sys.modules)
    with registry.recording(repeating=True) as made:
        try:
            yield
        except BaseException:
            registry.undo(made)
            modules, new = {entry.module for entry in made}, set(sys.modules) - imported
            for name in [name for name in new if any(registry.same_package(name, each) for each in modules)]:
                sys.modules.pop(name, None)
            raise
