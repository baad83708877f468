"""Test data, outside references and comparisons that many tests share."""
