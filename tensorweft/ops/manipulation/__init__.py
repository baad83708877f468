"""Rearranging elements: reshaping, joining, repeating and padding."""
