"""The state of one GPU, and the arrays that live on it.

- `context.py`: `GpuContext`, which batches dispatches and starts reads
- `array.py`, `layout.py`: `GpuArray`, and the strides of its view
- `pool.py`: reusing buffers
- `pacing.py`: how much work goes into a submission
- `status.py`: how a failed assertion comes back with a read
- `timestamps.py`: reporting dispatches to profiles
"""
