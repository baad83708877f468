"""Heat spreading through a plate with one hot edge, two insulated ones and a cooled hole.

An ordinary NumPy program: change the import to `import numpy as np`, and it runs there.
"""

import tensorweft as np

SIDE, STEPS, RATE = 96, 200, 0.2


def simulate() -> tuple[np.ndarray, np.ndarray]:
    """The temperatures, and the flow of heat at each point."""
    x, y = np.meshgrid(np.linspace(-1, 1, SIDE), np.linspace(-1, 1, SIDE))
    hole = (x - 0.3) ** 2 + y**2 < 0.04
    u = 50 * np.exp(-20 * ((x + 0.4) ** 2 + y**2))
    u[0, :] = 100

    for _ in range(STEPS):
        u[1:-1, 1:-1] += RATE * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
        u[:, 0], u[:, -1] = u[:, 1], u[:, -2]
        u[hole] = 0
    return u, np.hypot(*np.gradient(u))


if __name__ == "__main__":
    u, flow = simulate()
    print(f"Mean temperature {float(u.mean()):.3f}, largest flow {float(flow.max()):.3f}")
