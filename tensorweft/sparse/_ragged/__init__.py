"""RaggedTensor, and the rules of the ops for it, by family."""
