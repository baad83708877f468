"""Counting values, and histograms."""
