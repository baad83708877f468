"""The test suite. Its folders mirror the package, and conftest.py says where each test runs."""
