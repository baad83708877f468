"""Packaging for Pyodide distributions."""
