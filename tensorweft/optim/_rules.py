"""The optimizers. Their options and arithmetic are those of `torch.optim`."""

import math
from typing import Any

from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops.elementwise import expm1, maximum, sqrt, where
from tensorweft.ops.manipulation.joining import stack
from tensorweft.ops.manipulation.reshaping import broadcast_to
from tensorweft.optim._optimizer import Optimizer, Schedule, UpdateRule, checked_range


def _decayed(gradient: Tensor, x: Tensor, weight_decay: float) -> Tensor:
    return gradient + weight_decay * x if weight_decay else gradient


def _update_average(average: Tensor, value: Tensor, decay: float) -> Tensor:
    average[...] = decay * average + (1 - decay) * value
    return average


class SGD(Optimizer):
    """Stochastic gradient descent, optionally with momentum.

    >>> w = tw.array([1.0, 2.0])
    >>> tw.optim.SGD(w, lr=0.25).step(tw.grad(lambda w: (w * w).sum())(w))
    >>> w.tolist()
    [0.5, 1.0]
    """

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(params, lr, ["momentum_buffer"] if momentum else [])
        self._momentum = checked_range(momentum, "momentum", self._name)
        self._dampening = checked_range(dampening, "dampening", self._name)
        self._weight_decay = checked_range(weight_decay, "weight_decay", self._name)
        self._nesterov = nesterov
        if nesterov and (dampening or not momentum):
            message = f"nesterov needs momentum and no dampening, but got {momentum} and {dampening}. Correct them."
            raise invalid(ValueError, message, self._name)

    def _rule(self, lr: Tensor, counts: Tensor) -> UpdateRule:
        shares = where(counts == 1, counts, 1 - self._dampening) if self._dampening else None  # but not at step 1

        def rule(x: Tensor, gradient: Tensor, state: dict[str, Tensor], i: int) -> Tensor:
            gradient = _decayed(gradient, x, self._weight_decay)
            if self._momentum:
                velocity = state["momentum_buffer"]
                velocity[...] = self._momentum * velocity + (gradient if shares is None else shares[i] * gradient)
                gradient = gradient + self._momentum * velocity if self._nesterov else velocity
            return x - lr * gradient

        return rule


class Adam(Optimizer):
    """Steps along the gradient's running mean, divided by the root of its running mean square.

    >>> w = tw.array([1.0, 2.0])
    >>> tw.optim.Adam(w, lr=0.5).step(tw.array([100.0, -1.0]))
    >>> [round(each, 4) for each in w.tolist()]
    [0.5, 2.5]
    """

    _is_decoupled = False

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, ["exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if amsgrad else [])])
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise invalid(TypeError, f"betas must be a pair, but got {brief(betas)}. Pass (0.9, 0.999).", self._name)
        self._betas = [checked_range(beta, "each of betas", self._name, below=1) for beta in betas]
        self._eps = checked_range(eps, "eps", self._name)
        self._weight_decay = checked_range(weight_decay, "weight_decay", self._name)

    def _rule(self, lr: Tensor, counts: Tensor) -> UpdateRule:
        first, second = (-expm1(counts * (math.log(beta) if beta else -math.inf)) for beta in self._betas)
        # In one array they take one binding, so that more parameters fit in a shader.
        rates, corrections, decays = stack(
            [lr / first, sqrt(second), broadcast_to(lr * self._weight_decay, counts.shape)]
        )

        def rule(x: Tensor, gradient: Tensor, state: dict[str, Tensor], i: int) -> Tensor:
            if not self._is_decoupled:
                gradient = _decayed(gradient, x, self._weight_decay)
            elif self._weight_decay:
                x = x - decays[i] * x
            mean = _update_average(state["exp_avg"], gradient, self._betas[0])
            square = _update_average(state["exp_avg_sq"], gradient * gradient, self._betas[1])
            if (largest := state.get("max_exp_avg_sq")) is not None:
                largest[...] = square = maximum(largest, square)
            return x - rates[i] * (mean / (sqrt(square) / corrections[i] + self._eps))

        return rule


class AdamW(Adam):
    """Adam, with weight decay that shrinks the parameters directly and does not pass through the running means.

    >>> w = tw.array([4.0])
    >>> tw.optim.AdamW(w, lr=0.5, weight_decay=0.5).step(tw.zeros(1))
    >>> w.tolist()
    [3.0]
    """

    _is_decoupled = True

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)


class RMSprop(Optimizer):
    """Steps along the gradient, divided by the root of its running mean square, or of its variance if `centered`.

    >>> w = tw.array([1.0])
    >>> tw.optim.RMSprop(w, lr=0.25, alpha=0.75).step(tw.array([8.0]))
    >>> w.tolist()
    [0.5]
    """

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        slots = {"square_avg": True, "momentum_buffer": momentum, "grad_avg": centered}
        super().__init__(params, lr, [slot for slot, is_used in slots.items() if is_used])
        self._alpha = checked_range(alpha, "alpha", self._name, below=1)
        self._eps = checked_range(eps, "eps", self._name)
        self._weight_decay = checked_range(weight_decay, "weight_decay", self._name)
        self._momentum = checked_range(momentum, "momentum", self._name)

    def _rule(self, lr: Tensor, counts: Tensor) -> UpdateRule:
        def rule(x: Tensor, gradient: Tensor, state: dict[str, Tensor], i: int) -> Tensor:
            gradient = _decayed(gradient, x, self._weight_decay)
            square = _update_average(state["square_avg"], gradient * gradient, self._alpha)
            if "grad_avg" in state:
                mean = _update_average(state["grad_avg"], gradient, self._alpha)
                square = square - mean * mean
            change = gradient / (sqrt(square) + self._eps)
            if (velocity := state.get("momentum_buffer")) is not None:
                velocity[...] = change = self._momentum * velocity + change
            return x - lr * change

        return rule
