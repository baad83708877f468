"""Reverse-mode and forward-mode differentiation."""
