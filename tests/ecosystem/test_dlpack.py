import jax.numpy as jnp
import numpy as np
import pytest
import torch

import tensorweft as tw
from tests.support.helpers import check, sample, strided_views, widened

DTYPES = ["bool", "uint8", "int32", "float16", "bfloat16", "float32", "complex64"]


def address(x):
    return x.numpy().ctypes.data


@pytest.mark.parametrize("dtype", DTYPES)
def test_to_pytorch_and_back(backend, dtype):
    for x, want in strided_views(sample((3, 4), dtype)):
        theirs = torch.from_dlpack(x)
        assert (theirs.dtype, theirs.tolist()) == (getattr(torch, dtype), widened(want).tolist())
        check(tw.from_dlpack(theirs, device=backend), want)


@pytest.mark.parametrize("dtype", DTYPES)
def test_to_jax_and_back(backend, dtype):
    for x, want in strided_views(sample((3, 4), dtype)):
        theirs = jnp.from_dlpack(x)
        np.testing.assert_array_equal(np.asarray(theirs), want, strict=True)
        check(tw.from_dlpack(theirs, device=backend), want)


def test_nothing_is_copied_on_cpu(cpu):
    from_torch, from_jax = torch.arange(64.0), jnp.arange(64.0)
    assert address(tw.from_dlpack(from_torch)) == from_torch.data_ptr()
    assert address(tw.from_dlpack(from_jax)) == from_jax.unsafe_buffer_pointer()
    x = tw.arange(64.0)
    assert torch.from_dlpack(x).data_ptr() == np.from_dlpack(x).ctypes.data == address(x)
    aligned = tw.from_dlpack(from_torch)  # JAX copies what does not start at a multiple of 64 bytes
    assert jnp.from_dlpack(aligned).unsafe_buffer_pointer() == from_torch.data_ptr()


def test_a_write_to_the_tensor_does_not_reach_what_was_exported(cpu):
    x = tw.ones(3)
    theirs = jnp.from_dlpack(x), torch.from_dlpack(x)
    x += 1
    assert [each.tolist() for each in theirs] == [[1, 1, 1]] * 2


@pytest.mark.parametrize("wrap", [lambda f: f, tw.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("moment", ["imported", "exported before", "exported after"])
def test_nothing_changes_behind_a_gradient(cpu, wrap, moment):
    x = tw.array([1.0, 2.0])
    if moment == "imported":
        x = tw.from_dlpack(theirs := torch.tensor([1.0, 2.0]))
    elif moment == "exported before":
        theirs = torch.from_dlpack(x)
    y, pull_back = tw.vjp(wrap(lambda x: tw.exp(x * x)), x)
    (torch.from_dlpack(x) if moment == "exported after" else theirs).zero_()
    torch.from_dlpack(y).zero_()
    check(pull_back(tw.ones(2))[0], np.float32([2 * np.e, 4 * np.e**4]), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_what_a_transform_follows_is_not_exported(cpu, dtype):
    with pytest.raises(TypeError, match="hide this tensor"):
        tw.grad(lambda x: [torch.from_dlpack(x), x.sum()][1])(tw.ones(2, dtype))


def test_what_pytorch_would_abort_at_is_not_shared(cpu):
    with pytest.raises(BufferError, match="reversed"):
        torch.from_dlpack(tw.arange(4.0)[::-1], copy=False)


def test_stop_gradient_gives_no_way_to_the_tape(cpu):
    def function(x):
        y = tw.exp(x)
        torch.from_dlpack(tw.stop_gradient(y)).zero_()
        return y.sum()

    check(tw.grad(function)(tw.zeros(2)), np.ones(2, np.float32))


def test_a_jitted_functions_constant_stays(cpu):
    table = np.arange(100, dtype=np.float32)
    for function in (tw.jit(lambda x: tw.array(table)), tw.jit(lambda x: tw.array(table)[::-1][::-1] + 0)):
        for _ in range(3):
            check(y := function(tw.ones(1)), table)
            torch.from_dlpack(y).zero_()


@pytest.mark.parametrize("library", [torch, jnp], ids=["torch", "jax"])
def test_another_librarys_array_as_an_argument_of_a_jitted_function(backend, library):
    traces = []
    f = tw.jit(lambda x, tree: traces.append(None) or tw.sum(x) + tw.ones(2) * tree["y"])
    for i in range(3):
        x = library.asarray([i, 1.0])
        assert f(x, {"y": x}).tolist() == [2 * i + 1, i + 2]
    assert len(traces) == 1


def test_a_captured_array_of_pytorch_is_guarded(cpu):
    k = torch.ones(2)
    f = tw.jit(lambda x: x * tw.asarray(k))
    for k[0] in (1, 2, 3):
        assert f(tw.ones(2)).tolist() == k.tolist()
