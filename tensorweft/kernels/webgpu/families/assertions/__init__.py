"""Checking data on the GPU."""
