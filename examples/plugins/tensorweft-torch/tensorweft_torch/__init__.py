"""A PyTorch backend for tensorweft: ``tw.set_backend("torch")``."""

from tensorweft.plugin import Backend, register_backend, register_kernel, require_api_version

require_api_version(1)


def create() -> Backend:
    # Importing torch takes seconds, which only those who use the backend should pay.
    from tensorweft_torch.backend import TorchBackend
    from tensorweft_torch.kernels import KERNELS

    for name, kernel in KERNELS.items():
        register_kernel(name, "torch", in_place=name in ("Assign", "Scatter"))(kernel)
    return TorchBackend()


register_backend("torch", create)
