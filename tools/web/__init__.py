"""Running tensorweft in browsers, for the tests, the examples and the benchmarks. Pages load no code from a CDN."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"


def readme_script() -> str:
    """The README's first Python example."""
    return (ROOT / "README.md").read_text(encoding="utf-8").partition("```python\n")[2].partition("```")[0]
