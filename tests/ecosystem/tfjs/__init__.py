"""TensorFlow.js's kernels, written in tensorweft's public functions.

Each takes a record's inputs as tensors, by position if they are a list, and its attrs. Names are in snake case.
"""

from tests.ecosystem.tfjs import arrays, elementwise, images, layers, sparse

KERNELS = {**arrays.KERNELS, **elementwise.KERNELS, **images.KERNELS, **layers.KERNELS, **sparse.KERNELS}
