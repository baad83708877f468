"""Put our shaders through naga, DXC, FXC, RADV and fast math, and look in them for what other platforms break."""

import argparse
import contextlib
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import ModuleType

from tools import ROOT
from tools.shaders import Outcome, Sample, direct3d, fast_math, gathering, radv
from tools.shaders.naga import TranslationError, translate
from tools.shaders.samples import MATMUL, ONLY_IN_DAWN, covering, handwritten, samples
from tools.shaders.traps import traps_in
from tools.shaders.worker import Worker

MOST_MATMULS = 3
"""FXC may take so many times as long for a shader as for a large matmul."""

_HARDWARE = "--configurations=webgpu,webgpu-tile-based,none"
_TESTS = """ops/convolution/test_conv.py ops/creation/test_basic.py ops/elementwise/test_complex.py
    ops/elementwise/test_values.py ops/indexing/test_advanced.py ops/indexing/test_basic.py
    ops/indexing/test_random_writes.py ops/linalg ops/manipulation/test_reshaping.py ops/random/test_samplers.py
    ops/reduction ops/sorting/test_basic.py ops/test_activation.py ops/test_attention.py ops/test_counting.py
    ops/test_factorization.py ops/test_fft.py ops/test_normalization.py ops/test_pooling.py ops/test_scan.py
    ops/test_segments.py ops/test_signal.py ops/test_weights.py sparse/test_sparse.py
    transforms/test_jit_random_programs.py webgpu/test_custom_kernels.py webgpu/test_fusion.py webgpu/test_runtime.py
    webgpu/test_variants.py"""
_SPECIAL_FILES = """ops/elementwise/test_accuracy.py ops/elementwise/test_complex.py ops/reduction
    ops/test_activation.py ops/test_attention.py ops/test_factorization.py ops/test_normalization.py ops/test_scan.py
    webgpu/test_fusion.py webgpu/test_variants.py"""
_SPECIAL = "extremes far_from log_sums nan neighbouring non_finite overflow special ten_million ulps zeros"
"""Words in the names of the tests of special values and exact steps."""


def run_tests(plugin: ModuleType, files: str, *options: str) -> bool:
    paths = [f"tests/{name}" for name in files.split()]
    command = [sys.executable, "-m", "pytest", "-q", "-p", plugin.__name__, *paths, *options]
    return subprocess.run(command, cwd=ROOT).returncode == 0


def check_fast_math() -> bool:
    kit = run_tests(fast_math, "", "tensorweft/testing", "--backend=webgpu", "-k", "float or complex")
    return run_tests(fast_math, _SPECIAL_FILES, "--configurations=webgpu", "-k", " or ".join(_SPECIAL.split())) and kit


def _to_metal(source: str) -> Outcome:
    translate(source, "MSL")
    return Outcome()


def check(name: str, compiler: Callable[[str], Outcome], shaders: Sequence[Sample]) -> bool:
    failures = seconds = 0
    for shader in shaders:
        try:
            outcome = compiler(shader.source)
        except TranslationError as error:
            outcome = Outcome(f"naga: {error}")
        seconds += outcome.seconds
        if outcome.error:
            failures += 1
            path = gathering.keep(shader.source, shader.origin)
            print(f"FAILED in {name}: {shader.origin}, kept as {path}\n  {outcome.error}")
    print(f"{name}: {len(shaders) - failures} of {len(shaders)} shaders pass{f', in {seconds:.0f} s' * bool(seconds)}")
    return not failures


def check_with(name: str, start: Callable[[], Worker], shaders: Sequence[Sample]) -> bool:
    with contextlib.closing(start()) as compiler:
        return check(name, compiler, shaders)


def check_fxc(shaders: Sequence[Sample], matmul: Sample) -> bool:
    """Check that FXC takes each shader, and is not slow. A busy machine slows `matmul` too, so it is retimed."""
    shaders, ratios = [each for each in shaders if direct3d.suits_fxc(each.source)], {}
    with contextlib.closing(direct3d.Compiler("fxc")) as compiler:
        unit = compiler(matmul.source).seconds

        def timed(source: str) -> Outcome:
            outcome = compiler(source)
            ratio = outcome.seconds / unit
            if ratio > MOST_MATMULS:
                ratio = compiler(source).seconds / compiler(matmul.source).seconds
            ratios[source] = ratio
            slowness = f"it takes {ratio:.1f} times as long as a matmul" * (ratio > MOST_MATMULS)
            return outcome._replace(error=outcome.error or slowness)

        passed = check("FXC", timed, shaders)
    print(f"FXC takes {unit:.2f} s for {MATMUL}. The slowest, as multiples of that:")
    for shader in sorted(shaders, key=lambda each: -ratios.get(each.source, 0))[:10]:
        print(f"  {ratios.get(shader.source, 0):.1f}  {shader.origin}")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m tools.shaders", description=__doc__, epilog="Other options go to pytest."
    )
    parser.add_argument("--quick", action="store_true", help="a shader of each template and library function")
    options, pytest_arguments = parser.parse_known_args()
    sys.stdout.reconfigure(line_buffering=True)

    shaders = samples()
    matmul = next(each for each in shaders if each.origin == MATMUL and "families/linalg/matmul.wgsl" in each.parts)
    passed = []
    if not options.quick:
        shutil.rmtree(gathering.FOLDER, ignore_errors=True)
        passed.append(run_tests(gathering, _TESTS, _HARDWARE, *pytest_arguments))
        shaders = [*{each.source: each for each in (*gathering.kept(), *shaders)}.values()]
    passed.append(check("Known traps", lambda source: Outcome("; ".join(traps_in(source))), shaders + handwritten()))
    shaders = [each for each in shaders if ONLY_IN_DAWN not in each.parts]
    cover = covering(shaders)
    translated = cover if options.quick else shaders
    passed.append(check("naga to Metal", _to_metal, translated + handwritten()))
    jobs = [partial(check_with, "DXC", partial(direct3d.Compiler, "dxc"), translated)]
    jobs += [partial(check_with, "RADV", radv.compiler, shaders)]
    jobs += [partial(check_fxc, shaders, matmul), check_fast_math] * (not options.quick)
    direct3d.prepare()
    with ThreadPoolExecutor() as pool:
        passed += pool.map(lambda job: job(), jobs)
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
