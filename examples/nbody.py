"""Stars in a ring, pulled by each other's gravity and stepped by leapfrog.

An ordinary NumPy program: change the import to `import numpy as np`, and it runs there.
"""

import tensorweft as np

COUNT, STEPS, DT, SOFTENING = 256, 50, 0.002, 0.1


def pull(positions: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The acceleration of each star, and the potential energy of all."""
    offsets = positions[np.newaxis, :, :] - positions[:, np.newaxis, :]
    closeness = 1 / np.hypot(np.linalg.norm(offsets, axis=-1), SOFTENING)
    closeness[np.arange(COUNT), np.arange(COUNT)] = 0
    accelerations = np.einsum("ij,ijk,j->ik", closeness**3, offsets, masses)
    return accelerations, -np.sum(np.triu(np.outer(masses, masses) * closeness, 1))


def simulate() -> tuple[np.ndarray, np.ndarray]:
    """Where the stars end up, and the total energy after each step."""
    angles = np.linspace(0, 2 * np.pi, COUNT, endpoint=False)
    radii = 1 + 0.2 * np.sin(7 * angles)
    positions = np.stack([radii * np.cos(angles), radii * np.sin(angles), 0.1 * np.cos(3 * angles)], axis=1)
    velocities = np.cross(np.array([0.0, 0.0, 0.8]), positions)
    masses = np.where(np.arange(COUNT) % 16 == 0, 4.0, 1.0)
    masses /= masses.sum()

    energies = np.zeros(STEPS)
    accelerations, _ = pull(positions, masses)
    for step in range(STEPS):
        velocities += DT / 2 * accelerations
        positions += DT * velocities
        accelerations, potential = pull(positions, masses)
        velocities += DT / 2 * accelerations
        energies[step] = potential + np.dot(masses, np.sum(velocities**2, axis=1)) / 2
    return positions, energies


if __name__ == "__main__":
    _, energies = simulate()
    print(f"Energy {float(energies[-1]):.5f}, which varied by {float(np.ptp(energies)):.0e} over {STEPS} steps")
