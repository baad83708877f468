"""The driver for wgpu-py.

- `driver.py`: `NativeDriver`
- `adapters.py`, `direct3d.py`: choosing an adapter, and its compiler on Windows
- `loss.py`, `progress.py`: noticing a lost device, and a batch that did not run
- `query_slots.py`: timestamps; `tuning_cache.py`: the files of tuning tables
"""
