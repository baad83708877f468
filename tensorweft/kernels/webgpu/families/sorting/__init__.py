"""Sorting, selecting and searching.

- `kernels.py`: the kernels, which choose among the algorithms below, and the search
- `keys.py`: the unsigned integers that elements are compared by
- `rows.py`: short rows and `top_k`, in workgroup memory
- `radix.py`: radix sort, select and partition of long rows
- `serial.py`: the sorts of software adapters, which need no barriers
"""
