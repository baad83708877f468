"""Optimizers, which update parameters in place as PyTorch's do, with gradient clipping and learning-rate schedules.

`_optimizer` has the base class and `_rules` the algorithms. `_owners` finds the models that hold the parameters, and
`_state_dict` validates stored state.
"""

from tensorweft.optim._clipping import clip_grad_norm, clip_grad_value
from tensorweft.optim._optimizer import Optimizer
from tensorweft.optim._rules import SGD, Adam, AdamW, RMSprop
from tensorweft.optim._schedules import cosine_decay, exponential_decay, linear_schedule, step_decay, warmup

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "clip_grad_norm",
    "clip_grad_value",
    "cosine_decay",
    "exponential_decay",
    "linear_schedule",
    "step_decay",
    "warmup",
]
