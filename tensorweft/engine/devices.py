"""Finding backends by name, and choosing the one that new tensors go to."""

import importlib
import os
import threading
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from tensorweft.engine.backend import Backend, Device
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.memory import MemoryInfo
from tensorweft.engine.op import op

DeviceLike: TypeAlias = Device | str


class _Registration(NamedTuple):
    create: Callable[[], Backend]
    preferred: Callable[[], bool]


# Importing one of these registers its backend and kernels.
_MODULES = {name: f"tensorweft.kernels.{name}" for name in ("cpu", "webgpu", "meta")}
_REGISTERED: dict[str, _Registration] = {}
LOADED: dict[str, Backend] = {}
_loading = threading.RLock()
_current: Backend | None = None


def register_backend(name: str, create: Callable[[], Backend], preferred: Callable[[], bool] = lambda: False) -> None:
    """`create` runs on first use. `preferred` tells whether this machine should use the backend unasked."""
    _REGISTERED[name] = _Registration(create, preferred)


def _registration(name: str) -> _Registration:
    if name in _MODULES:
        importlib.import_module(_MODULES[name])
    if name not in _REGISTERED:
        known = ", ".join(map(repr, {**_MODULES, **_REGISTERED}))
        raise invalid(ValueError, f"there is no backend named {brief(name)}. Use one of {known}.")
    return _REGISTERED[name]


def find_backend(device: DeviceLike | None) -> Backend:
    """The backend of a device, loaded if need be. None means the current one."""
    if device is None:
        return _current or _choose_default()
    if isinstance(device, Device):
        return device._backend
    if not isinstance(device, str):
        raise invalid(TypeError, f"a device must be a name or a Device, but got {brief(device)}. Try 'cpu'.")
    if device not in LOADED:
        with _loading:
            if device not in LOADED:
                LOADED[device] = _registration(device).create()
    return LOADED[device]


def _choose_default() -> Backend:
    global _current
    with _loading:
        if _current is None:
            asked = os.environ.get("TENSORWEFT_BACKEND")
            try:
                _current = find_backend(asked or ("webgpu" if _registration("webgpu").preferred() else "cpu"))
            except ValueError as error:
                raise invalid(ValueError, f"TENSORWEFT_BACKEND is {brief(asked)}, but {error}") from None
        return _current


@op
def set_backend(name: DeviceLike) -> None:
    """Choose where new tensors go: ``"cpu"`` or ``"webgpu"``. Existing tensors stay where they are.

    >>> tw.set_backend("cpu")
    >>> tw.zeros(2).device
    Device('cpu')
    """
    global _current
    _current = find_backend(name)


@op
def get_backend() -> str:
    """The name of the backend that new tensors go to.

    Unless `set_backend` or ``TENSORWEFT_BACKEND`` says otherwise it is webgpu on a hardware adapter, else cpu.

    >>> tw.get_backend() == tw.zeros(2).device
    True
    """
    return find_backend(None).name


async def ready() -> None:
    """Start the current backend now, not at its first use.

    >>> import asyncio
    >>> asyncio.run(tw.ready())
    """
    get_backend()


@op
def synchronize() -> None:
    """Wait until every device has finished its queued work. Reading a result does so by itself; timing needs this.

    >>> tw.synchronize()
    """
    for backend in list(LOADED.values()):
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
