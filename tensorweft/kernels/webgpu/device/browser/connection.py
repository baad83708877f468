"""Opening the browser's GPU. That takes an await, or JSPI, by which a browser lets Python block on a promise."""

import functools
import json
from importlib import resources
from typing import Any

import js
from pyodide.code import run_js
from pyodide.ffi import JsException, can_run_sync, run_sync

from tensorweft.engine.backends.devices import NotReadyError
from tensorweft.engine.errors import invalid
from tensorweft.kernels.webgpu.device import float16
from tensorweft.kernels.webgpu.device.driver import UNIFORM_ARENA, UNIFORM_BLOCK


@functools.cache
def script(name: str) -> Any:
    """Evaluate one of the scripts in this folder, and return its last expression."""
    source = resources.files(__package__).joinpath(f"{name}.js").read_text(encoding="utf-8")
    return run_js(f"{source}\n//# sourceURL=tensorweft/{name}.js")


class Connection:
    """One attempt to open a device. It starts at once, and any number of tasks may wait for it."""

    def __init__(self) -> None:
        self._attempt: Any = None
        self._obstacle = _obstacle()
        if not self._obstacle:
            probe = json.dumps([float16.WITHOUT_F16, float16.WITH_F16, float16.probe_input().tolist()])
            try:
                self._attempt = script("driver")(script("canvas"), probe, UNIFORM_BLOCK, UNIFORM_ARENA)
            except JsException as error:
                if error.name != "EvalError":
                    raise
                self._obstacle = "the page's Content-Security-Policy forbids our script. Add 'unsafe-eval' to it"

    @property
    def pending(self) -> bool:
        return self._attempt is not None and self._attempt.gpu is None and self._attempt.problem is None

    @property
    def lost(self) -> bool:
        return self._attempt is not None and self._attempt.gpu is not None and self._attempt.gpu.loss is not None

    @property
    def failed(self) -> bool:
        return self._attempt is None or self._attempt.problem is not None

    async def settled(self) -> None:
        if self.pending:
            await self._attempt.settled

    def _block(self) -> None:
        if self.pending:
            if not can_run_sync():
                raise invalid(
                    NotReadyError,
                    "a browser opens its GPU asynchronously, and Python cannot wait here (that takes JSPI, and a "
                    "call through runPythonAsync). Run 'await tw.ready()' first.",
                )
            run_sync(self._attempt.settled)

    def is_hardware(self) -> bool:
        self._block()
        return not self.failed and not self._attempt.gpu.isSoftware

    def gpu(self) -> Any:
        """The `Gpu` of driver.js. If there is none, a RuntimeError says why."""
        self._block()
        if self.failed:
            reason = self._obstacle or (
                f"the browser opened no device ({self._attempt.problem}). Switch on hardware acceleration and "
                "WebGPU in its settings, update the graphics driver"
            )
            raise invalid(RuntimeError, f"webgpu is not available, because {reason}, or use the 'cpu' backend.")
        return self._attempt.gpu


_shared: Connection | None = None


def shared(retry: bool = False) -> Connection:
    """The connection that the backend uses. A lost one is replaced, and with `retry` a failed one too."""
    global _shared
    if _shared is None or _shared.lost or (retry and _shared.failed):
        _shared = Connection()
    return _shared


def _obstacle() -> str | None:
    """Why this JavaScript runtime has no WebGPU, and the remedy."""
    if getattr(getattr(js, "navigator", None), "gpu", None):
        return None
    if not getattr(js, "isSecureContext", True):
        return "browsers offer navigator.gpu only to secure pages. Serve this one over HTTPS or from localhost"
    runtime = "Node.js" if hasattr(getattr(js, "process", None), "versions") else "this browser"
    return f"{runtime} has no navigator.gpu. Use a current browser that has WebGPU"
