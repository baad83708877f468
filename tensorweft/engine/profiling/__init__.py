"""Profiles and name scopes."""
