"""The tools of `make test-compilers`, which do not run in a page."""
