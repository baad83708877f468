"""Sorting, searching in sorted data, and the set functions that build on both."""
