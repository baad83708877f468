"""The microkernels that measure an adapter's peak rates."""
