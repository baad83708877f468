"""Layers, models and large arrays, each beside a baseline."""
