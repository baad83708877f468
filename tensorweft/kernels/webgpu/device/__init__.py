"""The seam between the kernels and a WebGPU implementation. Nothing outside this package knows which one runs."""

from tensorweft.engine.errors import invalid
from tensorweft.kernels.webgpu.device.driver import Driver


def open_driver() -> Driver:
    """A driver for the best adapter. If there is none, a RuntimeError says what to install."""
    try:
        from tensorweft.kernels.webgpu.device import native
    except ImportError as error:
        message = f"the webgpu backend needs the wgpu package, which did not load ({error})."
        raise invalid(RuntimeError, f"{message} Run 'pip install wgpu', or use the 'cpu' backend.") from None
    return native.NativeDriver()


def has_hardware_adapter() -> bool:
    try:
        from tensorweft.kernels.webgpu.device import native

        return not native.is_software(native.find_adapter())
    except (ImportError, RuntimeError):
        return False
