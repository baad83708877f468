"""Running tensorweft in browsers, for the tests, the examples and the benchmarks. Pages load nothing from a CDN."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
