"""What a Tensor can do beyond holding a Value. All but `printing` reach the ops through `engine.late`.

operators         ``+``, ``@``, ``+=`` and the rest
named             Methods such as ``x.sum()``, with NumPy's names and with Burn's
numpy_protocols   What happens when NumPy's own functions are given a tensor
numpy_views       Those of NumPy's functions that must return a view
printing          repr and str
"""

from tensorweft._moved import former_names

__getattr__ = former_names(__name__)  # stored pickles name this package, from when it was one module
