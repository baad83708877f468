"""Running tensorweft in browsers, for the tests, the examples and the benchmarks. Pages load no code from a CDN."""

from tools import ROOT


def readme_script() -> str:
    """The README's first Python example."""
    return (ROOT / "README.md").read_text(encoding="utf-8").partition("```python\n")[2].partition("```")[0]
