"""Control flow. It runs as plain Python where it can, and else as a higher-order primitive that holds traced graphs.

A primitive's rule for a transform is the same construct around the transformed graphs: the gradient of a scan is a
scan.

- `branches`: `cond` and `case`.
- `loops`: `while_loop`, and what it shares with `scan`.
- `scans`: `scan`.
- `stacked_modules`: scanning over a stack of layers.
- `bodies`: tracing branches and loop bodies so that their types agree.
- `assignments`: turning assignments in modules into writes that a graph can hold.
- `values`: converting and comparing the pytrees that branches return and loops carry.
"""
