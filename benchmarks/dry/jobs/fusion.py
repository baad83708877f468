"""Softmax and norms, alone and fused with their neighbours, and a whole training step."""

from typing import Any

import tensorweft as tw
from benchmarks.dry.jobs import Job, gradient, ones
from tensorweft import nn


def training_step() -> tuple[Any, ...]:
    model = nn.Sequential(nn.LayerNorm(768), nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))
    optimizer = tw.optim.AdamW(model)
    return tw.jit(lambda x: optimizer.step(tw.grad(lambda m: (m(x) ** 2).mean())(model))), ones(8, 512, 768)


def optimizer_step() -> tuple[Any, ...]:
    parameters = [ones(64, 64) for _ in range(60)]
    return tw.jit(tw.optim.AdamW(parameters).step), [ones(64, 64) for _ in parameters]


def residual_and_norm(x: tw.Tensor, y: tw.Tensor, weight: tw.Tensor) -> tuple[tw.Tensor, tw.Tensor]:
    return x + y, nn.layer_norm(x + y, weight.shape, weight, weight)


def masked_softmax(scores: tw.Tensor, mask: tw.Tensor) -> tw.Tensor:
    return nn.softmax(tw.where(mask > 0, scores / 8, -tw.inf))


JOBS = {
    "softmax": Job(lambda: (nn.softmax, ones(4096, 4096)), dispatches=1, workgroups=4096),
    "layer norm": Job(lambda: (nn.LayerNorm(1024), ones(4096, 1024)), dispatches=1, workgroups=4096),
    "masked softmax": Job(lambda: (tw.jit(masked_softmax), ones(8, 512, 512), ones(512)), 1, workgroups=4096),
    "residual and norm": Job(
        lambda: (tw.jit(residual_and_norm), ones(4096, 768), ones(4096, 768), ones(768)), 1, workgroups=4096
    ),
    "group norm gradient": Job(lambda: gradient(lambda x: nn.group_norm(x, 32), ones(8, 128, 56, 56)), 1, 256),
    "AdamW on 60 parameters": Job(optimizer_step, dispatches=14),
    "training step": Job(training_step, dispatches=14, workgroups=512),
}
