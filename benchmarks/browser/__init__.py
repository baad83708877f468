"""The benchmarks that run in Chromium, beside the JavaScript libraries."""
