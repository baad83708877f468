"""Storage, transfer, and running a graph for jit."""

from typing import Any

import numpy as np
import torch

from tensorweft.plugin import BFLOAT16_BITS, Backend, DType, Spec, as_dtype, invalid

# No uint64: torch cannot compute on it, and has no wider type to stand in.
_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 float16 bfloat16 float32 float64 complex64 complex128"
TORCH_DTYPES = {as_dtype(name): getattr(torch, name) for name in _NAMES.split()}
_OUR_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


class TorchBackend(Backend):
    dtypes = frozenset(TORCH_DTYPES)
    downloads_are_copies = True

    def __init__(self) -> None:
        cuda = torch.cuda.is_available()
        self.place = torch.device("cuda", torch.cuda.current_device()) if cuda else torch.device("cpu")
        hardware = torch.cuda.get_device_name(self.place) if cuda else "the CPU"
        super().__init__("torch", f"PyTorch {torch.__version__} on {hardware}")
        self.placement["device"] = self.place

    def upload(self, array: np.ndarray) -> torch.Tensor:
        copy = np.array(array, order="C")  # torch takes neither negative strides nor read-only memory
        if copy.dtype == BFLOAT16_BITS:
            return torch.from_numpy(copy.view(np.int16)).view(torch.bfloat16).to(self.place)
        return torch.from_numpy(copy).to(self.place)

    upload_copy = upload

    def download(self, data: torch.Tensor) -> np.ndarray:
        copy = data.to("cpu", copy=True, memory_format=torch.contiguous_format)
        return copy.view(torch.int16).numpy().view(BFLOAT16_BITS) if copy.dtype is torch.bfloat16 else copy.numpy()

    def describe(self, data: torch.Tensor) -> tuple[tuple[int, ...], DType]:
        return tuple(data.shape), _OUR_DTYPES[data.dtype]

    def shares_memory(self, a: torch.Tensor, b: torch.Tensor) -> bool:
        return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()

    def can_overwrite(self, data: torch.Tensor) -> bool:
        return data.is_contiguous()

    def to_primitive(self, data: torch.Tensor) -> torch.Tensor:
        return data.detach()  # another object, whose shape and requires_grad the caller may change

    def from_primitive(self, primitive: object, spec: Spec | None) -> object:
        if not isinstance(primitive, torch.Tensor):
            return primitive  # for the engine to refuse
        if primitive.device != self.place or primitive.layout is not torch.strided:
            message = f"the tensor must be dense and on {self.place}, but is {primitive.layout} on {primitive.device}."
            raise invalid(ValueError, f"{message} Convert it with to_dense() or to().")
        return primitive.detach().resolve_conj().resolve_neg()

    def compile(self, graph: Any) -> Any:
        """Call torch's kernels in a row, with no engine in between."""
        if any(node.donates for node in graph.nodes):
            return NotImplemented  # the engine knows when a write may run in place
        constants = {var: self.upload(array) for var, array in graph.constants.items()}
        last_use = {var: node for node in graph.nodes for var in node.operands if var not in graph.outputs}
        steps = [(node, {var for var in node.operands if last_use.get(var) is node}) for node in graph.nodes]

        def run(*inputs: torch.Tensor) -> Any:
            held = constants | dict(zip(graph.inputs, inputs, strict=True))
            for node, finished in steps:
                made = self.run_node(node, [held[var] for var in node.operands])
                if made is NotImplemented:
                    return made
                held.update(zip(node.results, made if node.several else [made], strict=True))
                for var in finished:
                    del held[var]
            # The caller may write to a result, so none may be a view of a constant.
            results = [held[var] for var in graph.outputs]
            return [y.clone() if any(self.shares_memory(y, x) for x in constants.values()) else y for y in results]

        return run

    def synchronize(self) -> None:
        if self.place.type == "cuda":
            torch.cuda.synchronize(self.place)
