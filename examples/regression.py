"""A linear regression in the deferred style: build a graph once, then run it on batches."""

import numpy as np

import tensorweft as tw

WEIGHTS, BIAS = [2.0, -3.0, 0.5], 1.25
RATE, EPOCHS, BATCH = 0.1, 10, 48


def make_data(count: int = 200) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((count, len(WEIGHTS)))
    return inputs, inputs @ WEIGHTS + BIAS + 0.1 * rng.standard_normal(count)


def fit(inputs: np.ndarray, targets: np.ndarray) -> dict[str, tw.Tensor]:
    """The weights and the bias that minimise the mean squared error, and that error."""
    x = tw.graph.placeholder("float32", (None, inputs.shape[1]), name="x")
    y = tw.graph.placeholder("float32", (None,), name="y")
    weights = tw.graph.Variable(tw.zeros(inputs.shape[1]), name="weights")
    bias = tw.graph.Variable(0.0, name="bias")

    with tw.name_scope("loss"):
        loss = tw.mean((x @ weights + bias - y) ** 2)
    weight_slopes, bias_slope = tw.graph.gradients(loss, [weights, bias])
    step = tw.graph.group(weights.assign_sub(RATE * weight_slopes), bias.assign_sub(RATE * bias_slope))

    with tw.graph.Session() as session:
        for _ in range(EPOCHS):
            for start in range(0, len(inputs), BATCH):
                session.run(step, {x: inputs[start : start + BATCH], y: targets[start : start + BATCH]})
        return session.run({"weights": weights, "bias": bias, "loss": loss}, {x: inputs, y: targets})


if __name__ == "__main__":
    tw.set_printoptions(precision=3)
    for name, value in fit(*make_data()).items():
        print(f"{name}: {value}")
    print(f"The data came from weights {WEIGHTS} and bias {BIAS}.")
