"""Every kernel written in the required ones, for backends that have no more than those."""
