"""The interfaces through which transforms intercept kernel calls."""
