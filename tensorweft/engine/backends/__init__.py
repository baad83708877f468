"""What the engine knows of backends. The built-in ones are in `tensorweft.kernels`.

protocol   The Backend base class, and Device
devices    Registering, starting and choosing backends
value      Value, the immutable contents of a tensor
host       Values in NumPy arrays, copies to and from a device, and wrapping a kernel's results
memory     Counting the owners of a block of memory, and the bytes in use
graph      The graphs that jit records and a backend may compile
fallback   Whether a kernel that a backend lacks may run on the CPU
"""
