"""Running the test suite inside a browser."""
