"""Tensors, dtypes, devices, and the path from a kernel's name to the code that runs it.

Each entry imports only those below it.

dispatch/         `ENGINE.run_kernel`, which gives a call to a transform, a backend, a decomposition or the CPU
tracing/          The interfaces through which transforms intercept calls
tensor            The Tensor class
methods/          Tensor's operators, methods and printing
pickling          The pickle format of tensors and devices
backends/         The backend interface, devices, and the Values, memory and graphs that a backend deals in
discovery         Finding and loading installed plugins
registry          The tables of kernels and rules
profiling/        `tw.profile` and `tw.name_scope`
deferred_errors   Errors about a tensor's elements, which may be raised long after the op
op                The `@op` decorator of every public function
arguments         Helpers for a kernel call's inputs and attrs
geometry          The strides that NumPy would give a view
promotion         The dtype of a mixed operation
small_dtypes      8-bit floats and other element types that only files have
dtypes, bfloat16  The element types
shapes            Shape arithmetic
errors            The form of error messages
interrupt_safe    Clean-up that Ctrl-C cannot skip
cache             A bounded cache
late              The one import that points up, to the ops
"""
