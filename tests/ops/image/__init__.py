"""Resizing, warping and boxes."""
