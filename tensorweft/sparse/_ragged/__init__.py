"""RaggedTensor, and the rules of the ops for it, by family."""

from tensorweft._moved import former_names

__getattr__ = former_names(__name__)  # stored pickles name this package, from when it was one module
