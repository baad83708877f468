"""Noticing that a device of wgpu's is lost.

wgpu-py mostly just logs a loss, and goes on with invalid objects. To submit those, or to wait, aborts the process.
"""

import threading
from collections.abc import Callable
from typing import Any

import wgpu
from wgpu.backends.wgpu_native._api import error_handler

from tensorweft.engine.errors import invalid


class _Heard(threading.local):
    """wgpu reports from inside the call that meets the loss, and does not say which device it was."""

    loss = False


_heard, _log_error = _Heard(), error_handler.log_error


def _listen(message: str) -> None:
    _heard.loss = _heard.loss or message.startswith("The WGPU device was lost")
    _log_error(message)


error_handler.log_error = _listen


class Watch:
    """Over one device."""

    lost = False

    def mark(self) -> None:
        self.lost = True

    def check(self) -> None:
        if self.lost:
            message = "the GPU device was lost, and its tensors with it. tw.set_backend('webgpu') opens a new one."
            raise invalid(RuntimeError, message)

    def call(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call into wgpu, and raise if the device is lost or turns out to be."""
        self.check()
        _heard.loss = False
        try:
            result = method(*args, **kwargs)
        except wgpu.GPUError as error:
            _heard.loss = _heard.loss or "device is lost" in str(error)
            if not _heard.loss:
                raise
        if _heard.loss:
            self.mark()
            self.check()
        return result
