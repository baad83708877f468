"""Recurrent layers. Under jit each is one `scan`, which is not unrolled."""

from collections.abc import Callable
from typing import Any

import tensorweft as tw
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._operators.attention import split_heads
from tensorweft.onnx._operators.elementwise import activation
from tensorweft.onnx._registry import operator, positions
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.indexing.bounds import check_within

_PARAMETERS = {"leakyrelu": 1, "thresholdedrelu": 1, "elu": 1, "affine": 2, "scaledtanh": 2, "hardsigmoid": 2}


def _rnn(x: Tensor, state: list[Tensor], r: Tensor, bias: Tensor, _: Any, f: list[Any], _flag: int) -> list[Tensor]:
    return [f[0](x + state[0] @ r.T + bias)]


def _gru(
    x: Tensor, state: list[Tensor], r: Tensor, bias: Tensor, _: Any, f: list[Any], linear_before_reset: int
) -> list[Tensor]:
    (h,), cut = state, 2 * r.shape[1]
    kept, reset = tw.split(f[0](x[:, :cut] + h @ r[:cut].T + bias[:cut]), 2, 1)
    recalled = reset * (h @ r[cut:].T + bias[cut:]) if linear_before_reset else (reset * h) @ r[cut:].T + bias[cut:]
    return [(1 - kept) * f[1](x[:, cut:] + recalled) + kept * h]


def lstm_cell(
    x: Tensor, state: list[Tensor], r: Tensor, bias: Tensor, peepholes: Any, f: list[Any], coupled: int
) -> list[Tensor]:
    def gate(z: Tensor, number: int, cell: Tensor) -> Any:
        return f[0](z if peepholes is None else z + peepholes.reshape(3, -1)[number] * cell)

    h, cell = state
    input_gate, output_gate, forget_gate, new = tw.split(x + h @ r.T + bias, 4, 1)
    input_gate = gate(input_gate, 0, cell)
    cell = (1 - input_gate if coupled else gate(forget_gate, 2, cell)) * cell + input_gate * f[1](new)
    return [gate(output_gate, 1, cell) * f[2](cell), cell]


def _layer(cell: Callable[..., list[Tensor]], *defaults: str, states: int = 1) -> Callable[..., tuple[Tensor, ...]]:
    def layer(
        x: Tensor,
        w: Tensor,
        r: Tensor,
        bias: Tensor | None = None,
        lengths: Tensor | None = None,
        h: Tensor | None = None,
        c: Tensor | None = None,
        peepholes: Tensor | None = None,
        *,
        activations: Any = None,
        activation_alpha: Any = (),
        activation_beta: Any = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int = 0,
        input_forget: int = 0,
        linear_before_reset: int = 0,
        layout: int = 0,
    ) -> tuple[Tensor, ...]:
        x = x.swapaxes(0, layout)
        if lengths is not None:
            message = f"sequence_lens must be from 0 to {len(x)}, the length of X, but has {{value}}. Correct it."
            check_within(lengths, 0, len(x), message, ValueError)
        blank = tw.zeros((len(w), x.shape[1], r.shape[2]), x.dtype, device=x.device)
        starts = [blank if each is None else each.swapaxes(0, layout) for each in (h, c)[:states]]
        # An empty sequence ends in a state of zeros, as in onnxruntime. The standard does not say.
        if not len(x):
            starts = [blank] * states
        elif lengths is not None:
            starts = [each if each is blank else tw.where(lengths[:, None] > 0, each, 0) for each in starts]
        biases = tw.zeros_like(w, shape=(len(w), 2, w.shape[1])) if bias is None else bias.reshape(len(w), 2, -1)
        functions = _activations(activations or defaults * len(w), [iter(activation_alpha), iter(activation_beta)])
        if clip is not None:  # but not the last of an LSTM, which acts on the cell
            clipped = [lambda z, f=f: f(tw.clip(z, -clip, clip)) for f in functions]
            functions = [(functions if i % len(defaults) == 2 else clipped)[i] for i in range(len(functions))]

        def one_way(d: int) -> list[Tensor]:
            def step(state: list[Tensor], row: tuple[Tensor, Tensor]) -> tuple[list[Tensor], Tensor]:
                options = peepholes if peepholes is None else peepholes[d], functions[d * len(defaults) :]
                new = cell(row[0], state, r[d], biases[d, 1], *options, input_forget or linear_before_reset)
                if lengths is None:
                    return new, new[0]
                live = (row[1] < lengths)[:, None]
                return [tw.where(live, *pair) for pair in zip(new, state, strict=True)], tw.where(live, new[0], 0)

            rows = x @ w[d].T + biases[d, 0], positions(len(x), x)
            state, ys = tw.scan(step, [each[d] for each in starts], rows, reverse=bool(d) or direction == "reverse")
            return [ys, *state]

        y, *state = map(tw.stack, zip(*map(one_way, range(len(w))), strict=True))
        return y.swapaxes(0, 1 + layout), *(each.swapaxes(0, layout) for each in state)

    return layer


def _activations(names: Any, supplies: list[Any]) -> list[Any]:
    """The named functions. Each that has parameters consumes the next alpha and beta from `supplies`."""
    taken = ([next(each, None) for each in supplies[: _PARAMETERS.get(name.lower(), 0)]] for name in names)
    return [activation(name, *xs) for name, xs in zip(names, taken, strict=True)]


def lstm_with(cell: Callable[..., list[Tensor]]) -> Callable[..., tuple[Tensor, ...]]:
    return _layer(cell, "Sigmoid", "Tanh", "Tanh", states=2)


operator("RNN", upcast=True)(_layer(_rnn, "Tanh"))
operator("GRU", upcast=True)(_layer(_gru, "Sigmoid", "Tanh"))
operator("LSTM", upcast=True)(lstm_with(lstm_cell))


@operator("LinearAttention")
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    scale: float = 0.0,
    update_rule: str = "",
    outputs: int,
) -> tuple[Tensor, ...]:
    heads, kept = v_num_heads or kv_num_heads, (query if past is None else past).dtype

    def rows(x: Tensor, count: int, repeats: int = 1) -> Tensor:
        """Rearrange to (time, batch, heads, 1 or the queries of a head, width)."""
        x = tw.repeat(split_heads(cast(x, tw.float32), count), repeats, 1).transpose(2, 0, 1, 3)
        return x.reshape(*x.shape[:2], min(x.shape[2], heads), max(x.shape[2] // heads, 1), x.shape[3])

    def step(state: Tensor, row: dict[str, Tensor]) -> tuple[Tensor, list[Tensor]]:
        state = state if decay is None else state * tw.exp(row["decay"]).mT
        state = state + row["k"].mT * (row["v"] if beta is None else row["beta"] * (row["v"] - row["k"] @ state))
        return state, [row["q"] @ state, state][: 1 + (outputs > 2)]

    xs = {"q": rows(query, q_num_heads, heads // kv_num_heads), "k": rows(key, kv_num_heads, heads // kv_num_heads)}
    xs |= {
        name: rows(x, min(heads, x.shape[2]))
        for name, x in {"v": value, "decay": decay, "beta": beta}.items()
        if x is not None
    }
    width = xs["k"].shape[-1]
    start = tw.zeros_like(xs["v"], shape=(len(query), heads, width, xs["v"].shape[-1])) if past is None else past
    state, (y, *states) = tw.scan(step, cast(start, tw.float32), xs)
    y = y.swapaxes(0, 1).reshape(*query.shape[:2], heads * y.shape[3] * y.shape[4]) * (scale or width**-0.5)
    return cast(y, query.dtype), cast(state, kept), *(cast(each.swapaxes(0, 1), kept) for each in states)
