"""The driver for a browser's `navigator.gpu`, under Pyodide. docs/internals/browser.md follows one read through it.

- `driver.py`, `driver.js`: its two halves
- `connection.py`: opening the GPU
- `canvas.js`: drawing, and waiting or reading without a promise; `timer.js`: timestamps
"""
