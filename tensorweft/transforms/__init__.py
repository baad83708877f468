"""Function transforms: `grad`, `vmap`, `jit`, control flow, and those built from them.

Each line imports only from the lines below it. docs/internals/transforms.md follows a call through them.

    custom_vjp, checkpoint, jacobians, vectorize   transforms that combine several of the others
    jit/, control/   the cache of traces behind `jit`; `cond`, `case`, `scan` and `while_loop`
    staging/         tracing a function to a graph, then lowering, compiling and running that graph
    vmap/            batching
    autodiff/        reverse and forward mode
    modules/         running a function on modules, which it may mutate
    guards/          finding the Python state that a function can read or change
    pytree/          nested containers and modules
    validation       checks of the transforms' own arguments
"""
