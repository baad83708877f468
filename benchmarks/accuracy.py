"""The worst error of each float32 elementwise function, in ULP of the float64 result, as a Markdown table.

It fails if one is over 4 ULP, or if a driver is missing. Subnormal operands are left out, and a subnormal result may
be zero. Name functions to measure only those.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy import special

import tensorweft as tw

LIMIT = 4
TINY = float(np.finfo(np.float32).tiny)

Operands = tuple[np.ndarray, ...]


def _sinc(x: np.ndarray) -> np.ndarray:
    """A reference for sinc. NumPy's rounds pi * x before range reduction, which loses all accuracy for a large x."""
    return np.where(x == np.rint(x), x == 0, np.sin(np.pi * np.fmod(x, 2)) / (np.pi * x)) + 0 * x


_OF_ONE = """abs arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos cosh deg2rad exp exp2 expm1 floor log log10
    log1p log2 negative rad2deg reciprocal rint sign sin sinh sqrt square tan tanh trunc"""
_OF_TWO = """add arctan2 copysign divide floor_divide fmod heaviside hypot logaddexp logaddexp2 maximum minimum mod
    multiply power subtract"""
UNARY = {name: getattr(np, name) for name in _OF_ONE.split()} | {
    "erf": special.erf,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sec": lambda x: 1 / np.cos(x),
    "sigmoid": special.expit,
    "sinc": _sinc,
}
BINARY = {name: getattr(np, name) for name in _OF_TWO.split()} | {
    "divide_no_nan": lambda a, b: np.where(b == 0, 0, a / b),
    "ldexp": np.ldexp,
    "squared_difference": lambda a, b: (a - b) ** 2,
}
REFERENCES: dict[str, Callable[..., np.ndarray]] = dict(sorted((UNARY | BINARY).items()))


# Operands


def _around(values: np.ndarray, steps: int) -> np.ndarray:
    """The floats at most `steps` ULP away from each value."""
    bits = np.asarray(values, np.float32).view(np.int32)[:, None] + np.arange(-steps, steps + 1, dtype=np.int32)
    return bits.ravel().view(np.float32)


def _nearest_to_quarter_turns() -> Iterator[float]:
    """For each exponent, the floats closest to a multiple of pi/2, from the convergents of a continued fraction."""
    one = 1 << 400
    arctan = [sum((-1) ** k * one // ((2 * k + 1) * n ** (2 * k + 1)) for k in range(90)) for n in (5, 239)]
    quarter_turn = 8 * arctan[0] - 2 * arctan[1]  # Machin's formula
    for exponent in range(-23, 105):
        divisor, rest = quarter_turn, (one << 23 + exponent >> 23) % quarter_turn
        before, significand = 0, 1
        while rest and significand < 2**24:
            yield significand * 2.0**exponent
            before, significand = significand, divisor // rest * significand + before
            divisor, rest = rest, divisor % rest


def _single_operands(count: int) -> np.ndarray:
    step = 2**32 // count + 1  # odd, so the low bits vary too
    whole = np.arange(1, 130)
    edges = [2.0 ** np.arange(-126, 128), 10.0 ** np.arange(-37, 39), whole, whole**3, whole * np.log(2) / 2]
    edges += [whole * np.pi / 4, [np.finfo(np.float32).max, np.sqrt(0.5), np.sqrt(2), np.tan(np.pi / 8), 0.55, 0.78]]
    edges += [list(_nearest_to_quarter_turns())]
    hard = np.concatenate([_around(np.concatenate(edges), 2), _around([1], count // 64), np.float32([0, np.inf])])
    spans = [np.linspace(-limit, limit, count // 4, dtype=np.float32) for limit in (1.1, 4.5, 105)]
    return np.concatenate([np.arange(0, 2**32, step).astype(np.uint32).view(np.float32), *spans, hard, -hard])


def _cancelling(name: str, count: int, random: np.random.Generator) -> Iterator[Operands]:
    """Logarithms of two numbers whose sum is near 1."""
    unit = 1 if name == "logaddexp" else np.log(2)
    for a in (-random.uniform(0, 1.6, count), -np.exp(random.uniform(-87, 0, count))):
        a = a.astype(np.float32).astype(np.float64)
        b = np.log(-np.expm1(a * unit)) / unit
        b = (b + random.standard_normal(count) * 2.0 ** random.uniform(-26, 1, count)).astype(np.float32)
        usable = np.abs(REFERENCES[name](a, b)) > 2.0**-20 * np.abs(a)  # or float64 itself has too few bits left
        yield a[usable], b[usable]
    yield np.zeros(count), random.uniform(-160, 0, count)


def _pairs(name: str, count: int) -> Iterator[Operands]:
    random = np.random.default_rng(0)
    anywhere = random.integers(0, 2**32, (2, count), np.uint32).view(np.float32)
    if name == "ldexp":
        yield anywhere[0], random.integers(-300, 300, count)
        return
    yield tuple(anywhere)
    yield anywhere[0], anywhere[0] * random.standard_normal(count) * 2.0 ** random.integers(-3, 4, count)
    yield tuple(random.standard_normal((2, count)) * 4)
    edges = np.array([0, TINY, 1e-20, 0.5, 1, 2, 3, 1e20, 2.0**126, 2.0**127, 3e38, np.finfo(np.float32).max, np.inf])
    yield tuple(each.ravel() for each in np.meshgrid(*[np.concatenate([edges, -edges, [np.nan]])] * 2))
    if name == "power":  # every size of result, from bases near 1 too
        a = np.exp(random.standard_normal(count) * 10.0 ** random.uniform(-7, 1.4, count)).astype(np.float32)
        yield a, random.uniform(-104, 89, count) / np.log(a)
        yield -a, random.integers(-40, 40, count)
    if name.startswith("logaddexp"):
        yield from _cancelling(name, count // 2, random)


def operands(name: str, count: int) -> Operands:
    """A few times `count` values for each argument: a sweep of the bit patterns, and the function's hard cases."""
    with np.errstate(all="ignore"):
        columns = [_single_operands(count)] if name in UNARY else zip(*_pairs(name, count // 2), strict=True)
        arrays = [np.concatenate(each) if type(each) is tuple else each for each in columns]
        arrays = [each.astype(np.int32 if each.dtype.kind == "i" else np.float32) for each in arrays]
        subnormal = np.any([(each != 0) & (np.abs(each) < TINY) for each in arrays], axis=0)
    return tuple(each[~subnormal] for each in arrays)


# Measuring


def errors(name: str, arrays: Operands, got: np.ndarray) -> np.ndarray:
    """The error of each result in ULP. Infinity counts as 2**128, and a wrong NaN as an infinite error."""
    with np.errstate(all="ignore"):
        exact = REFERENCES[name](*(each.astype(np.float64) if each.dtype.kind == "f" else each for each in arrays))
        exact, got = (np.clip(each.astype(np.float64), -(2.0**128), 2.0**128) for each in (exact, got))
        ulp = 2.0 ** (np.frexp(np.clip(np.abs(exact), TINY, 2.0**127))[1] - 24)
        result = np.where((got == 0) & (np.abs(exact) < TINY * (1 + LIMIT * 2.0**-23)), 0, np.abs(got - exact) / ulp)
    return np.where(np.isnan(exact) | np.isnan(got), np.where(np.isnan(exact) & np.isnan(got), 0, np.inf), result)


WORST_BUILT_INS = {
    "rough_quotient": """fn rough_quotient(a: f32, b: f32) -> f32 {
  let flushes = is_finite(b) & (magnitude(b) > 0x1p126f);
  return select(nudged(opaque(a) / opaque(b), 2u), opaque(a) * opaque(0.0), flushes);
}
""",
    "rough_root": "fn rough_root(x: f32) -> f32 { return nudged(sqrt(opaque(x)), 4u); }\n",
    "nudged": """fn nudged(x: f32, steps: u32) -> f32 {
  let bits = bitcast<u32>(opaque(x));
  let moved = select(bits + steps, bits - steps, bits * 2654435761u >= 0x80000000u);
  return opaque(select(x, bitcast<f32>(moved), is_below(x, 3.4e38) & !is_below(x, 1.2e-38)));
}
""",
}
"""Replacements for WGSL library functions, which make division and square roots as inaccurate as WGSL allows."""


def measure(column: str, names: list[str], count: int) -> dict[str, tuple[float, list[float]]]:
    """The worst error of each function, and its operands."""
    if column == "worst case":
        from tensorweft.kernels.webgpu.codegen import linking

        linking._library().update(WORST_BUILT_INS)
    tw.set_backend("cpu" if column == "cpu" else "webgpu")
    tw.set_fallback("raise")
    adapter = tw.zeros(1).device.description
    if column != "cpu" and ("SwiftShader" if column == "SwiftShader" else "llvmpipe") not in adapter:
        sys.exit(f"The adapter for {column} is {adapter}.")
    worst, single = {}, operands("abs", count)
    for name in names:
        arrays = single if name in UNARY else operands(name, count)
        found = errors(name, arrays, getattr(tw, name)(*map(tw.array, arrays)).numpy())
        worst[name] = float(found.max()), [each[found.argmax()].item() for each in arrays]
    return worst


def _manifest(driver: str, pattern: str, remedy: str) -> str:
    folders = [Path(each, "vulkan/icd.d") for each in ("/usr/share", "/usr/local/share", "/etc", f"{sys.prefix}/share")]
    folders += map(Path, ["/usr/lib/chromium", "/usr/lib64/chromium-browser", "/opt/google/chrome"])
    if chromium := shutil.which(os.environ.get("CHROMIUM", "chromium")):
        folders.append(Path(chromium).resolve().parent)
    for folder in folders:
        if files := sorted(folder.glob(pattern)):
            return os.pathsep.join(map(str, files))  # one for each architecture
    sys.exit(f"{driver} is missing: there is no {pattern} in {', '.join(map(str, folders))}. {remedy}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="function")
    parser.add_argument("--count", type=int, default=2**20, help="bit patterns in the sweep")
    parser.add_argument("--column", help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = options.names or list(REFERENCES)
    if unknown := set(names) - set(REFERENCES):
        parser.error(f"no reference for {', '.join(sorted(unknown))}")
    if options.column:
        print(json.dumps(measure(options.column, names, options.count)))
        return 0

    lavapipe = _manifest("lavapipe", "lvp_icd*.json", "Install mesa-vulkan-drivers.")
    swiftshader = _manifest("SwiftShader", "vk_swiftshader_icd.json", "Install chromium, or name it in CHROMIUM.")
    drivers = {"cpu": "", "lavapipe": lavapipe, "SwiftShader": swiftshader, "worst case": lavapipe}

    def in_a_process(column: str) -> dict[str, tuple[float, list[float]]]:
        """Measure a column in a new process, since the Vulkan loader reads its environment only once."""
        command = [sys.executable, "-m", "benchmarks.accuracy", *names, f"--count={options.count}", "--column", column]
        environment = os.environ | dict.fromkeys(["VK_ICD_FILENAMES", "VK_DRIVER_FILES"], drivers[column])
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"Measuring {column} failed.\n{done.stderr}")
        return json.loads(done.stdout)

    with ThreadPoolExecutor(2) as pool:
        columns = dict(zip(drivers, pool.map(in_a_process, drivers), strict=True))
    print(f"| Function | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for name in names:
        print(f"| `{name}` | {' | '.join(f'{column[name][0]:.2f}' for column in columns.values())} |")
    missed = [
        f"{name}{tuple(at)} is off by {error:.2f} ULP on {title}."
        for title, column in columns.items()
        for name, (error, at) in column.items()
        if error > LIMIT
    ]
    sys.stderr.writelines(f"{line}\n" for line in missed)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
