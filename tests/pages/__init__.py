"""Tests that drive a page from outside."""
