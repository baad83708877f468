"""The driver for a browser's `navigator.gpu`, under Pyodide."""
