"""Finding backends by name, and choosing the one that new tensors go to."""

import importlib
import os
import sys
import threading
import warnings
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeAlias

from tensorweft.engine.backend import Backend, Device
from tensorweft.engine.errors import brief, invalid, sign, user_stacklevel
from tensorweft.engine.memory import MemoryInfo
from tensorweft.engine.op import op

DeviceLike: TypeAlias = Device | str


class NotReadyError(RuntimeError):
    """A backend has to wait in order to start, in a place where nothing can block."""


class _Registration(NamedTuple):
    create: Callable[[], Backend]
    preferred: Callable[[], bool]
    prepare: Callable[[], Awaitable[None]] | None


# Importing one of these registers its backend and kernels.
_MODULES = {name: f"tensorweft.kernels.{name}" for name in ("cpu", "webgpu", "meta")}
_REGISTERED: dict[str, _Registration] = {}
LOADED: dict[str, Backend] = {}
_loading = threading.RLock()
_current: Backend | None = None
_awaited: str | None = None  # asked for by name, but not yet able to start
_standing_in = False  # whether `_current` is cpu only because nobody could wait for the GPU


def register_backend(
    name: str,
    create: Callable[[], Backend],
    preferred: Callable[[], bool] = lambda: False,
    prepare: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """`create` runs on first use. `preferred` tells whether this machine should use the backend unasked.

    Both may raise NotReadyError until `prepare` has been awaited.
    """
    _REGISTERED[name] = _Registration(create, preferred, prepare)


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
                # In a browser another task may get here while this one blocks, and locks do not part tasks.
                LOADED.setdefault(device, _registration(device).create())
    return LOADED[device]


def _choose_default() -> Backend:
    global _current
    with _loading:
        if _current is None:
            chosen = find_backend(_awaited) if _awaited else _default()
            _current = _current or chosen
        return _current


def _default() -> Backend:
    global _standing_in
    if asked := os.environ.get("TENSORWEFT_BACKEND"):
        try:
            return find_backend(asked)
        except ValueError as error:
            raise invalid(ValueError, f"TENSORWEFT_BACKEND is {brief(asked)}, but {error}") from None
    try:
        return find_backend("webgpu" if _registration("webgpu").preferred() else "cpu")
    except NotReadyError as error:
        warnings.warn(f"tensorweft is using the CPU: {error}", RuntimeWarning, stacklevel=user_stacklevel())
        _standing_in = True
        return find_backend("cpu")


@op
def set_backend(name: DeviceLike) -> None:
    """Choose where new tensors go: ``"cpu"`` or ``"webgpu"``. Existing tensors stay where they are.

    In a browser that cannot block, the choice takes effect at ``await tw.ready()``.

    >>> tw.set_backend("cpu")
    >>> tw.zeros(2).device
    Device('cpu')
    """
    global _current, _awaited, _standing_in
    if isinstance(name, str) and name in LOADED and LOADED[name].lost:
        del LOADED[name]
    try:
        _current, _awaited = find_backend(name), None
    except NotReadyError:
        _current, _awaited = None, str(name)
    _standing_in = False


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

    In a browser this opens the GPU, or a new device in place of a lost one. Where Python can block, it is optional.

    >>> import asyncio
    >>> asyncio.run(tw.ready())
    """
    global _current, _awaited, _standing_in
    if sys.platform == "emscripten" and (prepare := _registration("webgpu").prepare):
        await prepare()
    if _standing_in:
        _current, _standing_in = None, False
    for name in [name for name, backend in LOADED.items() if backend.lost]:
        del LOADED[name]
    if _current and _current.lost:
        _awaited, _current = _current.name, None
    try:
        get_backend()
    except Exception as error:
        _awaited = None  # like a `set_backend` that raises
        sign(error, "ready")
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
