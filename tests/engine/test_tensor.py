import asyncio
import copy

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import sample


def test_conversions(backend):
    x = tw.array([[2.5]])
    assert (x.item(), float(x), int(x), complex(x), bool(x), f"{x:.2f}") == (2.5, 2.5, 2, 2.5, True, "2.50")
    assert [type(tw.ones((), dtype).item()) for dtype in ("bool", "uint64", "bfloat16")] == [bool, int, float]
    assert "abc"[tw.array(1)] == "b"
    assert np.asarray(x, np.int8).tolist() == [[2]]
    assert np.array(x).flags.writeable


def test_cpu_arrays_are_read_only_views(cpu):
    x = tw.ones(3)
    array = x.numpy()
    assert np.shares_memory(array, np.asarray(x))
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.flags.writeable = True


def test_reading_asynchronously(backend):
    async def main():
        await tw.ready()
        return await asyncio.gather(*((tw.arange(3) * n)[::-1].read() for n in range(4)), tw.zeros(0).read())

    assert [array.tolist() for array in asyncio.run(main())] == [[2 * n, n, 0] for n in range(4)] + [[]]


def test_a_read_gives_the_elements_at_its_call(backend):
    async def main():
        x, reads = tw.zeros(()), []
        for _ in range(3):
            x += 1
            reads.append(x.read())
        return await asyncio.gather(*reads)

    assert asyncio.run(main()) == [1, 2, 3]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copies_are_independent(backend, duplicate):
    x = tw.zeros(2)
    y = duplicate(x)
    x += 1
    assert y.tolist() == [0, 0]


def test_repr(backend):
    device = f"device='{backend}'"
    assert repr(tw.array([[1, 2], [3, 4]])) == f"Tensor([[1, 2],\n        [3, 4]], dtype=int32, {device})"
    assert repr(tw.array(1.5, "bfloat16")) == f"Tensor(1.5, dtype=bfloat16, {device})"
    assert repr(tw.zeros((0, 2))) == f"Tensor([], shape=(0, 2), dtype=float32, {device})"
    assert repr(tw.zeros(2, device="meta")) == "Tensor(..., shape=(2,), dtype=float32, device='meta')"


@pytest.mark.parametrize("shape", [(), (5,), (5000,), (7, 3, 200), (300, 6)])
def test_str_is_numpys(backend, shape):
    array = sample(shape)
    assert str(tw.array(array)) == str(array)


def test_printing_reads_only_what_it_shows(gpu, monkeypatch):
    x, sizes, read = tw.ones((1000, 1000)), [], gpu.driver.read_buffer
    monkeypatch.setattr(gpu.driver, "read_buffer", lambda *args: sizes.append(args[-1]) or read(*args))
    assert "..." in repr(x)
    assert 0 < sum(sizes) < 100_000


def test_a_copied_device_is_the_same_device(backend):
    x = tw.ones(2)
    for duplicate in (copy.copy, copy.deepcopy):
        assert (tw.ones(2, device=duplicate(x.device)) + x).tolist() == [2, 2]


def test_a_single_number_behaves_as_numpys_scalars_do(backend):
    counts = tw.array([7, 9])
    total = alias = counts.sum()
    total += 1
    assert total is not alias
    total /= 2
    counts[0] /= 2
    assert (total.item(), alias.item(), counts.tolist()) == (8.5, 16, [3, 9])
    assert (round(total), type(round(total)), round(total / 4, 2).item()) == (8, int, np.float32(2.12))
    view = counts[0, ...]
    with pytest.raises(TypeError, match=r"^divide: "):
        view /= 2
    with pytest.raises(ValueError, match=r"^add: "):
        view += counts
