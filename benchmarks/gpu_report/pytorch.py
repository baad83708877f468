"""PyTorch's side: eager, on CUDA or MPS, with float32 computed as float32 and not as TF32."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.gpu_report.models import BERT_EPSILON, HEADS, LAYERS, Model
from benchmarks.peers import programs
from benchmarks.peers.workloads import CONTEXT, LEARNING_RATE, STEPS, Workload, operands

torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False

_LAYERS = programs.Layers(
    torch.relu,
    lambda x: x.softmax(-1),
    lambda x: x.log_softmax(-1),
    lambda x: functional.layer_norm(x, x.shape[-1:]),
    torch.transpose,
)
_OPS = {
    **programs.COMMON,
    "conv2d": functools.partial(functional.conv2d, padding=1),
    "attention": lambda *qkv: functional.scaled_dot_product_attention(*(x[None] for x in qkv)),  # fused with 4 axes
    "softmax": _LAYERS.softmax,
    "layer_norm": lambda x, weight, bias: functional.layer_norm(x, x.shape[-1:], weight, bias),
    "sort": lambda x: x.sort().values,
}


def gpu() -> str | None:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None


def description(device: str) -> str:
    return f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if device == 'cuda' else device}"


def synchronize(device: str) -> None:
    getattr(torch, device).synchronize()


class _Weights(dict[str, Tensor]):
    def linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self[f"{name}.weight"], self.get(f"{name}.bias"))

    def norm(self, name: str, x: Tensor, epsilon: float = 1e-5) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], self[f"{name}.weight"], self[f"{name}.bias"], epsilon)

    def conv(self, name: str, norm: str, x: Tensor, stride: int = 1) -> Tensor:
        filters = self[f"{name}.weight"]
        statistics = (self[f"{norm}.{each}"] for each in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(functional.conv2d(x, filters, None, stride, filters.shape[-1] // 2), *statistics)


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    heads = (x.reshape(1, len(x), HEADS, -1).transpose(1, 2) for x in (q, k, v))
    return functional.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(len(q), -1)


def _minilm(weights: _Weights, tokens: Tensor, lengths: Tensor) -> Tensor:
    x = weights["word.weight"][tokens[0]] + weights["position.weight"][: tokens.shape[1]]
    x = weights.norm("norm", x + weights["token_type.weight"][0], BERT_EPSILON)
    for at in (f"layers.{number}." for number in range(LAYERS)):
        attended = _attend(*(weights.linear(at + name, x) for name in ("query", "key", "value")))
        x = weights.norm(f"{at}norm1", x + weights.linear(f"{at}mix", attended), BERT_EPSILON)
        hidden = functional.gelu(weights.linear(f"{at}up", x))
        x = weights.norm(f"{at}norm2", x + weights.linear(f"{at}down", hidden), BERT_EPSILON)
    return x


def _resnet(weights: _Weights, images: Tensor) -> Tensor:
    x = functional.max_pool2d(weights.conv("conv1", "bn1", images, 2).relu(), 3, 2, 1)
    for at in (f"layer{stage}.{block}." for stage in range(1, 5) for block in range(2)):
        stride = 2 if f"{at}downsample.0.weight" in weights else 1
        y = weights.conv(f"{at}conv2", f"{at}bn2", weights.conv(f"{at}conv1", f"{at}bn1", x, stride).relu())
        x = (y + (weights.conv(f"{at}downsample.0", f"{at}downsample.1", x, 2) if stride == 2 else x)).relu()
    return weights.linear("fc", x.mean((2, 3)))


def _decode(weights: _Weights, token: Tensor, *cache: Tensor) -> Tensor:
    x = weights["embed_tokens.weight"][token] + weights["embed_positions.weight"][CONTEXT - 1]
    for number, (keys, values) in enumerate(zip(cache[::2], cache[1::2], strict=True)):
        at = f"layers.{number}."
        q, keys[-1], values[-1] = weights.linear(f"{at}qkv", weights.norm(f"{at}ln_1", x)).reshape(3, HEADS, -1)
        x = x + weights.linear(f"{at}mix", _attend(q[None], keys, values))
        hidden = functional.gelu(weights.linear(f"{at}up", weights.norm(f"{at}ln_2", x)), approximate="tanh")
        x = x + weights.linear(f"{at}down", hidden)
    return weights.linear("embed_tokens", weights.norm("ln_f", x))


def _step(op: str, x: Tensor, labels: Tensor, *parameters: Tensor) -> Tensor:
    loss = programs.LOSSES[op]([each.requires_grad_() for each in parameters], _LAYERS, x, labels)
    gradients = torch.autograd.grad(loss, parameters)
    with torch.no_grad():
        for each, gradient in zip(parameters, gradients, strict=True):
            each.sub_(gradient, alpha=LEARNING_RATE)
    return loss.detach()


def computation(workload: Workload, model: Model | None, device: str) -> Callable[[], Tensor]:
    if model:
        weights = _Weights({name: torch.tensor(x.numpy(), device=device) for name, x in model.weights.items()})
        function = functools.partial({"minilm": _minilm, "resnet": _resnet, "decode": _decode}[workload.op], weights)
    else:
        function = functools.partial(_step, workload.op) if workload.op in STEPS else _OPS[workload.op]
    arrays = model.inputs if model else operands(workload)
    return functools.partial(function, *(torch.tensor(x, device=device) for x in arrays))
