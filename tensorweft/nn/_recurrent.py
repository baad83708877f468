"""Recurrent layers. The loop over time is a `scan`, so a trace does not grow with the sequence's length."""

import itertools
from typing import Any, ClassVar

from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.dtypes import DTypeLike
from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.nn._module import Module
from tensorweft.nn._parameters import checked_probability, initializing
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, cast_host_floats, convert_to_tensor
from tensorweft.ops.creation.basic import arange, zeros
from tensorweft.ops.elementwise import sigmoid, tanh, where
from tensorweft.ops.encodings import dropout
from tensorweft.ops.manipulation.joining import concatenate, split, stack
from tensorweft.ops.manipulation.reshaping import swapaxes
from tensorweft.ops.weights import linear
from tensorweft.transforms.control.scans import scan


class _Recurrent(Module):
    input_size: int
    hidden_size: int
    num_layers: int
    dropout: float
    bias: bool
    batch_first: bool
    bidirectional: bool

    _gates: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        with initializing(self, device, dtype) as make:
            self.input_size = check.length(input_size, "input_size")
            self.hidden_size = size = check.length(hidden_size, "hidden_size")
            self.num_layers = check.length(num_layers, "num_layers")
            if not num_layers:
                raise invalid(ValueError, "num_layers must be at least 1, but got 0. Leave it out for one.")
            self.bias, self.batch_first, self.bidirectional = bias, batch_first, bidirectional
            self.dropout = checked_probability(dropout, "dropout")
            for layer, direction in itertools.product(range(num_layers), self._directions):
                inputs = size * len(self._directions) if layer else input_size
                columns = {
                    "weight_ih": (inputs,),
                    "weight_hh": (size,),
                    **({"bias_ih": (), "bias_hh": ()} if bias else {}),
                }
                for name, rest in columns.items():
                    setattr(self, f"{name}_l{layer}{direction}", make.uniform((self._gates * size, *rest), size))

    @property
    def _directions(self) -> list[str]:
        return ["", "_reverse"] if self.bidirectional else [""]

    def _step(self, from_input: Tensor, from_state: Tensor, state: list[Tensor]) -> list[Tensor]:
        """The next state, whose first part is the output."""
        raise NotImplementedError

    def _run(self, given: TensorLike, initial_states: Any, lengths: TensorLike | None) -> tuple[Tensor, list[Tensor]]:
        weight = vars(self)["weight_ih_l0"]
        device = weight.device
        with prefixing_errors(type(self).__name__):
            x = convert_to_tensor(cast_host_floats(given, "x", weight), "x", backend=device)
            if x.ndim not in (2, 3) or x.shape[-1] != self.input_size:
                layout = "batch, length" if self.batch_first else "length, batch"
                message = f"x must be ({layout}, {self.input_size}), or have no batch, but has shape {x.shape}."
                raise invalid(ValueError, f"{message} Put the features last.")
            is_swapped = self.batch_first and x.ndim == 3
            x = swapaxes(x, 0, 1) if is_swapped else x
            shape = (self.num_layers * len(self._directions), *x.shape[1:-1], self.hidden_size)
            initial_states = [
                zeros(shape, device=device) if s is None else convert_to_tensor(s, "hx", backend=device)
                for s in initial_states
            ]
            if any(start.shape != shape for start in initial_states):
                message = f"the state must have shape {shape}, but has {[start.shape for start in initial_states]}."
                raise invalid(ValueError, f"{message} Its layers come first, even with batch_first.")
            is_valid = None
            if lengths is not None:
                check.integer(lengths=(counts := convert_to_tensor(lengths, "lengths", backend=device)))
                check.broadcasts_to(counts.shape, x.shape[1:-1], "lengths")
                is_valid = arange(len(x), device=device).reshape(len(x), *[1] * (x.ndim - 1)) < counts[..., None]
                x = where(is_valid, x, 0)  # so that NaN in the padding reaches no gradient
        final_states: list[list[Tensor]] = []
        for layer in range(self.num_layers):
            x, ys = dropout(x, self.dropout, self.training) if layer else x, []
            for direction in self._directions:
                end, y = self._run_direction(
                    f"_l{layer}{direction}", x, [start[len(final_states)] for start in initial_states], is_valid
                )
                final_states.append(end)
                ys.append(y)
            x = concatenate(ys, -1) if self.bidirectional else ys[0]
        return swapaxes(x, 0, 1) if is_swapped else x, [stack(parts) for parts in zip(*final_states, strict=True)]

    def _run_direction(self, suffix: str, x: Tensor, start: list[Tensor], is_valid: Tensor | None) -> tuple[Any, Any]:
        own = vars(self)

        def step(state: list[Tensor], row: tuple[Tensor, Tensor | None]) -> tuple[list[Tensor], Tensor]:
            new = self._step(row[0], linear(state[0], own[f"weight_hh{suffix}"], own.get(f"bias_hh{suffix}")), state)
            if row[1] is None:
                return new, new[0]
            return [where(row[1], a, b) for a, b in zip(new, state, strict=True)], where(row[1], new[0], 0)

        rows = linear(x, own[f"weight_ih{suffix}"], own.get(f"bias_ih{suffix}"))  # all steps in one product
        return scan(
            step, [cast(each, rows.dtype) for each in start], (rows, is_valid), reverse=suffix.endswith("reverse")
        )


class LSTM(_Recurrent):
    """Long short-term memory. `dropout` applies between the layers.

    >>> y, (h, c) = tw.nn.LSTM(3, 4, bidirectional=True)(tw.ones((5, 2, 3)))
    >>> y.shape, h.shape
    ((5, 2, 8), (2, 2, 4))
    """

    _gates = 4

    def forward(
        self, x: TensorLike, hx: tuple[TensorLike, TensorLike] | None = None, *, lengths: TensorLike | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The outputs, and the last state ``(h, c)``. Each part of a state is (layers * directions, batch, hidden).

        `x` is (length, batch, features), unless `batch_first` or unbatched. With `lengths`, each sequence ends
        after that many steps, as in PyTorch's packed sequences, and its later outputs are zeros.
        """
        if hx is not None and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise invalid(TypeError, f"hx must be a pair, but got {brief(hx)}. Pass (h, c).", "LSTM")
        y, (h, c) = self._run(x, hx or (None, None), lengths)
        return y, (h, c)

    def _step(self, from_input: Tensor, from_state: Tensor, state: list[Tensor]) -> list[Tensor]:
        input_gate, forget_gate, new, output_gate = split(from_input + from_state, 4, -1)
        cell = sigmoid(forget_gate) * state[1] + sigmoid(input_gate) * tanh(new)
        return [sigmoid(output_gate) * tanh(cell), cell]


class GRU(_Recurrent):
    """Gated recurrent units, with the options of `LSTM`.

    >>> y, h = tw.nn.GRU(3, 4, num_layers=2, batch_first=True)(tw.ones((1, 5, 3)))
    >>> y.shape, h.shape
    ((1, 5, 4), (2, 1, 4))
    """

    _gates = 3

    def forward(
        self, x: TensorLike, hx: TensorLike | None = None, *, lengths: TensorLike | None = None
    ) -> tuple[Tensor, Tensor]:
        """The outputs, and the last hidden state. Shapes and `lengths` are as in `LSTM.forward`."""
        y, (h,) = self._run(x, [hx], lengths)
        return y, h

    def _step(self, from_input: Tensor, from_state: Tensor, state: list[Tensor]) -> list[Tensor]:
        a, b = split(from_input, 3, -1), split(from_state, 3, -1)
        new = tanh(a[2] + sigmoid(a[0] + b[0]) * b[2])
        return [new + sigmoid(a[1] + b[1]) * (state[0] - new)]
