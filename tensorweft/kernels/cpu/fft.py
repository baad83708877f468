import numpy as np

from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import FFT, IRFFT, RFFT

register_kernel(FFT, "cpu")(
    lambda x, axis, norm, inverse: (np.fft.ifft if inverse else np.fft.fft)(x, None, axis, norm)
)
register_kernel(RFFT, "cpu")(lambda x, axis, norm: np.fft.rfft(x, None, axis, norm))
register_kernel(IRFFT, "cpu")(lambda x, axis, norm, length: np.fft.irfft(x, length, axis, norm))
