"""Running a transform's function on modules, which are mutable and may be shared with other code and threads.

- `journal`: recording what the function assigns in modules, to commit or undo it.
- `lending`: swapping a module's tensors for traced ones during a call, in this thread only.
- `thread_taint`: noticing that a worker thread computed part of the result, where no gradient is recorded.
- `copies`: copying a module, when the function needs one with tensors of other shapes.
- `unregistered`: refusing layers and weights that a module holds but that are not in its pytree.
- `parents`: finding the modules that hold a tensor or a layer.
"""
