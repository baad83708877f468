"""Timing on the user's own GPU: `tw.tune`, and the table of ``python -m tensorweft bench``. It is no namespace."""
