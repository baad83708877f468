"""Finding backends by name, and choosing the one that new tensors go to."""

import os
import sys
import threading
import warnings
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeAlias, cast

from tensorweft.engine import discovery, registry
from tensorweft.engine.backends.memory import MemoryInfo
from tensorweft.engine.backends.protocol import Backend, Device
from tensorweft.engine.errors import brief, invalid, prefix_error, prefixing_errors, user_stacklevel
from tensorweft.engine.interrupt_safe import call_with
from tensorweft.engine.op import op

DeviceLike: TypeAlias = Device | str


class NotReadyError(RuntimeError):
    """A backend has to wait in order to start, in a place where nothing can block."""


class _Factory:
    """The functions that `register_backend` was given."""

    def __init__(
        self,
        create: Callable[[], Backend],
        preferred: Callable[[], bool] | None,
        prepare: Callable[[], Awaitable[None]] | None,
        numbered: Callable[[int], Backend] | None,
    ) -> None:
        self.create, self.preferred, self.prepare, self.numbered = create, preferred, prepare, numbered

    def __call__(self) -> Backend:
        return self.create()


class _Backends(registry.Table):
    remedy = "Choose another name."

    def remove(self, entry: registry.Registration) -> None:
        global _current
        super().remove(entry)
        kernels = registry.KERNELS[entry.name]  # the backend may have registered some as it started
        found = [each for name in kernels for each in kernels.stack(name)]
        registry.undo(each for each in found if registry.same_package(each.module, entry.module))
        for name in [name for name, backend in LOADED.items() if backend.name == entry.name]:
            if LOADED.pop(name) is _current:
                _current = None


BACKENDS = _Backends("backend")
LOADED: dict[str, Backend] = {}
_LOCAL: ContextVar[Backend | None] = ContextVar("tensorweft_backend", default=None)  # overrides `_current`
_start_lock = threading.RLock()
_current: Backend | None = None
_awaited: str | None = None  # asked for by name, but not yet able to start
_cpu_is_temporary = False  # whether `_current` is cpu only because Python could not wait for the GPU


def register_backend(
    name: str,
    create: Callable[[], Backend],
    *,
    preferred: Callable[[], bool] | None = None,
    prepare: Callable[[], Awaitable[None]] | None = None,
    numbered: Callable[[int], Backend] | None = None,
) -> None:
    """Register a backend. `create` runs on its first use, and may register kernels, which are undone if it fails.

    `preferred` tells whether the backend should be the default on this machine, provided that its module has been
    imported. Both may raise NotReadyError until ``tw.ready()`` has awaited `prepare`. `numbered` creates the backend
    for a further device: it is called with 1 for ``"name:1"``, and raises ValueError if there is no such device.
    """
    registry.check_name(name, "backend", "register_backend")
    module = registry.calling_module()
    with prefixing_errors("register_backend"):
        if not callable(create):
            raise invalid(TypeError, f"create must be a function, but got {brief(create)}. Pass the class.")
        if registry.is_plugin_module(module):
            registry.KERNELS[name].load_built_ins()
        BACKENDS.add(name, _Factory(create, preferred, prepare, numbered), module)


def backend_names() -> list[str]:
    return [*dict.fromkeys([*registry.BUILT_IN_BACKENDS, *BACKENDS])]


def _load_plugins(name: str | None) -> None:
    """Load the plugins that starting a backend needs. Hold no lock, since another thread may be importing one."""
    discovery.load_overrides()
    if name and (wanted := split_name(name)[0]) not in backend_names():
        discovery.find(wanted, lambda: wanted in BACKENDS)


def _factory(name: str) -> _Factory:
    if name in registry.BUILT_IN_BACKENDS:
        registry.KERNELS[name].load_built_ins()
    if name not in BACKENDS:
        known = ", ".join(map(repr, backend_names()))
        message = f"there is no backend named {brief(name)}.{discovery.explain_absence()}"
        raise invalid(ValueError, f"{message} Use one of {known}, or install the plugin that has it.")
    return cast(_Factory, BACKENDS[name].function)


def split_name(device: str) -> tuple[str, int]:
    """The backend's name and the device's number."""
    name, _, number = device.rpartition(":")
    return (name, int(number)) if name and number.isdecimal() and device not in BACKENDS else (device, 0)


def _start(name: str, number: int) -> Backend:
    factory = _factory(name)
    if number and not factory.numbered:
        raise invalid(ValueError, f"{name} has one device, but number {number} was asked for. Use {name!r}.")
    with discovery.all_or_nothing():
        backend = factory.numbered(number) if number and factory.numbered else factory()
        if not isinstance(backend, Backend) or getattr(backend, "name", None) != name:
            message = f"{BACKENDS[name]} must be a Backend of that name, but its function gave {brief(backend)}."
            raise invalid(TypeError, f"{message} Call Backend.__init__ with {name!r}.")
    backend.device._number = number
    return backend


def find_backend(device: Backend | DeviceLike | None) -> Backend:
    """The backend of a device, loaded if need be. None means the current one."""
    if device is None:
        return _LOCAL.get() or _current or _choose_default()
    if isinstance(device, Device):
        return device._backend
    if not isinstance(device, str):
        if isinstance(device, Backend):
            return device
        raise invalid(TypeError, f"a device must be a name or a Device, but got {brief(device)}. Try 'cpu'.")
    if device not in LOADED:
        _load_plugins(device)
        name, number = split_name(device)
        device = f"{name}:{number}" if number else name
        with _start_lock:
            if device not in LOADED:
                # In a browser another task may get here while this one blocks, and locks do not keep tasks apart.
                LOADED.setdefault(device, _start(name, number))
    return LOADED[device]


def call_on(backend: Backend, function: registry.Kernel, arguments: dict[str, Any]) -> Any:
    """Call a plugin's function so that the tensors which it creates go to `backend`."""
    return call_with(_LOCAL, backend, lambda: function(**arguments))


def _asked_for() -> str | None:
    return _awaited or (str(_current.device) if _current else os.environ.get("TENSORWEFT_BACKEND"))


def _choose_default() -> Backend:
    global _current
    _load_plugins(_asked_for())
    with _start_lock:
        if _current is None:
            chosen = find_backend(_awaited) if _awaited else _default()
            _current = _current or chosen
        return _current


def _default() -> Backend:
    global _cpu_is_temporary
    if asked := os.environ.get("TENSORWEFT_BACKEND"):
        try:
            return find_backend(asked)
        except ValueError as error:
            raise invalid(ValueError, f"TENSORWEFT_BACKEND is {brief(asked)}, but {error}") from None
    try:
        for name in reversed(backend_names()):
            if name not in ("cpu", "meta") and (preferred := _factory(name).preferred) and preferred():
                return find_backend(name)
        return find_backend("cpu")
    except NotReadyError as error:
        warnings.warn(f"tensorweft is using the CPU: {error}", RuntimeWarning, stacklevel=user_stacklevel())
        _cpu_is_temporary = True
        return find_backend("cpu")


def _forget_lost_backends() -> None:
    for name in [name for name, backend in list(LOADED.items()) if backend.lost]:
        LOADED.pop(name, None)


@op
def set_backend(name: DeviceLike) -> None:
    """Choose where new tensors go: ``"cpu"``, ``"webgpu"`` or a plugin's backend. Existing tensors stay put.

    Further GPUs are ``"webgpu:1"`` and so on. In place of a device that was lost, this opens a new one.
    In a browser that cannot block, the choice takes effect at ``await tw.ready()``.

    >>> tw.set_backend("cpu")
    >>> tw.zeros(2).device
    Device('cpu')
    """
    global _current, _awaited, _cpu_is_temporary
    _forget_lost_backends()
    if isinstance(name, Device) and name._backend.lost:
        name = str(name)
    try:
        _current, _awaited = find_backend(name), None
    except NotReadyError:
        _current, _awaited = None, str(name)
    _cpu_is_temporary = False


@op
def get_backend() -> str:
    """The name of the backend that new tensors go to.

    Unless `set_backend` or ``TENSORWEFT_BACKEND`` says otherwise it is webgpu on a hardware adapter, else cpu.

    >>> tw.get_backend() == tw.zeros(2).device
    True
    """
    return str(find_backend(None).device)


async def ready() -> None:
    """Start the current backend now, not at its first use.

    In a browser this opens the GPU, or a new device in place of a lost one. Where Python can block, it is optional.

    >>> import asyncio
    >>> asyncio.run(tw.ready())
    """
    global _current, _awaited, _cpu_is_temporary
    _load_plugins(wanted := _asked_for())
    if sys.platform == "emscripten":  # elsewhere webgpu has nothing to wait for, and is not imported unasked
        _factory("webgpu")
    for name in list(BACKENDS):
        factory = _factory(name)
        if factory.prepare and (factory.preferred or name == split_name(wanted or "")[0]):
            await factory.prepare()
    if _cpu_is_temporary:
        _current, _cpu_is_temporary = None, False
    _forget_lost_backends()
    if _current and _current.lost:
        _awaited, _current = str(_current.device), None
    try:
        get_backend()
    except Exception as error:
        _awaited = None  # like a `set_backend` that raises
        prefix_error(error, "ready")
        raise


@op
def synchronize() -> None:
    """Wait until every device has finished its queued work. Reading a result does so by itself; timing needs this.

    >>> tw.synchronize()
    """
    for backend in list(LOADED.values()):
        if backend is _current or not backend.lost:
            backend.synchronize()


@op
def memory(device: DeviceLike | None = None) -> MemoryInfo:
    """The `live_bytes`, `pooled_bytes` and `peak_bytes` of a device, by default the current one.

    >>> before = tw.memory().live_bytes
    >>> x = tw.zeros(1000, dtype="int16")
    >>> tw.memory().live_bytes - before
    2000
    """
    return find_backend(device).memory()
