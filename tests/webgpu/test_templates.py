"""The template language of the backend's WGSL."""

import re
from importlib import resources
from pathlib import Path

import pytest

import tensorweft as tw
from tensorweft.kernels.webgpu.codegen import template
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.launch.steps import StepProgram, reads, writes
from tensorweft.kernels.webgpu.runtime.array import allocate

BACKEND = Path(str(resources.files("tensorweft.kernels.webgpu")))
COMMON = "#parameter type: of an element\nalias T = ${type};\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Makes a template of some text, in a folder that also has common.wgsl."""

    def made(text, name="mine.wgsl"):
        (tmp_path / name).write_text(text)
        return Template(name)

    made(COMMON, "common.wgsl")
    monkeypatch.setattr(template, "_ROOT", tmp_path)
    template._parse.cache_clear()
    yield made
    template._parse.cache_clear()


def test_every_template_declares_just_what_it_uses():
    paths = [path.relative_to(BACKEND) for path in BACKEND.rglob("*.wgsl") if path.parent.name != "library"]
    parsed = {path.as_posix(): template._parse(path.as_posix()) for path in paths}
    assert parsed["families/activation/softmax.wgsl"].parameters > {"is_log", "vectorized", "is_cooperative"}


def test_loops_branches_and_comments(write):
    mine = write(
        """// A comment may say ${anything}.
#parameter pairs: names and values
#parameter count: a number
#parameter flag: a choice

#for name, value in pairs
  #for i in count
fn ${name}_${i}() { f(${value}); }
  #end
#end
#for lane in 2
  #if not flag
off ${lane}
  #else
on ${lane} of ${workgroup_size}
  #end
#end
"""
    )
    filled = mine.fill(pairs=(("a", "{x}"),), count=2, flag=True)
    functions = "fn a_0() { f({x}); }\nfn a_1() { f({x}); }\n"
    assert filled.render(workgroup_size=64) == functions + "on 0 of 64\non 1 of 64\n"
    assert filled.replace(flag=False, count=0).render() == "off 0\noff 1\n"


@pytest.mark.parametrize(("first", "second"), [(False, False), (False, True), (True, True)])
def test_an_include_brings_its_parameters_and_comes_once(write, first, second):
    includes = "".join(f'#if {flag}\n#include "common.wgsl"\n#end\n#parameter {flag}: a choice\n' for flag in "ab")
    text = write(includes + "var x: ${type};\n").fill(a=first, b=second, type="f32").render()
    assert text == "alias T = f32;\n" * (first or second) + "var x: f32;\n"


def test_a_filled_template_is_a_value(write):
    inner = Template("common.wgsl").fill(type="u32")
    assert write("#parameter inner: WGSL\n${inner}end\n").fill(inner=inner).render() == "alias T = u32;\nend\n"


@pytest.mark.parametrize(
    ("parameters", "fault"),
    [
        ({"size": 4}, "type is missing"),
        ({"size": 4, "type": "f32", "side": 2}, "side is unknown"),
        ({"type": "f32", "side": 2}, "size is missing and side is unknown"),
    ],
)
def test_a_missing_or_unknown_parameter_is_an_error(write, parameters, fault):
    mine = write('#include "common.wgsl"\n#parameter size: a length\narray<T, ${size}>\n')
    with pytest.raises(TypeError, match=rf"template mine\.wgsl takes the parameters \['size', 'type'\], but {fault}\."):
        mine.fill(**parameters)


def test_only_a_declared_parameter_can_be_replaced(write):
    with pytest.raises(TypeError, match=r"template common\.wgsl .* kind is unknown"):
        Template("common.wgsl").fill(type="f32").replace(kind="u32")


def test_an_include_that_does_not_exist_is_an_error(write):
    with pytest.raises(FileNotFoundError, match=r"template mine\.wgsl includes launch/common\.wgsl, which does not"):
        write('#include "launch/common.wgsl"\n').fill()


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("var x: ${type};", "uses ['type'] with no declaration. Add a #parameter or an #include"),
        ("#if flag\n#end", "uses ['flag'] with no declaration"),
        ("#for i in items\n#end", "uses ['items'] with no declaration"),
        ("#for i in 4\n#end\n${i}", "uses ['i'] with no declaration"),
        ("#parameter size: a length", "declares ['size'] and makes no use"),
        ("#parameter size\n${size}", "has the line '#parameter size', which is no directive"),
        ("${size}\n#parameter size: a length", "has the line '#parameter size: a length' after some WGSL"),
        ("#for i in 4", "has an #if or a #for that never ends"),
        ("#for i in 4\n#else\n#end", "has an #else that belongs to no block"),
        ("#end", "has an #end that belongs to no block"),
    ],
)
def test_a_fault_in_a_template_is_an_error_that_names_it(write, text, fault):
    with pytest.raises(ValueError, match=re.escape(f"the template mine.wgsl {fault}")):
        write(text).fill()


def launch_copy(gpu, **uniforms):
    operands = [writes("out", "k"), reads("x", "k")]
    program = StepProgram(Template("families/signal/copy_or_clear.wgsl"), operands, tiles={"k": 8})
    program(*(allocate(gpu, (3,), tw.float32) for _ in operands), **uniforms)


def test_a_float_uniform_is_an_error_that_names_it(gpu):
    with pytest.raises(TypeError, match=r"copy_or_clear\.wgsl must be integers, but keep is 0\.5"):
        launch_copy(gpu, keep=0.5)


def test_a_compilers_error_names_the_template(gpu, monkeypatch):
    def refuse(source, writable):
        raise SyntaxError

    monkeypatch.setattr(gpu, "pipeline", refuse)
    with pytest.raises(SyntaxError, match=r"copy_or_clear\.wgsl, with the operands \['out', 'x'\]"):
        launch_copy(gpu, keep=1)
