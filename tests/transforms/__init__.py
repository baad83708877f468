"""Derivatives, vmap, jit and control flow."""
