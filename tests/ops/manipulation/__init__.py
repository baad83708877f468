"""Rearranging elements, and the views that this gives."""
