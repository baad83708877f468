"""The drivers. Nothing outside this package knows which WebGPU implementation runs.

- `driver.py`: the interface that both have
- `native/`: the driver for wgpu-py; `browser/`: the one for `navigator.gpu`
- `naga.py`: parsing compile errors; `weak.py`: weak collections that do not swallow Ctrl-C
"""

import sys
from typing import TYPE_CHECKING

from tensorweft.engine.errors import invalid
from tensorweft.kernels.webgpu.device.driver import Driver

if TYPE_CHECKING:
    from tensorweft.kernels.webgpu.device.native.adapters import Adapter

_IN_PYODIDE = sys.platform == "emscripten"


async def prepare() -> None:
    """Under Pyodide, do the waiting that the functions below could otherwise do only by blocking."""
    if _IN_PYODIDE:
        from tensorweft.kernels.webgpu.device.browser import connection

        await connection.shared(retry=True).settled()


def open_driver(number: int = 0) -> Driver:
    """A driver for the best adapter, or the next best and so on. With none, a RuntimeError says what to install."""
    if _IN_PYODIDE and number:
        raise invalid(ValueError, f"a browser offers one adapter, but webgpu:{number} was asked for. Use 'webgpu'.")
    if _IN_PYODIDE:
        from tensorweft.kernels.webgpu.device.browser import connection, driver

        return driver.BrowserDriver(connection.shared())
    try:
        from tensorweft.kernels.webgpu.device.native import driver as native
    except ImportError as error:
        message = f"the webgpu backend needs the wgpu package, which did not load ({error})."
        raise invalid(RuntimeError, f"{message} Run 'pip install wgpu', or use the 'cpu' backend.") from None
    return native.NativeDriver(number=number)


def has_hardware_adapter() -> bool:
    if _IN_PYODIDE:
        from tensorweft.kernels.webgpu.device.browser import connection

        return connection.shared().is_hardware()
    try:
        from tensorweft.kernels.webgpu.device.native import adapters

        return not adapters.is_software(adapters.find_adapter())
    except (ImportError, RuntimeError):
        return False


def list_adapters() -> "list[Adapter]":
    """The machine's adapters. Raises ImportError where there is no wgpu, as in a page."""
    from tensorweft.kernels.webgpu.device.native import adapters

    return adapters.list_adapters()
