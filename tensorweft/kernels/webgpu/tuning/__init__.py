"""Which variant of each kernel an adapter gets.

- `defaults.py`: the `Tuning` that kernels consult, and its values for each class of adapter
- `choices.py`: the options that `tw.tune` times, and the table of winners that it stores
"""
