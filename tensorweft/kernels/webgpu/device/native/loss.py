"""Noticing that a wgpu device is lost.

wgpu-py mostly just logs a loss, and goes on with invalid objects. Submitting those, or waiting, aborts the process.
"""

import threading
from collections.abc import Callable
from typing import Any

import wgpu
from wgpu.backends.wgpu_native._api import error_handler

from tensorweft.engine.errors import invalid


class _Reported(threading.local):
    """Whether wgpu has logged a loss in this thread. It does so inside the failing call, and names no device."""

    loss = False


_reported, _log_error = _Reported(), error_handler.log_error


def _log_and_notice_loss(message: str) -> None:
    _reported.loss = _reported.loss or message.startswith("The WGPU device was lost")
    _log_error(message)


error_handler.log_error = _log_and_notice_loss


class LossMonitor:
    """Remembers whether one device is lost."""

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
        _reported.loss = False
        try:
            result = method(*args, **kwargs)
        except wgpu.GPUError as error:
            _reported.loss = _reported.loss or "device is lost" in str(error)
            if not _reported.loss:
                raise
        if _reported.loss:
            self.mark()
            self.check()
        return result
