"""Timing on the user's own GPU. This is not a public namespace.

`tuner` has `tw.tune`, `table` the benchmark of ``python -m tensorweft bench``, and `timing` what they share.
"""
