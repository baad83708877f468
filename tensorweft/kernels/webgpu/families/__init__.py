"""The kernels, with a module or a folder for each family. Importing this package registers them all."""

import tensorweft.kernels.webgpu.families.activation.relu
import tensorweft.kernels.webgpu.families.activation.softmax
import tensorweft.kernels.webgpu.families.assertions.kernels
import tensorweft.kernels.webgpu.families.attention.forward
import tensorweft.kernels.webgpu.families.convolution.conv
import tensorweft.kernels.webgpu.families.creation
import tensorweft.kernels.webgpu.families.elementwise
import tensorweft.kernels.webgpu.families.factorization.kernels
import tensorweft.kernels.webgpu.families.fft.kernels
import tensorweft.kernels.webgpu.families.indexing.kernels
import tensorweft.kernels.webgpu.families.linalg.matmul
import tensorweft.kernels.webgpu.families.manipulation
import tensorweft.kernels.webgpu.families.normalization.layer_norm
import tensorweft.kernels.webgpu.families.pooling.kernels
import tensorweft.kernels.webgpu.families.random.kernels
import tensorweft.kernels.webgpu.families.reduction.kernels
import tensorweft.kernels.webgpu.families.scan.kernels
import tensorweft.kernels.webgpu.families.segments.kernels
import tensorweft.kernels.webgpu.families.signal.kernels
import tensorweft.kernels.webgpu.families.sorting.kernels
import tensorweft.kernels.webgpu.families.weights.kernels  # noqa: F401
