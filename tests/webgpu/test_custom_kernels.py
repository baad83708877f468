"""Custom kernels, made by `wgsl_kernel`."""

import inspect
import re

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.plugin import ENGINE, register_kernel, register_shape, wgsl_kernel
from tests.support.helpers import EPSILON, NAN, check, rounded, sample, strided_views, widened

on_every_gpu = pytest.mark.parametrize("backend", ["webgpu", "webgpu-tiny"], indirect=True)


def as_op(kernel):
    register_kernel("Mine", "webgpu", override=True)(kernel)

    def run(**arguments):
        inputs = {name: x for name, x in arguments.items() if isinstance(x, tw.Tensor)}
        return ENGINE.run_kernel("Mine", inputs, {name: x for name, x in arguments.items() if name not in inputs})

    return run


# Expressions


@on_every_gpu
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "float16", "bfloat16", "float32"])
def test_an_expression_serves_each_dtype(backend, dtype):
    array = sample((41, 53), dtype)
    wide = widened(array)
    check(as_op(wgsl_kernel("x * x * x"))(x=tw.array(array)), rounded(wide**3, dtype), rtol=EPSILON.get(dtype, 0))


@on_every_gpu
def test_an_expression_broadcasts_and_follows_strides(backend):
    run, column = as_op(wgsl_kernel("a - 2 * b")), sample((30, 1, 1), "int32", seed=1)
    for x, array in strided_views(sample((9, 14), "int32")):
        for _ in range(2):
            check(run(a=x, b=tw.array(column)), array - 2 * column)
    assert run(a=tw.zeros((0, 3)), b=tw.ones(3)).shape == (0, 3)
    assert run(a=tw.array(5.0), b=tw.array(1.0)).item() == 3


def test_operands_are_promoted_and_bools_stay_bool(gpu):
    run = as_op(wgsl_kernel("select(b, a * scale, mask)"))
    mask, a, b = tw.array([True, False]), tw.array([3, 4], "int8"), tw.array([0.5, 1.5], "float16")
    for _ in range(2):
        check(run(mask=mask, a=a, b=b, scale=2), np.float16([6, 1.5]))
        check(run(mask=mask, a=a, b=a, scale=2), np.int8([6, 4]))
        check(run(mask=mask, a=a, b=a, scale=np.float32(0.5)), np.float32([1.5, 4]))


def test_a_result_of_another_dtype(gpu):
    check(as_op(wgsl_kernel("x > limit", dtype="bool"))(x=tw.array([1.0, 3.0]), limit=2, unused="text"), [False, True])


@pytest.mark.parametrize("dtype", ["int64", "complex64"])
def test_a_wide_result(gpu, dtype):
    check(as_op(wgsl_kernel("x - 5", dtype=dtype))(x=tw.array([1, 7])), np.array([-4, 2], dtype))


def test_attrs_compile_nothing_and_calls_join_the_batch(gpu, monkeypatch):
    run, x = as_op(wgsl_kernel("x + shift")), tw.zeros(7)
    run(x=x, shift=0.0).numpy()
    live = tw.memory().live_bytes
    with monkeypatch.context() as patch, tw.profile(timed=False) as profile:
        patch.setattr(gpu.driver, "submit", None)
        for step in range(10):
            x = run(x=x, shift=step + 0.5)
    assert (profile.dispatches, profile.compiles, tw.memory().live_bytes) == (10, 0, live)
    assert x.tolist() == [50] * 7


@pytest.mark.parametrize("dtype", ["bool", "int64", "complex64"])
def test_a_type_with_no_expression_is_declined(gpu, dtype):
    """To WGSL the 64-bit dtypes are vectors, whose product would compile, and be wrong."""
    register_kernel("Mine", "cpu")(lambda x: x * x)
    tw.set_fallback("allow")
    array = sample(5, dtype)
    with tw.profile() as profile:
        check(as_op(wgsl_kernel("x * x"))(x=tw.array(array)), array * array)
    assert profile.fallbacks == ["Mine"]


@pytest.mark.parametrize("dtype", ["bool", "int64", "uint64", "complex64"])
def test_an_expression_for_each_type(gpu, dtype):
    array = sample(5, dtype)
    run = as_op(wgsl_kernel({"bool": "x & x", "int64 uint64 complex64": "Multiply(x, x)"}))
    check(run(x=tw.array(array)), array * array, rtol=1e-6 * (dtype == "complex64"))


def test_our_kernels_can_be_called(gpu):
    array = np.float32([1e-6, -3, 20, NAN])
    run = as_op(wgsl_kernel("select(Tanh(x) + Maximum(x, 0.0), 7.0, NotEqual(x, x))"))
    check(run(x=tw.array(array)), np.nan_to_num(np.tanh(array) + np.maximum(array, 0), nan=7), rtol=1e-6)


def test_aliases_are_written_out_and_their_namesakes_are_not(fresh_gpu, monkeypatch):
    functions = """
        alias Pair =
            array<Number, 2>;
        alias Number = T;
        struct Box { Pair: Pair, T: vec2<T> }
        fn first(pair: ptr<function, Pair>) -> Number { return (*pair)[0]; }
        fn mixed(x: T) -> T {
            var box = Box(Pair(x, T(2)), vec2<Number>(bitcast<T>(x)));
            var pair: Pair= box.Pair;
            let Number = first(&pair) * box.T.y;
            return select(pair[1], Number, x < Number);
        }
    """
    sources, compile_ = [], fresh_gpu.driver.compile
    monkeypatch.setattr(fresh_gpu.driver, "compile", lambda *given: sources.append(given[0]) or compile_(*given))
    run = as_op(wgsl_kernel("mixed(x) + int64", functions=functions))
    check(run(x=tw.array([3, 1]), int64=10), np.int32([19, 12]))
    assert sources and not any("alias" in source for source in sources)


def test_a_compile_error_after_an_alias_points_at_its_column(gpu):
    with pytest.raises(ValueError, match=r"\n    T\(1\) \+ T\(2\) \+ bta\n {18}\^\n"):
        as_op(wgsl_kernel("T(1) + T(2) + bta"))(x=tw.ones(2))


def test_custom_names_never_clash_with_ours(gpu):
    functions = """
        const params = 2.0;  /* a /* nested */ comment: } */
        fn kernel_main(value: T) -> T { return value * params; }  // and ) another
        fn sigmoid(x: T) -> T { return -x; }
        fn is_nan(x: T) -> T { return x; }
    """
    run = as_op(wgsl_kernel("kernel_main(out) + sigmoid(is_nan(first)) + Sigmoid(0.0)  // done", functions=functions))
    assert run(out=tw.array([5.0]), first=tw.array([1.0])).tolist() == [9.5]


# Whole shaders

OUTER_SUM = """
const SIDE = 4;

@workgroup_size(SIDE, SIDE / 2,) @compute
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
  if (id.x >= uniforms.rows || id.y >= uniforms.columns) { return; }
  out[id.x * uniforms.columns + id.y] = a[id.x] + uniforms.scale * b[id.y];
}
"""


def outer_sum(**changes):
    declaration = {
        "inputs": {"a": "f32", "b": "f32"},
        "outputs": {"out": ("f32", lambda a, b: ((a.size, b.size), a.dtype))},
        "uniforms": {"rows": ("u32", lambda a: a.size), "columns": ("u32", lambda b: b.size), "scale": "f32"},
        "grid": lambda a, b: (-(-a.size // 4), -(-b.size // 2)),
    }
    return wgsl_kernel(changes.pop("source", OUTER_SUM), **declaration | changes)


@on_every_gpu
def test_a_shader_sees_plain_arrays(backend):
    run = as_op(outer_sum())
    for x, array in strided_views(np.arange(29, dtype=np.float32)):
        check(run(a=x, b=x, scale=2), array[:, None] + 2 * array)
    assert run(a=tw.ones(0), b=tw.ones(2), scale=1).shape == (0, 2)
    check(run(a=tw.ones(1, "float16"), b=tw.ones(2, "float16"), scale=0.5), np.float16([[1.5, 1.5]]))


def test_a_shader_joins_the_batch_and_the_pool(gpu, monkeypatch):
    run, x = as_op(outer_sum()), tw.ones(3)
    run(a=x, b=x, scale=0).numpy()
    with monkeypatch.context() as patch, tw.profile(timed=False) as profile:
        patch.setattr(gpu.driver, "submit", None)
        patch.setattr(gpu.driver, "create_buffer", None)
        for step in range(10):
            run(a=x, b=x, scale=step)
    assert (profile.dispatches, profile.compiles) == (10, 0)


def test_an_attr_that_may_change_is_read_at_each_call(gpu):
    fields = {"rows": ("u32", lambda: 1), "columns": ("u32", lambda: 1), "scale": ("f32", lambda scale: scale[0][999])}
    run, x, table = as_op(outer_sum(uniforms=fields)), tw.ones(1), np.zeros(2000)
    for scale in (1, 2):
        table[999] = scale
        assert run(a=x, b=x, scale=(table,)).item() == 1 + scale


def test_a_shader_declines_other_dtypes(gpu):
    with pytest.raises(NotImplementedError, match=r"webgpu kernel 'Mine' .* does not take this call \(on int32\)"):
        as_op(outer_sum())(a=tw.arange(2), b=tw.arange(2), scale=1)


@on_every_gpu
def test_every_built_in_value_and_no_inputs(backend):
    source = """
        @compute @workgroup_size(2, 1, 3)
        fn number(
          @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
          @builtin(local_invocation_index) member: u32, @builtin(local_invocation_id) inside: vec3u,
          @builtin(global_invocation_id) id: vec3u,
        ) {
          out[((group.z * groups.y + group.y) * groups.x + group.x) * 6u + member] = vec4u(id, inside.z);
        }
    """
    shape = (2, 5, 3, 3, 2, 4)
    run = as_op(wgsl_kernel(source, outputs={"out": ("vec4u", lambda: (shape, "int32"))}, grid=lambda: (3, 5, 2)))
    z, y, x, inner_z, inner_x = np.indices(shape[:-1], np.int32)
    check(run(), np.stack([2 * x + inner_x, y, 3 * z + inner_z, inner_z], -1))


def test_a_shader_with_no_inputs_under_jit(gpu):
    size = 2**22  # too large to be folded into a constant
    source = "@compute @workgroup_size(1) fn main() { out[5] = 3; }"
    run = as_op(wgsl_kernel(source, outputs={"out": ("i32", lambda: ((size,), "int32"))}, grid=lambda: 1))
    register_shape("Mine", override=True)(lambda: ((size,), tw.int32))
    assert tw.jit(lambda x: run()[5] + x)(tw.array(1)).item() == 4


def test_more_workgroups_than_one_dispatch_holds(gpu):
    source = "@compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u) { out[id.x] = x[id.x] + 1; }"
    kernel = wgsl_kernel(
        source, inputs={"x": "i32"}, outputs={"out": ("i32", lambda x: (x.shape, x.dtype))}, grid=lambda x: x.size
    )
    check(as_op(kernel)(x=tw.arange(70_000)), np.arange(1, 70_001, dtype=np.int32))


def test_workgroup_memory_atomics_and_several_outputs(gpu):
    source = """
        var<workgroup> params: array<u32, 8>;

        @compute @workgroup_size(8)
        fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) member: u32) {
          params[member] = x[8u * group.x + member];
          atomicAdd(&counts[params[member]], 1u);
          workgroupBarrier();
          flipped[8u * group.x + member] = params[7u - member];
        }
    """
    outputs = {"counts": ("atomic<u32>", lambda: ([2], "int32")), "flipped": ("u32", lambda x: (x.shape, x.dtype))}
    run = as_op(wgsl_kernel(source, inputs={"x": "u32"}, outputs=outputs, grid=lambda x: x.shape[0]))
    array = sample((5, 8), "bool")
    for _ in range(3):  # the pool hands the same buffers out again
        counts, flipped = run(x=tw.array(array))
        check(counts, np.bincount(array.ravel()).astype(np.int32))
        check(flipped, array[:, ::-1])


def test_the_declared_shape_is_held_to_the_shape_rule(gpu):
    register_shape("Mine")(lambda a, b, scale: (a.shape, a.dtype))
    with pytest.raises(RuntimeError, match=rf"webgpu kernel 'Mine' of module {__name__} returned shape \(2, 2\)"):
        as_op(outer_sum())(a=tw.ones(2), b=tw.ones(2), scale=1)


@pytest.mark.parametrize("backend", ["webgpu-tiny"], indirect=True)
def test_what_exceeds_the_device_is_refused(backend):
    with pytest.raises(MemoryError, match=r"at most 4,096 bytes on this GPU, but shape \(40, 40\) takes 6,400"):
        as_op(outer_sum())(a=tw.ones(40), b=tw.ones(40), scale=1)
    inputs = dict.fromkeys("abcdef", "f32")
    with pytest.raises(ValueError, match="at most 6 arrays, but this has 7"):
        as_op(outer_sum(inputs=inputs))(**dict.fromkeys(inputs, tw.ones(1)), scale=1)


# Mistakes


def compile_error(kernel, **arguments):
    """The error's message. The call itself must raise it, and so must the next, with no harm to other tensors."""
    bystander = tw.arange(3) * 2
    for _ in range(2):
        with pytest.raises(ValueError, match=r"^a shader did not compile") as caught:
            as_op(kernel)(**arguments)
    assert (bystander + 1).tolist() == [1, 3, 5]
    return str(caught.value)


def line_of(text):
    return next(
        i for i, line in enumerate(inspect.getsource(inspect.getmodule(line_of)).split("\n"), 1) if text in line
    )


def test_a_compile_error_shows_the_line_of_the_custom_wgsl(gpu):
    source = """
        @compute @workgroup_size(1)
        fn main() {
          out[0] = a[0] + misspelt;
        }
    """
    message = compile_error(outer_sum(source=source), a=tw.ones(1), b=tw.ones(1), scale=1)
    assert "misspelt" in message.partition("\n")[0]
    quote = f'  File "{__file__}", line {line_of("+ misspelt;")}\n    out[0] = a[0] + misspelt;\n{" " * 20}^\n'
    assert quote in message


def test_a_compile_error_in_a_file(gpu, tmp_path):
    path = tmp_path / "outer.wgsl"
    path.write_bytes(OUTER_SUM.replace("uniforms.scale *", "id.x *").replace("\n", "\r\n").encode("utf-8-sig"))
    message = compile_error(outer_sum(source=path), a=tw.ones(1), b=tw.ones(1), scale=1)
    assert f'File "{path}", line 7\n    out[id.x * uniforms.columns + id.y] = a[id.x] + id.x * b[id.y];' in message


def test_a_compile_error_in_an_expression(gpu):
    message = compile_error(wgsl_kernel("x + unheard_of(x)"), x=tw.arange(2))
    assert message.startswith("a shader did not compile for x: i32")
    assert f'File "{__file__}", line {line_of("x + unheard_of(x)")}\n    x + unheard_of(x)\n        ^' in message
    kernel = wgsl_kernel("twice(x)", functions="fn twice(x: T) -> T {\n  return x + y;\n}")
    assert "in line 2 of the WGSL\n    return x + y;" in compile_error(kernel, x=tw.ones(2))


def test_a_compile_error_outside_the_custom_wgsl(gpu):
    arguments = {"a": tw.ones(1), "b": tw.ones(1), "scale": 1}
    assert "4096" in compile_error(outer_sum(source=OUTER_SUM.replace("SIDE = 4", "SIDE = 4096")), **arguments)
    kernel = outer_sum(source="@compute @workgroup_size(1) fn main() {}", uniforms={"target": ("u32", lambda: 1)})
    assert "made from the declarations\n    target: u32," in compile_error(kernel, **arguments)


DECLARATIONS = [
    (lambda: wgsl_kernel(3), TypeError, "WGSL must be text"),
    (lambda: wgsl_kernel(" "), ValueError, "must be one expression"),
    (lambda: wgsl_kernel(OUTER_SUM), ValueError, "must be one expression"),
    (lambda: wgsl_kernel("exp(x"), ValueError, r"this \( does not"),
    (lambda: wgsl_kernel("x) + (x"), ValueError, r"this \) does not"),
    (lambda: wgsl_kernel("x /* x"), ValueError, "a comment must end"),
    (lambda: wgsl_kernel("x", functions="var<private> sum: T;"), ValueError, "must keep no state"),
    (lambda: wgsl_kernel({"float32": "x"}), ValueError, "must name WGSL types"),
    (lambda: outer_sum(grid=None), TypeError, "needs outputs and a grid"),
    (lambda: outer_sum(grid=(1, 1)), TypeError, "grid needs a function"),
    (lambda: outer_sum(dtype="bool"), TypeError, "go with an expression"),
    (lambda: outer_sum(inputs=["a"]), TypeError, "inputs must be a dict"),
    (lambda: outer_sum(inputs={"a": "f64"}), ValueError, "a cannot have the type 'f64'"),
    (lambda: outer_sum(inputs={"a: f32; fn b": "f32"}), ValueError, "must be an identifier"),
    (lambda: outer_sum(inputs={"out": "f32"}), ValueError, "names of their own"),
    (lambda: outer_sum(outputs={"out": "f32"}), TypeError, "a type and a function"),
    (lambda: outer_sum(uniforms={f"u{i}": "u32" for i in range(300)}), ValueError, "at most 248 uniforms"),
    (lambda: outer_sum(source="fn main() {}"), ValueError, "one entry point"),
    (lambda: outer_sum(source="@group(0) @binding(1) var<storage> a: f32;"), ValueError, "must not declare bindings"),
    (lambda: outer_sum(source="@compute @workgroup_size(1) fn main(ids: Ids) {}"), ValueError, "a built-in value"),
]


@pytest.mark.parametrize(("declare", "kind", "rule"), DECLARATIONS, ids=[row[2] for row in DECLARATIONS])
def test_a_bad_declaration(declare, kind, rule):
    with pytest.raises(kind, match=re.compile(f"^wgsl_kernel: .*{rule}", re.DOTALL)):
        declare()


CALLS = [
    (lambda: wgsl_kernel("a + scale"), {"scale": "big"}, TypeError, "scale, which the expression names"),
    (lambda: wgsl_kernel("a + b"), {}, ValueError, r"must broadcast, but \['a', 'b'\] have shapes"),
    (lambda: wgsl_kernel("a + n"), {"a": np.int32(1), "b": None, "n": 2**31}, OverflowError, "n must fit in int32"),
    (
        lambda: wgsl_kernel("min(a)", functions="fn min(x: T) -> T { return x; }"),
        {"b": None},
        ValueError,
        "declares min",
    ),
    (lambda: wgsl_kernel("dpdx(a)"), {"b": None}, ValueError, "did not compile"),
    (outer_sum, {"scale": "big"}, ValueError, "scale: f32 = 'big'"),
    (outer_sum, {"b": None}, TypeError, "input b must be one array"),
    (lambda: outer_sum(uniforms={"scale": "u32"}), {"scale": -1}, ValueError, "scale: u32 = -1"),
    (lambda: outer_sum(grid=lambda c: 1), {}, TypeError, "grid needs 'c'"),
    (lambda: outer_sum(grid=lambda a: a.size / 4), {}, ValueError, "whole numbers of workgroups.* 0.5"),
    (lambda: outer_sum(outputs={"out": ("f32", lambda a: a.shape)}), {}, TypeError, "a shape and a dtype"),
]


@pytest.mark.parametrize(("declare", "changes", "kind", "rule"), CALLS, ids=[row[3] for row in CALLS])
def test_a_bad_call(gpu, declare, changes, kind, rule):
    arguments = {"a": np.float32([1, 1]), "b": tw.ones(3), "scale": 1} | changes
    with pytest.raises(kind, match=rule):
        as_op(declare())(**arguments | {"a": tw.array(arguments["a"])})


def test_an_alias_that_a_local_name_would_change_is_refused(gpu):
    functions = "const N = 4; alias V = array<f32, N>; fn f(x: f32) -> f32 { %s var v: V; v[3] = x; return v[3]; }"
    assert as_op(wgsl_kernel("f(x)", functions=functions % ""))(x=tw.ones(2)).tolist() == [1, 1]
    with pytest.raises(ValueError, match=r"alias V .* Rename the local N"):
        as_op(wgsl_kernel("f(x)", functions=functions % "const N = 5;"))(x=tw.ones(2))
