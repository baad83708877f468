"""A plugin for pytest that keeps each shader of the tests that it runs, with subgroups and without."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from tensorweft.kernels.webgpu.codegen.program import GpuProgram
from tensorweft.kernels.webgpu.device.native.driver import NativeDriver
from tensorweft.kernels.webgpu.launch import launcher
from tensorweft.kernels.webgpu.launch.planning import Plan, make_plan
from tensorweft.kernels.webgpu.runtime.context import GpuContext
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tools.shaders import BUILD, Sample

FOLDER = BUILD / "shaders"


def keep(source: str, origin: str = "") -> Path:
    """Write a shader to a file whose first line names its origin, by default the running test."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    path = FOLDER / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.wgsl"
    if not path.exists():
        origin = origin or os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
        path.write_text(f"// {origin}\n{source}", encoding="utf-8")
    return path


def kept() -> list[Sample]:
    texts = (path.read_text(encoding="utf-8").split("\n", 1) for path in sorted(FOLDER.glob("*.wgsl")))
    return [Sample(heading.removeprefix("// "), source) for heading, source in texts]


class _OtherSubgroups:
    """As much of a context as planning needs, with subgroups if `context` has none, and the other way round."""

    def __init__(self, context: GpuContext) -> None:
        self.limits, self.extensions = context.limits, {**context.extensions, "subgroups": ""}
        self.tuning = context.tuning._replace(subgroups=not context.tuning.subgroups)

    def pipeline(self, source: str, writable: tuple[bool, ...]) -> None:
        keep(source)


@pytest.fixture(autouse=True, scope="session")
def gather() -> Iterator[None]:
    open_driver, pipeline = NativeDriver.__init__, GpuContext.pipeline

    def open_as_hardware(driver: NativeDriver, *arguments: Any, **options: Any) -> None:
        open_driver(driver, *arguments, **options)
        driver.is_software = False

    def kept_pipeline(context: GpuContext, source: str, writable: tuple[bool, ...]) -> Any:
        keep(source)
        return pipeline(context, source, writable)

    def plan_both(context: GpuContext, program: GpuProgram, layouts: Sequence[Layout]) -> Plan | None:
        make_plan(_OtherSubgroups(context), program, layouts)
        return make_plan(context, program, layouts)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NativeDriver, "__init__", open_as_hardware)
        patch.setattr(GpuContext, "pipeline", kept_pipeline)
        patch.setattr(launcher, "make_plan", plan_both)
        yield
