"""Building the playground and the JupyterLite site."""
