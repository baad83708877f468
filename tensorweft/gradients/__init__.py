"""A gradient rule for each kernel, in the file of its family. Rules are written in ops, which gives higher orders.

A rule has the form of `register_vjp`. It runs in the forward pass, and gets the result `y`, the names of the inputs
that need a cotangent, and the kernel's arguments. It returns a function of `dy` for each input, or a single one for all
of them if they share work. Those functions run in the backward pass, and keep alive whatever they mention. So a rule
that needs only the shape of an input reads that beforehand.
"""

from tensorweft._submodules import import_submodules

import_submodules(__name__)
