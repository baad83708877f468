"""The interfaces through which transforms intercept calls. The transforms themselves are in `tensorweft.transforms`.

interpreter   The base classes of a running transform and of a higher-order primitive
loans         Letting one thread see traced Values in tensors that other threads use too
chains        Freeing a long tape or graph without recursion
"""
