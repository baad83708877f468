"""Two vortices winding around each other: the Navier-Stokes equations on a periodic square, by Fourier transforms.

An ordinary NumPy program: change the import to `import numpy as np`, and it runs there.
"""

import tensorweft as np

SIDE, STEPS, DT, VISCOSITY = 60, 30, 0.02, 0.002


def simulate() -> tuple[np.ndarray, np.ndarray]:
    """The vorticity, and the energy at each wavenumber."""
    line = np.linspace(-np.pi, np.pi, SIDE, endpoint=False)
    x, y = np.meshgrid(line, line, indexing="ij")
    spectrum = np.fft.rfft2(np.exp(-4 * ((x - 0.7) ** 2 + y**2)) + np.exp(-4 * ((x + 0.7) ** 2 + y**2)))

    kx, ky = np.meshgrid(np.fft.fftfreq(SIDE, 1 / SIDE), np.fft.rfftfreq(SIDE, 1 / SIDE), indexing="ij")
    squared = kx**2 + ky**2
    unaliased = np.maximum(np.abs(kx), np.abs(ky)) < SIDE / 3 - 0.5
    decay = np.exp(-VISCOSITY * DT * squared)
    squared[0, 0] = np.inf  # the mean vorticity moves nothing

    def advection(spectrum: np.ndarray) -> np.ndarray:
        stream = spectrum / squared
        u, v, dx, dy = np.fft.irfft2(1j * np.stack([ky * stream, -kx * stream, kx * spectrum, ky * spectrum]))
        return -np.fft.rfft2(u * dx + v * dy) * unaliased

    for _ in range(STEPS):
        halfway = spectrum + DT / 2 * advection(spectrum)
        spectrum = (spectrum + DT * advection(halfway)) * decay

    energy = np.abs(spectrum / SIDE**2) ** 2 / squared
    shells, _ = np.histogram(np.hypot(kx, ky), np.arange(12) + 0.5, weights=energy)
    return np.fft.irfft2(spectrum), shells


if __name__ == "__main__":
    vorticity, shells = simulate()
    print(f"Largest vorticity {float(vorticity.max()):.4f}; most energy at wavenumber {int(shells.argmax()) + 1}")
