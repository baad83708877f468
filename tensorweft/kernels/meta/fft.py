from tensorweft.engine.promotion import complex_dtype, real_dtype
from tensorweft.engine.registry import register_shape
from tensorweft.engine.shapes import with_length
from tensorweft.kernel_names import FFT, IRFFT, RFFT

register_shape(FFT)(lambda x, axis, norm, inverse: x)
register_shape(RFFT)(lambda x, axis, norm: (with_length(x.shape, axis, x.shape[axis] // 2 + 1), complex_dtype(x.dtype)))
register_shape(IRFFT)(lambda x, axis, norm, length: (with_length(x.shape, axis, length), real_dtype(x.dtype)))
